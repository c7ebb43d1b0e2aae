"""The strict-saddle property, tested at sampled points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from .._curvature import Setting
from .._inputs import finite, make_setting
from .._methods import METHODS
from .._minimize import solve
from .._objective import Array
from .._objective.batched import Batch
from ._site import chunks, find_ends, hessian_of, layout_of_one, prepare, read_points, shaped

_BATCHED_UP_TO = 30  # variables; beyond it Lanczos needs fewer gradients than a matrix
_DEFAULT_SHARE = 0.1  # of the typical gradient for θ, and of the most negative curvature for γ
_RESOLUTION = 1e-6  # share of the typical size below which a gradient or a curvature counts as zero


@dataclass(frozen=True, eq=False)
class StrictSaddle:
    """Which alternatives hold at each point. All arrays have one entry for each point.

    Attributes
    ----------
    theta, gamma, zeta : float
        The constants, as given or as fitted.
    large_gradient, negative_curvature, near_minimum : ndarray of bool
        ‖∇f‖ ≥ θ; λmin ≤ −γ; distance ≤ ζ.
    counterexamples : ndarray of int
        The indices of the points at which none of them holds.
    grad_norm, lambda_min, distance : ndarray
        What was measured. Without `minima`, `distance` is NaN where it was not needed, and infinite where no
        minimum was found.
    holds : bool
        Whether there is no counterexample.
    """

    theta: float
    gamma: float
    zeta: float
    holds: bool
    counterexamples: Array
    large_gradient: Array = field(repr=False)
    negative_curvature: Array = field(repr=False)
    near_minimum: Array = field(repr=False)
    grad_norm: Array = field(repr=False)
    lambda_min: Array = field(repr=False)
    distance: Array = field(repr=False)


@np.errstate(all="ignore")
def strict_saddle(
    fun: Callable[..., Any],
    points: Any,
    args: Any = (),
    *,
    theta: float | None = None,
    gamma: float | None = None,
    zeta: float | None = None,
    minima: Any = None,
    jac: Any = None,
    vectorized: bool = False,
    manifold: Any = None,
    rng: Any = 0,
) -> StrictSaddle:
    """Test whether each point has a gradient of at least θ, curvature of at most −γ, or a minimum within ζ.

    A sample can refute the property, not prove it. Include the stationary points that you know of: random points
    almost always have a large gradient.

    Parameters
    ----------
    points
        The sample, with a leading axis.
    theta, gamma, zeta
        Those left out are fitted. With `zeta` given they are the largest that hold. Without it θ is a tenth of the
        median gradient norm, γ a tenth of the most negative curvature, and ζ the smallest that holds.
    minima
        The local minima, with a leading axis, or a function that gives one point's distance to the nearest. By
        default `unsaddle.minimize` runs from each point that needs it, which can only overstate the distance.
    vectorized
        Whether `fun` and `jac` take a leading axis of points. torch and JAX objectives are batched without it.
    manifold
        With `Sphere()`, the tangent gradient and the Hessian of the Lagrangian are tested.

    Examples
    --------
    >>> strict_saddle(lambda p: p[0] ** 3, [[-1.0], [0.0], [1.0]]).counterexamples
    array([1])
    """
    given = {"theta": theta, "gamma": gamma, "zeta": zeta}
    theta, gamma, zeta = (None if v is None else finite(v, name, positive=True) for name, v in given.items())
    batch, setting = prepare(fun, layout_of_one(points, "points"), args, jac, vectorized, rng, manifold)
    rows = read_points(batch, points, "points")
    known = None if minima is None or callable(minima) else read_points(batch, minima, "minima")
    rows, grad_norm, lowest, size = _measure(batch, setting, rows, manifold is None)
    # What rounding explains is no gradient and no curvature, however small the constants.
    typical_slope = max(float(np.median(grad_norm)), _RESOLUTION * size * float(np.linalg.norm(rows, axis=1).max()))
    slope = np.where(grad_norm > _RESOLUTION * typical_slope, grad_norm, 0.0)
    bend = np.where(lowest < -max(_RESOLUTION, setting.objective.precision**0.5) * size, -lowest, 0.0)
    slope_unit, bend_unit = typical_slope or 1.0, float(bend.max()) or size or 1.0
    if zeta is None:
        theta, gamma = theta or _DEFAULT_SHARE * slope_unit, gamma or _DEFAULT_SHARE * bend_unit
    unsettled = ~((grad_norm >= (theta or math.inf)) | (-lowest >= (gamma or math.inf)))
    if known is not None:
        distance = np.concatenate([cdist(rows[part], known).min(1) for part in chunks(len(rows), len(known))])
    elif minima is not None:
        distance = np.array([float(minima(shaped(batch, row.copy()))) for row in rows])
    else:
        distance = np.full(len(rows), math.nan)
        distance[unsettled] = [_distance_by_descent(setting, row, manifold) for row in rows[unsettled]]
    if zeta is None:
        zeta = float(distance[unsettled & np.isfinite(distance)].max(initial=0.0))
    # What is still open of θ and γ becomes the largest share of its unit that covers every point far from a minimum.
    margins = np.maximum(slope / slope_unit * (theta is None), bend / bend_unit * (gamma is None))
    margins = margins[unsettled & ~(distance <= zeta) & (margins > 0)]
    share = float(margins.min()) * (1 - 1e-12) if len(margins) else 1.0  # rounding must not lose that point
    theta, gamma = theta or share * slope_unit, gamma or share * bend_unit
    alternatives = grad_norm >= theta, lowest <= -gamma, distance <= zeta
    failures = np.flatnonzero(~np.any(alternatives, axis=0))
    return StrictSaddle(theta, gamma, zeta, not len(failures), failures, *alternatives, grad_norm, lowest, distance)


def _measure(batch: Batch, setting: Setting, rows: Array, free: bool) -> tuple[Array, Array, Array, float]:
    """The feasible points, their gradient norms and lowest curvatures, and the largest Hessian norm among them."""
    if free and rows.shape[1] <= _BATCHED_UP_TO:
        parts = chunks(len(rows), rows.shape[1] ** 2)
        figures = np.concatenate([_by_differences(batch, rows[part], setting.objective.precision) for part in parts])
    else:
        vectors, figures = setting.objective.vectors, np.empty((len(rows), 3))
        for index, row in enumerate(rows):
            hessian = hessian_of(setting, vectors.array(row))
            rows[index] = vectors.host(hessian.point.x)
            gradient = vectors.host(setting.gradient(hessian.point))
            figures[index] = np.linalg.norm(gradient), *find_ends(hessian).curvatures
    return rows, figures[:, 0], figures[:, 1], float(abs(figures[:, 1:]).max())


def _by_differences(batch: Batch, rows: Array, precision: float) -> Array:
    count, size = rows.shape
    steps = precision ** (1 / 3 if batch.source.has_gradient else 1 / 5) * np.maximum(abs(rows), 1.0)
    matrices, gradients = np.empty((count, size, size)), batch.gradients(rows)
    for index, axis in enumerate(np.eye(size)):
        step = steps * axis
        matrices[:, index] = (batch.gradients(rows + step) - batch.gradients(rows - step)) / (2 * steps[:, [index]])
    if not (usable := np.isfinite(matrices).all((1, 2)) & np.isfinite(gradients).all(1)).all():
        raise ValueError(f"the gradient is not finite at or beside the point {rows[usable.argmin()]}")
    curvatures = np.linalg.eigvalsh(matrices + matrices.mT) / 2
    return np.column_stack([np.linalg.norm(gradients, axis=1), curvatures[:, 0], curvatures[:, -1]])


def _distance_by_descent(setting: Setting, row: Array, manifold: Any) -> float:
    source = setting.objective.source
    fresh = make_setting(source, {}, manifold=manifold, rng=setting.streams)
    result = solve(fresh, source.vectors.array(row), METHODS["auto"], {})
    return float(np.linalg.norm(source.layout.flatten(result.x, "x") - row)) if result.success else math.inf
