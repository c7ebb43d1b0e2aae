"""Free space, and the interface that every domain shares."""

import math
from typing import Protocol

from .._objective import Array, Operator, Vector, Vectors, norm


class Metric(Protocol):
    """An estimate of the inverse Hessian."""

    @property
    def is_dense(self) -> bool: ...

    def rows(self, indices: Array) -> Array: ...

    def step(self, gradient: Vector) -> Vector: ...

    def diagonal(self) -> Vector: ...


class Domain:
    """Where the variables may go. This base class is free space.

    The methods that a descent uses act along the last axis, so a batch of starts can share them.
    """

    straight = True  # `move` is plain addition
    limits: tuple[Vector, Vector] | None = None

    def __init__(self, vectors: Vectors, max_step: float = math.inf) -> None:
        self.vectors, self.max_step = vectors, max_step
        self.step_length = norm

    def project(self, x: Vector) -> Vector:
        """The nearest feasible point."""
        return x

    def tangent(self, x: Vector, v: Vector) -> Vector:
        """`v` less its part along directions that are ruled out on both sides of `x`."""
        return v

    def feasible(self, x: Vector, v: Vector) -> Vector:
        """The tangent vector `v` less the entries that point out of the domain."""
        return v

    def residual(self, x: Vector, gradient: Vector) -> Vector:
        """The part of a tangent gradient that a feasible step could use: zero at a stationary point."""
        return gradient

    def direction(self, x: Vector, gradient: Vector, metric: Metric) -> Vector:
        """The quasi-Newton step."""
        return metric.step(gradient)

    def secant(self, step: Vector, change: Vector, metric: Metric) -> Vector:
        """The part of a change in gradient that says something about the curvature along `step`."""
        return change

    def stopped(self, x: Vector, unprojected: Vector) -> Vector:
        """Whether a step to `unprojected` ran into the edge of the domain and ended at `x`."""
        return False

    def reach(self, direction: Vector) -> float:
        """The largest multiple of `direction` that one step may take."""
        if self.max_step == math.inf:
            return math.inf
        return self.max_step * (1 - 1e-12) / max(self.step_length(direction), 1e-300)

    def bending(self, x: Vector, gradient: Vector) -> Vector | None:
        """What the domain's own curvature adds to the diagonal of the Hessian."""
        return None

    def projector(self, x: Vector, scale: Vector, movable: Vector | None) -> Operator | None:
        """The orthogonal projector onto tangent vectors in the coordinates x / `scale`; None for the identity.

        It is applied to vectors that are zero outside the mask `movable`.
        """
        return None
