"""How firmly the gradient points toward one point."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._inputs import feasible_start, finite, whole
from .._methods.steps import dot, draw_in_ball
from .._objective import Array, Layout
from ._site import chunks, prepare, read_points, shaped


@dataclass(frozen=True, eq=False)
class Convexity:
    """One-point convexity toward a target.

    Attributes
    ----------
    c : float
        The lowest ratio. If it is positive, the negative gradient leads toward the target wherever it was sampled.
        It is NaN if some gradient was.
    ratios, products : ndarray
        ⟨−∇f(x), target − x⟩ over ‖target − x‖², and before the division. There is one for each point, or a row of
        `samples` for each if both `points` and `radius` were given. At the target itself the ratio is NaN.
    worst
        The point with the lowest ratio.
    """

    c: float
    ratios: Array = field(repr=False)
    products: Array = field(repr=False)
    worst: Any = field(repr=False)


@np.errstate(all="ignore")
def one_point_convexity(
    fun: Callable[..., Any],
    target: Any,
    args: Any = (),
    *,
    points: Any = None,
    radius: float | None = None,
    samples: int = 1000,
    jac: Any = None,
    vectorized: bool = False,
    rng: Any = 0,
) -> Convexity:
    """The largest c with ⟨−∇f(x), target − x⟩ ≥ c‖target − x‖² at every sampled x (Kleinberg, Li and Yuan 2018).

    Sampling can only miss the worst point, so the true constant of a region is at most `c`.

    Parameters
    ----------
    points
        Where to measure, with a leading axis: a grid, or a trajectory such as ``result.history.x``.
    radius, samples
        Measure at `samples` points uniform in a ball: about each of `points`, or about `target` if there are none.
    vectorized
        Whether `fun` and `jac` take a leading axis of points. torch and JAX objectives are batched without it.

    Examples
    --------
    >>> round(one_point_convexity(lambda p: p @ p, [0.0, 0.0], radius=1.0).c, 6)
    2.0
    """
    if points is None and radius is None:
        raise ValueError("say where to measure: give points, a radius about the target, or both")
    batch, setting = prepare(fun, Layout(target, "target"), args, jac, vectorized, rng)
    goal = setting.objective.vectors.host(feasible_start(setting, batch.source.start(), "target"))
    centres = goal[None] if points is None else read_points(batch, points, "points")
    each = 1 if radius is None else whole(samples, "samples")
    reach = 0.0 if radius is None else finite(radius, "radius", positive=True)
    products, squares = np.empty((2, len(centres) * each))
    c, worst = math.inf, None
    for part in chunks(len(products), len(goal)):
        rows = centres[np.arange(part.start, part.stop) // each]
        if reach:
            rows += draw_in_ball(setting.streams["region"], rows.shape, reach)
        away = rows - goal
        products[part], squares[part] = dot(batch.gradients(rows), away), dot(away, away)
        ratios = np.where(squares[part] > 0, products[part] / squares[part], math.inf)
        lowest = ratios.argmin()  # a NaN wins
        if not (ratios[lowest] >= c or math.isnan(c)):
            c, worst = float(ratios[lowest]), shaped(batch, rows[lowest].copy())
    if worst is None:
        raise ValueError("every point is the target itself, where the ratio is not defined")
    shape = (len(centres), each) if points is not None and reach else (-1,)
    return Convexity(c, (products / squares).reshape(shape), products.reshape(shape), worst)
