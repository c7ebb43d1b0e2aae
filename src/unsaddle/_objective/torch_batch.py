"""A torch objective at many points at once, through `vmap`."""

from typing import Any

import numpy as np
import torch

from .batched import Batch, one_each
from .torch_source import twice_differentiable, without_tf32
from .vectors import Array


class TorchBatch(Batch):
    _mappable = True

    def _forward(self, rows: Array) -> tuple[Any, list[Any]] | None:
        """The values and the leaves that they depend on; None if `vmap` cannot follow the objective."""
        if not self._mappable:
            return None
        leaves = [
            torch.tensor(part, dtype=leaf.dtype, device=leaf.device, requires_grad=True)
            for part, leaf in zip(self.layout.split(rows), self.layout.leaves, strict=True)
        ]

        def call(*parts: Any) -> Any:
            return self._fun(self.layout.build(part.clone() for part in parts), *self._args)

        with torch.enable_grad(), without_tf32():
            if self.vectorized:
                return call(*leaves), leaves
            try:
                return torch.vmap(call, randomness="different")(*leaves).reshape(len(rows)), leaves
            except RuntimeError, ValueError:  # Python branches on values, or the loop will name the fault
                self._mappable = False
                return None

    def values(self, rows: Array) -> Array:
        forward = self._forward(rows)
        return super().values(rows) if forward is None else one_each(forward[0], len(rows))

    def gradients(self, rows: Array) -> Array:
        return self.values_and_gradients(rows)[1]

    def values_and_gradients(self, rows: Array) -> tuple[Array, Array]:
        forward = self._forward(rows)
        if forward is None:
            return super().values_and_gradients(rows)
        output, leaves = forward
        values = one_each(output, len(rows))
        if not output.requires_grad:
            return values, np.zeros(rows.shape)
        # A sum, since weights for the outputs make autograd import SymPy.
        with torch.enable_grad(), without_tf32():
            slopes = torch.autograd.grad(output.sum(), leaves, materialize_grads=True)
        return values, self.flatten(self.layout.build(slopes), len(rows), "the gradient")

    def hessians(self, rows: Array) -> Array | None:
        with twice_differentiable():
            if (forward := self._forward(rows)) is None:
                return None
            output, leaves = forward
            slopes = torch.autograd.grad(output.sum(), leaves, create_graph=True, materialize_grads=True)
            entries = torch.cat([slope.reshape(len(rows), -1) for slope in slopes], 1).sum(0)
            columns = (
                torch.autograd.grad(entry, leaves, retain_graph=True, materialize_grads=True) for entry in entries
            )
            return np.stack([self.flatten(self.layout.build(column), len(rows), "a column") for column in columns], -1)
