"""Rows of unit length."""

from dataclasses import dataclass

import numpy as np

from .._objective import Layout, Operator, Vector, Vectors, largest
from .space import Domain, Metric


@dataclass(frozen=True)
class Sphere:
    """Pass ``manifold=Sphere()`` to keep each row (the last axis) of `x` at unit length.

    Steps are projected back onto the spheres, and a certificate judges the tangent gradient and the Hessian of the
    Lagrangian on tangent vectors. `fun` must also be defined just off the spheres, where differences are taken.
    """


class Spheres(Domain):
    straight = False

    def __init__(self, vectors: Vectors, layout: Layout, max_step: float) -> None:
        super().__init__(vectors, max_step)
        if any(not shape or shape[-1] < 2 for shape in layout.shapes):
            raise ValueError(f"on Sphere() the last axis needs at least 2 entries, got shapes {layout.shapes}")
        self._rows = [(part, shape[-1]) for part, shape in zip(layout.slices, layout.shapes, strict=True)]

    def row_sums(self, v: Vector) -> Vector:
        """Each entry replaced by the sum of its row."""
        xp, batch, sums = self.vectors.xp, tuple(v.shape[:-1]), []
        for part, width in self._rows:
            rows = v[..., part].reshape(*batch, -1, width)
            if xp is np:  # `sum` is slow on short rows. In one memory order, a batch rounds as a lone start does
                sums.append(np.einsum("...i->...", np.ascontiguousarray(rows)).repeat(width, -1))
            else:
                sums.append(xp.broadcast_to(rows.sum(-1)[..., None], rows.shape).reshape(*batch, -1))
        return sums[0] if len(sums) == 1 else xp.concatenate(sums, axis=-1)

    def project(self, x: Vector) -> Vector:
        x = x / self.row_sums(abs(x))  # so that the squares cannot overflow
        return x / self.row_sums(x * x) ** 0.5

    def tangent(self, x: Vector, v: Vector) -> Vector:
        return v - x * self.row_sums(x * v)

    def direction(self, x: Vector, gradient: Vector, metric: Metric) -> Vector:
        return self.tangent(x, metric.step(gradient))

    def reach(self, direction: Vector) -> float:
        # Beyond this a longer step hardly turns a row any further.
        return min(super().reach(direction), 2 / max(largest(direction), 1e-300))

    def bending(self, x: Vector, gradient: Vector) -> Vector:
        return -self.row_sums(x * gradient)

    def projector(self, x: Vector, scale: Vector, movable: Vector | None) -> Operator:
        normals = self.project(x * scale)
        return lambda v: self.tangent(normals, v)
