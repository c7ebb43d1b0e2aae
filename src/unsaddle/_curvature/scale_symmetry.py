"""Walls that only a symmetry of scale has made. Outward such a ray is level for ever, and yet it is no tail."""

import math

from .._objective import Vector, largest
from .probes import CLEAR_RISE, Prober

_NEAREST = 1e-7  # to zero, as a share of the variables' values and of 1


def is_scale_free(prober: Prober, back: Vector, behind: float) -> bool:
    """Whether the height `behind`, a step `back`, stays when all variables, or those that moved, are tripled.

    Along a symmetry of scale, the little that a direction is off grows toward the centre, as if that were a slope.
    """
    x = prober.point.x
    same = min(8 * prober.threshold + 1e-6 * abs(behind), 0.5 * abs(behind))
    moved = abs(back) > 0.1 * abs(x)
    small = ~moved & (x != 0) & (abs(x) < 1e-3 * largest(x * moved))  # the other entries of vectors along an axis
    for group in [1.0, moved, moved | small] if bool(small.any()) else [1.0, moved]:
        rest = (x + back) * group
        if largest(rest / prober.lengths) > 1e-6 * largest(x * group / prober.lengths):  # zero stays zero anyway
            step = back + 2 * rest
            if prober.domain.reach(step) > 1 and abs(prober.rise(step) - behind) <= same:
                return True
    return False


def is_centre(prober: Prober, back: Vector, behind: float) -> bool:
    """Whether the height `behind` comes from a step `back` that takes a normalised vector to or through zero."""
    (x, f, _), domain = prober.point, prober.domain
    moved = back * x < -0.9 * x * x
    if not (size := largest(x * moved)):
        return False

    def rise(y: Vector) -> float:
        return prober.objective.value(domain.project(y)) - f if domain.reach(y - x) >= 1 else math.nan

    share, others, clear = 1.0, x * ~moved, min(0.01 * abs(behind), CLEAR_RISE * prober.threshold)
    while share > _NEAREST / max(size, 1.0):
        share /= 10
        near = others + share * x * moved
        if not abs(height := rise(near)) <= clear:
            # What these entries do as they near the size of the rest of their vector, that rest can undo.
            same = 0.01 * abs(rise(near + 2 * near * moved) - height) - prober.threshold
            groups = abs(near) <= 3 * share * size, 1.0
            return any(abs(rise(near + 2 * near * group) - height) < same for group in groups)
    return not abs(rise(others + share * (x + back) * moved)) <= 0.01 * abs(behind)
