"""Checks the user's invariant directions, since a certificate that leaves out a wrong one would be false."""

from .._domain import Quotient
from .._objective import Point, Vector, largest, norm
from .certificate import Kind
from .finding import Finding
from .setting import Setting

_SHARES = (0.1, 3e-3, 1e-4, 3e-6)  # of the variables' size, for a probe


class NotInvariant(ValueError):
    """The objective changes along a direction that `invariant` returned."""


def _slope(setting: Setting, point: Point, share: float) -> Vector | None:
    """The gradient's part along the invariant directions, if that is more than `share` of it and more than noise."""
    objective, domain = setting.objective, setting.domain
    assert isinstance(domain, Quotient)
    rows = objective.vectors.array(domain.directions(point.x))
    # Differences also have an error of truncation, which their choice of step keeps within sight of the noise.
    errors = objective.g_noise * (1e4 if objective.differences else 5) + 0 * point.x
    errors = errors + max(share, 100 * objective.precision) * abs(point.g)
    slopes = rows @ point.g
    part = (slopes * (slopes * slopes > (rows * rows) @ (errors * errors))) @ rows
    size = largest(part / objective.lengths(point.x))
    noise = objective.noise(max(abs(point.f), abs(objective.first_value)))
    return part if size > 0 and float(part @ part) / size > 100 * noise else None


def require_invariance(setting: Setting, point: Point, share: float = 1e-7) -> None:
    """Raise `NotInvariant` if the gradient at `point` is not at right angles to the invariant directions there."""
    if not isinstance(setting.domain, Quotient) or _slope(setting, point, share) is None:
        return
    if (part := _slope(setting, setting.refine(point), share)) is not None:
        name = setting.objective.layout.name(int(abs(part).argmax()))
        raise NotInvariant(
            f"the objective changes along a direction from invariant: its slope there is {norm(part):.3g}, most of "
            f"all in {name}. Correct invariant or jac, or leave that direction out"
        )


def _probe(setting: Setting, point: Point, direction: Vector) -> Point:
    """Check the invariance a step away along ±`direction`, and return the point reached."""
    objective, domain, (x, f, _) = setting.objective, setting.domain, point
    direction = direction / largest(direction / objective.lengths(x))
    for share in _SHARES:
        step = min(share, domain.reach(direction)) * direction
        probe = objective.evaluate(max(domain.project(x + step), domain.project(x - step), key=lambda y: norm(y - x)))
        if probe.is_finite:
            require_invariance(setting, probe)
            # A change beyond this means that the slope came and went on the way.
            if abs(probe.f - f) <= 10 * objective.noise(f) + 2 * abs(float(probe.g @ (probe.x - x))):
                return probe
    return point


def confirm_invariance(setting: Setting, finding: Finding) -> Finding:
    """The finding of a minimum, if it survives steps that test the directions which its certificate left out.

    A wrong direction may have no slope at the point itself, but it has some a step away.
    """
    objective, domain, point = setting.objective, setting.domain, finding.point
    if finding.kind is not Kind.MINIMUM or not isinstance(domain, Quotient):
        return finding
    if not len(rows := domain.directions(point.x)):
        return finding
    require_invariance(setting, point)
    mixture = objective.vectors.array(setting.streams["invariant"].standard_normal(len(rows)) @ rows)
    probe = _probe(setting, point, mixture)
    _probe(setting, point, objective.lengths(point.x) * setting.signs())
    step = probe.x - point.x
    fall = point.f - probe.f - 2 * norm(setting.gradient(point)) * norm(step)
    if fall > 10 * objective.noise(point.f):
        setting.refine(probe)
    if not fall > 10 * objective.noise(point.f):
        return finding
    message = "the objective falls beside a point that its symmetry leaves in place"
    return Finding(
        Kind.SADDLE,
        message,
        point,
        finding.spectrum,
        direction=step,
        curvature=-2 * fall / norm(step) ** 2,
        lower=probe,
    )
