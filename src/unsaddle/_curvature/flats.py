"""The verdict along directions that the Hessian leaves unsettled."""

from collections.abc import Iterable
from typing import NamedTuple

from .._objective import Vector
from .probes import FIRST_DISTANCE, Outcome, Prober, Ray
from .scale_symmetry import is_scale_free
from .spectrum import Spectrum
from .tails import MOST_OF_THE_WAY, is_floor

_FAR = 4.0  # times the variables' size
_CLEAR_OF_NOISE = 20.0


class Flats(NamedTuple):
    down: Ray | None = None  # the first probe that went down
    one_sided: bool = False  # some direction rises on one side and stays level on the other
    level: bool = False  # no probe saw any change
    hidden: bool = False  # the value's noise could hide a well
    valley: Vector | None = None  # a step along the floor of a valley of minima


def probe_flats(prober: Prober, spectrum: Spectrum, directions: Iterable[Vector], *, generic: int = 0) -> Flats:
    """Probe both ways along each direction, and descend from where a probe rose.

    If the first `generic` directions all lead along a valley of minima, so do the others, and they are skipped.
    """
    one_sided, level, hidden, decisive = False, True, False, generic > 0 and not spectrum.all_flat
    valley = None
    for tried, direction in enumerate(directions, 1):
        downhill = -direction if float(prober.gradient @ direction) > 0 else direction
        rays: list[Ray] = []
        first, on_floor = FIRST_DISTANCE, 0
        for side in (downhill, -downhill):
            rays.append(ray := prober.ray(side, first))
            first = min(ray.distance, 0.08) if ray.outcome is not Outcome.RISES or ray.distance > _FAR else ray.distance
            level = level and ray.outcome is not Outcome.RISES
            # So far along a straight valley, a rise shows only that the direction was not exact.
            if ray.outcome is Outcome.RISES and not (decisive and ray.distance > _FAR):
                ray = prober.relax(ray, spectrum)
                if decisive and ray.outcome is Outcome.LEVEL:
                    valley = ray.point.x - prober.point.x
                    if tried == generic:
                        return Flats(valley=valley)
                    on_floor += 1
                hidden = hidden or (ray.outcome is Outcome.RISES and prober.may_hide(ray))
            if ray.goes_down:
                return Flats(ray)
        rises = [ray for ray in rays if ray.outcome is Outcome.RISES]
        ends = [ray for ray in rays if ray.outcome is Outcome.LEVEL]
        for ray in ends:
            if ray.point.f < prober.point.f - 2 * prober.threshold * (1 + ray.distance):
                cut_short = ray.distance < 1  # by max_step, so it says nothing of infinity
                return Flats(ray._replace(outcome=Outcome.SLIDES)) if cut_short else Flats(one_sided=True)
        if rises and ends and ends[0].point.f <= prober.point.f + 2 * prober.threshold * (1 + ends[0].distance):
            one_sided |= rises[0].distance < ends[0].distance / 100 and _is_a_tail(prober, rises[0])
        decisive = decisive and on_floor + sum(ray.outcome is Outcome.LEVEL or ray.distance > _FAR for ray in rays) == 2
        if decisive and tried == generic:
            break
    return Flats(None, one_sided, level, hidden, valley)


def _is_a_tail(prober: Prober, rise: Ray) -> bool:
    """Whether a rise on one side only is that of a tail, and not the pole of a symmetry or the edge of a floor."""
    chord, f = rise.point.x - prober.point.x, prober.point.f
    if is_scale_free(prober, chord, rise.point.f - f):
        return False
    unit, reach = prober.unit(chord)
    back = unit * min(max(MOST_OF_THE_WAY, 2 * rise.distance), reach)
    behind, clear = prober.rise(back), _CLEAR_OF_NOISE * prober.threshold
    # A descent ends in a dip of the rounding, so noise alone can look like a rise. But it does not go on.
    if abs(behind) < clear and prober.domain.reach(back) > 3 and abs(prober.rise(back, 3.0)) < 3 * clear:
        return False
    return not (is_scale_free(prober, back, behind) or is_floor(prober, back, behind))


def rises_somewhere(prober: Prober, directions: Iterable[Vector]) -> bool:
    return any(prober.ray(sign * d).outcome is Outcome.RISES for d in directions for sign in (1.0, -1.0))
