"""The quick ways off a saddle or a plateau, for a caller to whom any clearly lower point will do."""

import math

from .._objective import Point, Vector, largest, norm
from .certificate import Kind
from .face import Face
from .finding import Finding
from .probes import Prober
from .setting import Setting
from .spectrum import Spectrum

_WILD = 100.0
_FIRST_STEP = 0.6  # as a share of the variables' size
_NUDGE = 1e-3  # the same
_REVIVAL_GAINS = (1e-3, 1e-5, 1e-7)  # for each variable, as shares of the drop so far


def _into_cone(spectrum: Spectrum, direction: Vector, inward: Vector) -> tuple[Vector, float]:
    """The larger feasible part of ±`direction`, and its curvature."""
    part = max((sign * direction * (sign * direction * inward >= 0) for sign in (1, -1)), key=norm)
    part = part / norm(part)
    return part, float(part @ spectrum.hessian(part))


def _bottom(prober: Prober, direction: Vector, curvature: float) -> Point:
    """Each trial fits the quartic that has this curvature, as the energy along a broken symmetry does."""
    start, slope = prober.point, float(prober.gradient @ direction)
    reach, best = prober.domain.reach(direction), start
    length = min(reach, _FIRST_STEP / largest(direction / prober.lengths))
    for _ in range(6):
        expected = -0.5 * curvature * length**2
        probe = prober.at(direction, length)
        quartic = probe.f - start.f + expected - slope * length
        factor = math.sqrt(expected / (2 * quartic)) if quartic > 0 else 10.0 if math.isfinite(quartic) else 0.1
        if -math.inf < probe.f < best.f:
            best = probe
        elif best is not start:
            break
        if best is probe and (0.6 < factor < 1.6 or length >= reach):
            break
        length = min(reach, length * min(max(factor, 1e-3), 10.0))
    if best.g is not None:
        # A variable that the symmetry left without curvature has no known size, and may have been sent far too far.
        step = best.x - start.x
        wild = abs(best.g * step) > _WILD * (start.f - best.f)
        if bool(wild.any()) and (tamed := prober.at(step * ~wild, 1.0)).f < start.f:
            return tamed
    return best


def leap(spectrum: Spectrum, face: Face, gain: float) -> Finding | None:
    """A lower point along negative curvature; None unless it gains more than the remaining gradient's `gain`."""
    prober = Prober(spectrum.setting, spectrum.point, gain, 0.0, hasty=True)
    direction, curvature = spectrum.escape_direction()
    if face.inward is not None:
        direction, curvature = _into_cone(spectrum, direction, face.inward)
    elif float(prober.gradient @ direction) > 0:
        direction = -direction
    if not curvature < 0 or not (lower := _bottom(prober, direction, curvature)).f < prober.point.f - prober.threshold:
        return None
    return Finding(Kind.SADDLE, "", prober.point, spectrum, direction=direction, curvature=curvature, lower=lower)


def _shares_left(length: float) -> list[float]:
    """Stops on a way back that is `length` times the variables' size at its end, where they crowd."""
    return [0.5, *(0.2 / 3**k for k in range(1 + round(math.log(min(max(length, 1.0), 1e15), 3)))), 0.0]


def _revivals(prober: Prober) -> list[Point]:
    """Probes that bring back the variables whose slope, faint as it is, leads along an exponential to lower ground."""
    objective, (x, f, g), xp = prober.objective, prober.point, prober.objective.vectors.xp
    nudge = objective.inside(x - _NUDGE * xp.sign(g) * prober.lengths) - x
    if objective.differences or not prober.domain.reach(nudge) > 1:
        return []
    nudge = nudge * (abs(nudge * (objective.gradient(x + nudge) - g)) < prober.threshold)  # those without effect
    growth = xp.log(objective.gradient(x + nudge) / g)
    e_fold = xp.where((growth > 1e-6) & (growth < math.inf), nudge / growth, 0.0)
    drop, probes = objective.first_value - f, []
    for gain in _REVIVAL_GAINS:
        step = xp.nan_to_num(e_fold * xp.log(gain * drop / abs(g * e_fold)).clip(min=0.0), posinf=0.0)
        if largest(step) > 0:
            probes.append(prober.at(step, min(1.0, prober.domain.reach(step))))
    return probes


def retreat(setting: Setting, finding: Finding, origin: Vector, least_gain: float) -> Point | None:
    """A lower point on the way back to `origin`, in the variables that have lost their effect.

    A long step can strand some on a plateau, as it does a mixture's component far from the data.
    """
    spectrum, (x, f, _) = finding.spectrum, finding.point
    ways = [] if finding.direction is None else [finding.direction]
    if spectrum is not None and not isinstance(spectrum.scale, float):
        ways.append((x - origin) * (spectrum.scale > 0.03 * spectrum.scale.max()))
    if spectrum is not None and spectrum.has_flat:
        ways.append(spectrum.flat_part(x - origin, None))
    prober = Prober(setting, finding.point, least_gain, 0.0, hasty=True)
    sizes = setting.objective.lengths(origin)
    probes = [
        prober.at(-way, min(1 - left, setting.domain.reach(way)))
        for way in ways
        for left in _shares_left(largest(way / sizes))
    ]
    lower = [probe for probe in probes + _revivals(prober) if -math.inf < probe.f < f - prober.threshold]
    return min(lower, key=lambda probe: probe.f, default=None)
