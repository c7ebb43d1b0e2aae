"""How long a method needs to leave a saddle."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._inputs import finite, one_of, read_options, whole
from .._methods.plan import FAMILIES
from .._methods.steps import draw_in_ball
from .._objective import Array, Layout
from .._objective.batched import Batch
from ._site import chunks, prepare, read_points, shaped
from ._trials import Trials


@dataclass(frozen=True, eq=False)
class EscapeTimes:
    """The distribution of escape times.

    Attributes
    ----------
    steps : ndarray
        For each trial, the steps it took: infinite if `maxiter` were not enough, NaN if it diverged.
    median : float
        Their median, with a trial that diverged counted as one that never escaped.
    share : float
        The share of trials that escaped.
    chosen : dict
        The options and the `drop` that were estimated.
    """

    steps: Array = field(repr=False)
    median: float
    share: float
    chosen: dict[str, float]


@np.errstate(all="ignore")
def escape_time(
    fun: Callable[..., Any],
    saddle: Any,
    args: Any = (),
    *,
    method: str = "pgd",
    options: Mapping[str, Any] | None = None,
    trials: int = 1000,
    maxiter: int = 10_000,
    drop: float | None = None,
    escaped: Callable[[Any], Any] | None = None,
    spread: float = 0.0,
    starts: Any = None,
    jac: Any = None,
    vectorized: bool = False,
    manifold: Any = None,
    rng: Any = 0,
) -> EscapeTimes:
    """The steps that a first-order method needs to leave `saddle`, in many independent trials.

    Parameters
    ----------
    method, options
        As in `unsaddle.minimize`, with no stopping and no return test. What is left out is estimated once, at the
        saddle.
    drop
        A trial has escaped once the objective is this far below the saddle. By default half of what it falls along
        the lowest curvature, within a third of a variable's size.
    escaped
        A test of your own instead: it gets NumPy points with a leading axis, and returns one bool for each.
    spread
        Trials start uniform in a ball of this radius about the saddle. Without it "gd" never leaves.
    starts
        Or they start at these points, one trial each, which have a leading axis.
    vectorized
        Whether `fun`, `jac` and a NumPy `sample` take a leading axis of points. torch and JAX objectives are
        batched without it.

    Examples
    --------
    >>> escape_time(lambda p: p[0] ** 2 - p[1] ** 2, [0.0, 0.0], trials=20).share
    1.0
    """
    family = FAMILIES[one_of(method, FAMILIES, "first-order method")]
    options = read_options(options, [name for name in family.options if name != "stop"])
    if drop is not None and escaped is not None:
        raise ValueError("drop and escaped both say what an escape is: give one of them")
    drop = None if drop is None else finite(drop, "drop", positive=True)
    trials, spread = whole(trials, "trials"), finite(spread, "spread")
    batch, setting = prepare(fun, Layout(saddle, "saddle"), args, jac, vectorized, rng, manifold)
    given = None if starts is None else read_points(batch, starts, "starts")
    runs = Trials(batch, setting, manifold, method, options, whole(maxiter, "maxiter"))
    if drop is None and escaped is None:
        drop = runs.chosen["drop"] = runs.fall_within(runs.way_out()[1], runs.length / 3, "drop") / 2
    test = runs.fallen_by(drop) if drop else _checked(batch, escaped)
    centres = np.broadcast_to(runs.saddle, (trials, batch.layout.size)) if given is None else given
    steps = np.empty(len(centres))
    for part in chunks(*centres.shape):
        scatter = draw_in_ball(setting.streams["starts"], centres[part].shape, spread) if spread else 0.0
        steps[part] = runs.run(centres[part] + scatter, test)[0]
    median = float(np.median(np.where(np.isnan(steps), math.inf, steps)))
    return EscapeTimes(steps, median, float(np.isfinite(steps).mean()), runs.chosen)


def _checked(batch: Batch, escaped: Any) -> Callable[[Array], Array]:
    def test(rows: Array) -> Array:
        answer = np.asarray(escaped(shaped(batch, rows.copy())))
        if answer.shape != (len(rows),) or answer.dtype != bool:
            got = f"{answer.dtype} of shape {answer.shape}"
            raise ValueError(f"escaped must return one bool for each of {len(rows)} points, got {got}")
        return answer

    return test
