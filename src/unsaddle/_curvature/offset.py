"""Variables whose size is no measure of the distance over which the objective changes, as map coordinates and dates."""

import math

import numpy as np

from .._objective import Objective, Point, Vector, largest, norm
from .setting import Setting

# If the objective would change by this many times itself within the variables' size, that size is suspect.
_OUTSIZE = 1e4
_LONGEST_SHARE = 3e-3
# Changes of the curvature from one step to the next longer one, as shares of it.
_SLIGHT, _LARGE = 1e-3, 0.3
_STEEPEST_GROWTH = 5000.0


def is_outsize(objective: Objective, f: float, change: float) -> bool:
    """Whether a `change` over the variables' size dwarfs the drop so far or, without one, the value `f`."""
    drop = objective.first_value - f
    return change > _OUTSIZE * (drop if drop > objective.noise(f) else abs(f))


def _bends(objective: Objective, point: Point, step: Vector) -> Vector:
    """For each variable, its step times the change in its slope; NaN where that is lost in rounding."""
    x, f, g = point
    if not objective.differences:
        return step * (objective.gradient(x + step) - g)
    bends = np.zeros(len(x))
    for index in np.flatnonzero(step).tolist():
        alone = step * (np.arange(len(x)) == index)
        bends[index] = objective.value(x + 2 * alone) - 2 * objective.value(x + alone) + f
    return bends if largest(bends) > 100 * objective.precision * abs(f) else bends * math.nan


def _change(first: Vector, second: Vector) -> float:
    share = norm(first - second) / (max(norm(first), norm(second)) or math.nan)
    return share if math.isfinite(share) else 1.0


def _end_of_steady_curvature(curvatures: list[Vector]) -> int | None:
    """Among curvatures over ever longer steps, the first whose change has grown large, or as large as it gets.

    The change of a smooth function grows gradually. That of noise falls. It comes at once where the step has reached a
    kink, or the rounding of a part in single precision.
    """
    changes = list(map(_change, curvatures, curvatures[1:]))
    for k in range(2, len(changes)):
        earlier, last, change = changes[k - 2 : k + 1]
        gradual = 2 * earlier < last < _LARGE and last < change < _STEEPEST_GROWTH * last
        peaks = change > _LARGE or (k + 1 < len(changes) and changes[k + 1] < 2 * change)
        if gradual and peaks and change > _SLIGHT:
            return k + 1
    return None


def shorten_lengths(setting: Setting, point: Point) -> bool:
    """Cut the variables' size down to the distance over which the curvature lasts, if that is far shorter.

    Steps that pass over such detail see a smooth bowl, even at a saddle, and agree with each other about it.
    """
    objective, (x, f, _) = setting.objective, point
    xp, lengths = objective.vectors.xp, objective.lengths(x)
    # Small multiples of a power of two, so that no step is rounded.
    shortest = (4 * setting.signs()).round() * 2 ** xp.ceil(xp.log2(objective.precision * lengths))
    ratio = 4.0 if objective.single else 8.0
    factors = [ratio**k for k in range(1 + round(math.log(_LONGEST_SHARE / (4 * objective.precision), ratio)))]
    far = 64 * factors[-1]
    shortest = objective.inward(x, 2 * far * shortest) / (2 * far)
    curvatures = [_bends(objective, point, factor * shortest) / factor**2 for factor in factors]
    if (end := _end_of_steady_curvature(curvatures)) is None:
        return False
    near = curvatures[end - 1]
    # Near a minimum such as that of x⁴ the curvature never lasts, but it only grows, and there is nothing left to gain.
    if not 0 < 1e-4 * (objective.first_value - f) < norm(near) * factors[end] ** 2:
        if not norm(_bends(objective, point, far * shortest)) < 100 * norm(near) * far**2:
            return False
    parts = xp.nan_to_num(abs(near) + abs(curvatures[end]))
    spared = (0.01 * largest(parts) / parts).clip(min=1.0)  # variables that have little part in the change
    objective.shorten(x, lengths * (largest(shortest / lengths) * ratio * factors[end] * spared).clip(max=1.0))
    return True
