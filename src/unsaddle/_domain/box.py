"""Bounds on each variable."""

from contextlib import suppress

import numpy as np

from .._objective import Vector, Vectors
from .box_step import holding, stopped_at_bounds
from .space import Domain, Metric


def _mask_where(choice: Vector, first: Vector, second: Vector) -> Vector:
    """`where` for masks. On a long vector that branches at every entry, and takes five times as long."""
    return (choice & first) | (~choice & second)


class Box(Domain):
    straight = False

    def __init__(self, vectors: Vectors, lower: Vector, upper: Vector, max_step: float) -> None:
        super().__init__(vectors, max_step)
        self.lower, self.upper = self.limits = (lower, upper)

    def project(self, x: Vector) -> Vector:
        xp = self.vectors.xp
        return xp.minimum(xp.maximum(x, self.lower), self.upper)

    def feasible(self, x: Vector, v: Vector) -> Vector:
        return v * _mask_where(v < 0, x > self.lower, x < self.upper)

    def residual(self, x: Vector, gradient: Vector) -> Vector:
        return gradient * _mask_where(gradient > 0, x > self.lower, x < self.upper)

    def direction(self, x: Vector, gradient: Vector, metric: Metric) -> Vector:
        if metric.is_dense:
            # Rounding can leave the model indefinite, or the search for the forces without an end.
            with suppress(np.linalg.LinAlgError, ValueError, RuntimeError):
                if (step := self._by_model(x, gradient, metric)) @ gradient < 0:
                    return step
        # A variable that a plain gradient step takes to its bound goes there, and the rest take the quasi-Newton
        # step. Holding only those already on a bound would let the others creep up to theirs in ever shorter steps.
        step = -metric.diagonal() * gradient
        free = _mask_where(gradient > 0, step > self.lower - x, step < self.upper - x)
        return self.feasible(x, self.vectors.xp.where(free, metric.step(gradient * free), step))

    def _by_model(self, x: Vector, gradient: Vector, metric: Metric) -> Vector:
        roomy = self.lower < self.upper
        free = roomy & _mask_where(gradient > 0, x > self.lower, x < self.upper)
        hold = holding(metric.rows, np.flatnonzero(roomy & ~free))
        step = hold(metric.step(gradient * free)) * free
        step = stopped_at_bounds(step, lambda new: hold(metric.rows(new)) * free, self.lower - x, self.upper - x)
        return self.feasible(x, step)

    def secant(self, step: Vector, change: Vector, metric: Metric) -> Vector:
        # A dense model covers the held variables too, and is solved with them held. Any other leaves them out.
        return change if metric.is_dense else change * (step != 0)

    def stopped(self, x: Vector, unprojected: Vector) -> Vector:
        return (x != unprojected).any(-1)
