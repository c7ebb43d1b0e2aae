"""Variables whose size is no measure of the distance over which the objective changes, as map coordinates and dates."""

import math
from itertools import pairwise

import numpy as np

from .._objective import Objective, Point, Vector, largest, norm
from .setting import Setting

# If the objective would change by this many times itself within the variables' size, that size is suspect.
_OUTSIZE = 1e4
_LONGEST_SHARE = 3e-3
# Changes of the curvature from one step to the next longer one, as shares of it.
_SLIGHT, _LARGE = 1e-3, 0.3
_SHORT = 4096.0  # roundings of x: a step whose own rounding is slight


def is_outsize(objective: Objective, f: float, change: float) -> bool:
    """Whether a `change` over the variables' size dwarfs the drop so far or, without one, the value `f`."""
    drop = objective.first_value - f
    return change > _OUTSIZE * (drop if drop > objective.noise(f) else abs(f))


def shorten_lengths(setting: Setting, point: Point) -> bool:
    """Cut the variables' size down to the distance over which the curvature lasts, if that is far shorter.

    Steps that pass over such detail see a smooth bowl, even at a saddle, and agree with each other about it.
    """
    objective, (x, f, _) = setting.objective, point
    xp, lengths = objective.vectors.xp, objective.lengths(x)
    ratio, rises = (4.0, 2) if objective.single else (8.0, 3)  # single precision has room for few steps
    longest = ratio ** round(math.log(_LONGEST_SHARE / (4 * objective.precision), ratio))
    # Small multiples of a power of two, so that no step is rounded.
    unit = (4 * setting.signs()).round() * 2 ** xp.ceil(xp.log2(objective.precision * lengths))
    far = 64 * longest
    unit = objective.inward(x, 2 * far * unit) / (2 * far)
    if _is_steady(objective, point, _SHORT * unit, longest / 64 / _SHORT):
        return False
    curvatures: list[Vector] = []  # over ever longer steps
    factor = longest
    while factor >= 1 and (bends := _bends(objective, point, factor * unit)) is not None:
        curvatures.insert(0, bends / factor**2)
        factor /= ratio
    if (end := _end_of_steady_curvature(curvatures, ratio, rises)) is None:
        return False
    near, reach = curvatures[end - 1], factor * ratio ** (end + 1)
    # Near a minimum such as that of x⁴ no curvature lasts, but it only grows, and there is nothing left to gain.
    if not 0 < 1e-4 * (objective.first_value - f) < norm(near) * reach**2:
        wall = _bends(objective, point, far * unit)
        if wall is not None and not norm(wall) < 100 * norm(near) * far**2:
            return False
    parts = xp.nan_to_num(abs(near) + abs(curvatures[end]))
    spared = (0.01 * largest(parts) / parts).clip(min=1.0)  # variables that have little part in the change
    objective.shorten(x, lengths * (largest(unit / lengths) * ratio * reach * spared).clip(max=1.0))
    return True


def _is_steady(objective: Objective, point: Point, step: Vector, factor: float) -> bool:
    """Whether two gradients already show the same curvature over `step` and over `factor` times that."""
    if objective.differences or objective.single:
        return False
    near, far = ((objective.gradient(point.x + k * step) - point.g) * step / k for k in (1.0, factor))
    return _change(near, far) < _SLIGHT


def _bends(objective: Objective, point: Point, step: Vector) -> Vector | None:
    """For each variable, its step times the change in its slope; None if rounding hides that."""
    x, f, g = point
    if not objective.differences:
        return step * (objective.gradient(x + step) - g)
    bends = np.zeros(len(x))
    for index in np.flatnonzero(step).tolist():
        alone = step * (np.arange(len(x)) == index)
        bends[index] = objective.value(x + 2 * alone) - 2 * objective.value(x + alone) + f
    return None if largest(bends) <= 100 * objective.precision * abs(f) else bends


def _change(first: Vector, second: Vector) -> float:
    share = norm(first - second) / (max(norm(first), norm(second)) or math.nan)
    return share if math.isfinite(share) else 1.0


def _end_of_steady_curvature(curvatures: list[Vector], ratio: float, rises: int) -> int | None:
    """Among curvatures over steps that grow by `ratio`, the first whose change is large, or as large as it gets.

    The change of a smooth function grows as a low power of the step, here for `rises` steps. That of noise falls. It
    comes at once where the step has reached a kink, or the rounding of a part in single precision.
    """
    changes = [_change(*pair) for pair in pairwise(curvatures)]
    for k in range(rises, len(changes)):
        *way, last, change = changes[k - rises : k + 1]
        gradual = all(2 * before < after < ratio**3 * before for before, after in pairwise([*way, last]))
        peaks = change > _LARGE or (k + 1 < len(changes) and changes[k + 1] < 2 * change)
        if gradual and peaks and last < _LARGE and max(last, _SLIGHT) < change < ratio**3 * last:
            return k + 1
    return None
