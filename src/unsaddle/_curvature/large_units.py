"""Variables in units so large that they show nothing at the size which their value suggests, as at zero."""

import numpy as np

from .._objective import Objective, Point, Vector, largest
from .idle import idle_variables
from .spectrum import Spectrum

_NEAREST, _FARTHEST, _STRIDE = 1e2, 1e14, 4.0  # times the assumed size
# A variable is felt once it changes the value by this share of its variation, and by this many times the noise.
_FELT_SHARE, _FELT_NOISE = 1e-6, 300.0
_HIGHEST_POWER = 5


def _effects(objective: Objective, point: Point, step: Vector) -> Vector:
    """About how much each entry of `step` changes the value."""
    x, f, g = point
    if not objective.differences:
        step = objective.inward(x, step)
        slopes = objective.gradient(x + step)
        # A slope that stays may be rounding, and one that vanishes has met a floor.
        return abs(step) * objective.vectors.xp.minimum(abs(slopes - g), abs(slopes))
    effects = np.zeros(len(x))
    for index in np.flatnonzero(step).tolist():
        effects[index] = abs(objective.value(x + objective.inward(x, step * (np.arange(len(x)) == index))) - f)
    return effects


def _lasts(objective: Objective, point: Point, step: Vector, least: float) -> Vector:
    """Which of the effects that slopes suggest are real. An angle's slope swings about, and adds up to nothing."""
    x, f, _ = point
    if all(abs(objective.value(x + objective.inward(x, share * step)) - f) < least / 100 for share in (1.0, 0.7)):
        return step * 0
    near, middle, far = (_effects(objective, point, share * step) for share in (0.98, 0.99, 1.0))
    return ~((abs(far - near) > 0.2 * middle) | (abs(far - 2 * middle + near) > 0.03 * middle))


def lengthen_sizes(spectrum: Spectrum) -> bool:
    """Raise the size of idle variables to the distance at which each is felt, if that is far longer."""
    objective, point, lengths = spectrum.objective, spectrum.point, spectrum.hessian.lengths
    if spectrum.hessian.bending is not None or (unfelt := idle_variables(spectrum)) is None:
        return False
    variation = max(abs(point.f), objective.first_value - point.f)
    least = max(_FELT_SHARE * variation, _FELT_NOISE * objective.noise(point.f))
    unit, factor, factors = lengths * spectrum.setting.signs(), _NEAREST, 0 * lengths
    before = _effects(objective, point, factor * unit * unfelt)
    unfelt = unfelt & (before < least)
    if bool(unfelt.any()):
        unfelt = unfelt & ~(_effects(objective, point, _FARTHEST * unit * unfelt) < least)
    while factor < _FARTHEST and bool(unfelt.any()):
        factor *= _STRIDE
        effects = _effects(objective, point, factor * unit * unfelt)
        gradual = effects < _STRIDE**_HIGHEST_POWER * before  # the edge of a plateau sets in all at once
        factors = objective.vectors.xp.where(unfelt & (effects >= least) & gradual, factor, factors)
        unfelt, before = unfelt & (effects < least), effects
    if largest(factors) > 0 and not objective.differences:
        factors = factors * _lasts(objective, point, factors * unit, least)
    if not largest(factors) > 0:
        return False
    objective.lengthen(lengths * factors)
    return True
