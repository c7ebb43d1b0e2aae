"""A tensor of any type or layout as a vector of real numbers, and its lengths."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from unsaddle.torch import _cuda, _kernel


def real(tensor: Tensor) -> Tensor:
    """View a complex tensor as pairs of reals, each of which gets noise of the full variance."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flat(tensor: Tensor) -> Tensor:
    """Return the entries in row-major order, in float32 at the least; a view where that is possible."""
    tensor = real(tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense())
    return (tensor if tensor.itemsize >= 4 else tensor.float()).ravel()


def words(tensor: Tensor) -> Any:
    """Return a CPU tensor as a flat array for the kernels, a view if it is row-major. Half precision gives its bits."""
    return (tensor.view(torch.uint16) if tensor.itemsize == 2 else tensor.detach()).numpy().ravel()


def norm(tensors: Iterable[Tensor]) -> float:
    """Return the Euclidean length of all the entries together."""
    return math.sqrt(sum(squares for _, squares in sums([(tensor, None) for tensor in tensors])))


def sums(pairs: Sequence[tuple[Tensor, Tensor | None]]) -> list[tuple[float, float]]:
    """Return the sum and the sum of squares of each `tensor - origin`, without waiting for a device each time.

    In float64: replicas must agree on the result, and a small loss's gradient has squares below float32's range.
    """
    for tensor, origin in pairs:
        if origin is not None and origin.shape != tensor.shape:  # the kernels check no bounds
            raise ValueError(f"the loaded state has shape {origin.shape}, but its parameter {tensor.shape}")
    found = _cuda.sums(pairs)
    waiting: dict[torch.device, dict[int, Tensor]] = {}
    for place, (tensor, origin) in enumerate(pairs):
        if place in found:
            continue
        vector = flat(tensor.coalesce().values() if tensor.is_sparse else tensor)
        origin = None if origin is None else flat(origin)
        if vector.is_cpu:
            found[place] = _kernel.sums(vector.numpy(), None if origin is None else origin.numpy())
        else:
            waiting.setdefault(vector.device, {})[place] = portable_sums(vector, origin)
    for results in waiting.values():
        found.update(zip(results, torch.stack(list(results.values())).tolist(), strict=True))
    return [found[place] for place in range(len(pairs))]


def portable_sums(vector: Tensor, origin: Tensor | None) -> Tensor:
    """Compute what the kernels do in operations that any device has."""
    vector = (vector if origin is None else vector - origin).to(torch.float32 if vector.is_mps else torch.float64)
    return torch.stack([vector.sum(), vector @ vector])
