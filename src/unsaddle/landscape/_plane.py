"""The objective on a plane through a point."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._curvature import Setting
from .._inputs import feasible_start, finite, whole
from .._objective import Array, Layout, Vector, norm
from .._objective.batched import Batch
from ._site import chunks, find_ends, hessian_of, prepare


@dataclass(frozen=True, eq=False)
class Plane:
    """A slice of the objective, ready for ``contourf(u, v, values)``.

    Attributes
    ----------
    u, v : ndarray
        Distances from the point along the first and the second direction.
    values : ndarray
        ``values[j, i]`` is the objective at ``x + u[i] * directions[0] + v[j] * directions[1]``.
    directions : tuple
        Two unit vectors, shaped like `x`.
    curvatures : tuple or None
        The lowest and the highest eigenvalue, if the directions are their eigenvectors.
    """

    u: Array = field(repr=False)
    v: Array = field(repr=False)
    values: Array = field(repr=False)
    directions: tuple[Any, ...] = field(repr=False)
    curvatures: tuple[float, float] | None


def plane(
    fun: Callable[..., Any],
    x: Any,
    args: Any = (),
    *,
    directions: Sequence[Any] | None = None,
    span: float | tuple[float, float] | None = None,
    points: int = 41,
    jac: Any = None,
    vectorized: bool = False,
    manifold: Any = None,
    rng: Any = 0,
) -> Plane:
    """The objective on a square grid in a plane through `x`.

    Parameters
    ----------
    directions
        Two directions shaped like `x`; their lengths are ignored. By default the eigenvectors of the lowest and the
        highest curvature, which show a saddle that random directions would miss.
    span
        How far to go each way, one distance or one for each direction. By default the typical size of an entry of
        `x`, at least 1.
    points
        The grid has this many points a side. An odd number puts one on `x`.
    vectorized
        Whether `fun` and `jac` take a leading axis of points. torch and JAX objectives are batched without it.
    manifold
        With `Sphere()` the grid is projected onto the spheres.

    Examples
    --------
    >>> plane(lambda p: p[0] * p[1], [0.0, 0.0], points=3).values[1].round(6)
    array([-0.5,  0. , -0.5])
    """
    batch, setting = prepare(fun, Layout(x, "x"), args, jac, vectorized, rng, manifold)
    return plane_at(setting, batch.source.start(), directions, span, points, batch)


@np.errstate(all="ignore")
def plane_at(
    setting: Setting,
    x: Vector,
    directions: Sequence[Any] | None = None,
    span: Any = None,
    points: int = 41,
    batch: Batch | None = None,
) -> Plane:
    """`plane` at the flat vector `x`. Without a `batch` the grid is evaluated point by point."""
    objective, points, x = setting.objective, whole(points, "points"), feasible_start(setting, x, "x")
    span = norm(objective.lengths(x)) / math.sqrt(len(x)) if span is None else span
    if points < 2 or np.shape(span) not in ((), (2,)):
        raise ValueError("a plane needs at least 2 points a side, and one span or two")
    steps = np.arange(1 - points, points, 2) / (points - 1)
    u, v = (finite(reach, "span", positive=True) * steps for reach in np.broadcast_to(span, 2).tolist())
    if directions is None:
        curvatures, axes = find_ends(hessian_of(setting, x))
    else:
        curvatures, axes = None, _read(setting, directions)
    if axes[1] is None:
        raise ValueError("a plane needs at least two variables that can move")
    offsets = np.stack(np.meshgrid(u, v), axis=-1).reshape(-1, 2)
    if batch is None or not isinstance(x, np.ndarray):
        values = np.array(
            [objective.value(setting.domain.project(x + a * axes[0] + b * axes[1])) for a, b in offsets.tolist()]
        )
    else:
        grid = (setting.domain.project(x + offsets[part] @ np.array(axes)) for part in chunks(len(offsets), len(x)))
        values = np.concatenate([batch.values(rows) for rows in grid])
    return Plane(u, v, values.reshape(points, points), tuple(map(objective.source.unflatten, axes)), curvatures)


def _read(setting: Setting, directions: Sequence[Any]) -> tuple[Vector, Vector]:
    if len(directions) != 2:
        raise ValueError(f"directions must hold two directions, got {len(directions)}")
    objective = setting.objective
    first, second = (objective.layout.flatten(direction, "a direction") for direction in directions)
    first, second = first / np.linalg.norm(first), second / np.linalg.norm(second)
    if not abs(first @ second) < 1 - 1e-12:
        raise ValueError("directions must be finite, not zero and not parallel")
    return objective.vectors.array(first), objective.vectors.array(second)
