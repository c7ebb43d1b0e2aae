"""The course of a run."""

from typing import Any

import numpy as np

from .._inputs import one_of
from .._objective import Array
from .._result import Result
from ._style import BLUE, ORANGE, VERMILION, Axes, axes_or_new

_LABELS = {"fun": "objective", "grad_norm": "largest gradient entry"}
_DECADES_SHOWN = 20  # below the start


def _choose_scale(ax: Axes, values: Array) -> None:
    """Logarithmic for values that span decades and are never negative, with room for exact zeros."""
    values = values[np.isfinite(values)]
    positive = values[values > 0]
    if positive.size == 0 or values.min() < 0 or positive.max() < 1e3 * positive.min():
        return
    floor = max(positive.min(), positive[0] * 10.0**-_DECADES_SHOWN)
    if values.min() >= floor:
        ax.set_yscale("log")
    else:
        # The linear stretch from zero is as tall as the gap between two ticks, so that their labels stay apart.
        decades = np.log10(positive.max() / floor)
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(floor)), linscale=max(1, decades / 8))
        ax.yaxis.get_major_locator().set_params(numticks=8)  # type: ignore[call-arg]


def _step_of(escape: Any, values: Array) -> int:
    """The last step on the saddle. A perturbed method notes an escape only later, once it has paid off."""
    gaps = np.nan_to_num(abs(values[escape.nit :: -1] - escape.fun), nan=np.inf)
    return escape.nit - int(gaps.argmin())


def history(result: Result, *, quantity: str = "fun", ax: Axes | None = None) -> Axes:
    """Draw a run step by step, with a mark on each saddle that it left and on each perturbation.

    Parameters
    ----------
    result
        From `minimize` with ``options={"record": True}``.
    quantity
        "fun" shows what each escape gained. "grad_norm" shows where a plain minimizer would have stopped.
    ax
        Where to draw; by default a new figure.
    """
    if not isinstance(result, Result):
        raise TypeError(f"plot.history draws the result of one run, such as runs.best, got {type(result).__name__}")
    label = _LABELS[one_of(quantity, _LABELS, "quantity")]
    if "history" not in result:
        raise ValueError("the result has no history: call minimize with options={'record': True}")
    values = np.asarray(result.history[quantity], float)
    escapes = np.array([_step_of(escape, result.history.fun) for escape in result.escapes], int)
    kicks = np.setdiff1d(result.history.kicks, escapes + 1)  # an escape is recorded as a kick too
    ax = axes_or_new(ax)
    _choose_scale(ax, values)
    ax.plot(values, color=BLUE, marker="." if len(values) <= 50 else "")
    for steps, name, marker, color in ((kicks, "perturbation", "^", ORANGE), (escapes, "saddle left", "X", VERMILION)):
        if steps.size:
            ax.plot(steps, values[steps], marker, color=color, markersize=9, markeredgecolor="white", label=name)
    if kicks.size or escapes.size:
        ax.legend()
    ax.set(xlabel="step", ylabel=label)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax
