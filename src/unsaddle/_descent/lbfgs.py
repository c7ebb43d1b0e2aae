"""The limited-memory BFGS estimate of the inverse Hessian."""

import math
from typing import Any

import numpy as np

from .._objective import Array, Vector, Vectors

# The usual factor suits the stiff directions, which the pairs soon cover; the rest is better served by a larger one.
_BOLDNESS = 1.3
_MOST_ASYMMETRY = 0.1
# Single precision serves while products of the pairs lie in this range, and their curvatures within this factor.
_SINGLE_RANGE, _SINGLE_CONDITION = (1e-24, 1e18), 1e4


def memory_for(size: int) -> int:
    """How many steps to remember: as many as cost little beside the rest of an iteration."""
    return min(max(100_000 // size, 6), 64)


class InverseHessian:
    """L-BFGS in compact form, with an optional leading batch axis.

    With steps S, gradient changes Y and R the upper triangle of S Yᵀ, each of the classic two loops is a triangular
    solve with R. Keeping R⁻¹ makes a step a fixed handful of matrix products, and lets the seed matrix change
    freely. Pairs sit in a ring; an empty place has zeros in R⁻¹, and so no effect.
    """

    def __init__(self, vectors: Vectors, size: int, memory: int, batch: tuple[int, ...] = ()) -> None:
        self.vectors, self.size, self.memory = vectors, size, memory
        # Reading long pairs takes most of a step, so they are kept in single precision while that is enough.
        self._inner = inner = vectors.coarse()
        self._softest, self._stiffest = math.inf, 0.0
        self.steps = inner.zeros((*batch, memory, size))
        self.changes = inner.zeros((*batch, memory, size))
        self.inverse_triangle = np.zeros((*batch, memory, memory), order="F")
        self.curvatures = np.zeros((*batch, memory), order="F")
        self._whole_from = memory if batch or size > 250 else 0  # on small matrices, slicing costs more than zeros
        self.count = 0
        self.factor: Any = 1.0
        self.last_curvature: Any = 1.0
        self.seed: Vector | None = None  # the estimate before any step: identity, a diagonal or a matrix

    def forget(self) -> None:
        if self.count:
            self.count = 0
            self.inverse_triangle[...] = 0

    @property
    def is_dense(self) -> bool:
        return self.seed is not None and self.seed.ndim == 2

    def seeded(self, v: Vector) -> Vector:
        if self.seed is None:
            return v
        return self.seed * v if self.seed.ndim == 1 else v @ self.seed

    def diagonal(self) -> Vector:
        if self.seed is None:
            return self.factor
        return self.factor * (self.seed if self.seed.ndim == 1 else self.seed.diagonal())

    def _filled(self) -> tuple[Vector, Vector, Array, Array]:
        if (used := self.count) >= self._whole_from:
            return self.steps, self.changes, self.inverse_triangle, self.curvatures
        inverse = self.inverse_triangle[..., :used, :used]
        return self.steps[..., :used, :], self.changes[..., :used, :], inverse, self.curvatures[..., :used]

    def step(self, gradient: Vector) -> Vector:
        """The quasi-Newton step: minus this matrix times `gradient`."""
        if not self.count:
            return -self.factor * self.seeded(gradient)
        if self._inner is self.vectors:
            return self._step(gradient, self._inner)
        return self.vectors.array(self._step(self._inner.array(gradient), self._inner))

    def on(self, basis: Array) -> Array:
        """This matrix over its factor, between the rows of `basis`."""
        return self._step(basis, Vectors()) @ basis.T / -self.factor

    def rows(self, indices: Array) -> Array:
        """These rows of the matrix."""
        units = 1.0 * np.equal.outer(indices, np.arange(self.size))
        return -self._step(units, Vectors()) if self.count else self.factor * self.seeded(units)

    def _step(self, gradient: Vector, vectors: Vectors) -> Vector:
        steps, changes, inverse, curvatures = self._filled()
        first = vectors.matvec(inverse, vectors.overlaps(steps, gradient))
        result = vectors.combination(first, changes)
        result -= gradient
        result = vectors.scaled(self.factor, result if self.seed is None else vectors.array(self.seeded(result)))
        first *= curvatures
        first += vectors.overlaps(changes, result)
        result -= vectors.combination(vectors.vecmat(first, inverse), steps)
        return result

    def _conjugated(self, step: Vector, change: Vector, curvature: Any, last: int) -> tuple[Vector, Vector, Any]:
        """The pair made conjugate to the last one, if the two fit one quadratic (Vlček and Lukšan).

        That is the pair which an exact line search would have given, and it costs no evaluation.
        """
        vectors, last_step, last_change = self._inner, self.steps[..., last, :], self.changes[..., last, :]
        last_curvature = self.last_curvature
        forward = vectors.dot(step, last_change) / last_curvature
        backward = vectors.dot(change, last_step) / last_curvature
        share = last_curvature / curvature
        overlap, gap = forward * backward * share, forward - backward
        fits = (gap * gap * share < _MOST_ASYMMETRY**2) & (overlap > 0) & (overlap < 0.999)
        if fits is False:
            return step, change, curvature
        step = vectors.added(last_step, step, self.size, -forward * fits)
        change = vectors.added(last_change, change, self.size, -backward * fits)
        return step, change, curvature * (1 - overlap * fits)

    def _narrowed(self, step: Vector, change: Vector, curvature: float) -> tuple[Vector, Vector]:
        """The pair in single precision, unless it shows that to be too coarse: then all pairs turn double for good."""
        inner = self._inner
        pair = inner.array(step), inner.array(change)
        squares = [inner.dot(vector, vector) for vector in pair]
        if _SINGLE_RANGE[0] < min(*squares, curvature) and max(squares) < _SINGLE_RANGE[1]:
            self._softest = min(self._softest, curvature / squares[0])
            self._stiffest = max(self._stiffest, squares[1] / curvature)
            if self._stiffest < _SINGLE_CONDITION * self._softest:
                return pair
        self._inner = self.vectors
        self.steps, self.changes = self.vectors.array(self.steps), self.vectors.array(self.changes)
        return step, change

    def update(self, step: Vector, change: Vector, curvature: Any) -> None:
        """Remember a pair whose `curvature`, step · change, is positive. In a batch, a zero pair is skipped.

        The two vectors may be overwritten.
        """
        if self._inner is not self.vectors:
            step, change = self._narrowed(step, change, curvature)
        vectors, place = self._inner, self.count % self.memory
        if self.count:
            step, change, curvature = self._conjugated(step, change, curvature, place - 1)
        self.count += 1
        self.steps = vectors.with_row(self.steps, place, step)
        self.changes = vectors.with_row(self.changes, place, change)
        steps, _, inverse, _ = self._filled()
        if self.count > self.memory:  # the oldest pair leaves
            inverse[..., place, :] = 0
        column = vectors.matvec(inverse, vectors.overlaps(steps, change))
        column[..., place] = -1
        inverse[..., place] = vectors.scaled(-1 / curvature, column)
        self.last_curvature = curvature
        self.curvatures[..., place : place + 1] = curvature
        self._fit_factor(change)

    def reseed(self, seed: Vector | None) -> None:
        """Keep the pairs, of which there must be some, and start from `seed`."""
        self.seed = seed
        self._fit_factor(self.changes[(self.count - 1) % self.memory])

    def _fit_factor(self, change: Vector) -> None:
        self.factor = _BOLDNESS * self.last_curvature / (self.vectors.dot(change, self.seeded(change)) + 1e-300)
