"""The decisions of a Wolfe line search, for one start or a batch."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

# Far above the textbook's 1e-4, which accepts a wild overshoot onto the plateau of a saturating objective.
_DECREASE = 0.02
_CURVATURE = 0.9
MOST_TRIALS = 50


class Trial(NamedTuple):
    """A step length, with the change in value and the slope there."""

    length: Any
    change: Any
    slope: Any


def is_low_enough(trial: Trial, first_slope: Any, noise: Any) -> Any:
    """Armijo's test. Where noise hides the decrease, slopes stand in for values (Hager and Zhang)."""
    length, change, slope = trial
    low = change <= _DECREASE * length * first_slope
    if low is not True:
        low = low | ((abs(change) <= 10 * noise) & (change <= noise) & (slope <= -0.8 * first_slope))
    return low & (abs(slope) < inf) & (change > -inf)


def is_far_enough(trial: Trial, first_slope: Any) -> Any:
    return trial.slope >= _CURVATURE * first_slope


def is_exhausted(short: Trial, long: Trial, first_slope: Any, noise: Any) -> Any:
    """Whether a bracket is too narrow to matter, or so short that noise hides any gain inside it."""
    return (long.length - short.length <= 0.1 * short.length) | (-first_slope * long.length < 0.01 * noise)


def _where(condition: Any, chosen: Any, other: Any) -> Any:
    """`np.where`, which on one start's scalars would cost more than the rest of a search."""
    return np.where(condition, chosen, other) if isinstance(condition, np.ndarray) else chosen if condition else other


def longer(short: Trial, first_slope: Any) -> Any:
    """The next length while every trial has been too short: where the slope should vanish, within reason."""
    rise = 1 - short.slope / first_slope
    return short.length * _where(rise > 1e-6, 1 / _where(rise > 0.01, rise, 0.01), 4.0)


def between(short: Trial, long: Trial, failures: Any) -> Any:
    """The next length inside a bracket: the least of a cubic, or of a parabola where the far slope is unknown."""
    width = long.length - short.length
    near, far, rise = short.slope * width, long.slope * width, np.float64(long.change - short.change)
    bend = near + far - 3 * rise
    root = (bend * bend - near * far) ** 0.5
    cubic = 1 - (far + root - bend) / (far - near + 2 * root)
    parabola = -near / (2 * (rise - near))
    # Against a steep wall the cubic stays too far out and the parabola too close in.
    share = _where(cubic < parabola, cubic, _where(abs(cubic) < inf, (cubic + parabola) / 2, parabola))
    share = _where((abs(rise) < inf) & (share > 0), share, 0.3 / failures)
    closest = _where(short.length > 0, 0.1, 0.1**failures)
    return short.length + width * _where(share < closest, closest, _where(share > 0.7, 0.7, share))
