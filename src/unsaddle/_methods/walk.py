"""The one loop of the first-order methods."""

import math
from enum import Enum, auto

from .._curvature import Examiner
from .._objective import BudgetSpent, Point, Vector, norm
from .closing import goal_for
from .ground import Ground
from .local import extremes, hessian_at, run_lanczos
from .pace import Pace
from .plan import Plan
from .run import Run
from .walkers import Noisy, Perturbed, Walker


class Pause(Enum):
    DUE = auto()  # the leg's steps are done
    SMALL = auto()  # the gradient is at its goal
    RETURNS = auto()  # a kick gained too little
    BLOWN = auto()  # the iterate is not finite, or nearly so


class Walk:
    """The state of a run, and a leg of its steps. With a given step size and nobody watching, a step is bare."""

    def __init__(self, run: Run, plan: Plan) -> None:
        self.run, self.plan, self.setting, self.objective = run, plan, run.setting, run.setting.objective
        run.maxiter = plan.maxiter
        self.ground = Ground(run.setting, plan.given)
        self.ground.begin(run, plan.family.stochastic)
        self.origin = self.mark = run.point  # `mark` is the last iterate with a known, finite value
        self.x = self.previous = run.point.x
        self.gradient: Vector = None if self.ground.noisy else run.setting.gradient(run.point)  # at `x`, if known
        self.pace = Pace(plan, self.ground, run.chosen)
        self.walker = Walker(self.ground, self.pace.tuning)  # until the estimates for the real one are made
        self.examiner = Examiner(run.setting)
        self.square = self.mark_square = math.inf  # of the gradient's norm
        self.peak, self.floor, self.strictness, self.setbacks = -1.0, 0.0, 1.0, 0
        self.goal = -1.0  # the squared gradient norm that ends a leg; negative while none does
        self.quiet_until = 0  # a noisy run asks for no verdict before this step
        self.kicking = issubclass(plan.family.walker, Perturbed)
        self.wanders = self.ground.noisy or plan.family.walker is Noisy
        self.escaped_from: Vector = None

    def _leg(self, until: float) -> Pause:
        run, walker, pace, gradient_at = self.run, self.walker, self.pace, self.ground.gradient
        bare, step = not (run.watched or pace.adapts), walker.step
        walker.overwrites = bare and self.objective.source.writable
        if walker.overwrites and self.gradient is not None:
            self.gradient = self.gradient.copy()  # the run's point holds it too
        while run.nit < until:
            x = self.x
            gradient = gradient_at(x) if self.gradient is None else self.gradient
            self.square = square = float(gradient.dot(gradient))
            if not self.goal < square <= self.peak and (pause := self._surprise(square)):
                return pause
            if pace.schedule:
                pace.set_step(run.nit)
            if not bare:
                if pause := self._careful_step(gradient):
                    return pause
                continue
            moved = step(x, gradient, square)
            if walker.tested and self._returns():
                return Pause.RETURNS
            self.previous, self.x, self.gradient = x, moved, None
            del gradient  # so that the next one can have its memory, which is still in the cache
            run.nit += 1
        return Pause.DUE

    def _surprise(self, square: float) -> Pause | None:
        if not square <= (1e34 if self.objective.single else 1e250):
            self.run.nit -= self.x is not self.previous and not self.run.watched
            self.x = self.previous
            return Pause.BLOWN
        if square > self.peak:
            self.peak = square
            self._aim()
        return Pause.SMALL if square <= self.goal else None

    def _target(self) -> float:
        return goal_for(self.setting, max(self.peak, 0.0) ** 0.5, self.floor) / self.strictness

    def _aim(self) -> None:
        if self.kicking:
            self.pace.set_thresholds(self._target(), self.mark.f)
        asks = self.plan.stop and not (self.kicking or self.ground.random) and self.run.nit >= self.quiet_until
        self.goal = self._target() ** 2 if asks else -1.0

    def _careful_step(self, gradient: Vector) -> Pause | None:
        """A step that is reported to whoever watches, and is tried again shorter if an estimated `lr` was too long."""
        run, ground, walker, x = self.run, self.ground, self.walker, self.x
        for _ in range(200):
            before = vars(walker).copy()
            moved = walker.step(x, gradient, self.square)
            if walker.tested and self._returns():
                return Pause.RETURNS
            ahead = None if ground.noisy else ground.gradient(moved)
            if not self.pace.adapts or self._holds(gradient, moved, ahead):
                break
            self.pace.back_off(run.nit, walker.kicked)
            walker.__dict__ = before
            walker.brake()
        value = ground.value(moved) if run.wants_values else self.mark.f
        if not math.isfinite(value + norm(moved if ahead is None else ahead)):
            return Pause.BLOWN
        self.previous, self.x, self.gradient = x, moved, ahead
        run.advance(Point(moved, value, ahead), kicked=walker.kicked)
        return None

    def _holds(self, gradient: Vector, moved: Vector, ahead: Vector | None) -> bool:
        """Whether the objective was as smooth over this step as the step size assumes."""
        step, pace = moved - self.x, self.pace
        length, limit = norm(step), 1.5 * pace.smoothness
        if ahead is None:  # a noisy gradient proves nothing, except by its size
            return pace.tuning.lr * self.square**0.5 <= 0.5 * norm(self.objective.lengths(self.x))
        noise = 2 * self.ground.gradient_noise(self.ground.value(moved) if self.objective.differences else 0.0)
        if not norm(ahead - gradient) <= limit * (length + 16 * self.objective.precision * pace.extent) + noise:
            return False
        if length <= 1e-2 * pace.extent / math.sqrt(len(step)):
            return True  # too short to cross a ridge, and the values may be lost in rounding
        reached, value = self.ground.value(moved), self.ground.value(self.x)
        return reached <= value + float(gradient @ step) + limit / 2 * length**2 + self.objective.noise(value)

    def _returns(self) -> bool:
        """Whether the return test has failed. If it was passed by leaving a saddle, that is put on record."""
        walker = self.walker
        assert isinstance(walker, Perturbed)
        if walker.returns:
            return True
        anchor, last = walker.anchor, self.escaped_from
        if last is None or norm(anchor - last) > 20 * walker.tuning.radius:
            hessian = hessian_at(self.setting, self.objective.evaluate(anchor))
            lowest, highest = extremes(run_lanczos(self.setting, anchor, hessian, 8, self.x - anchor))
            if lowest < -1e-6 * highest:
                self.run.note_escape(walker.anchor_value, lowest)
                self.escaped_from = anchor
        return False

    def _stop_kicking(self) -> None:
        """Go on with the local improvement: the same steps without kicks."""
        self.kicking, self.gradient = False, None
        self.pace.tuning.thresholds = self.pace.tuning.thresholds._replace(g_thresh=-1.0, f_thresh=-math.inf)
        self.walker.brake()
        self._aim()

    def _renew_floor(self) -> None:
        rounding = 4 * self.objective.precision * norm(self.x) / max(self.pace.base, 1e-300)
        if self.objective.differences:  # their truncation error
            rounding += self.objective.precision ** (2 / 3) * self.pace.smoothness * self.pace.extent
        self.floor = rounding + self.ground.gradient_noise(self.mark.f)
        self._aim()

    def _on_trial(self) -> bool:
        """Whether a kick is waiting for its return test."""
        walker = self.walker
        return self.kicking and self.plan.stop and isinstance(walker, Perturbed) and walker.since_kick <= self.pace.wait

    def _settle(self) -> None:
        """End at the last iterate with a finite value, or at the anchor of a kick that has gained nothing."""
        objective, walker = self.objective, self.walker
        self.run.point = self.mark
        for x in (self.x, self.previous):
            try:
                last_one = objective.evaluations + 1 >= objective.maxfev
                point = objective.evaluate(x, below=-math.inf if last_one and objective.differences else math.inf)
            except OverflowError, BudgetSpent:
                continue
            if math.isfinite(point.f):
                self.run.point = point
                break
        if isinstance(walker, Perturbed) and self._on_trial() and not self.run.point.f < walker.anchor_value:
            self.run.point = Point(walker.anchor, walker.anchor_value, None)
