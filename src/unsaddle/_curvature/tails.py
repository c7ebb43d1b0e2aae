"""Whether a point lies on the tail of a slope, so that the minimum may lie at infinity."""

from .._objective import Vector, largest
from .idle import descend_from
from .probes import CLEAR_RISE, Outcome, Prober
from .scale_symmetry import is_centre, is_scale_free
from .setting import NEGLIGIBLE_STEP

STRAIGHT = 1e-9  # the share of a way that projection may change by rounding; more means that the domain ends
# Shares of the way back. They stop short of zero, where a scale-free objective is singular.
MOST_OF_THE_WAY, _NEARLY_ALL = 0.92, 0.999
_HEIGHT_RATIO, _HALVINGS = 30.0, 20
_VERY_FAR = 1e4  # times the variables' size


def levels_off(prober: Prober, travel: Vector, *, rough: bool = False, if_unseen: bool = False) -> bool:
    """Whether the objective rises behind the point, along `travel`, and never again in front of it.

    A `rough` direction is known only as well as the Hessian is, so it may rise a little in front too. The answer is
    `if_unseen` where all is level as far as `max_step` lets a probe go.
    """
    f, threshold, size = prober.point.f, prober.threshold, largest(travel / prober.lengths)
    unit, reach = prober.unit(travel)
    distance = min(MOST_OF_THE_WAY * size, reach)
    if not (_is_long(prober, travel) and distance > 0 and _is_open(prober, distance * unit)):
        return False
    rise = prober.rise(unit, distance)
    if not rise <= max(CLEAR_RISE * threshold, 1e-5 * abs(f) * rough):
        return False
    shares = [MOST_OF_THE_WAY]
    if rough and prober.hasty:  # a variable may have lost its effect early on
        shares += [_NEARLY_ALL, 1.0] if has_descended(prober) else [_NEARLY_ALL]
    for share in shares:
        back = unit * -min(share * size, reach)
        if abs(behind := prober.rise(back)) > 100 * threshold:
            break
    else:
        unused = not has_descended(prober) and not float(prober.gradient @ travel)
        return if_unseen and prober.domain.reach(travel) < 2 and rise <= threshold and not unused
    if not _is_open(prober, back) and _is_boxed_in(prober, _VERY_FAR * unit):  # then a bound has made the wall
        return False
    # The ground behind may also be lower, as for an atom that was thrown far out.
    allowed = max(threshold, 1e-5 * abs(behind))
    height = abs(behind) if abs(rise) <= allowed else behind
    if not (height > 100 * max(threshold, -rise) and rise <= allowed):
        return False
    if not prober.rise(unit, min(4 * distance, reach)) - min(0.0, rise) <= 16 * allowed:
        return False
    if (rough and is_scale_free(prober, back, behind)) or is_centre(prober, back, behind):
        return False
    return not is_floor(prober, back, behind, abs(rise))


def has_descended(prober: Prober) -> bool:
    """Whether the way back to the start would show a clear rise."""
    return prober.objective.first_value - prober.point.f > 1e3 * prober.threshold


def is_floor(prober: Prober, back: Vector, behind: float, unevenness: float = 0.0) -> bool:
    """Whether the rise to the height `behind`, a step `back`, sets in at an edge, as that of a hinge does.

    Then the minimum is attained. Three heights in one ratio lie ever further apart on a power of the distance from an
    edge, but evenly on an exponential tail, and ever closer on an algebraic one.
    """
    height = max(10 * prober.threshold, 100 * unevenness, 1e-8 * behind)
    if not behind > 10 * _HEIGHT_RATIO**2 * height:
        return False
    places = [0.0]
    for _ in range(3):
        low, high = places[-1], 1.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if abs(prober.rise(back, middle)) < height else (low, middle)
        places, height = [*places, low], height * _HEIGHT_RATIO
    _, first, second, third = places
    return third - second > 2.2 * (second - first) > 0


def levels_off_in_a_bend(prober: Prober, travel: Vector) -> bool:
    """Whether it levels off although the other variables must follow a little, as an intercept follows a variance."""
    f, size = prober.point.f, largest(travel / prober.lengths)
    if not (size > 0.5 and prober.domain.reach(travel) > 8 and _is_open(prober, 4 * travel)):
        return False
    rise, behind = (prober.rise(travel, share * MOST_OF_THE_WAY) for share in (1, -1))
    if not (behind > 30 * rise > 0 and abs(prober.rise(travel, 4.0) - rise) < 0.3 * rise + prober.threshold):
        return False
    end = descend_from(prober, travel, travel != 0)
    return end.outcome is not Outcome.RISES and end.point.f <= f + 3 * prober.threshold + 1e-3 * rise


def has_lost_effect(prober: Prober, travel: Vector) -> bool:
    """Whether variables that mattered along `travel` no longer do, although a wall stands further ahead.

    A symmetry is level behind as well as ahead, and a curved valley rises both ways.
    """
    f, threshold, size = prober.point.f, prober.threshold, largest(travel / prober.lengths)
    unit, reach = prober.unit(travel)
    if not (_is_long(prober, travel) and size <= reach and _is_open(prober, 0.05 * size * unit)):
        return False
    back = unit * (-MOST_OF_THE_WAY * size)
    if not abs(behind := prober.rise(back)) > 1e5 * threshold:
        return False
    near = max(abs(prober.rise(unit, share * size)) for share in (0.05, -0.05))
    mattered = min(abs(behind), max(prober.objective.first_value - f, 0.0))  # a steep wall behind is no measure
    if not near <= 2 * threshold + 1e-8 * mattered:
        return False
    # Under noise the floor of x⁴ is level too, but its two walls are alike.
    walls = [prober.rise(unit, share * size) for share in (0.3, -0.3)]
    if 10 * threshold < max(walls) < 10 * min(walls):
        return False
    return not (is_scale_free(prober, back, behind) or is_floor(prober, back, behind, near))


def _is_long(prober: Prober, travel: Vector) -> bool:
    """Beside the variables' own values: those that have lost their curvature have lost all sign of their unit too."""
    return largest(travel / prober.lengths) > NEGLIGIBLE_STEP * largest(prober.point.x * (travel != 0) / prober.lengths)


def _is_boxed_in(prober: Prober, step: Vector) -> bool:
    x = prober.point.x
    return largest((prober.domain.project(x + step) - x) / prober.lengths) < largest(step / prober.lengths) / 10


def _is_open(prober: Prober, step: Vector) -> bool:
    """Whether the domain leaves `step` straight. No minimum lies at infinity where the domain ends or bends."""
    straight = prober.point.x + step
    return largest(prober.domain.project(straight) - straight) <= STRAIGHT * largest(step)
