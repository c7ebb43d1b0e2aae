"""The floor of a flat valley far ahead and far behind, where variables have gone a long way along it.

Near the point such a floor is level to within rounding, and a straight probe only climbs the wall of its bend.
"""

from typing import NamedTuple

from .._objective import Point, Vector, largest, norm
from .idle import idle_variables
from .probes import FEW_VARIABLES, Prober
from .spectrum import Spectrum

_FAR, _ZERO = 10.0, 1e-12  # times a variable's first size
_FLAT_SHARE = 0.2  # of a far variable's value, which must lie along flat directions
_AHEAD, _JUST_BEHIND, _FIRST_LEFT = 0.5, 0.25, 0.25  # shares of the way
_STRIDE = 8.0  # each step back leaves this many times less of the way
_FEW_GRADIENTS, _MOST_GRADIENTS = 15, 40
# How far above a floor a descent may end, as a share of the value: with a gradient, and with differences.
_SHORTFALL, _SHORTFALL_FROM_VALUES = 1e-11, 1e-8
# In units of that, or of the noise: the least height that counts, and the most at which a tail first shows behind.
_LEAST_HEIGHT, _TAIL_HEIGHT = 3.0, 300.0


class Profile(NamedTuple):
    lower: Point | None = None  # a clearly lower point of the floor
    is_a_tail: bool = False  # the floor falls toward the point, and is level beyond it


class Floor(NamedTuple):
    point: Point
    height: float  # above the point, in the units above; zero if it does not count
    sure: bool  # a long descent may have stopped short of the floor, or have left the valley

    @property
    def if_lower(self) -> Point | None:
        in_valley = self.sure or len(self.point.x) <= FEW_VARIABLES
        return self.point if in_valley and self.height < 0 else None


def _far_variables(spectrum: Spectrum, origin: Vector) -> tuple[Vector, float] | None:
    """Those that have grown large from `origin`, or else were large and have no effect; and by what factor at most."""
    sizes, least = abs(spectrum.point.x), spectrum.objective.lengths(0 * origin)
    # A start that is not zero shows its own unit. But among many entries, some are small by chance.
    typical = spectrum.vectors.median(abs(origin)) if len(origin) > FEW_VARIABLES else 0.0
    start = abs(origin).clip(min=least.clip(max=typical))
    start = spectrum.vectors.xp.where(abs(origin) < _ZERO * least, least, start)
    if not bool((far := sizes > _FAR * start).any()):
        if not largest(sizes / least) > _FAR or (idle := idle_variables(spectrum)) is None:
            return None
        far = idle & (sizes > _FAR * least)
    return (far, largest(sizes * far / start.clip(max=least))) if bool(far.any()) else None


def _flat_way(prober: Prober, spectrum: Spectrum, far: Vector, valley: Vector | None) -> Vector | None:
    """The flat direction that has made the `far` variables large, as long as they are; None if none has."""
    x = prober.point.x
    way = spectrum.flat_part(x * far, valley)
    shares = abs(way) / prober.lengths
    leader = int((shares * far).argmax())
    if not (abs(way[leader]) > _FLAT_SHARE * abs(x[leader]) and 3 * norm(shares * far) > norm(shares)):
        return None
    way = way * float(x[leader] / way[leader])
    if not prober.domain.reach(way) > 2:
        return None
    # Nearly all the way back, a slight error would be larger than what is left. So aim at zero, if that is as flat.
    aimed = prober.objective.vectors.xp.where(abs(way - x) < 0.01 * abs(x), x, way)
    return aimed if prober.rise(aimed, 0.1) <= 2 * abs(prober.rise(way, 0.1)) + prober.threshold else way


def _floor(prober: Prober, spectrum: Spectrum, step: Vector) -> Floor | None:
    """Descend the wall from a `step` away; None if the domain or the objective ends before that."""
    objective, (x, f, _), start = prober.objective, prober.point, prober.at(step, 1.0)
    if not norm(start.x - x) > norm(step) / 2:
        return None
    if (descent := prober.descent_beside(start, spectrum, prober.long_memory)) is None:
        return None
    shortfall = (_SHORTFALL_FROM_VALUES if objective.differences else _SHORTFALL) * abs(f)
    unit = max(prober.threshold, shortfall, 1e-300)
    height = wall = (descent.point.f - f) / unit
    first = objective.njev
    while abs(height) > 1 and height > -_TAIL_HEIGHT and objective.njev < first + _MOST_GRADIENTS:
        if not prober.advance(descent):
            break
        before, height = height, (descent.point.f - f) / unit
        if max(before - height, -descent.aim()[1] / unit) < 0.02 * abs(height):  # little is left to gain
            break
    sure = objective.njev <= first + _FEW_GRADIENTS or height > wall / 2
    counts = abs(height) > _LEAST_HEIGHT and prober.differs_clearly(descent.point)
    return Floor(descent.point, height if counts else 0.0, sure)


def _look_back(prober: Prober, spectrum: Spectrum, way: Vector, growth: float) -> Profile:
    """The first floor that is not level, on a `way` along which variables have grown by this factor."""
    left = _FIRST_LEFT
    while _STRIDE * left * growth > 1 and (floor := _floor(prober, spectrum, (left - 1) * way)):
        if floor.height:
            is_exact = abs(prober.point.f) < prober.threshold  # a descent takes long to reach such a floor
            return Profile(floor.if_lower, floor.sure and 0 < floor.height < _TAIL_HEIGHT and not is_exact)
        left /= _STRIDE
        del floor
    return Profile()


def profile(prober: Prober, spectrum: Spectrum, origin: Vector, valley: Vector | None) -> Profile:
    """What the floor shows along a flat way that has led far from `origin`, if there is one."""
    if (found := _far_variables(spectrum, origin)) is None:
        return Profile()
    far, growth = found
    if (way := _flat_way(prober, spectrum, far, valley)) is None:
        return Profile()
    if (ahead := _floor(prober, spectrum, _AHEAD * way)) is None:
        return Profile(_look_back(prober, spectrum, way, growth).lower)  # no minimum lies at infinity past an edge
    if ahead.height < 0:
        return Profile(ahead.if_lower)
    gone = norm((ahead.point.x - prober.point.x) * far / prober.lengths) / norm(way * far / prober.lengths)
    is_level = ahead.height == 0 and gone > _AHEAD / 2
    del ahead  # and with it two vectors
    if is_level:
        return _look_back(prober, spectrum, way, growth)
    behind = _floor(prober, spectrum, -_JUST_BEHIND * way)
    return Profile(behind.if_lower if behind else None)
