"""The quadratic model in its eigenbasis: its Newton step, and a trial of it against the real objective.

All are pure functions along the last axis, so a batch of points can share them.
"""

from typing import Any

import numpy as np

from .._objective import Array
from .setting import GTOL, HTOL, NEGLIGIBLE_STEP

# The gradient's noise and the Newton step's gain are estimates, so this many times as much is allowed for.
NOISE_MARGIN = GAIN_MARGIN = 4


def newton_step(values: Array, slopes: Array, weak: Array, resolution: Any, slope_noise: Any) -> tuple[Array, Any]:
    """The step to the model's stationary point and its gain, from the slopes that noise does not explain.

    Curvature below `resolution` is unknown, and is left to the probes. Along a symmetry the `weak` curvature and the
    slope are both by-products of the remaining gradient and their ratio means nothing, so such a step counts only if
    it gains much more than the rest.
    """
    sizes = abs(values)
    step = np.where((sizes > resolution) & (abs(slopes) > slope_noise), -slopes / sizes, 0.0)
    gains = -0.5 * slopes * step
    gain = gains.sum(-1, keepdims=True)
    by_product = (gains * weak).sum(-1, keepdims=True) <= 0.9 * gain
    return np.where(weak & by_product, 0.0, step), gain[..., 0]


def is_negligible(step_share: Any, gain: Any, grad_norm: Any, noise: Any) -> Any:
    """Whether a lone point is stationary: its Newton step is a tiny share of its size, or gains less than noise."""
    return (
        (gain <= noise) | (step_share <= NEGLIGIBLE_STEP) | ((step_share <= 10 * NEGLIGIBLE_STEP) & (grad_norm <= GTOL))
    )


def slope_noise(precision: float, size: Any, extent: Any, gradient_noise: Any, count: int) -> Any:
    """What noise, and the rounding of a point of length `extent`, may add to the slope along a unit vector."""
    return (precision * size * extent + NOISE_MARGIN * gradient_noise) / count**0.5


def shortest_trial(radius: Any, value_noise: Any, slope_noise: Any, size: Any, smoothed: Any) -> Any:
    """The shortest step whose effect stands well clear of noise, and of the length that differences have `smoothed`."""
    from_noise = (1e3 * value_noise / size) ** 0.5 + 20 * slope_noise / size
    return np.maximum(np.maximum(1e-6 * radius, from_noise), 4 * smoothed)


def may_level_off(lowest: Any, squared_length: Any, noise: Any, allowed_gain: Any) -> Any:
    """Whether curvature is so slight, over a way of this length, that it may be only the tail of a slope."""
    return lowest * squared_length < 1e6 * noise + 1e5 * allowed_gain


def trial_step(newton: Array, values: Array, shortest: Any, slope_noise: Any, signs: Array) -> Array:
    """A step well past the Newton point in every direction. If the model holds that far, a minimum lies inside.

    `signs` are random entries of size 0.5 to 1, so that errors in different directions cannot cancel.
    """
    sizes = abs(newton)
    longest = sizes.max(-1, keepdims=True)
    top = values.max(-1, keepdims=True)
    softness = np.minimum(top / abs(values), 1e8)
    amplitude = np.maximum(8 * sizes, np.maximum(0.5 * longest, shortest) * softness**0.25)  # soft curvature ends first
    # Weak curvature counts only if it shows above the noise.
    amplitude = np.maximum(amplitude, 16 * slope_noise / top * softness * (softness * HTOL > 1))
    return amplitude * np.where(newton == 0, signs, np.copysign(signs, newton))


def curvature_holds(values: Any, planned: Any, taken: Any, slope_change: Any, slope_noise: Any) -> Any:
    """For each direction, whether the slope changed over the trial step as its curvature says."""
    return abs(slope_change - values * taken) <= 0.25 * values * abs(planned) + 2 * slope_noise


def values_agree(change: Any, first_slope: Any, last_slope: Any, noise: Any) -> Any:
    """Whether the value changed over a short step as the slopes at its two ends say."""
    return abs(change - (first_slope + last_slope) / 2) <= 0.02 * abs(last_slope - first_slope) + noise
