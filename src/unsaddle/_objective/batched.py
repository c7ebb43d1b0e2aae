"""Values and gradients at many points at once: the rows of a (batch, n) float64 NumPy array."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import make_source
from .layout import Layout, to_numpy
from .vectors import Array
lazy from .jax_batch import JaxBatch
lazy from .torch_batch import TorchBatch


class Misshapen(ValueError):
    """What the objective returned does not fit the batch, which is no fault of any one point."""


def rows_in_cache(size: int) -> int:
    """Few enough points of `size` variables to stay in the cache, and enough to be worth a call."""
    return max(64, 60_000 // size)


def unflatten_rows(layout: Layout, rows: Array) -> Any:
    """A copy of `rows` with the structure, float type and device of the variables, after any leading axes."""
    xp = sys.modules[{"jax": "jax.numpy"}.get(layout.framework, layout.framework)]
    parts = zip(layout.split(rows), layout.leaves, strict=True)
    return layout.build(xp.asarray(part.copy(), dtype=leaf.dtype, device=leaf.device) for part, leaf in parts)


def make_batch(
    fun: Callable[..., Any], layout: Layout, args: Any = (), jac: Any = None, vectorized: bool = False, **second: Any
) -> Batch:
    """The quickest way to evaluate many points. With `vectorized`, `fun` and `jac` take a leading axis.

    `second` holds `hess` and `hessp`, which take one point.
    """
    if layout.framework == "jax":
        return JaxBatch(fun, layout, args, jac, vectorized, **second)
    if layout.framework == "torch":
        return TorchBatch(fun, layout, args, jac, vectorized, **second)
    return (NumpyBatch if vectorized else Batch)(fun, layout, args, jac, vectorized, **second)


class Batch:
    """A plain loop over the rows. Without a gradient it takes central differences of whole batches.

    `source` is the same objective for one point.
    """

    def __init__(
        self, fun: Callable[..., Any], layout: Layout, args: Any, jac: Any, vectorized: bool, **second: Any
    ) -> None:
        self.layout, self.vectorized = layout, vectorized
        self._fun, self._jac, self._args = fun, jac, args if isinstance(args, tuple) else (args,)
        if vectorized and callable(fun):
            fun, jac = self._single_fun, self._single_jac if callable(jac) else jac
        self.source = make_source(fun, layout, args, jac, **second)
        self.scale: Any = 1.0  # the variables' typical size, for differences
        self.limits: tuple[Array, Array] | None = None  # which differences stay inside
        self.difference_share = layout.precision ** (1 / 3)

    @property
    def traced(self) -> bool:
        """Whether the objective sees no values, so that an error in it has nothing to do with the points."""
        return False

    def _lifted(self, x: Any) -> Any:
        return self.layout.build(leaf[None] for leaf in self.layout.leaves_of(x, "x"))

    def _lowered(self, tree: Any, what: str) -> Any:
        return self.layout.build(leaf[0, ...] for leaf in self._checked(tree, 1, what))

    def _single_fun(self, x: Any, *args: Any) -> Any:
        output = self._fun(self._lifted(x), *args)
        return (output[0], self._lowered(output[1], "the gradient")) if self._jac is True else output

    def _single_jac(self, x: Any, *args: Any) -> Any:
        return self._lowered(self._jac(self._lifted(x), *args), "jac")

    def _checked(self, tree: Any, count: int, what: str) -> list[Array]:
        """The leaves of something shaped like the variables, with a leading axis of `count`."""
        leaves = [to_numpy(leaf) for leaf in self.layout.leaves_of(tree, what)]
        for leaf, shape in zip(leaves, self.layout.shapes, strict=True):
            if leaf.shape != (count, *shape):
                raise Misshapen(f"{what} has shape {leaf.shape} for {count} points of shape {shape}")
        return leaves

    def flatten(self, tree: Any, count: int, what: str) -> Array:
        """New rows from something shaped like the variables, with a leading axis of `count`."""
        rows = np.empty((count, self.layout.size))
        for leaf, part in zip(self._checked(tree, count, what), self.layout.slices, strict=True):
            rows[:, part] = leaf.reshape(count, part.stop - part.start)
        return rows

    def values(self, rows: Array) -> Array:
        return np.array([self.source.value(self.source.vectors.array(row)) for row in rows], dtype=float)

    def gradients(self, rows: Array) -> Array:
        if not self.source.has_gradient:
            return self._differences(rows)
        vectors = self.source.vectors
        return np.reshape([vectors.host(self.source.gradient(vectors.array(row))) for row in rows], rows.shape)

    def values_and_gradients(self, rows: Array) -> tuple[Array, Array]:
        if not self.source.fused:
            return self.values(rows), self.gradients(rows)
        vectors, values, gradients = self.source.vectors, np.empty(len(rows)), np.empty(rows.shape)
        for index, row in enumerate(rows):
            values[index], gradient = self.source.value_and_gradient(vectors.array(row))
            gradients[index] = vectors.host(gradient)
        return values, gradients

    def hessians(self, rows: Array) -> Array | None:
        """Exact Hessians, where autodiff gives those of a whole batch."""
        return None

    def _differences(self, rows: Array, values: Array | None = None) -> Array:
        """Central differences; beside a limit, the slope of a parabola through two points on the inner side."""
        lower, upper = self.limits or (-np.inf, np.inf)
        steps = np.minimum(self.difference_share * np.maximum(abs(rows), self.scale), (upper - lower) / 4)
        first = np.where(rows + steps > upper, -2 * steps, steps)
        second = np.where(rows - steps < lower, 2 * steps, -steps)
        gradients, here = np.zeros(rows.shape), np.zeros(len(rows))
        if (sided := (first != -second).any(1)).any():
            here[sided] = self.values(rows[sided]) if values is None else values[sided]
        for index in np.flatnonzero(steps.any(0)):
            a, b, both = first[:, index], second[:, index], np.concatenate([rows, rows])
            both[:, index] += np.concatenate([a, b])
            at_a, at_b = self.values(both).reshape(2, -1) - here
            gradients[:, index] = (at_a * (b / a) - at_b * (a / b)) / (b - a)
        return gradients


def one_each(values: Any, count: int) -> Array:
    if isinstance(values, tuple):
        raise Misshapen("fun must return an array, got a tuple: pass jac=True if it returns (values, gradients)")
    values = to_numpy(values)
    if values.shape != (count,) or values.dtype.kind not in "fiu":
        raise Misshapen(f"fun must return one real number for each of {count} points, got shape {values.shape}")
    return values.astype(float)


class NumpyBatch(Batch):
    """Calls the user's vectorized functions on as many rows at a time as stay in the cache."""

    def _in_blocks(self, function: Callable[[Array], Any], rows: Array) -> Any:
        most = rows_in_cache(self.layout.size)
        if len(rows) <= most:
            return function(rows)
        parts = [function(block) for block in np.array_split(rows, math.ceil(len(rows) / most))]
        if isinstance(parts[0], tuple):
            return tuple(map(np.concatenate, zip(*parts, strict=True)))
        return np.concatenate(parts)

    def _values(self, rows: Array) -> Array:
        output = self._fun(self.layout.unflatten(rows), *self._args)
        return one_each(output[0] if self.source.fused else output, len(rows))

    def _gradients(self, rows: Array) -> Array:
        return self.flatten(self._jac(self.layout.unflatten(rows), *self._args), len(rows), "the gradient from jac")

    def _both(self, rows: Array) -> tuple[Array, Array]:
        pair = self._fun(self.layout.unflatten(rows), *self._args)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Misshapen("with jac=True, fun must return (values, gradients)")
        return one_each(pair[0], len(rows)), self.flatten(pair[1], len(rows), "the gradient from fun")

    def values(self, rows: Array) -> Array:
        return self._in_blocks(self._values, rows)

    def gradients(self, rows: Array) -> Array:
        if not self.source.has_gradient:
            return self._differences(rows)
        return self.values_and_gradients(rows)[1] if self.source.fused else self._in_blocks(self._gradients, rows)

    def values_and_gradients(self, rows: Array) -> tuple[Array, Array]:
        if self.source.fused:
            return self._in_blocks(self._both, rows)
        values = self.values(rows)
        return values, self.gradients(rows) if self.source.has_gradient else self._differences(rows, values)
