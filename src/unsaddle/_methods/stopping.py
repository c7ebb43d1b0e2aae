"""When a quasi-Newton descent has gone far enough to ask for a verdict. A batch axis may lead."""

from typing import Any

import numpy as np

from .._curvature.setting import GTOL, NEGLIGIBLE_STEP

# The gain that may be left, as a share of the gain so far.
GAIN_SHARE = 1e-10
# What a verdict allows of the same, with a margin.
ALLOWED_GAIN = 10 * GAIN_SHARE
# Long steps that gain nothing, before the descent is said to creep.
CREEPING_STEPS = 12


def gradient_goal(peak: Any) -> Any:
    """The largest gradient entry to aim for, given the `peak` that it has had.

    An absolute goal says nothing about an objective in tiny units, so there the goal moves toward rounding.
    """
    return np.minimum(GTOL, peak * np.maximum(1e-10, 0.1 * peak))


def gains_little(gain: Any, drop: Any, noise: Any, strictness: Any = 1.0) -> Any:
    return (gain <= GAIN_SHARE * drop / strictness) | (gain <= 0.01 * noise)


def makes_progress(fall: Any, noise: Any, drop: Any, grad_norm: Any, marked_grad_norm: Any) -> Any:
    """Whether the value or the gradient has fallen since the last step that made progress."""
    return (fall > noise + 1e-4 * GAIN_SHARE * drop) | (grad_norm < 0.7 * marked_grad_norm)


def is_idle(steps_without_progress: Any, steps: int) -> Any:
    return steps_without_progress > 15 + steps // 10


def moves_little(step_share: Any, strictness: Any = 1.0) -> Any:
    return step_share <= NEGLIGIBLE_STEP / strictness**0.5
