"""Variables with neither slope nor curvature: zero layers, dead components, and those that have lost their effect.

They lie in the flat space, but beside a symmetry a random flat direction shows only the symmetry.
"""

from .._objective import Vector, largest, norm
from .probes import Outcome, Prober, Ray
from .setting import HTOL, NEGLIGIBLE_STEP
from .spectrum import Spectrum

# Shares of the variables' size. A product of many zero factors shows only once each is about as large as usual.
_USUAL_KICK, _SMALL_KICK = 0.6, 0.15
_MOST_GRADIENTS = 50


def idle_variables(spectrum: Spectrum, share: float = HTOL) -> Vector | None:
    """The mask of the movable variables whose rows of the Hessian are below this `share`; None if there is none."""
    rows = spectrum.row_sizes() * spectrum.hessian.lengths
    idle = rows <= share * largest(rows)
    if spectrum.movable is not None:
        idle = idle & (spectrum.movable > 0)
    return idle if bool(idle.any()) else None


def descend_from(prober: Prober, step: Vector, idle: Vector) -> Ray:
    """Descend from a `step` away. The outcome is RISES if that leads back to the point."""
    objective, (x, f, _) = prober.objective, prober.point
    start, length = prober.at(step, 1.0), norm(idle * step / prober.lengths)
    if not length or (descent := prober.descent_at(start, prober.long_memory)) is None:
        return Ray(Outcome.RISES, 0.0, start)
    slope = norm(descent.gradient * prober.lengths)
    descent.restart(prober.lengths**2, 0.1 * length / slope if slope else None)
    last, level, outward = objective.njev + _MOST_GRADIENTS, 3 * prober.threshold, 1.0
    # A kick that overshoots a weak component shrinks a long way before it turns round.
    while descent.point.f >= f - level and outward > 0.01 and objective.njev < last:
        if not prober.advance(descent):
            break
        outward = norm(idle * (descent.point.x - x) / prober.lengths) / length
    change, distance = descent.point.f - f, largest((descent.point.x - x) / prober.lengths)
    if change < 0 and prober.differs_clearly(descent.point):
        return Ray(Outcome.FALLS, distance, descent.point)
    return Ray(Outcome.RISES if outward < 0.25 else Outcome.LEVEL, distance, descent.point)


def _is_merely_soft(prober: Prober, spectrum: Spectrum, kick: Vector) -> bool:
    """Whether the curvature along the `kick`, slight as it is, explains what the kick does."""
    rise = prober.rise(kick)
    return rise > 100 * prober.threshold and rise / 3 < float(kick @ spectrum.hessian(kick)) / 2 < 3 * rise


def wake(prober: Prober, spectrum: Spectrum) -> Ray | None:
    """A lower point, from a kick to the idle variables alone, to which no ridge bars the way."""
    if (idle := idle_variables(spectrum)) is None:
        return None
    x, objective = prober.point.x, prober.objective
    for distance in (_USUAL_KICK, _SMALL_KICK):
        kick = distance * idle * prober.lengths * prober.setting.signs()
        kick = objective.inward(x, 2 * kick) / 2  # with room left for the descent
        if distance == _USUAL_KICK and _is_merely_soft(prober, spectrum, kick):
            return None
        fall = descend_from(prober, kick, idle)
        if fall.outcome is Outcome.LEVEL and distance == _USUAL_KICK:
            fall = descend_from(prober, objective.inward(x, 6 * kick) / 2, idle)
        while fall.outcome is Outcome.FALLS:
            # Start again on the way there, nearer each time. Behind a ridge that leads back to the point.
            distance = min(distance, fall.distance) / 4
            nearer = descend_from(prober, (fall.point.x - x) * (distance / fall.distance), idle)
            if nearer.outcome is Outcome.LEVEL or (nearer.goes_down and distance < NEGLIGIBLE_STEP):
                return fall
            fall = nearer
    return None
