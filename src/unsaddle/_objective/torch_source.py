"""Objectives written in torch, differentiated by autograd."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import vectors
from .layout import Layout
from .source import Operator, Source, scalar
from .vectors import Array, Vector, Vectors

# Columns of a Hessian share a pass while its tensors stay within the cache. That saves torch's cost for each call.
_BATCH_ENTRIES, _FEW_COLUMNS = 2**16, 4


class TorchVectors(Vectors):
    xp = torch

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._like: dict[str, Any] = {"dtype": dtype, "device": device}

    def matvec(self, matrix: Vector, vector: Vector) -> Vector:
        return matrix @ vector

    def vecmat(self, vector: Vector, matrix: Vector) -> Vector:
        return vector @ matrix

    def array(self, values: Any) -> Vector:
        return torch.as_tensor(values, **self._like)

    def host(self, vector: Vector) -> Array:
        return vector.cpu().numpy().astype(float)

    def zeros(self, shape: tuple[int, ...]) -> Vector:
        return torch.zeros(shape, **self._like)

    def single_precision(self, vector: Vector) -> Vector:
        return vector.float()


class CudaVectors(TorchVectors):
    """Draws on the card: on the host, one random vector takes as long as hundreds of evaluations."""

    def _generator(self, rng: np.random.Generator) -> torch.Generator:
        return torch.Generator(self._like["device"]).manual_seed(int(rng.integers(2**63)))

    def signs(self, rng: np.random.Generator, size: int) -> Vector:
        draw = torch.rand(size, generator=self._generator(rng), **self._like) - 0.5
        return draw + torch.full_like(draw, 0.5).copysign(draw)

    def normal(self, rng: np.random.Generator, size: int) -> Vector:
        return torch.randn(size, generator=self._generator(rng), **self._like)


class _Tf32Off:
    """The switches are global, so they are restored when the last thread leaves."""

    def __init__(self) -> None:
        self._lock, self._users, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._switch_off()
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()

    def _switch_off(self) -> None:
        # torch has old and new switches. Reading an old one raises if they disagree, so both are set.
        backends: Any = torch.backends
        cudnn, later = backends.cudnn, self._restore.callback
        new = backends.cuda.matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn
        for switch in new:
            later(setattr, switch, "fp32_precision", switch.fp32_precision)
        with suppress(RuntimeError):
            later(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            later(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for switch in new:
            switch.fp32_precision = "ieee"


_TF32_OFF = _Tf32Off()


def without_tf32() -> AbstractContextManager[None]:
    """On CUDA, convolutions keep only three digits of float32 by default, and matrix products on request."""
    return _TF32_OFF if torch.cuda.is_initialized() else nullcontext()


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Fused attention and compiled graphs have no double backward; their plain forms do."""
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), without_tf32():
        yield


def graph_nodes(outputs: Sequence[torch.Tensor]) -> set[Any]:
    found, waiting = set(), [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            waiting += [following for following, _ in node.next_functions]
    return found


class RetainedProduct:
    """The gradient's graph, built once, which is differentiated again along given directions."""

    def __init__(self, output: torch.Tensor, leaves: Sequence[torch.Tensor]) -> None:
        slopes = torch.autograd.grad(output, leaves, create_graph=True, materialize_grads=True)
        self._leaves, self._curved = leaves, [k for k, slope in enumerate(slopes) if slope.requires_grad]
        self._slopes = [slopes[k] for k in self._curved]

    def __call__(self, directions: Sequence[torch.Tensor], batched: bool = False) -> Sequence[torch.Tensor]:
        weights = [directions[k] for k in self._curved]
        with without_tf32():
            return torch.autograd.grad(
                self._slopes, self._leaves, weights, retain_graph=True, materialize_grads=True, is_grads_batched=batched
            )

    def widest(self) -> int:
        """The entries of the largest tensor that one product passes through."""
        shapes = (part.shape for node in graph_nodes(self._slopes) for part in node._input_metadata)
        return max(map(math.prod, shapes), default=1)


class TorchSource(Source):
    has_products = True

    def __init__(self, fun: Callable[..., Any], layout: Layout, args: tuple[Any, ...]) -> None:
        super().__init__(layout)
        if torch.is_inference_mode_enabled():
            raise ValueError("autograd is off under torch.inference_mode(): call unsaddle outside it")
        self._fun, self._args = fun, args
        self._on_device = layout.size >= vectors.ON_DEVICE_FROM
        device = layout.leaves[0].device
        self._card = device if device.type == "cuda" else None  # each transfer waits for it, so there is only one
        if self._on_device:
            dtype = torch.float32 if all(layout.single_precision) else torch.float64
            self.vectors = (CudaVectors if self._card else TorchVectors)(dtype, device)

    def flatten(self, leaves: Sequence[torch.Tensor]) -> Vector:
        if self._on_device:
            return torch.cat([self.vectors.array(leaf.detach().reshape(-1)) for leaf in leaves])
        if self._card and len(leaves) > 1:
            leaves = [torch.cat([leaf.detach().reshape(-1).to(self._card) for leaf in leaves])]
        return np.concatenate([leaf.numpy(force=True).ravel() for leaf in leaves], dtype=float)

    def leaves(self, x: Vector) -> list[torch.Tensor]:
        if self._card and len(self.layout.leaves) > 1:
            x = torch.as_tensor(x, device=self._card)
        parts = zip(self.layout.split(x), self.layout.leaves, strict=True)
        return [torch.as_tensor(part).to(leaf.device, leaf.dtype, copy=True) for part, leaf in parts]

    def start(self) -> Vector:
        return self.flatten(self.layout.leaves)

    def unflatten(self, x: Vector) -> Any:
        return self.layout.build(self.leaves(x))

    def value(self, x: Vector) -> float:
        # Autograd stays on: the objective may differentiate something of its own.
        with torch.enable_grad(), without_tf32():
            return scalar(self._fun(self.unflatten(x), *self._args))

    def _forward(self, x: Vector) -> tuple[float, torch.Tensor, list[torch.Tensor]]:
        leaves = [leaf.requires_grad_() for leaf in self.leaves(x)]
        # Clones, so that an objective may edit its argument in place.
        output = self._fun(self.layout.build(leaf.clone() for leaf in leaves), *self._args)
        value = scalar(output)
        if not isinstance(output, torch.Tensor):
            if np.isfinite(value):
                raise TypeError(f"fun must return a tensor computed from x, got {type(output).__name__}")
            output = torch.tensor(value)
        return value, output, leaves

    def value_and_gradient(self, x: Vector) -> tuple[float, Vector]:
        with without_tf32():
            with torch.enable_grad():
                value, output, leaves = self._forward(x)
            if not output.requires_grad:
                return value, 0 * x
            return value, self.flatten(torch.autograd.grad(output, leaves, materialize_grads=True))

    def _second_backward(self, x: Vector) -> RetainedProduct | None:
        """The products at `x`, tried once; None where they fail."""
        with twice_differentiable():
            _, output, leaves = self._forward(x)
            try:
                backward = RetainedProduct(output, leaves)
                backward(leaves)
            except RuntimeError:  # some operation has no double backward
                return None
        return backward

    def _on_vectors(self, backward: RetainedProduct) -> Operator:
        return lambda v: self.flatten(backward(self.leaves(v)))

    def products(self, x: Vector) -> Operator | None:
        backward = self._second_backward(x)
        return None if backward is None else self._on_vectors(backward)

    def columns(self, x: Vector, indices: Array) -> Array | None:
        if (backward := self._second_backward(x)) is None:
            return None

        def block(some: Array) -> Array:
            parts = backward(self.leaves(1.0 * np.equal.outer(some, np.arange(len(x)))), batched=True)
            # A leaf without effect gets only one row of zeros.
            rows = (part.expand(len(some), *shape) for part, shape in zip(parts, self.layout.shapes, strict=True))
            return np.hstack([part.reshape(len(some), -1).numpy(force=True) for part in rows], dtype=float)

        with suppress(RuntimeError):  # some operation takes no batch
            if len(indices) > _FEW_COLUMNS and (count := _BATCH_ENTRIES // max(backward.widest(), 1)) > _FEW_COLUMNS:
                return np.vstack([block(indices[first : first + count]) for first in range(0, len(indices), count)])
        return self._each_column(self._on_vectors(backward), indices)
