"""The noise of an objective, measured as its scatter about a cubic along a short line."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .vectors import Vector, largest

# Uneven, so that the samples cannot keep step with a rounding grid; off to one side, so that a kink or a jump
# at the point itself is no noise.
_PLACES = np.array([0.031, 0.143, 0.271, 0.389, 0.557, 0.683, 0.859, 1.0])
_SCATTER = np.linalg.svd(np.vander(_PLACES, 4))[0][:, 4:]
_FIRST_SPAN = 3e-5
_RATIO = 30.0
# Scatter above this share of the value may be the function itself, in units so large that both lines are long.
_SLIGHT = 1e-5
_SMOOTH, _HALVINGS = 1e-4, 24


class Scatter(NamedTuple):
    value: float
    gradient: Vector
    distinct: int  # how many different values were seen
    slope_change: float = 0.0  # of the gradient, from one end of the line to the other


def _size(gradient: Vector) -> float:
    return abs(gradient) if isinstance(gradient, float) else largest(gradient)


def _scatter(sample: Callable[[float], tuple[float, Vector]], span: float) -> Scatter:
    first_value, first_gradient = sample(_PLACES.item(0) * span)
    values, residuals = [0.0], [0.0] * _SCATTER.shape[1]
    for place, weights in zip(_PLACES[1:].tolist(), _SCATTER[1:].tolist(), strict=True):
        value, gradient = sample(place * span)
        values.append(value - first_value)
        residuals = [total + w * (gradient - first_gradient) for total, w in zip(residuals, weights, strict=True)]
    in_value = float(np.sqrt(np.mean((values @ _SCATTER) ** 2)))
    in_gradient = (sum(r * r for r in residuals) / len(residuals)) ** 0.5
    return Scatter(in_value, in_gradient, len(set(values)), _size(gradient - first_gradient))


def _leaves_smoothly(sample: Callable[[float], tuple[float, Vector]], value: float, span: float, least: float) -> bool:
    """Whether the line leaves its level `value` by less than `least`, as at a hinge. Rounding does so in one step."""
    low, high, change = 0.0, span, np.inf
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if (seen := abs(sample(middle)[0] - value)) == 0:
            low = middle
        elif not least < seen < change:
            return bool(low > 0 and seen <= least)
        else:
            high, change = middle, seen
    return False


def measure_noise(sample: Callable[[float], tuple[float, Vector]], value: float, precision: float) -> Scatter:
    """Standard deviations of the value and of each gradient entry.

    `sample(t)` gives the value and the gradient (0 if there is none) a share `t` of the variables' size away.
    Noise is the same on a shorter line, whereas the scatter of a steep or kinked function shrinks with the line.
    """
    span = _FIRST_SPAN
    found = _scatter(sample, span)
    if found.distinct < 4:  # coarse rounding shows only on a longer line
        while found.distinct < 4 and span < 1e-2:
            span *= _RATIO
            found = _scatter(sample, span)
        # A line this long may bend more than a cubic does, as on the floor of x⁴.
        if found.value > 10 * precision * abs(value):
            if _leaves_smoothly(sample, value, span, _SMOOTH * found.value):
                return Scatter(0.0, 0.0, 0)
            shorter = _scatter(sample, span / 4)
            found = shorter if shorter.distinct >= 3 and shorter.value < found.value / 30 else found
        return found if np.isfinite(found.value) else Scatter(0.0, 0.0, 0)
    while not found.value <= 10 * precision * abs(value) and span > 1e-14:
        span /= _RATIO
        shorter = _scatter(sample, span)
        # Near a perfect fit, rounding x shows less in the value the closer one gets, but as much in the gradient.
        if _size(found.gradient) < min(8 * _size(shorter.gradient), 0.02 * found.slope_change):
            break
        if not np.isfinite(found.value) or (shorter.distinct >= 4 and shorter.value <= found.value / 8):
            found = shorter
        elif shorter.distinct < 4 or span < 1e-10 or found.value < _SLIGHT * abs(value):
            break
    return found if np.isfinite(found.value) else Scatter(0.0, 0.0, 0)
