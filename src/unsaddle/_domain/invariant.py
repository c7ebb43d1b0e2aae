"""Directions along which the objective is known not to change."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from .._objective import Array, Operator, Source, Vector
from .._random import Streams
from .space import Domain, Metric

# A direction is steady if a nudge of this share of the variables' size turns it by less than this angle.
_NUDGE, _STEADY_ANGLE, _NUDGES = 2e-5, 2e-2, 3
_ON_BOUND = 1e-6


class Quotient(Domain):
    """Another domain, with the user's invariant directions projected out."""

    def __init__(self, base: Domain, source: Source, invariant: Callable[[Any], Any], x_scale: Vector) -> None:
        if not callable(invariant):
            raise TypeError(f"invariant must be a function of x that returns directions, got {invariant!r:.80}")
        super().__init__(base.vectors, base.max_step)
        self.base, self._source, self._invariant, self._x_scale = base, source, invariant, x_scale
        self.straight, self.limits, self.step_length = base.straight, base.limits, base.step_length
        # Beside the longest direction a shorter one than the first is rounding. Closer than the second, two are one.
        self._negligible, self._dependent = (1e-5, 1e-4) if any(source.layout.single_precision) else (1e-13, 1e-6)
        self._known: tuple[Vector, Array] = (None, np.empty(0))
        self._known_steady = self._known

    def _given(self, x: Vector) -> Array:
        layout = self._source.layout
        given = self._invariant(self._source.unflatten(x))
        if hasattr(given, "shape"):
            given = [given] if [tuple(given.shape)] == layout.shapes or not given.shape else given
        elif isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"invariant must return a list of directions, each shaped like x, got {given!r:.80}")
        elif isinstance(given, Mapping) or (isinstance(given, list | tuple) and given and isinstance(given[0], Number)):
            given = [given]
        rows = np.array([layout.flatten(row, "a direction from invariant") for row in given]).reshape(-1, layout.size)
        if not np.isfinite(rows).all() and np.isfinite(self.vectors.host(x)).all():
            raise ValueError("invariant returned a direction that is not finite")
        return np.nan_to_num(rows)

    def _span(self, x: Vector) -> Array:
        rows = self._given(x)
        lengths = np.linalg.norm(rows, axis=1)
        kept = lengths > self._negligible * lengths.max(initial=0)
        if not kept.any():
            return rows[:0]
        units = self.vectors.array(rows[kept] / lengths[kept, None])
        tangents = np.nan_to_num(self.vectors.host(self.base.tangent(x, units)))
        _, sizes, basis = np.linalg.svd(tangents, full_matrices=False)
        rows = basis[sizes > self._dependent]
        return rows if self.limits is None else self._moving_only(rows, self.limits[1] > self.limits[0])

    def _moving_only(self, rows: Array, mask: Vector) -> Array:
        """The combinations of the orthonormal `rows` that are zero outside `mask`."""
        held = rows[:, self.vectors.host(mask) == 0]
        squares, mixtures = np.linalg.eigh(held @ held.T)
        return mixtures[:, squares < 1e-14].T @ rows

    def directions(self, x: Vector) -> Array:
        """Orthonormal rows that span the invariant directions at `x`."""
        if x is not self._known[0]:
            self._known = x, self._span(x)
        return self._known[1]

    def _steady(self, x: Vector) -> Array:
        """The invariant directions that are flat too.

        Beside a point that the symmetry leaves in place, such as u = v = 0 for a function of uv, they turn quickly
        and have real curvature. Projecting them out there would hide a saddle.
        """
        if x is not self._known_steady[0]:
            rows, rng = self.directions(x), Streams(0)["invariant"]
            turns = np.zeros((len(rows), len(rows)))
            for _ in range(_NUDGES):
                near = self._span(self.project(x + _NUDGE * self._lengths(x) * self.vectors.signs(rng, len(x))))
                lost = rows - rows @ near.T @ near
                turns += lost @ lost.T
            squares, mixtures = np.linalg.eigh(turns)
            self._known_steady = x, mixtures[:, squares < _STEADY_ANGLE**2].T @ rows
        return self._known_steady[1]

    def _lengths(self, x: Vector) -> Vector:
        return abs(x).clip(min=self._x_scale)

    def _off_bounds(self, rows: Array, x: Vector, movable: Vector | None = None) -> Array:
        """The combinations of `rows` that move no variable on a bound. Without the others a corner would lose edges."""
        if self.limits is None:
            return rows if movable is None else self._moving_only(rows, movable)
        margin = _ON_BOUND * self._lengths(x)
        free = (x - self.limits[0] > margin) & (self.limits[1] - x > margin)
        return self._moving_only(rows, free if movable is None else free * movable)

    def _without(self, rows: Array, v: Vector) -> Vector:
        basis = self.vectors.array(rows)
        return v - (v @ basis.T) @ basis

    def project(self, x: Vector) -> Vector:
        return self.base.project(x)

    def tangent(self, x: Vector, v: Vector) -> Vector:
        return self._without(self.directions(x), self.base.tangent(x, v))

    def feasible(self, x: Vector, v: Vector) -> Vector:
        return self.base.feasible(x, v)

    def residual(self, x: Vector, gradient: Vector) -> Vector:
        return self.base.residual(x, gradient)

    def direction(self, x: Vector, gradient: Vector, metric: Metric) -> Vector:
        step = self.base.direction(x, gradient, metric)
        return self.feasible(x, self._without(self._off_bounds(self.directions(x), x), step))

    def secant(self, step: Vector, change: Vector, metric: Metric) -> Vector:
        return self.base.secant(step, change, metric)

    def stopped(self, x: Vector, unprojected: Vector) -> Vector:
        return self.base.stopped(x, unprojected)

    def reach(self, direction: Vector) -> float:
        return self.base.reach(direction)

    def bending(self, x: Vector, gradient: Vector) -> Vector | None:
        return self.base.bending(x, gradient)

    def projector(self, x: Vector, scale: Vector, movable: Vector | None) -> Operator | None:
        inner = self.base.projector(x, scale, movable)
        rows = self._off_bounds(self._steady(x), x, movable)
        if not len(rows):
            return inner
        first = inner or (lambda v: v)
        mask = 1.0 if movable is None else movable
        normals = [self.vectors.host(first(self.vectors.array(row) * scale * mask)) for row in rows]
        basis = np.linalg.qr(np.transpose(normals))[0].T
        return lambda v: self._without(basis, first(v))
