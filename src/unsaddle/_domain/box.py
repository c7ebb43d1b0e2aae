"""Bounds on each variable."""

from .._objective import Vector, Vectors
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
        # A variable that a plain gradient step takes to its bound goes there, and the rest take the quasi-Newton
        # step. Holding only those already on a bound would let the others creep up to theirs in ever shorter steps.
        step = -metric.diagonal() * gradient
        free = _mask_where(gradient > 0, step > self.lower - x, step < self.upper - x)
        return self.feasible(x, self.vectors.xp.where(free, metric.step(gradient * free), step))

    def secant(self, step: Vector, change: Vector) -> Vector:
        return change * (step != 0)

    def stopped(self, x: Vector, unprojected: Vector) -> Vector:
        return (x != unprojected).any(-1)
