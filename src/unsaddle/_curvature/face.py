"""Which variables can move at a point of a box, and which way."""

from collections.abc import Callable
from typing import NamedTuple

from .._objective import Objective, Point, Vector


class Face(NamedTuple):
    movable: Vector | None = None  # 0 for a variable that is fixed or that its slope holds on a bound
    inward: Vector | None = None  # ±1 for a movable variable on a bound, 0 for the others; None if there is none
    step: Vector = 0.0  # takes the held variables the rest of the way to their bounds
    gain: float = 0.0
    holds_any: bool = False


def unfixed(objective: Objective, point: Point) -> Vector | None:
    """The mask of the variables that are not pinned; None if that is all."""
    if objective.limits is None or not bool((pinned := objective.pinned(point)).any()):
        return None
    return objective.vectors.array(~pinned)


def face_at(
    objective: Objective, point: Point, gradient: Vector, find_scale: Callable[[], Vector], doubt: float = 0.0
) -> Face:
    """Whether a slope is zero is judged in the scaled coordinates, beside the noise and the remaining gradient.

    A slope also counts as zero if moving the others by the share `doubt` of their size could cancel it.
    A batch axis may lead.
    """
    if objective.limits is None:
        return Face()
    vectors, x, (lower, upper) = objective.vectors, point.x, objective.limits
    xp, roomy, lengths = vectors.xp, ~objective.pinned(point), objective.lengths(point.x)
    side = vectors.array(xp.where(x - lower <= upper - x, 1.0, -1.0))
    distance = xp.minimum(x - lower, upper - x)
    near = roomy & (distance <= 1e-3 * lengths)
    if not bool(near.any()):
        return Face(unfixed(objective, point))
    scale = find_scale()
    outward_slope, radius = side * gradient * scale, vectors.median(lengths / scale)
    hair = 1e-8 * radius
    on_bound = near & (distance / scale <= outward_slope.clip(min=hair))
    remaining = vectors.norm(gradient * scale * (roomy & ~(on_bound & (outward_slope > 0))))
    zero = 10 * (remaining + objective.noise(point.f) ** 0.5 + hair) + doubt * radius + 4 * objective.g_noise * scale
    held = on_bound & (outward_slope > zero)
    loose = on_bound & ~held
    step = -side * xp.where(on_bound & (outward_slope > 0), distance, 0.0)
    inward = side * loose if bool(loose.any()) else None
    return Face(vectors.array(roomy & ~held), inward, step, -vectors.dot(step, gradient), bool(held.any()))
