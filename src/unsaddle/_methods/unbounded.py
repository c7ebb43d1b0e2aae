"""When a run has gone so deep or so far that it has no minimum to find."""

from .._curvature.finding import LEVELS_OFF
from .._objective import Objective, Point, largest
from .._result import Status
from .run import Ending

# Multiples of the first value and of the variables' first size.
_DEEPEST, _DEEPEST_SINGLE, _FARTHEST = 1e200, 1e30, 1e20
_FIRST_STRETCH = 1e-3  # as a share of the way


def unbounded(value: float) -> Ending:
    message = f"the objective is unbounded below: it reached {value:.3g} and was still falling"
    return Ending(Status.UNBOUNDED, f"{message}. Check its sign, or add bounds")


def check_bounded(objective: Objective, origin: Point, point: Point, deepest: float = _DEEPEST) -> None:
    """End a run that has fallen without limit from `origin`, or has levelled off on its way to infinity."""
    x, f, _ = point
    if f < -(_DEEPEST_SINGLE if objective.single else deepest) * max(1.0, abs(origin.f)):
        raise unbounded(f)
    size, drop = largest(x), origin.f - f
    if drop > 0 and size > _FARTHEST and size > _FARTHEST * largest(objective.lengths(origin.x)):
        back = (1 - _FIRST_STRETCH) * (origin.x - x)
        # The far variables must matter themselves: a logit that has lost its effect can be thrown anywhere.
        later_fall, of_far = (objective.value(x + back * which) - f for which in (1, abs(x) > size / _FARTHEST**0.5))
        falls = _FIRST_STRETCH * drop < later_fall <= drop and not abs(of_far) <= objective.noise(f)
        raise unbounded(f) if falls else Ending(Status.UNDECIDED, LEVELS_OFF)
