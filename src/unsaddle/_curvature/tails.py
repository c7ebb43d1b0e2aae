"""Whether a point lies on the tail of a slope, so that the minimum may lie at infinity."""

from .._objective import Vector, largest, norm
from .probes import Prober
from .setting import NEGLIGIBLE_STEP

# An objective that rises by this many times the least visible change does not level off.
CLEAR_RISE = 1e6
_MOST_OF_THE_WAY = 0.92  # short of the origin, where a scale-free objective is singular


def levels_off(prober: Prober, travel: Vector, *, rough: bool = False) -> bool:
    """Whether the objective rises behind the point, along `travel`, and never again in front of it.

    A `rough` direction is known only as well as the Hessian is, so it may rise a little in front too.
    """
    f, threshold, size = prober.point.f, prober.threshold, largest(travel / prober.lengths)
    unit, reach = prober.unit(travel)
    distance, whole = min(_MOST_OF_THE_WAY * size, reach), min(size, reach)
    if not (_is_long(prober, travel) and distance > 0 and _is_open(prober, distance * unit)):
        return False
    rise = prober.at(unit, distance).f - f
    if not rise <= max(CLEAR_RISE * threshold, 1e-5 * abs(f) * rough):
        return False
    behind = prober.at(-unit, distance).f - f
    if rough and prober.hasty and not abs(behind) > 100 * threshold:  # a variable may have lost its effect early
        behind = prober.at(-unit, whole).f - f
    # The ground behind may also be lower, as for an atom that was thrown far out.
    allowed = max(threshold, 1e-5 * abs(behind))
    behind = abs(behind) if abs(rise) <= allowed else behind
    if not (behind > 100 * max(threshold, -rise) and rise <= allowed):
        return False
    if not prober.at(unit, min(4 * distance, reach)).f - f - min(0.0, rise) <= 16 * allowed:
        return False
    return not (rough and _follows_symmetry_of_scale(prober, unit * -distance, unit * -whole, rise, behind))


def _follows_symmetry_of_scale(prober: Prober, back: Vector, to_centre: Vector, rise: float, behind: float) -> bool:
    """Along such a symmetry, the little that a direction is off grows toward the centre, as if that were a slope.

    But the gradient there points across the way, not along it, and the centre itself is a pole.
    """
    objective, (x, f, g) = prober.objective, prober.point
    change = objective.gradient(prober.domain.project(x + back)) - g
    across = norm(change * prober.lengths) - 10 * norm(objective.g_noise * prober.lengths)
    if across > 1e3 * max(abs(float(change @ back)), prober.threshold):
        return True
    drop = objective.first_value - f
    return rise > prober.threshold and 1e3 * behind < drop and prober.at(to_centre, 1.0).f - f > 2 * drop


def has_lost_effect(prober: Prober, travel: Vector) -> bool:
    """Whether variables that mattered along `travel` no longer do, although a wall stands further ahead.

    A symmetry is level behind as well as ahead, and a curved valley rises both ways.
    """
    f, threshold, size = prober.point.f, prober.threshold, largest(travel / prober.lengths)
    unit, reach = prober.unit(travel)
    if not (_is_long(prober, travel) and size <= reach and _is_open(prober, 0.05 * size * unit)):
        return False
    behind = abs(prober.at(-unit, _MOST_OF_THE_WAY * size).f - f)
    if not behind > 1e5 * threshold:
        return False
    near = [abs(prober.at(unit, share * size).f - f) for share in (0.05, -0.05)]
    mattered = min(behind, max(prober.objective.first_value - f, 0.0))  # a steep wall behind is no measure
    if not max(near) <= 2 * threshold + 1e-8 * mattered:
        return False
    # Under noise the floor of x⁴ is level too, but its two walls are alike.
    walls = [prober.at(unit, share * size).f - f for share in (0.3, -0.3)]
    return not 10 * threshold < max(walls) < 10 * min(walls)


def _is_long(prober: Prober, travel: Vector) -> bool:
    """Beside the variables' own values: those that have lost their curvature have lost all sign of their unit too."""
    return largest(travel / prober.lengths) > NEGLIGIBLE_STEP * largest(prober.point.x * (travel != 0) / prober.lengths)


def _is_open(prober: Prober, step: Vector) -> bool:
    """Whether the domain leaves `step` straight. No minimum lies at infinity where the domain ends or bends."""
    straight = prober.point.x + step
    return largest(prober.domain.project(straight) - straight) <= 1e-9 * largest(step)
