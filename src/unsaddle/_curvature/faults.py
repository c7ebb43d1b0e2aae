"""Why an objective does not behave like a smooth function with this gradient."""

import math
from itertools import pairwise

import numpy as np

from .._objective import Objective, Point, Vector, largest, norm
from .setting import Setting

# Shares of the variables' size. A fault must show at the shortest of them that stands clear of the noise.
_SHARES = (4e-9, 1.2e-7, 3.6e-6, 1.1e-4, 3.3e-3, 0.1)
_KINK_SHARES = tuple(1e-4 / 30.0**level for level in range(8))
_SINGLE_PRECISION_SHARES = (1e-2, 3.3e-4, 1.1e-5)
_FAINT = 1e-9


def _is_kink(objective: Objective, point: Point, direction: Vector) -> bool | None:
    """Whether the slope jumps along `direction`; None if the objective ends there.

    Over a step 30 times shorter, the slope of a smooth function changes 30 times less; across a kink it changes as
    much. A smooth function in large units looks like a kink from afar, but rounds off gradually, as no kink does.
    """
    x, f, _ = point
    jumps: list[float] = []
    finite = False
    for share in _SINGLE_PRECISION_SHARES if objective.single else _KINK_SHARES:
        step = objective.inward(x, share * direction)
        if objective.limits is not None:
            step = step * (objective.inside(x - step) == x - step)
        bend = objective.value(x + step) + objective.value(x - step) - 2 * f
        if not math.isfinite(bend):
            if largest(step / objective.lengths(x)) < 1e-9:
                break
            continue
        finite = True
        if not abs(bend) > 30 * objective.noise(f):
            break
        jumps.append(abs(bend) / norm(step))
        ratios = [longer / shorter for longer, shorter in pairwise(jumps)]
        if len(ratios) > 1 and all(15 < ratio < 60 for ratio in ratios[-2:]):
            return any(0.5 < wide < 4 and max(ratios[k:]) > 60 for k, wide in enumerate(ratios))
    ratios = [longer / shorter for longer, shorter in pairwise(jumps[-3:])]
    if not finite:
        return None
    jumps_still = ratios and (ratios[-1] < 4 or (0.5 < ratios[0] < 4 and not 15 < ratios[-1] < 60))
    return bool(jumps_still) and not _slopes_round_off(objective, x, step)


def _slopes_round_off(objective: Objective, x: Vector, step: Vector) -> bool:
    """Whether gradients, which resolve far shorter steps than values do, show a smooth bottom from `step` inward."""
    if objective.differences:
        return False
    changes = [float((objective.gradient(x + step / k) - objective.gradient(x - step / k)) @ step) for k in (1, 5, 25)]
    return all(3 * shorter < longer < 8 * shorter for longer, shorter in pairwise(changes))


def _slopes(objective: Objective, start: Point, step: Vector) -> tuple[float, float]:
    """The change over `step` as the values have it and, by Simpson's rule, as the gradients have it."""
    end = objective.evaluate(objective.inside(start.x + step))
    if end.g is None:
        return math.nan, math.nan
    middle = objective.gradient((start.x + end.x) / 2)
    return end.f - start.f, float((start.g + 4 * middle + end.g) @ (end.x - start.x)) / 6


def _wrong_component(objective: Objective, start: Point, step: Vector) -> str:
    """Halve the set of variables that move, keeping the half that disagrees more."""
    indices, seen = np.flatnonzero(objective.vectors.host(step)), _slopes(objective, start, step)
    while len(indices) > 1:
        halves = np.array_split(indices, 2)
        masks = [objective.vectors.array(np.bincount(half, minlength=objective.size)) for half in halves]
        results = [_slopes(objective, start, step * mask) for mask in masks]
        seen, indices = max(zip(results, halves, strict=True), key=lambda pair: abs(pair[0][0] - pair[0][1]))
    index = int(indices[0])
    by_values, by_gradient = (change / float(step[index]) for change in seen)
    advice = "Correct the gradient, or leave jac out"
    if abs(by_values - by_gradient) * float(objective.lengths(start.x)[index]) < _FAINT * abs(objective.first_value):
        advice = (
            "Both are slight beside the first value, so fun may have lost its digits to cancellation, as on the way "
            "to a minimum at infinity. Otherwise correct the gradient"
        )
    return (
        f"the gradient disagrees with fun in component {index} ({objective.layout.name(index)}): it gives "
        f"{by_gradient:.4g} where differences of fun give {by_values:.4g}. {advice}"
    )


def wrong_gradient(setting: Setting, point: Point) -> str | None:
    """A message that names a component in which the gradient and the values disagree, if they do."""
    objective, x = setting.objective, point.x
    if objective.differences:
        return None
    direction = objective.lengths(x) * setting.signs()
    failures: list[tuple[Point, Vector]] = []
    last_mismatch = 0.0
    for share in _SHARES:
        # The stretch starts off the point itself, where even a gradient with a wrong factor may be zero.
        step = objective.inward(x, share * direction) / 5
        start = objective.evaluate(objective.inside(x + 4 * step))
        if start.g is None:
            break
        by_values, by_gradient = _slopes(objective, start, step)
        noise = 4 * (objective.noise(start.f) + norm(objective.g_noise * step))
        size, mismatch = max(abs(by_values), abs(by_gradient)), abs(by_values - by_gradient)
        if len(failures) >= 2:
            if mismatch < 8 * last_mismatch < 0.05 * size:  # a slip would grow with the step: this is hidden rounding
                objective.f_noise = max(objective.f_noise, mismatch, last_mismatch)
                return None
        elif size > 10 * noise:
            if not mismatch > (5e-3 if share < 1e-3 else 0.3) * size + noise:  # a long step has errors of its own
                return None
            failures.append((start, step))
        last_mismatch = mismatch
    return _wrong_component(objective, *failures[-1]) if failures else None


def roughness(setting: Setting, point: Point) -> str | None:
    """A message if the objective has a kink or an edge at `point`."""
    objective = setting.objective
    # A kink's huge curvature may have passed for a large unit, so look from further out than the sizes suggest.
    lengths = objective.vectors.xp.minimum(abs(point.x).clip(min=objective.x_scale), 3e3 * objective.lengths(point.x))
    if objective.single:  # its steps are longer only so that rounding x does not swallow them
        lengths = abs(point.x).clip(min=lengths / 100)
    directions = [lengths * setting.signs()]
    if 0 < (size := largest(point.g / lengths)) < math.inf:
        directions.append(point.g / size)
    for direction in directions:
        kink = _is_kink(objective, point, direction)
        if kink is None:
            return (
                "the objective is not finite just beside this point, so it is not smooth there. "
                "If its domain ends here, give that limit as bounds"
            )
        if kink:
            return (
                "the objective is not smooth here: its slope jumps (a kink, or a singularity where it is unbounded), "
                "so curvature cannot certify the point. Smooth the kink, or turn it into a bound"
            )
    return None
