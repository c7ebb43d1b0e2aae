"""The questions of a verdict that ask whether the minimum lies at infinity."""

import math

from .._objective import Vector, largest, norm
from .certificate import Kind
from .finding import LEVELS_OFF, LOST_PRECISION, RAN_AWAY, Finding
from .idle import idle_variables
from .inquiry import Inquiry
from .model import may_level_off
from .setting import GTOL, HTOL, LONG_STEP
from .tails import has_descended, has_lost_effect, is_floor, levels_off, levels_off_in_a_bend
from .valley import profile


def _travel(inquiry: Inquiry) -> Vector:
    """The way that the descent came; without one worth the name, the way from zero."""
    return (
        inquiry.point.x - inquiry.course.origin if inquiry.course and has_descended(inquiry.prober) else inquiry.point.x
    )


def _soft_part(inquiry: Inquiry, way: Vector) -> Vector:
    scale = inquiry.spectrum.scale
    return way if isinstance(scale, float) else way * (scale / scale.max()) ** 2


def _ways(inquiry: Inquiry) -> list[Vector]:
    travel = _travel(inquiry)
    ways = [travel, inquiry.point.x] if inquiry.course else [travel]
    return ways if isinstance(inquiry.spectrum.scale, float) else [*ways, _soft_part(inquiry, travel)]


def _is_slight(inquiry: Inquiry, way: Vector, allowed_gain: float) -> bool:
    spectrum, noise = inquiry.spectrum, inquiry.objective.noise(inquiry.point.f)
    length = norm(way / spectrum.scale)
    return bool(may_level_off(spectrum.lowest, length * length, noise, allowed_gain))


def tail_of_a_slope(inquiry: Inquiry) -> Finding | None:
    """Curvature can be definite and yet so slight that it is only the tail of a slope that levels off."""
    allowed = max(inquiry.course.allowed_gain if inquiry.course else 0.0, 0.01 * inquiry.newton.gain)
    for way in _ways(inquiry):
        if _is_slight(inquiry, way, allowed) and levels_off(inquiry.prober, way, if_unseen=True):
            return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=way)
    return None


def flat_tail(inquiry: Inquiry, valley: Vector | None) -> Finding | None:
    """The probes of a generic flat direction say nothing of the one that the descent came along."""
    way = _along_flat(inquiry, valley) if inquiry.spectrum.has_flat else None
    way = _among_idle(inquiry) if way is None else way
    if way is not None:
        return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=way)
    return inquiry.finding(Kind.UNDECIDED, RAN_AWAY) if _ran_away(inquiry, valley) else None


def lies_on_a_floor(inquiry: Inquiry) -> bool:
    """Whether the descent came down a wall that ends at an edge, as a penalty on a constraint does."""
    prober, back = inquiry.prober, -_travel(inquiry)
    back = back * min(1.0, prober.domain.reach(back))
    return has_descended(prober) and is_floor(prober, back, prober.rise(back))


def far_along_a_valley(inquiry: Inquiry, valley: Vector | None) -> Finding | None:
    """Far along a bent valley, a run may have stopped only because the slope of its floor is lost in the noise."""
    floor = profile(inquiry.prober, inquiry.spectrum, inquiry.point.x - _travel(inquiry), valley)
    if floor.lower is not None and inquiry.course:
        return inquiry.finding(Kind.NOT_STATIONARY, "a flat valley lies lower further along", lower=floor.lower)
    return inquiry.finding(Kind.UNDECIDED, RAN_AWAY) if floor.lower is not None or floor.is_a_tail else None


def _along_flat(inquiry: Inquiry, valley: Vector | None) -> Vector | None:
    """A flat direction that leads to infinity."""
    spectrum, prober, travel = inquiry.spectrum, inquiry.prober, _travel(inquiry)
    ways = [spectrum.flat_part(way, valley) for way in (_ways(inquiry) if spectrum.all_flat else [travel])]
    if not spectrum.all_flat:  # a warm start has come a part of the way already
        whole = spectrum.flat_part(inquiry.point.x, valley)
        ways += [whole] if largest(whole / prober.lengths) > max(0.5, 1.1 * largest(ways[0] / prober.lengths)) else []
    for way in ways:
        if levels_off(prober, way, rough=True) or (prober.rose_far_out and has_lost_effect(prober, way)):
            return way
    if (drift := _drift(inquiry)) is not None and levels_off(prober, drift, rough=True):
        return drift
    if not largest(ways[0] / prober.lengths) > 0.5:
        return None
    shares = abs(spectrum.lowest_direction()[0] / prober.lengths)
    leading = travel * (shares > 0.5 * largest(shares))
    return leading if levels_off_in_a_bend(prober, leading) else None


def _among_idle(inquiry: Inquiry) -> Vector | None:
    """The way that some variables came, if it has cost them their effect."""
    spectrum, prober, travel = inquiry.spectrum, inquiry.prober, _travel(inquiry)
    # Under odd units some live variables look idle, so the most idle ones are tried apart too.
    groups = [idle_variables(spectrum, share) for share in (HTOL, 1e-10)]
    if not isinstance(spectrum.scale, float):  # scaled, variables that no longer matter look ordinary
        softness = spectrum.own_scale / prober.lengths
        groups.append(softness > 1e4 * float(softness.min()))
    last = None
    for group in groups:
        if group is not None and (last is None or bool((group != last).any())):
            way, last = travel * group, group
            if levels_off(prober, way, rough=True, if_unseen=True) or has_lost_effect(prober, way):
                return way
    return None


def _drift(inquiry: Inquiry) -> Vector | None:
    """Beside a symmetry, one flat direction misses the way to infinity. A descent shows it by drifting along it."""
    course, lengths = inquiry.course, inquiry.hessian.lengths
    if not (course and has_descended(inquiry.prober)):
        return inquiry.spectrum.whole_flat_part(inquiry.point.x)
    drift, travel = course.drift / lengths, _travel(inquiry) / lengths
    return course.drift * (float(drift @ travel) / float(drift @ drift)) if largest(drift) > LONG_STEP else None


def _ran_away(inquiry: Inquiry, valley: Vector | None) -> bool:
    """Whether a descent went very far along a flat valley, and ended only because rounding hides its slope."""
    course, spectrum = inquiry.course, inquiry.spectrum
    if not (course and spectrum.has_flat):
        return False
    travel = inquiry.point.x - course.origin
    along, drop = spectrum.flat_part(travel, valley), inquiry.objective.first_value - inquiry.point.f
    if not largest(along / inquiry.objective.lengths(course.origin)) > 1e3:
        return False
    stuck = course.stalled and largest(spectrum.residual) > GTOL
    # Large variables cancel each other, and the valley has no curvature left to end it.
    cancels = spectrum.lost_in_error and largest(along / spectrum.unit_scale) > 1e3 * math.sqrt(abs(drop))
    if not (stuck or cancels):
        return False
    half = min(0.5, inquiry.setting.domain.reach(travel))
    behind, ahead = (inquiry.prober.rise(travel, share) for share in (-half, half))
    # A bowl is no runaway, however narrow: it rises alike on both sides, and stays below the start halfway there.
    return not 0 < ahead / 10 < behind < min(10 * ahead, drop)


def lost_precision(inquiry: Inquiry) -> Finding | None:
    """Where terms cancel ever more, as when a dispersion runs to infinity, noise makes walls and wells of a tail."""
    objective, domain, (x, f, _) = inquiry.objective, inquiry.setting.domain, inquiry.point
    if any(objective.declared) or not objective.f_noise > 30 * objective.precision * abs(f):
        return None
    travel = _travel(inquiry)
    if not largest(travel / objective.lengths(x - travel)) > 5:
        return None
    if not any(_is_slight(inquiry, way, 0.0) for way in _ways(inquiry)):
        return None
    way, rng = travel * min(1.0, domain.reach(travel)), inquiry.setting.streams["noise"]
    here, quarter, half = (objective.scatter(domain.project(x - share * way), rng) for share in (0.0, 0.25, 0.5))
    noise = max(here, objective.f_noise)
    if not min(half, quarter) > 0 or noise < max(10 * half, 2.7 * quarter):  # as a low power gives
        return None
    # A growth that is not steep counts only where the noise rivals all that the last stretch has gained.
    soft = _soft_part(inquiry, way)
    if noise > max(300 * half, 15 * quarter) or inquiry.prober.rise(soft, -0.25) < 100 * noise:
        return inquiry.finding(Kind.UNDECIDED, LOST_PRECISION)
    return None
