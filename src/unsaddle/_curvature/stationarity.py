"""Whether a point is stationary."""

import math

from .._objective import Point, largest, norm
from .certificate import Kind
from .finding import Finding
from .inquiry import Inquiry
from .model import is_negligible
from .setting import LONG_STEP, NEGLIGIBLE_STEP, STIFF

_SHORT_STEP = 100 * NEGLIGIBLE_STEP  # as a share of the variables' values
_CLEAR_PULL = 1e5  # times the gain that a descent may leave


def _is_stationary(inquiry: Inquiry) -> bool:
    setting, objective, course, (step, gain) = inquiry.setting, inquiry.objective, inquiry.course, inquiry.newton
    grad_norm, noise = largest(inquiry.spectrum.residual), objective.noise(inquiry.point.f)
    if setting.gtol is not None:
        return grad_norm <= max(setting.gtol, 4 * objective.declared[1])
    share = inquiry.step_share if course else largest(step / objective.lengths(inquiry.point.x, objective.x_scale))
    if course is None or course.stalled or gain <= noise:
        return bool(is_negligible(share, gain, grad_norm, noise))
    # With a margin, so that the point also passes when it is judged on its own.
    return share <= 3 * NEGLIGIBLE_STEP and gain <= course.allowed_gain


def _only_truncation(inquiry: Inquiry) -> bool:
    """Whether the slope that differences report is their own error: no share of a short Newton step gains."""
    (step, gain), f = inquiry.newton, inquiry.point.f
    share, noise = 1.0, inquiry.objective.noise(f)
    if inquiry.step_share > 200 * NEGLIGIBLE_STEP or not 0 < 1e-6 * gain < noise:
        return False
    while share * gain > noise:
        if inquiry.prober.at(step, share).f < f - noise:
            return False
        share /= 3
    return True


def _overlooked_slope(inquiry: Inquiry) -> Point | None:
    """A lower point, if slopes that a poor scale has made look like noise are real."""
    if inquiry.newton.gain:
        return None
    prober, (x, f, _) = inquiry.prober, inquiry.point
    pulls = inquiry.spectrum.residual * abs(x)
    # Near zero a value shows no size, so there a pull counts only if it is large beside the drop so far.
    clear = _CLEAR_PULL * inquiry.course.allowed_gain if inquiry.course else math.inf
    pulls = pulls * ((abs(x) >= prober.lengths) | (abs(pulls) > clear))
    if not _SHORT_STEP * float(abs(pulls).sum()) > 10 * prober.threshold:
        return None
    step = pulls * abs(x) * (-_SHORT_STEP / largest(pulls))
    probe, expected = prober.at(step, min(1.0, inquiry.setting.domain.reach(step))), float(prober.gradient @ step)
    return probe if 2 * expected < probe.f - f < min(expected / 2, -3 * prober.threshold) else None


def still_moving(inquiry: Inquiry) -> Finding | None:
    """The finding unless the point is stationary. A stall, or a slope at a lone point, may be a fault's doing."""
    objective, course, face, (x, f, _) = inquiry.objective, inquiry.course, inquiry.face, inquiry.point
    gtol, final, stationary = inquiry.setting.gtol, course is None or course.stalled, _is_stationary(inquiry)
    if final and not stationary:
        inquiry.measure_noise()
        stationary = _is_stationary(inquiry)
    if (course.stalled if course else not stationary) and (fault := inquiry.fault()):
        return fault
    if final and not stationary and objective.differences and gtol is None:
        stationary = _only_truncation(inquiry)
        if not stationary and inquiry.spectrum.has_flat:  # along a flat direction, slope and curvature may be errors
            inquiry.doubt()
    if stationary and face.gain > objective.precision * abs(f):
        # A hair from its bound, a variable may still have far to fall.
        stationary = objective.value(x + face.step) > f - 4 * face.gain - objective.noise(f)
    if stationary:
        if gtol is not None or (lower := _overlooked_slope(inquiry)) is None:
            return None
        lower = inquiry.prober.stride(lower) if course else None
        return inquiry.finding(Kind.NOT_STATIONARY, "the objective still slopes along its gradient", lower=lower)
    if gtol is not None:
        return inquiry.finding(Kind.NOT_STATIONARY, f"the gradient is larger than gtol = {gtol:g}")
    return inquiry.finding(Kind.NOT_STATIONARY, f"a Newton step would still gain about {inquiry.newton.gain:.2g}")


def too_loose(inquiry: Inquiry) -> Finding | None:
    """What a loose gtol leaves of the gradient bends soft directions, and blunts the probes along them."""
    course, spectrum = inquiry.course, inquiry.spectrum
    if inquiry.setting.gtol is None or not (course and spectrum.size > 0 and inquiry.would_polish()):
        return None
    soft = spectrum.has_flat or spectrum.lowest < STIFF * spectrum.size or inquiry.step_share > LONG_STEP
    gain = max(inquiry.newton.gain, norm(spectrum.residual * spectrum.unit_scale) ** 2 / 2)
    if soft and gain > 1e3 * course.allowed_gain:
        return inquiry.finding(Kind.NOT_STATIONARY, "soft directions need a smaller gradient")
    return None
