"""A JAX objective at many points at once, through `vmap`."""

import math
from typing import Any

import jax
import numpy as np

from .batched import Batch
from .jax_program import Function
from .jax_source import JaxSource
from .vectors import Array

_MOST_PADDING, _SMALLEST = 8, 64


def _values_and_gradients(function: Function) -> Function:
    return jax.vmap(jax.value_and_grad(function))


def _hessians(function: Function) -> Function:
    return jax.vmap(jax.jacrev(jax.grad(function)))


class JaxBatch(Batch):
    source: JaxSource

    def __init__(self, *arguments: Any, **second: Any) -> None:
        super().__init__(*arguments, **second)
        self._sizes: list[int] = []

    @property
    def traced(self) -> bool:
        return self.source.traced

    def _size_for(self, count: int) -> int:
        """A size that is in use already if one is near, else one of a few: each new size costs a compilation."""
        near = [size for size in self._sizes if count <= size <= max(_MOST_PADDING * count, _SMALLEST)]
        if near:
            return min(near)
        size = max(self._sizes, default=count)
        if count > size:
            size = 1 << (count - 1).bit_length()
        while size > max(_MOST_PADDING * count, _SMALLEST):
            size = math.ceil(size / _MOST_PADDING)
        self._sizes.append(size)
        return size

    def _padded(self, rows: Array, size: int) -> Array:
        padded = np.empty((size, rows.shape[1]), self.source.dtype)
        padded[: len(rows)], padded[len(rows) :] = rows, rows[0]
        return padded

    def values(self, rows: Array) -> Array:
        return self.values_and_gradients(rows)[0]

    def gradients(self, rows: Array) -> Array:
        return self.values_and_gradients(rows)[1]

    def values_and_gradients(self, rows: Array) -> tuple[Array, Array]:
        count = len(rows)
        both = count and self.source.compiled(_values_and_gradients, self._padded(rows, self._size_for(count)))
        if not both:
            return super().values_and_gradients(rows)
        return np.asarray(both[0])[:count].astype(float), np.asarray(both[1])[:count].astype(float)

    def hessians(self, rows: Array) -> Array | None:
        # Each Hessian takes the memory of n gradients, so they are formed in that many pieces of one compiled size.
        piece = max(1, max(self._sizes) // rows.shape[1])
        pieces = (self._padded(rows[first : first + piece], piece) for first in range(0, len(rows), piece))
        parts = [self.source.compiled(_hessians, padded) for padded in pieces]
        return np.concatenate(parts, dtype=float)[: len(rows)] if self.traced else None
