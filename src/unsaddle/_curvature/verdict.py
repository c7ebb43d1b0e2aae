"""From the curvature and the probes at a point to one verdict."""

import math
from itertools import islice

from .._objective import Vector, largest, norm
from .certificate import Kind
from .corner import curving_down, hold_by_slopes
from .escape import leap
from .finding import HIDDEN, LEADS_UP, LEVELS_OFF, LOST_PRECISION, NO_CURVATURE, PLATEAU, RAN_AWAY, Finding
from .flats import probe_flats
from .idle import idle_variables, wake
from .inquiry import Doubt, Inquiry
from .model import may_level_off
from .probes import FEW_VARIABLES, Outcome, Ray
from .setting import GTOL, LONG_STEP, NEGLIGIBLE_STEP
from .stationarity import still_moving, too_loose
from .tails import has_lost_effect, levels_off

_MODEL_FAILS = "the quadratic model does not yet hold"


def reach_verdict(inquiry: Inquiry) -> Finding:
    """Ask in turn: is the point stationary, does a direction curve down, does the quadratic model hold, and what
    happens where it is flat. A point that passes all of them is a minimum.
    """
    spectrum, course = inquiry.spectrum, inquiry.course
    # A descent needs only a lower point, so the products are checked only if that is not at hand.
    confirmed = spectrum.finite and (bool(course and spectrum.negative) or spectrum.confirm())
    gain = course.estimate.gain if course and course.estimate else 0.0
    if course and confirmed and spectrum.negative and (found := leap(spectrum, inquiry.face, gain)):
        return found
    if not (confirmed and spectrum.confirm()):
        return inquiry.unresolved(NO_CURVATURE)
    if spectrum.blurred and inquiry.hessian.can_sharpen:
        raise Doubt
    inquiry.find_newton_step()
    for question in (still_moving, curving_down, too_loose, _failed_model, _unsettled, _lost_precision):
        if found := question(inquiry):
            return found
    return _minimum(inquiry)


def _failed_model(inquiry: Inquiry) -> Finding | None:
    """One step past the Newton point checks the gradient, the Hessian, and that the curvature lasts."""
    spectrum, loose = inquiry.spectrum, inquiry.setting.gtol is not None
    if not spectrum.dimension:
        return inquiry.fault()
    close = inquiry.step_share <= 10 * NEGLIGIBLE_STEP or not loose
    trial = spectrum.try_model(inquiry.newton.step * close)
    if (not trial.curvature_holds or (loose and (trial.suspect is not None or trial.weak))) and inquiry.would_polish():
        return inquiry.finding(Kind.NOT_STATIONARY, _MODEL_FAILS)
    if not trial.curvature_holds:
        inquiry.doubt()
    sound = trial.curvature_holds and trial.values_agree and spectrum.values_agree_further_out()
    if not sound and (fault := inquiry.fault()):
        return fault
    weak, bent = trial.weak, trial.bent
    if trial.curvature_holds and not trial.values_agree:  # it may have held by chance
        trial = spectrum.try_model(-2 * inquiry.newton.step * close)
        weak = [*weak, *trial.weak]
    if trial.suspect is not None:
        if not math.isfinite(largest(trial.suspect)):
            return inquiry.unresolved(NO_CURVATURE)
        inquiry.edges.append(trial.suspect)
    if down := probe_flats(inquiry.prober, spectrum, weak if bent is None else [bent, *weak], generic=False).down:
        return inquiry.lower_ground(down)
    if bent is not None and inquiry.would_polish():  # nearer in, the direction stands out from the others
        return inquiry.finding(Kind.NOT_STATIONARY, _MODEL_FAILS)
    return None if close else _past_long_newton_step(inquiry)


def _past_long_newton_step(inquiry: Inquiry) -> Finding | None:
    """The Newton step itself must end in a rise: it does not beside an inflection, or on an endless slope."""
    prober, (step, gain) = inquiry.prober, inquiry.newton
    if not gain > 0:
        return None
    ray = prober.ray(step, max(8.0, math.sqrt(100 * prober.threshold / gain)) * inquiry.step_share, first_rise=True)
    if ray.goes_down:
        return inquiry.lower_ground(ray)
    if ray.outcome is Outcome.LEVEL and levels_off(prober, step / inquiry.step_share):
        return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=step)
    return None


def _travel(inquiry: Inquiry) -> Vector:
    return inquiry.point.x - inquiry.course.origin if inquiry.course else inquiry.point.x


def _ways_to_infinity(inquiry: Inquiry, travel: Vector) -> list[Vector]:
    ways, scale = [travel, inquiry.point.x] if inquiry.course else [travel], inquiry.spectrum.scale
    return ways if isinstance(scale, float) else [*ways, travel * (scale / scale.max()) ** 2]


def _lost_variables(inquiry: Inquiry, travel: Vector) -> Finding | None:
    """Variables far softer than the rest may have run to where they no longer matter; scaled, they look ordinary."""
    prober = inquiry.prober
    softness = inquiry.spectrum.own_scale / inquiry.hessian.lengths
    way = travel * (softness > 1e4 * float(softness.min()))
    if bool(way.any()) and (levels_off(prober, way, rough=True) or has_lost_effect(prober, way)):
        return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=way)
    return None


def _idle(inquiry: Inquiry, travel: Vector) -> Finding | None:
    prober = inquiry.prober
    if (idle := idle_variables(inquiry.spectrum)) is None:
        return None
    way = travel * idle
    # Without any slope they are free to rattle, as a loose sphere in a packing is.
    if levels_off(prober, way, rough=True) or (bool((prober.gradient * way).any()) and has_lost_effect(prober, way)):
        return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=way)
    down = wake(prober, idle)
    return inquiry.lower_ground(down) if down else None


def _drifted(inquiry: Inquiry, travel: Vector) -> Finding | None:
    """Beside a symmetry, one flat direction misses the way to infinity. A descent shows it by drifting along it."""
    course, lengths = inquiry.course, inquiry.hessian.lengths
    if course and largest(travel / lengths) > LONG_STEP:
        drift = course.drift / lengths
        if not largest(drift) > LONG_STEP:
            return None
        way = course.drift * (float(drift @ (travel / lengths)) / float(drift @ drift))
    else:
        way = inquiry.spectrum.whole_flat_part(inquiry.point.x)
    found = levels_off(inquiry.prober, way, rough=True)
    return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=way) if found else None


def _tail_of_a_slope(inquiry: Inquiry, travel: Vector) -> Finding | None:
    """Curvature can be definite and yet so slight that it is only the tail of a slope that levels off."""
    spectrum, noise = inquiry.spectrum, inquiry.objective.noise(inquiry.point.f)
    allowed = max(inquiry.course.allowed_gain if inquiry.course else 0.0, 0.01 * inquiry.newton.gain)
    for way in _ways_to_infinity(inquiry, travel):
        length = norm(way / spectrum.scale)
        if may_level_off(spectrum.lowest, length * length, noise, allowed) and levels_off(inquiry.prober, way):
            return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=way)
    return None


def _lost_precision(inquiry: Inquiry) -> Finding | None:
    """Where terms cancel ever more, as when a dispersion runs to infinity, noise makes walls and wells of a tail."""
    objective, spectrum, travel, (x, f, _) = inquiry.objective, inquiry.spectrum, _travel(inquiry), inquiry.point
    if any(objective.declared) or not objective.f_noise > 1e4 * objective.precision * abs(f):
        return None
    if not largest(travel / objective.lengths(x - travel)) > 5:
        return None
    length = min(norm(way / spectrum.scale) for way in _ways_to_infinity(inquiry, travel))
    if not may_level_off(spectrum.lowest, length * length, objective.noise(f), 0.0):
        return None
    domain = inquiry.setting.domain
    for share, growth in ((0.5, 300.0), (0.25, 15.0)):
        behind = domain.project(x - travel * share * min(1.0, domain.reach(travel)))
        if not 0 < growth * objective.scatter(behind, inquiry.setting.streams["noise"]) < objective.f_noise:
            return None
    return inquiry.finding(Kind.UNDECIDED, LOST_PRECISION)


def _allow_for_noise(inquiry: Inquiry) -> None:
    """Unless a descent vouches that the noise is far below what it cares about, measure it."""
    objective, course = inquiry.objective, inquiry.course
    if objective.measured_at is None:
        ample = 1e3 * objective.precision * max(abs(inquiry.point.f), abs(objective.first_value))
        if course and 0 < ample < course.allowed_gain:
            inquiry.prober.gain = max(inquiry.prober.gain, ample / 4)
        else:
            inquiry.measure_noise()


def _ran_away(inquiry: Inquiry, travel: Vector, valley: Vector | None) -> bool:
    """Whether a descent went very far along a flat valley, and ended only because rounding hides its slope."""
    course, spectrum = inquiry.course, inquiry.spectrum
    if not (course and spectrum.has_flat):
        return False
    along, drop = spectrum.flat_part(travel, valley), inquiry.objective.first_value - inquiry.point.f
    stuck = course.stalled and largest(spectrum.residual) > GTOL
    # Large variables cancel each other, and the valley has no curvature left to end it.
    cancels = spectrum.lowest < 3 * spectrum.error and largest(along / spectrum.unit_scale) > 1e3 * math.sqrt(abs(drop))
    if not ((stuck or cancels) and largest(along / inquiry.objective.lengths(course.origin)) > 1e3):
        return False
    half = min(0.5, inquiry.setting.domain.reach(travel))
    behind, ahead = (inquiry.prober.at(travel, share).f - inquiry.point.f for share in (-half, half))
    # A bowl is no runaway, however narrow: it rises alike on both sides, and stays below the start halfway there.
    return not 0 < ahead / 10 < behind < min(10 * ahead, drop)


def _hidden_way_down(inquiry: Inquiry) -> Ray | None:
    """What the flat probes may miss: a way that softer variables overshadow, or whose mouth noise hides."""
    prober, spectrum = inquiry.prober, inquiry.spectrum
    directions = spectrum.overshadowed()
    down = probe_flats(prober, spectrum, directions, generic=False).down
    if down or not inquiry.course:
        return down
    if inquiry.objective.size <= FEW_VARIABLES and spectrum.blurred:
        directions += islice(spectrum.flat_directions(), 3)
    for direction in directions:
        if down := prober.descend_from_rise(direction, spectrum):
            return down
    return None


def _unsettled(inquiry: Inquiry) -> Finding | None:
    """Probe what the Hessian leaves open."""
    spectrum, prober, face = inquiry.spectrum, inquiry.prober, inquiry.face
    travel = _travel(inquiry)
    if not spectrum.has_flat and not inquiry.edges:
        return _tail_of_a_slope(inquiry, travel)
    _allow_for_noise(inquiry)
    flats = probe_flats(prober, spectrum, inquiry.edges, generic=False)
    if not spectrum.has_flat and not flats.down and (found := _tail_of_a_slope(inquiry, travel)):
        return found
    if spectrum.has_flat and not flats.down:
        # One direction stands for all only in a smooth, open space: not in a corner, nor where kinks blur the Hessian.
        # Among a few variables, probing all costs little.
        generic = face.inward is None and not spectrum.blurred and inquiry.objective.size > FEW_VARIABLES
        flats = probe_flats(prober, spectrum, spectrum.flat_directions(), generic=generic)
        if not flats.down and (down := _hidden_way_down(inquiry)):
            return inquiry.lower_ground(down)
        # A generic direction says nothing of the one that the descent came along.
        for way in _ways_to_infinity(inquiry, travel) if spectrum.all_flat else (travel,):
            direction = spectrum.flat_part(way, flats.valley)
            if levels_off(prober, direction, rough=True) or (
                prober.rose_far_out and has_lost_effect(prober, direction)
            ):
                return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=direction)
    if flats.down:
        return inquiry.lower_ground(flats.down)
    if found := _idle(inquiry, travel) or _drifted(inquiry, travel):
        return found
    if not isinstance(spectrum.scale, float) and (found := _lost_variables(inquiry, travel)):
        return found
    if _ran_away(inquiry, travel, flats.valley):
        return inquiry.finding(Kind.UNDECIDED, RAN_AWAY)
    # A loss that has underflowed is level for a long way, although it rises in the end.
    underflowed = abs(inquiry.point.f) <= prober.threshold and not prober.rose_nearby
    plateau = (flats.level or underflowed) and spectrum.all_flat and not face.holds_any and not inquiry.figures
    if (prober.suspicious or flats.one_sided or plateau or inquiry.hessian.careful) and (fault := inquiry.fault()):
        return fault
    if plateau or flats.one_sided:
        return inquiry.finding(Kind.UNDECIDED, PLATEAU if plateau else LEVELS_OFF)
    return inquiry.finding(Kind.UNDECIDED, HIDDEN) if flats.hidden or inquiry.well_in_noise else None


def _minimum(inquiry: Inquiry) -> Finding:
    spectrum = inquiry.spectrum
    if spectrum.dimension and not spectrum.within_tolerance():
        if spectrum.may_be_inflated:
            raise Doubt(about_scale=True)
        if inquiry.would_polish():
            return inquiry.finding(Kind.NOT_STATIONARY, "the curvature is below the tolerance")
        inquiry.doubt()
        return reach_verdict(inquiry) if hold_by_slopes(inquiry) else inquiry.unresolved()
    if not inquiry.edges and not spectrum.has_flat:
        return inquiry.finding(Kind.MINIMUM, LEADS_UP)
    direction = spectrum.lowest_direction()[0] if spectrum.has_flat else inquiry.edges[0]
    message = "the point is stationary and finite steps along its flat directions found nothing lower"
    return inquiry.finding(Kind.MINIMUM, message, degenerate=True, direction=direction)
