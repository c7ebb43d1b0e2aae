"""The front doors for a stalled training run: diagnose and escape."""

from collections.abc import Iterable
from contextlib import ExitStack
from numbers import Real
from typing import Any

import torch

from unsaddle._inputs import make_setting
from unsaddle._objective import BudgetSpent
from unsaddle._progress import shown
from unsaddle._random import Streams
from unsaddle.torch._borrow import choose_writable, write
from unsaddle.torch._diagnosis import Diagnosis, Stall
from unsaddle.torch._draw import Weigh, draw
from unsaddle.torch._examination import Examination
from unsaddle.torch._held_out import split
from unsaddle.torch._source import Loss, open_source


def _examine(
    model: Any,
    loss_fn: Loss,
    data: Any,
    holdout: Any,
    params: Any,
    weight: Weigh | None,
    max_batches: Any,
    maxfev: Any,
    rng: Any,
    progress: bool,
) -> tuple[dict[str, Any], Any]:
    """The fields of the diagnosis, and for a saddle the parameters after the step."""
    if isinstance(holdout, Real) and not 0 < float(holdout) < 1:
        raise ValueError(f"holdout must be a share between 0 and 1, or batches, got {holdout!r}")
    if holdout is data:
        raise ValueError("holdout must not be data itself: leave it out to hold out a share of data")
    streams = Streams(rng)
    with open_source(model, loss_fn, data, params, weight, max_batches, streams) as source, ExitStack() as stack:
        if not isinstance(holdout, Real):
            holdout = draw(stack, holdout, weight, max_batches, streams["holdout"], "holdout")
        seen, unseen = split(source, holdout, weight, streams["split"])
        setting = make_setting(seen, {}, maxfev=maxfev, rng=streams)
        examination = Examination(seen, unseen, max(batch.weight for batch in source.batches), setting)
        try:
            with shown(setting, progress, "passes"):
                kind, step = examination.run()
        except BudgetSpent:
            kind, step = Stall.UNDECIDED, None
    fields = examination.figures | {"kind": kind, "nfev": setting.objective.evaluations}
    if step is None:
        return fields, None
    lower = source.unflatten(examination.x + step)
    source.restore_constants(lower)
    return fields, lower


def diagnose(
    model: torch.nn.Module,
    loss_fn: Loss,
    data: Iterable[Any],
    *,
    holdout: float | Iterable[Any] = 0.5,
    params: Any = None,
    weight: Weigh | None = None,
    max_batches: int | None = None,
    maxfev: int | None = None,
    rng: Any = 0,
    progress: bool = False,
) -> Diagnosis:
    """Say whether a stalled run is at a "saddle", is "still descending", or has reached its "noise floor".

    Some batches give two steps, the best along their gradient and the best along their lowest curvature. Other
    batches then say what each step gains. The run is still descending if the gradient's gain is real and more than the
    noise between batches sustains. It is at a saddle if the other gain is real, comes from curvature, and is larger:
    five times as large if the run is descending. Otherwise it is at its noise floor. The model is left as found.

    Parameters
    ----------
    data
        Training batches, of the size used in training: the noise floor depends on it.
    holdout
        The share of `data` that judges the steps, or batches of its own. More of it detects smaller gains; more of
        the rest finds better directions.
    maxfev
        The most passes, each over one of the two parts. If they run out, the answer is "undecided".

    The other arguments are those of `curvature`.
    """
    return Diagnosis(**_examine(model, loss_fn, data, holdout, params, weight, max_batches, maxfev, rng, progress)[0])


def escape(
    model: torch.nn.Module,
    loss_fn: Loss,
    data: Iterable[Any],
    *,
    holdout: float | Iterable[Any] = 0.5,
    params: Any = None,
    weight: Weigh | None = None,
    max_batches: int | None = None,
    maxfev: int | None = None,
    rng: Any = 0,
    progress: bool = False,
) -> Diagnosis:
    """`diagnose`, and at a saddle take the step in place that gained on the held-out batches.

    The report describes the point before the step, and its `moved` says whether there was one. On any other answer
    the model is left as found. Optimizers keep working, since the parameters stay the same objects.
    """
    chosen = choose_writable(model, params)
    fields, lower = _examine(model, loss_fn, data, holdout, chosen, weight, max_batches, maxfev, rng, progress)
    if lower is not None:
        write(chosen, lower)
    return Diagnosis(**fields, moved=lower is not None)
