"""Single variables that the value does not feel, tried one at a time.

No other way may show them: a logit dies while the others rise, and a scaled Hessian makes any curvature look ordinary.
"""

from copy import copy

import numpy as np

from .._objective import Vector, largest
from .certificate import Kind
from .finding import LEVELS_OFF, Finding
from .inquiry import Inquiry
from .probes import Outcome
from .setting import HTOL
from .tails import levels_off

_MOST_TRIED = 3
_VISIBLE = 100.0  # times the least visible change


def _candidates(inquiry: Inquiry) -> list[int]:
    """Those that have a slope or have moved come first, since a variable that is never used has neither."""
    spectrum, (x, _, g), host = inquiry.spectrum, inquiry.point, inquiry.objective.vectors.host
    energies = spectrum.row_energies()
    unfelt = energies <= min(_VISIBLE * inquiry.prober.threshold, HTOL * largest(energies))
    if spectrum.movable is not None:
        unfelt = unfelt & (spectrum.movable > 0)
    if not bool(unfelt.any()):
        return []
    indices = inquiry.setting.streams["probes"].permutation(np.flatnonzero(host(unfelt)))
    in_use = host((g != 0) | (x != (inquiry.course.origin if inquiry.course else 0)))[indices]
    return indices[np.argsort(in_use == 0, kind="stable")[:_MOST_TRIED]].tolist()


def _along(inquiry: Inquiry, axis: Vector) -> Finding | None:
    prober = copy(inquiry.prober)
    prober.spectrum = None  # a long step of one idle variable adds none of the rounding that the others would
    sides = [prober.unit(side) for side in (axis, -axis)]
    felt = [unit for unit, reach in sides if not abs(prober.rise(unit, reach)) <= _VISIBLE * prober.threshold]
    for unit in felt:
        if (ray := prober.ray(unit)).goes_down:
            return inquiry.lower_ground(ray)
        way = -2 * max(ray.distance, 1.0) * unit
        if len(felt) == 1 and ray.outcome is Outcome.RISES and levels_off(prober, way):
            return inquiry.finding(Kind.UNDECIDED, LEVELS_OFF, direction=way)
    return None


def try_unfelt(inquiry: Inquiry) -> Finding | None:
    """The finding if one of a few such variables leads down, or lies on the tail of a wall however far off."""
    if inquiry.hessian.bending is not None or not inquiry.spectrum.dimension:
        return None
    for index in _candidates(inquiry):
        if found := _along(inquiry, inquiry.objective.vectors.array(np.arange(inquiry.objective.size) == index)):
            return found
    return None
