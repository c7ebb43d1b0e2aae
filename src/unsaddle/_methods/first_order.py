"""What a first-order method does between legs of steps: renew its estimates, check its progress, end."""

import math
from collections.abc import Mapping
from typing import Any

from .._curvature import Finding, Kind
from .._objective import BudgetSpent, Point, Vector, norm
from .._result import Status
from .closing import NEEDS_FIXED, examine, out_of_steps, refuse_bounds
from .ground import StreamEnded
from .plan import Plan
from .run import Ending, Outcome, Run
from .unbounded import check_bounded
from .walk import Pause, Walk
from .walkers import Perturbed

_MOST_SETBACKS = 8


def solve_first_order(name: str, run: Run, options: Mapping[str, Any]) -> Outcome:
    refuse_bounds(run.setting, name)
    if "max_step" in options:
        raise ValueError(f"method {name!r} does not support max_step: lower lr, or use method='auto'")
    return FirstOrder(run, Plan(name, options, run.maxiter)).solve()


class FirstOrder(Walk):
    def resume(self, x: Vector, steps: int, peak: float) -> None:
        """Go on from `x`, which a batch reached from the start in `steps` plain steps, past a `peak` gradient norm."""
        self.x = self.previous = x
        self.run.nit, self.peak, self.gradient = steps, peak**2, None
        if math.isfinite(value := self.ground.value(x)):
            self.run.point = self.mark = Point(x, value, None)

    def solve(self) -> Outcome:
        objective = self.objective
        objective.maxfev -= 1  # held back for the value of the last iterate
        try:
            return self._walk()
        except Ending, BudgetSpent:
            objective.maxfev += 1
            self._settle()
            raise
        except BaseException:
            self.run.point = self.mark if self.mark.x is self.x else Point(self.x, math.nan, None)
            raise

    def _walk(self) -> Outcome:
        try:
            self.pace.start(self.x)
            if self.run.nit:
                self.pace.set_step(int(min(self.run.nit, self.plan.maxiter - 1)))
            self._renew_floor()
            self.walker = self.plan.family.walker(self.ground, self.pace.tuning)
            while self.run.nit < self.plan.maxiter:
                if outcome := self._after(self._leg(self._next_pause())):
                    return outcome
        except StreamEnded:
            pass
        except OverflowError:  # Python's floats raise where NumPy's give infinity
            self._after(Pause.BLOWN)
        return self._last()

    def _next_pause(self) -> float:
        nit, pace = self.run.nit, self.pace
        length = max(20, nit // 8) if pace.adapts else max(100, nit // 2)
        return min(nit + length, self.plan.stage(nit).end, self.plan.maxiter)

    def _after(self, pause: Pause) -> Outcome | None:
        if pause is Pause.BLOWN:
            self._settle()
            check_bounded(self.objective, self.origin, self.run.point, deepest=1e100)  # a squared slope overflows first
            raise self._diverged()
        if pause is Pause.RETURNS:
            assert isinstance(self.walker, Perturbed)
            self.x = self.previous = self.walker.anchor
            self._stop_kicking()
            return None
        if pause is Pause.DUE and (self.run.nit >= self.plan.maxiter or not self._review()):
            return None
        return self._verdict()

    def _diverged(self) -> Ending:
        lr, estimated = self.pace.tuning.lr, self.pace.adapts
        advice = "Give a smaller lr" if estimated else "Lower it, or leave it out to have it estimated"
        return Ending(Status.DIVERGED, f"the iterates diverged with the step size lr = {lr:.6g}. {advice}")

    def _review(self) -> bool:
        """Renew the estimates between two legs. True if the last one made no progress."""
        objective, ground, mark, x = self.objective, self.ground, self.mark, self.x
        if ground.sample is None:
            point = Point(x, ground.value(x), None)
            if not math.isfinite(point.f):
                self._after(Pause.BLOWN)
            self.mark = point
            check_bounded(self.objective, self.origin, point)
        ground.set_differences(x, self.mark.f, self.pace.smoothness)
        self.pace.review(x, self.run.nit)
        self._renew_floor()
        level = abs(self.mark.f - mark.f) <= objective.noise(mark.f) + 1e-14 * abs(self.origin.f - mark.f)
        stalled, self.mark_square = level and self.square > 0.9 * self.mark_square, self.square
        return stalled and self.plan.stop and not self.wanders and not self._on_trial()

    def _verdict(self) -> Outcome | None:
        """End here, unless the point is not stationary after all or the method can still leave it."""
        self._settle()
        finding, spent = examine(self.examiner, self.run.point, converged=not self.ground.noisy)
        saddle = finding.kind in (Kind.SADDLE, Kind.MAXIMUM)
        self.setbacks += 1
        if self.wanders and finding.kind is not Kind.MINIMUM:
            self.quiet_until = 4 * self.run.nit + 100
        elif finding.kind is Kind.NOT_STATIONARY and self.setbacks <= _MOST_SETBACKS and self.square > 0:
            self.strictness *= 30 * max(1.0, self._target() / self.square**0.5)
        elif saddle and self.setbacks <= _MOST_SETBACKS and self._may_wait_longer():
            self._kick_again(finding)
        else:
            if finding.kind is Kind.NOT_STATIONARY:
                finding.message += f", but steps with lr = {self.pace.tuning.lr:.6g} make no progress"
            if saddle:
                kicks = isinstance(self.walker, Perturbed)
                finding.message += ". Raise t_thresh or radius" if kicks else ". Try method='pgd' or method='auto'"
            return self.run.conclude(finding, spent)
        self.gradient = None
        self.ground.set_differences(self.x, self.mark.f, self.pace.smoothness)
        self._aim()
        return None

    def _may_wait_longer(self) -> bool:
        return isinstance(self.walker, Perturbed) and "t_thresh" not in self.plan.given

    def _kick_again(self, finding: Finding) -> None:
        """The estimated wait was too short for this saddle: fit it to the curvature just found."""
        pace, lowest = self.pace, finding.certificate(self.setting).lambda_min
        if finding.degenerate:
            pace.kick_share = min(10 * pace.kick_share, 0.1)
        pace.review(self.x, self.run.nit)
        needed = 0 if finding.degenerate or not lowest < 0 else 8 / (pace.tuning.lr * -lowest)
        pace.wait = math.ceil(max(2 * pace.wait, min(needed, 1e9)))
        self.kicking = True
        if 0 < self._target() < 2 * self.square**0.5:  # the next kick must come at once
            self.strictness *= self._target() / (2 * self.square**0.5)
        self._aim()
        self.walker = self.plan.family.walker(self.ground, pace.tuning)

    def _last(self) -> Outcome:
        """The outcome when the steps or the data have run out."""
        run, ground, setting = self.run, self.ground, self.setting
        self._settle()
        if run.point.g is None and self._on_trial():
            self.x, self.kicking = run.point.x, False
            self._settle()
        point = run.point
        check_bounded(self.objective, self.origin, point)
        size = norm(setting.gradient(point)) if point.x is self.x and point.g is not None else math.nan
        far = 100 * norm(self.objective.lengths(self.origin.x))
        if not math.isfinite(size) or (point.f > self.origin.f and self.pace.tuning.lr * size > far):
            raise self._diverged()
        if self.plan.family.stochastic and (ground.random or ground.varies(point.x)):
            return run.cut_short(Status.UNDECIDED, NEEDS_FIXED)
        finding, spent = examine(self.examiner, point, converged=False)
        if self.wanders:
            advice = "Noise keeps it moving: shrink the step with stages, set gtol, or finish with method='auto' from x"
        else:
            advice = f"Raise maxiter, change lr = {self.pace.tuning.lr:.6g}, or go on from x with method='auto'"
        return out_of_steps(run, finding, spent, advice)
