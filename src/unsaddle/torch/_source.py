"""The mean loss of a model over its batches, as a function of one flat vector."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from unsaddle._objective import Array, Layout, Operator, Source, Vector, norm
from unsaddle._objective.torch_source import RetainedProduct, TorchSource, graph_nodes
from unsaddle._random import Streams
from unsaddle.torch._borrow import borrowed, choose, inner, widen, widened
from unsaddle.torch._draw import Batch, Weigh, draw, join, map_arrays, seed_generators
from unsaddle.torch._padding import Row, constant_rows, restore, without

Loss = Callable[[Any, Any], torch.Tensor]

# Graphs up to this size are built once per point. Larger ones are rebuilt, a batch at a time, for each product.
RETAINED_BYTES = 2**27
_BYTES_PER_NODE = 1000
_MOST_WIDENED = 2**27  # parameters, whose copy in double precision takes 1 GiB


class ModelSource(TorchSource):
    """The weighted mean of `loss_fn` over `batches`. It works only while the model is `borrowed`."""

    costly = True

    def __init__(
        self,
        model: nn.Module,
        loss_fn: Loss,
        chosen: dict[str, Any],
        batches: list[Batch],
        stand_ins: dict[torch.Tensor, torch.Tensor],
    ) -> None:
        self.model, self.batches = model, batches
        self.chosen = {name: stand_ins.get(parameter, parameter) for name, parameter in chosen.items()}
        super().__init__(loss_fn, Layout({name: tensor.data for name, tensor in self.chosen.items()}, "parameters"), ())
        self._parameters = list(self.chosen.values())
        self._least_dtype = next((tensor.dtype for tensor in stand_ins.values()), torch.float16)
        self._costliest = max(batches, key=lambda batch: batch.entries)
        self._constant: list[Row] = []
        self._reentrant = self._try_out(
            replaced={id(parameter) for parameter in chosen.values() if parameter in stand_ins}
        )
        self.has_products = not self._reentrant
        self._constant = constant_rows(model, self._parameters, self._generic_gradient)

    def over(self, batches: list[Batch]) -> ModelSource:
        """The same loss over other batches."""
        other = copy.copy(self)
        other.batches, other._costliest = batches, max(batches, key=lambda batch: batch.entries)
        vars(other).pop("_retained", None)
        return other

    @contextmanager
    def in_double_precision(self) -> Iterator[ModelSource]:
        """The same loss in float64, or this source itself where the loss, the device or the size rules that out."""
        wide = self
        with ExitStack() as stack:
            try:
                if sum(parameter.numel() for parameter in self.model.parameters()) <= _MOST_WIDENED:
                    stand_ins = stack.enter_context(widened(self.model, torch.float64))
                    wide = ModelSource(self.model, self._fun, self.chosen, self.batches, stand_ins)
            except RuntimeError, TypeError:
                stack.close()
            yield wide

    @property
    def shares(self) -> Array:
        weights = np.array([batch.weight for batch in self.batches])
        return weights / weights.sum()

    def _generic(self, x: Vector) -> Vector:
        """A point near `x` without its symmetries, under which much agrees or vanishes by chance."""
        return x + 0.01 * self.vectors.signs(Streams()["agreement"], len(x))

    def _generic_gradient(self) -> list[torch.Tensor]:
        gradient = self.gradient(self._generic(self.start()))
        self._install(self.leaves(self.start()))
        return self.leaves(gradient)

    def restore_constants(self, point: dict[str, torch.Tensor]) -> None:
        """Undo, in place, what a search has done to entries that the loss was never shown."""
        restore([point[name] for name in self.chosen], self._constant)

    def _install(self, leaves: Sequence[torch.Tensor]) -> None:
        restore(leaves, self._constant)
        for parameter, leaf in zip(self._parameters, leaves, strict=True):
            parameter.data = leaf

    def _loss(self, batch: Batch) -> torch.Tensor:
        seed_generators(batch.seed)
        loss = self._fun(self.model, map_arrays(partial(widen, dtype=self._least_dtype), batch.load()))
        if not isinstance(loss, torch.Tensor) or not loss.is_floating_point():
            got = loss.dtype if isinstance(loss, torch.Tensor) else type(loss).__name__
            raise TypeError(f"loss_fn must return the batch's mean loss as a real tensor, got {got}")
        if loss.numel() != 1:
            raise ValueError(f"loss_fn must return the batch's mean loss, got shape {tuple(loss.shape)}")
        return loss.reshape(())

    def _try_out(self, replaced: set[int]) -> bool:
        """Check the loss on one batch, and say whether it passes through a reentrant checkpoint."""
        self._install(self.leaves(self.start()))
        first = self._loss(self._costliest).item()
        loss = self._loss(self._costliest)
        if abs(loss.item() - first) > 1e-5 * abs(first):
            raise ValueError(
                f"loss_fn is not deterministic: one batch gave {first:.7g}, then {loss.item():.7g}. It must not change "
                "the model or the batch, or draw from a generator of its own"
            )
        nodes = graph_nodes([loss])
        reentrant = any("Checkpoint" in node.name() for node in nodes)
        reached = {id(getattr(node, "variable", None)) for node in nodes}
        if not reached.isdisjoint(replaced):
            raise TypeError("loss_fn holds on to a half-precision parameter: take it from its argument, the model")
        if not reentrant and reached.isdisjoint(map(id, self._parameters)):
            raise ValueError("the loss depends on none of the parameters: look for detach() or no_grad() in loss_fn")
        return reentrant

    def _slopes(self, loss: torch.Tensor) -> Sequence[torch.Tensor]:
        if not loss.requires_grad:
            return [torch.zeros_like(parameter) for parameter in self._parameters]
        if not self._reentrant:
            return torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        # A reentrant checkpoint hides its parameters from everything but backward(), which writes to .grad.
        leaves = {
            *self.model.parameters(),
            *(node.variable for node in graph_nodes([loss]) if hasattr(node, "variable")),
        }
        with ExitStack() as stack:
            for leaf in leaves:
                stack.callback(setattr, leaf, "grad", leaf.grad)
                leaf.grad = None
            loss.backward()
            return [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in self._parameters]

    def flatten(self, leaves: Sequence[torch.Tensor]) -> Vector:
        return super().flatten([leaf.to_dense() for leaf in leaves])

    def values(self, x: Vector) -> Array:
        """Each batch's loss."""
        self._install(self.leaves(x))
        return np.array([self._loss(batch).item() for batch in self.batches])

    def gradients(self, x: Vector) -> Iterator[tuple[float, float, Vector]]:
        """Each batch's share, loss and gradient."""
        self._install(self.leaves(x))
        for share, batch in zip(self.shares.tolist(), self.batches, strict=True):
            loss = self._loss(batch)
            yield share, loss.item(), self.flatten(without(self._slopes(loss), self._constant))

    def value(self, x: Vector) -> float:
        return float(np.sum(self.shares * self.values(x)))

    def value_and_gradient(self, x: Vector) -> tuple[float, Vector]:
        terms, total = [], 0 * x
        for share, loss, gradient in self.gradients(x):
            terms.append(share * loss)
            total += share * gradient
        return float(np.sum(terms)), total

    def agrees_with(self, other: ModelSource, x: Vector) -> bool:
        """Whether other batches of the same examples give the same gradient, as they do for a mean over examples."""
        x = self._generic(x)
        gradient, tolerance = self.gradient(x), 1e-4 if any(self.layout.single_precision) else 1e-12
        return norm(other.gradient(x) - gradient) < tolerance * norm(gradient)

    def _bytes_per_batch(self) -> int:
        """The size of the costliest batch's graph, which its gradient's graph about doubles."""
        sizes, own = [], {tensor.untyped_storage().data_ptr() for tensor in self.model.parameters()}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in own:
                sizes.append(tensor.nbytes)
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            nodes = graph_nodes([self._loss(self._costliest)])
        return 2 * sum(sizes) + 3 * _BYTES_PER_NODE * len(nodes)

    @cached_property
    def _retained(self) -> list[Batch] | None:
        """The batches whose graph is kept for all the products at a point; None if it is too large."""
        if len(self.batches) == 1:
            return self.batches
        if len(self.batches) * self._bytes_per_batch() > RETAINED_BYTES:
            return None
        try:  # one large graph is quicker than many small ones
            whole = [join(self.batches)]
            return whole if self.agrees_with(self.over(whole), self.start()) else self.batches
        except Exception:  # whatever the user's loss makes of a batch that it was not written for
            return self.batches

    columns = Source.columns  # a product at a time, since each passes over all batches

    def products(self, x: Vector) -> Operator | None:
        if self._reentrant:
            return None
        leaves, total = self.leaves(x), sum(batch.weight for batch in self.batches)

        def graph(batches: list[Batch]) -> Callable[..., Sequence[torch.Tensor]]:
            self._install(leaves)
            loss = torch.stack([batch.weight / total * self._loss(batch) for batch in batches]).sum()
            backward = RetainedProduct(loss, self._parameters)
            return lambda directions: without(backward(directions), self._constant)

        try:
            retained = graph(self._retained) if self._retained else None
        except RuntimeError:  # some operation has no double backward
            return None

        def product(v: Vector) -> Vector:
            self._install(leaves)
            directions = without(self.leaves(v), self._constant)
            try:
                if retained:
                    return self.flatten(retained(directions))
                return sum(self.flatten(graph([batch])(directions)) for batch in self.batches)
            except RuntimeError:  # the same, found only now; a product that is not finite calls for differences
                return v * math.nan

        return product


@contextmanager
def open_source(
    model: Any, loss_fn: Loss, data: Any, params: Any, weight: Weigh | None, max_batches: Any, streams: Streams
) -> Iterator[ModelSource]:
    """Check the input, borrow the model and draw the data."""
    model = inner(model)
    chosen = choose(model, params)
    if not callable(loss_fn):
        raise TypeError(f"loss_fn must be a function of (model, batch), got {type(loss_fn).__name__}")
    if isinstance(loss_fn, torch.nn.modules.loss._Loss):
        raise TypeError(
            f"loss_fn takes (model, batch), and {type(loss_fn).__name__} takes (output, target): "
            "pass lambda model, batch: criterion(model(batch[0]), batch[1])"
        )
    with ExitStack() as stack, np.errstate(all="ignore"):
        stack.enter_context(borrowed(model))
        batches = draw(stack, data, weight, max_batches, streams["data"])
        yield ModelSource(model, loss_fn, chosen, batches, stack.enter_context(widened(model, torch.float32)))
