"""The perturbations of a saddle from which gradient descent does not get away."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._inputs import finite, whole
from .._methods.steps import draw_in_ball
from .._objective import Array, Layout
from ._site import chunks, prepare, shaped
from ._trials import Trials

_SECTIONS, _ROUNDS = 64, 9  # enough to narrow an edge down to rounding
_MOST_DEFAULT_STEPS = 100_000


@dataclass(frozen=True, eq=False)
class StuckRegion:
    """The stuck part of a ball about a saddle.

    Attributes
    ----------
    offsets
        The perturbations, with a leading axis of trials.
    stuck : ndarray of bool
        Those from which gradient descent did not gain `f_thresh` within `steps`.
    along : ndarray
        Each perturbation's component along `direction`.
    share : float
        The share that is stuck.
    width : float
        The band's thickness on the line through the saddle along `direction`, to about 0.2 %. It comes from a search
        on that line, so it is known even where the band is too thin for any trial to land in it.
    direction, curvature
        The eigenvector of the lowest curvature, shaped like the saddle, and its eigenvalue.
    radius, lr, steps, f_thresh
        As given, or as chosen.
    """

    offsets: Any = field(repr=False)
    stuck: Array = field(repr=False)
    along: Array = field(repr=False)
    direction: Any = field(repr=False)
    share: float
    width: float
    curvature: float
    radius: float
    lr: float
    steps: int
    f_thresh: float


@np.errstate(all="ignore")
def stuck_region(
    fun: Callable[..., Any],
    saddle: Any,
    args: Any = (),
    *,
    radius: float | None = None,
    lr: float | None = None,
    steps: int | None = None,
    f_thresh: float | None = None,
    trials: int = 1000,
    jac: Any = None,
    vectorized: bool = False,
    manifold: Any = None,
    rng: Any = 0,
) -> StuckRegion:
    """Which points of a ball about `saddle` gradient descent fails to escape from: a thin band (Jin et al. 2017).

    Parameters
    ----------
    radius
        The ball's. By default a hundredth of a variable's size.
    lr
        The step size. By default it is estimated at the saddle.
    steps
        The time allowed. Each step thins the band by the factor 1 + lr·|λmin|; the default thins it about 20 times.
    f_thresh
        The fall below the saddle that counts as an escape. By default that along the lowest curvature within `radius`.
    trials
        Perturbations drawn. The share's sampling error is √(share/trials).
    vectorized
        Whether `fun` and `jac` take a leading axis of points. torch and JAX objectives are batched without it.

    Examples
    --------
    >>> region = stuck_region(lambda p: p[0] ** 2 - p[1] ** 2, [0.0, 0.0], radius=1.0, lr=0.5, steps=3, trials=50)
    >>> round(region.width, 2)
    0.25
    """
    trials, steps = whole(trials, "trials"), None if steps is None else whole(steps, "steps")
    given = {"radius": radius, "lr": lr, "f_thresh": f_thresh}
    radius, lr, f_thresh = (None if v is None else finite(v, name, positive=True) for name, v in given.items())
    batch, setting = prepare(fun, Layout(saddle, "saddle"), args, jac, vectorized, rng, manifold)
    runs = Trials(batch, setting, manifold, "gd", {"lr": lr} if lr else {}, 0)
    curvature, direction = runs.way_out()
    radius, lr = radius or runs.length / 100, runs.pace.tuning.lr
    f_thresh = f_thresh or runs.fall_within(direction, radius, "f_thresh")
    if steps is None and not -lr * curvature * _MOST_DEFAULT_STEPS > 3:
        raise ValueError(f"the lowest curvature, {curvature:.3g}, is not negative enough to choose steps: give them")
    runs.plan.maxiter = steps = steps or math.ceil(3 / math.log1p(-lr * curvature))

    def sides(offsets: Array) -> Array:
        """0 where an offset is stuck, else the side of the saddle on which it escapes."""
        found = np.empty(len(offsets))
        for part in chunks(*offsets.shape):
            times, ends = runs.run(runs.saddle + offsets[part], runs.fallen_by(f_thresh))
            if np.isnan(times).any():
                raise ValueError(f"gradient descent diverged with the step size lr = {lr:.6g}: give a smaller one")
            found[part] = np.copysign(np.isfinite(times), (ends - runs.saddle) @ direction)
        return found

    offsets = draw_in_ball(setting.streams["starts"], (trials, len(direction)), radius)
    stuck, width = _survey(sides, offsets, direction, radius)
    way_out = batch.source.unflatten(batch.source.vectors.array(direction))
    figures = float(stuck.mean()), width, curvature, radius, lr, steps, f_thresh
    return StuckRegion(shaped(batch, offsets), stuck, offsets @ direction, way_out, *figures)


def _survey(sides: Callable[[Array], Array], offsets: Array, direction: Array, radius: float) -> tuple[Array, float]:
    """Which `offsets` are stuck, and the band's width.

    Along `direction` starts escape backward, then are stuck, then escape forward. Each round narrows both edges.
    """
    cuts, length = np.arange(1, _SECTIONS), 2 * radius / _SECTIONS
    found = sides(np.concatenate([offsets, np.outer(length * cuts - radius, direction)]))
    edges, behind, ahead = np.full(2, -radius), found[len(offsets) :], found[len(offsets) :]
    for _ in range(_ROUNDS):
        edges += length * np.array([(behind < 0).sum(), (ahead <= 0).sum()])
        if length <= 2e-3 * (edges[1] - edges[0]):
            break
        length /= _SECTIONS
        behind, ahead = sides(np.outer(edges[:, None] + length * cuts, direction)).reshape(2, -1)
    return found[: len(offsets)] == 0, float(edges[1] - edges[0])
