"""One stretch of quasi-Newton descent, up to the next reason to pause."""

import math
from enum import Enum, auto

from .._curvature.setting import GTOL, LONG_STEP
from .._descent import Descent
from .._descent.rays import ray_length
from .._objective import Point, Vector, largest
from .run import Run
from .stopping import CREEPING_STEPS, gains_little, gradient_goal, is_idle, makes_progress, moves_little
from .trail import Trail
from .unbounded import check_bounded

# A symmetric start is looked at once its gradient has fallen to this share of its peak.
EARLY_SHARE = 1e-2
_ARRIVAL_SHARE = 1e-6


class Pause(Enum):
    CONVERGED = auto()
    STALLED = auto()
    CREEPING = auto()  # there is nothing left to gain, yet the steps stay long
    SLOW = auto()
    SYMMETRIC = auto()  # a symmetric start has got close to a stationary point, which is likely a saddle


class Legs:
    """Steps a `descent` and reports to the `run`. The method sets the goals here between one leg and the next."""

    def __init__(self, run: Run, descent: Descent) -> None:
        self.run, self.descent, self.objective, self.gtol = run, descent, run.setting.objective, run.setting.gtol
        self.begin_at(run.point, 0.0)
        self.strictness = self.least_strictness = 1.0  # how much less than usual may be left to gain
        self.saddle_value, self.saddle_step = math.inf, 0  # of the last escape
        self.finesse = 1.0  # how much shorter than usual the last step must be
        self.until_stalled = False  # the tolerances have been met too often without a verdict
        self.arrival: Vector = None  # the first point with a small gradient since the last escape
        self.next_look = 0
        self.maybe_symmetric = False
        self.patience = CREEPING_STEPS
        self._creeping = 0
        self._last_progress = (math.inf, math.inf, 0)  # value, gradient, step

    def begin_at(self, origin: Point, peak: float) -> None:
        self.origin, self.trail = origin, Trail(self.objective, origin)
        self.reference = origin.f  # what is left to gain is judged beside the drop from this value
        self._note_peak(peak)

    def _note_peak(self, grad_norm: float) -> None:
        self._peak = grad_norm
        self.goal = max(
            float(gradient_goal(grad_norm)) if self.gtol is None else self.gtol, 4 * self.objective.declared[1]
        )

    @property
    def drop(self) -> float:
        return self.reference - self.descent.point.f

    @property
    def steps(self) -> int:
        """Since the last escape."""
        return self.run.nit - self.saddle_step

    @property
    def drift(self) -> Vector:
        x = self.descent.point.x
        return x - (x if self.arrival is None else self.arrival)

    @property
    def is_at_rest(self) -> bool:
        """Whether the next leg would end before its first step."""
        return self.descent.grad_norm <= self.goal and not self.until_stalled and self._state() is Pause.CONVERGED

    def descend(self) -> Pause:
        descent = self.descent
        # Bounds or a value at zero rule out a symmetry of scale, and in uneven units no direction is square to a ray.
        plain = descent.domain.straight and self.least_strictness == 1 and largest(self.origin.x) > 0
        descent.ray_length = (descent.ray_length or ray_length(self.objective, descent.point)) if plain else 0
        pause = self._descend()
        check_bounded(self.objective, self.origin, self.descent.point)
        if pause is not Pause.SLOW:
            self._creeping, self._last_progress = 0, (math.inf, math.inf, 0)
        return pause

    def _descend(self) -> Pause:
        descent, run = self.descent, self.run
        while True:
            f, grad_norm = descent.point.f, descent.grad_norm
            if grad_norm > self._peak:
                self._note_peak(grad_norm)
            if self.maybe_symmetric and grad_norm <= max(EARLY_SHARE * self._peak, 1e-8):
                return Pause.SYMMETRIC
            if not run.nit and self._starts_level():
                return Pause.CONVERGED
            if self.arrival is None and grad_norm <= max(self.goal, _ARRIVAL_SHARE * self._peak):
                self.arrival = descent.point.x
            if grad_norm <= self.goal and not self.until_stalled:
                if (state := self._state()) is Pause.CONVERGED:
                    return state
                self._creeping += state is Pause.CREEPING
                if self._creeping > self.patience:
                    return Pause.CREEPING
            if run.nit >= self.next_look:
                return Pause.SLOW
            mark_f, mark_g, marked = self._last_progress
            if makes_progress(mark_f - f, self.objective.noise(f), self.reference - f, grad_norm, mark_g):
                self._last_progress = f, min(grad_norm, mark_g), run.nit
            elif is_idle(run.nit - marked, self.steps):
                return Pause.STALLED
            run.require_step()
            if not descent.step():
                return Pause.STALLED
            run.advance(descent.point)
            if run.nit % 16 == 0:
                check_bounded(self.objective, self.origin, descent.point)
                self.trail.note(descent.point)

    def _starts_level(self) -> bool:
        """Whether the first gradient may be mere rounding, which a descent would follow anywhere along a symmetry."""
        descent, objective = self.descent, self.objective
        if self.strictness > self.least_strictness or descent.grad_norm > GTOL:
            return False
        return largest(descent.gradient * objective.lengths(descent.point.x)) < objective.noise(descent.point.f)

    def _share(self, step: Vector) -> float:
        return largest(step / self.objective.lengths(self.descent.point.x))

    def _state(self) -> Pause | None:
        """What the scale-free tests say once the gradient is small; None if there is still something to gain."""
        descent = self.descent
        if descent.grad_norm <= 4 * self.objective.declared[1]:
            return Pause.CONVERGED
        direction, slope = descent.aim()
        if self.gtol is not None:
            if not self._meets_gtol():
                return None
            short = not descent.metric.count or self._share(direction) <= LONG_STEP
        elif gains_little(-slope / 2, self.drop, self.objective.noise(descent.point.f), self.strictness):
            short = moves_little(self._share(direction), self.finesse * self.strictness / self.least_strictness)
        else:
            return None
        return Pause.CONVERGED if short else Pause.CREEPING

    def _meets_gtol(self) -> bool:
        """A loose gtol also holds all the way down a gentle saddle, where a verdict would only find the next escape."""
        descent, lengths = self.descent, self.objective.lengths(self.descent.point.x)
        beside_saddle = self.saddle_value - descent.point.f < self.goal * float(lengths.min())
        return descent.grad_norm <= self.goal / max(self.strictness, 1e3 * beside_saddle) ** 0.5
