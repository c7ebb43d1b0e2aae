"""Negative curvature counts only along feasible directions, and only once a step along one really falls."""

import math

from .._objective import Vector, largest
from .cone import lowest_in_cone
from .finding import Finding
from .inquiry import Inquiry
from .setting import HTOL, NEGLIGIBLE_STEP
from .spectrum import Spectrum

_MOST_CONE_SEARCHES = 10


def curving_down(inquiry: Inquiry) -> Finding | None:
    if not inquiry.spectrum.negative:
        return None
    if inquiry.face.inward is not None:
        return _in_corner(inquiry, inquiry.face.inward)
    return inquiry.witness(*inquiry.spectrum.lowest_direction())


def _restrict(inquiry: Inquiry, movable: Vector) -> Spectrum:
    inquiry.spectrum = inquiry.restrict(movable)
    if not inquiry.spectrum.confirm():
        inquiry.doubt()
    return inquiry.spectrum


def _in_corner(inquiry: Inquiry, inward: Vector) -> Finding | None:
    """Judge the free variables alone, and then the cone that the one-sided ones add."""
    whole, figures = inquiry.spectrum, inquiry.figures
    free = _restrict(inquiry, whole.movable * (inward == 0))
    if free.negative and (found := inquiry.witness(*free.lowest_direction())):
        return found
    overall, known = whole.figures(), free.figures() if free.dimension else {}
    allowed = whole.tolerance * max(abs(overall.get(end, 0.0)) for end in ("lambda_min", "lambda_max"))
    penalty, below_tolerance = 0 * inward, False
    for attempt in range(_MOST_CONE_SEARCHES):
        lowest = lowest_in_cone(whole, free if free.dimension else None, inward, penalty)
        negative = lowest.scaled < -3 * whole.error
        found = inquiry.witness(lowest.direction, lowest.curvature, sides=(1.0,)) if negative else None
        if found or not attempt:
            figures["lambda_min"] = min(lowest.curvature, known.get("lambda_min", math.inf))
            figures["lambda_max"] = max(lowest.curvature, known.get("lambda_max", -math.inf))
            figures["lower_bound"] = overall.get("lower_bound", -math.inf)
            if lowest.exact and not negative:
                figures["lower_bound"] = min(0.0, lowest.curvature, known.get("lower_bound", 0.0))
        if found:
            return found
        if not lowest.exact or lowest.scaled <= max(HTOL * whole.size, 3 * whole.error):
            inquiry.edges.append(lowest.direction)
        if not negative:
            break
        # Scaling can make the by-product of a flat variable look lowest. Look past it.
        below_tolerance |= lowest.curvature < -allowed
        entries = abs(lowest.direction / whole.scale)
        penalty = penalty + 2 * whole.size * (entries > 0.5 * largest(entries))
    if not below_tolerance:
        return None
    return curving_down(inquiry) if _hold_cramped(inquiry, whole) or hold_by_slopes(inquiry) else inquiry.unresolved()


def _hold_cramped(inquiry: Inquiry, whole: Spectrum) -> bool:
    """A way down that leans on variables in negligible boxes is cut off at once, and may hide one that does not."""
    assert inquiry.objective.limits is not None
    (lower, upper), radius = inquiry.objective.limits, whole.vectors.median(whole.hessian.lengths / whole.scale)
    return _hold(inquiry, whole.movable * (NEGLIGIBLE_STEP * radius * whole.scale - (upper - lower)) > 0)


def hold_by_slopes(inquiry: Inquiry) -> bool:
    """Negative curvature gave no fall, so slopes that looked like zero may be what holds their variables."""
    inward = inquiry.face.inward
    return inward is not None and _hold(inquiry, inquiry.spectrum.gradient * inward > 4 * inquiry.objective.g_noise)


def _hold(inquiry: Inquiry, held: Vector) -> bool:
    """Leave these variables of a corner out from here on; False if there are none."""
    if not bool(held.any()):
        return False
    movable, inward = (mask * ~held for mask in (inquiry.face.movable, inquiry.face.inward))
    inquiry.edges, inquiry.figures = [], {}
    inquiry.face = inquiry.face._replace(movable=movable, inward=inward if bool(inward.any()) else None, holds_any=True)
    _restrict(inquiry, movable)
    return True
