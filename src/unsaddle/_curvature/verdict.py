"""From the curvature and the probes at a point to one verdict."""

import math
from itertools import islice

from .._objective import largest
from .certificate import Kind
from .corner import curving_down, hold_by_slopes
from .escape import leap
from .finding import HIDDEN, LEADS_UP, LEVELS_OFF, NO_CURVATURE, PLATEAU, Finding
from .flats import probe_flats
from .idle import wake
from .infinity import far_along_a_valley, flat_tail, lies_on_a_floor, lost_precision, tail_of_a_slope
from .inquiry import Doubt, Inquiry
from .probes import FEW_VARIABLES, Outcome, Ray
from .setting import CLOSE_STEP
from .spectrum import FEW_GENERIC, SHARP
from .stationarity import still_moving, too_loose
from .tails import levels_off
from .unfelt import try_unfelt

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
    for question in (still_moving, curving_down, too_loose, _failed_model, lost_precision, _unsettled):
        if found := question(inquiry):
            return found
    return _minimum(inquiry)


def _failed_model(inquiry: Inquiry) -> Finding | None:
    """One step past the Newton point checks the gradient, the Hessian, and that the curvature lasts."""
    spectrum, loose = inquiry.spectrum, inquiry.setting.gtol is not None
    if not spectrum.dimension:
        return inquiry.fault()
    close = inquiry.step_share <= CLOSE_STEP or not loose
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
    if down := probe_flats(inquiry.prober, spectrum, weak if bent is None else [bent, *weak]).down:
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


def _allow_for_noise(inquiry: Inquiry) -> None:
    """Unless a descent vouches that the noise is far below what it cares about, measure it."""
    objective, course = inquiry.objective, inquiry.course
    if objective.measured_at is None:
        size = abs(inquiry.point.f)
        ample = 1e3 * objective.precision * max(size, abs(objective.first_value))
        # A start high on a wall says nothing of the noise down here, unless the value has vanished on the way.
        from_a_wall = abs(objective.first_value) > 1e3 * size > 1e7 * inquiry.newton.gain
        if course and 0 < ample < course.allowed_gain and not from_a_wall:
            inquiry.prober.gain = max(inquiry.prober.gain, ample / 4)
        else:
            inquiry.measure_noise()


def _hidden_way_down(inquiry: Inquiry) -> Ray | None:
    """What the flat probes may miss: a way that softer variables overshadow, or whose mouth noise hides."""
    prober, spectrum = inquiry.prober, inquiry.spectrum
    directions = spectrum.overshadowed()
    down = probe_flats(prober, spectrum, directions).down
    if down or not inquiry.course:
        return down
    if inquiry.objective.size <= FEW_VARIABLES and spectrum.blurred:
        directions += islice(spectrum.flat_directions(), 3)
    for direction in directions:
        if down := prober.descend_from_rise(direction, spectrum):
            return down
    return None


def _generic_directions(inquiry: Inquiry) -> int:
    """How many random flat directions may stand for all; 0 if none may."""
    spectrum, few = inquiry.spectrum, inquiry.objective.size <= FEW_VARIABLES
    # They do so only in a smooth, open space: not in a corner, nor where kinks or noise blur the Hessian.
    if inquiry.face.inward is not None or (spectrum.error > SHARP * spectrum.size if few else spectrum.blurred):
        return 0
    return FEW_GENERIC if few else 1


def _unsettled(inquiry: Inquiry) -> Finding | None:
    """Probe what the Hessian leaves open."""
    spectrum, prober, face = inquiry.spectrum, inquiry.prober, inquiry.face
    if not spectrum.has_flat and not inquiry.edges:
        return tail_of_a_slope(inquiry) or (None if isinstance(spectrum.scale, float) else try_unfelt(inquiry))
    _allow_for_noise(inquiry)
    flats = probe_flats(prober, spectrum, inquiry.edges)
    if not spectrum.has_flat and not flats.down and (found := tail_of_a_slope(inquiry)):
        return found
    if spectrum.has_flat and not flats.down:
        generic = _generic_directions(inquiry)
        flats = probe_flats(prober, spectrum, spectrum.flat_directions(), generic=generic)
    if down := flats.down or (_hidden_way_down(inquiry) if spectrum.has_flat else None) or wake(prober, spectrum):
        return inquiry.lower_ground(down)
    if found := flat_tail(inquiry, flats.valley) or try_unfelt(inquiry):
        return found
    # A loss that has underflowed is level for a long way, although it rises in the end.
    underflowed = abs(inquiry.point.f) <= prober.threshold and spectrum.all_flat and not prober.rose_nearby
    if underflowed:  # the flat directions were scaled, and may hardly have moved the stiff variables
        prober.ray(prober.lengths * inquiry.setting.signs(), first_rise=True)
        underflowed = not (prober.rose_nearby or lies_on_a_floor(inquiry))
    plateau = (flats.level or underflowed) and spectrum.all_flat and not face.holds_any and not inquiry.figures
    if (prober.suspicious or flats.one_sided or plateau or inquiry.hessian.careful) and (fault := inquiry.fault()):
        return fault
    if plateau or flats.one_sided:
        return inquiry.finding(Kind.UNDECIDED, PLATEAU if plateau else LEVELS_OFF)
    if flats.hidden or inquiry.well_in_noise:
        return inquiry.finding(Kind.UNDECIDED, HIDDEN)
    return far_along_a_valley(inquiry, flats.valley) if spectrum.has_flat else None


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
