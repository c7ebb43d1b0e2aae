"""The floor of a flat valley far ahead and far behind, where variables have gone a long way along it.

Near the point such a floor is level to within rounding, and a straight probe only climbs the wall of its bend.
"""

from typing import NamedTuple

from .._objective import Point, Vector, largest, norm
from .probes import Prober
from .spectrum import Spectrum

_FAR, _ZERO = 10.0, 1e-12  # times a variable's first size
_AHEAD, _JUST_BEHIND, _FIRST_LEFT, _STRIDE = 0.5, 0.25, 0.25, 8.0  # shares of the way, and a ratio of what is left
_FEW_GRADIENTS, _MOST_GRADIENTS, _MEMORY = 15, 40, 12
# As a share of the value: differences leave a descent this far above a floor.
_FROM_VALUES = 1e-8
# On a tail, the first height that shows behind is at most this many times the least that can.
_TAIL_HEIGHT = 300.0


class Profile(NamedTuple):
    lower: Point | None = None  # a clearly lower point of the floor
    is_a_tail: bool = False  # the floor falls toward the point, and is level beyond it


class Floor(NamedTuple):
    point: Point
    height: float  # above the point, in units of the least that can show; zero if it does not
    sure: bool  # a slow descent may have stopped short of the floor


def _long_flat_way(
    prober: Prober, spectrum: Spectrum, origin: Vector, valley: Vector | None
) -> tuple[Vector, Vector] | None:
    """A flat direction that has made some variables large, as long as they are, and the variables' first sizes."""
    objective, x, xp = prober.objective, prober.point.x, prober.objective.vectors.xp
    least = objective.lengths(0 * x)
    start = xp.where(abs(origin) < _ZERO * least, least, abs(origin))  # a start that is not zero shows its own unit
    sizes = xp.minimum(start, least)
    # A run may also have started far along the valley.
    for far in (abs(x) > _FAR * start, abs(x) > _FAR * least):
        if bool(far.any()):
            way = spectrum.flat_part(x * far, valley)
            shares = abs(way) / prober.lengths
            leader = int((shares * far).argmax())
            if abs(way[leader]) > 0.2 * abs(x[leader]) and norm(shares * far) > norm(shares) / 3:
                way = way * float(x[leader] / way[leader])
                # Nearly all the way back, a slight error would be larger than what is left.
                return xp.where(abs(way - x) < 0.1 * abs(x), x, way), sizes
    return None


def _floor(prober: Prober, spectrum: Spectrum, step: Vector) -> Floor | None:
    """Descend the wall from a `step` away; None if the objective is not finite there."""
    if (descent := prober.descent_beside(prober.at(step, 1.0), spectrum, _MEMORY)) is None:
        return None
    objective, f = prober.objective, prober.point.f
    level = max(prober.threshold, _FROM_VALUES * abs(f) * bool(objective.differences), 1e-300)
    height = wall = (descent.point.f - f) / level
    first, settled = objective.njev, False
    while height > -_TAIL_HEIGHT and not settled and objective.njev < first + _MOST_GRADIENTS:
        before, moved = height, abs(height) > 1 and prober.advance(descent)
        height = (descent.point.f - f) / level
        settled = not moved or max(before - height, -descent.aim()[1] / level) < max(0.01 * abs(height), 0.5)
    sure = objective.njev <= first + _FEW_GRADIENTS or height > wall / 2
    shows = abs(height) > 3 and prober.differs_clearly(descent.point)
    return Floor(descent.point, height * shows, sure)


def profile(prober: Prober, spectrum: Spectrum, origin: Vector, valley: Vector | None) -> Profile:
    """What the floor shows along a flat way that has led far from `origin`, if there is one."""
    if (found := _long_flat_way(prober, spectrum, origin, valley)) is None:
        return Profile()
    way, sizes = found
    if not prober.domain.reach(way) > 2 or (ahead := _floor(prober, spectrum, _AHEAD * way)) is None:
        return Profile()
    if ahead.height < 0:
        return Profile(ahead.point)
    slid_back = largest((ahead.point.x - prober.point.x) / (abs(way) + sizes)) < _AHEAD / 4
    if ahead.height > 0 or slid_back:
        behind = _floor(prober, spectrum, -_JUST_BEHIND * way)
        return Profile(behind.point if behind and behind.height < 0 else None)
    left = _FIRST_LEFT
    while left * largest(way / sizes) > 1 / _STRIDE and (behind := _floor(prober, spectrum, (left - 1) * way)):
        if behind.height < 0:
            return Profile(behind.point)
        if behind.height > 0:
            return Profile(None, behind.sure and behind.height < _TAIL_HEIGHT)
        left /= _STRIDE
    return Profile()
