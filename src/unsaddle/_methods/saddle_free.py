"""Saddle-free Newton (Dauphin et al. 2014): Newton's step with the Hessian's eigenvalues made positive."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._curvature import Examiner, Finding, Kind
from .._inputs import finite, flag, whole
from .._objective import Array, Point, Vector, largest, norm
from .._result import Status
from .closing import examine, goal_for, out_of_steps, refuse_bounds
from .ground import Ground
from .local import Model, dense_model, hessian_at, krylov_model
from .run import Ending, Outcome, Run
from .unbounded import check_bounded

OPTIONS = ("lr", "damping", "krylov", "stop")

_DENSE_UP_TO, _KRYLOV = 100, 30
# Shares of the Hessian's norm: the paper's grid, and less for badly scaled variables.
_DAMPINGS = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-8, 1e-11, 1e-15)
_UNFELT = 1e-2  # a damping below this share of the least curvature
_STEPS_PER_SUBSPACE = 3
_RESIDUAL = 0.1  # a subspace of our own choosing is large enough once Newton's step leaves this share of the gradient
_MOST_SETBACKS = 8


class SaddleFree:
    def __init__(self, run: Run, options: Mapping[str, Any]) -> None:
        self.run, self.setting, self.objective = run, run.setting, run.setting.objective
        refuse_bounds(run.setting, "saddle-free-newton")
        self.lr = finite(options.get("lr", 1.0), "lr", positive=True)
        self.damping = finite(options["damping"], "damping") if "damping" in options else None
        self.stop = flag(options.get("stop", True), "stop")
        if not self.stop and run.maxiter == math.inf:
            raise ValueError("maxiter must be finite with stop=False")
        self.examiner, size = Examiner(run.setting), self.objective.size
        self.dense = "krylov" not in options and (size <= _DENSE_UP_TO or self.examiner.goes_dense(0))
        self.krylov = whole(options.get("krylov", _KRYLOV), "krylov")
        self.residual = 0.0 if "krylov" in options else _RESIDUAL
        if not self.dense and "krylov" not in options:
            run.chosen["krylov"] = self.krylov
        self.ground = Ground(run.setting, {})
        self.ground.begin(run, stochastic=False)
        self.origin = run.point
        self.update: Vector = None  # the last step
        self.smoothness = 0.0
        self.peak, self.strictness, self.setbacks = 0.0, 1.0, 0

    def solve(self) -> Outcome:
        run = self.run
        while True:
            size = self.setting.grad_norm(run.point)
            self.peak = max(self.peak, size)
            small = size <= goal_for(self.setting, self.peak, 0.0) / self.strictness
            if run.nit < run.maxiter and not small and self._descend():
                continue
            last = run.nit >= run.maxiter
            finding, spent = examine(self.examiner, run.point, converged=not last)
            if last:
                return out_of_steps(run, finding, spent, "Raise maxiter, or go on from x")
            if not self._goes_on(finding, small):
                while not self.stop and run.nit < run.maxiter:
                    run.advance(finding.point)
                return run.conclude(finding, spent)

    def _goes_on(self, finding: Finding, small: bool) -> bool:
        """The step is zero on a saddle, so the way off it is the witness that the verdict found."""
        if finding.kind in (Kind.SADDLE, Kind.MAXIMUM):
            lower = self._follow(finding.point, finding.direction)
            if lower is not finding.point:
                self.run.note_escape(finding.point.f, finding.certificate(self.setting).lambda_min)
                self.update = None
                self.run.advance(self._complete(lower), kicked=True)
                check_bounded(self.objective, self.origin, lower)
                return True
        if finding.kind is not Kind.NOT_STATIONARY:
            return False
        self.run.point, self.strictness, self.setbacks = finding.point, 100 * self.strictness, self.setbacks + 1
        if self.setbacks > (_MOST_SETBACKS if small else 2):
            finding.message += ", but no step makes progress. Try method='auto' from x"
            return False
        return True

    def _follow(self, point: Point, witness: Vector) -> Point:
        """The lowest point found in doubling steps along a `witness`."""
        best, domain = point, self.setting.domain
        for doublings in range(40):
            moved = domain.project(point.x + min(2.0**doublings, domain.reach(witness)) * witness)
            trial = self.objective.evaluate(moved, below=-math.inf)
            if not -math.inf < trial.f < best.f:
                break
            best = trial
        return best

    def _complete(self, point: Point) -> Point:
        self.ground.set_differences(point.x, point.f, self.smoothness)
        return point if point.g is not None else point._replace(g=self.objective.gradient(point.x))

    def _descend(self) -> bool:
        """Build a model and step with it. False if no step makes progress."""
        run, start = self.run, self.run.point
        hessian = hessian_at(self.setting, start)
        model = dense_model(hessian) if self.dense else krylov_model(hessian, self.krylov, self.update, self.residual)
        for _ in range(1 if self.dense else _STEPS_PER_SUBSPACE):
            lower, spent = self._search(model, run.point) if model and run.nit < run.maxiter else (None, True)
            if lower is not None:
                run.advance(lower)
                check_bounded(self.objective, self.origin, lower)
            if lower is None or spent:
                break
        self.update = None if run.point is start else run.point.x - start.x
        return run.point is not start

    def _trial(self, model: Model, point: Point, slopes: Array, damping: float) -> Point:
        vectors, domain, sizes = self.objective.vectors, self.setting.domain, abs(model.curvatures) + damping
        step = vectors.array(-self.lr * np.where(sizes > 0, slopes / sizes, 0) @ model.mixing) @ model.basis
        # Along a nearly flat direction of a model that is not convex, a long step gains little and strays far.
        longest = math.inf if self.damping is not None else 10.0 if model.curvatures[0] > 0 else 1.001
        cap = longest / max(largest(step / self.objective.lengths(point.x)), 1e-300)
        moved = domain.project(point.x + min(1.0, cap, domain.reach(step)) * step)
        return self.objective.evaluate(moved, below=-math.inf)

    def _search(self, model: Model, point: Point) -> tuple[Point | None, bool]:
        """The next iterate, and whether the model has nothing more to give."""
        slopes = model.mixing @ self.objective.vectors.host(model.basis @ self.setting.gradient(point))
        size = largest(model.curvatures) or norm(slopes) / norm(self.objective.lengths(point.x))
        self.smoothness = size
        if self.damping is None and self.lr == 1 and model.curvatures[0] > 0:
            # If Newton's step gains what a convex model foretells, no damping can gain much more.
            trial, gain = self._trial(model, point, slopes, 0.0), float(slopes**2 @ (0.5 / model.curvatures))
            if abs(point.f - trial.f - gain) + self.objective.noise(point.f) < 0.25 * gain:
                self.run.chosen["damping"] = 0.0
                return self._complete(trial), True
        return self._best_damped(model, point, slopes), False

    def _best_damped(self, model: Model, point: Point, slopes: Array) -> Point | None:
        """The lowest trial. Where rounding hides the values, the least damped one, if it shrinks the gradient."""
        best, level, noise = point, None, self.objective.noise(point.f)
        grid = [share * self.smoothness for share in _DAMPINGS] if self.damping is None else [self.damping]
        heavier = [self.smoothness * 10.0**power for power in range(1, 12)] if self.damping is None else []
        for index, damping in enumerate(grid + heavier):
            may_end = index + 1 >= len(grid)
            if not may_end and damping < _UNFELT * abs(model.curvatures).min():
                continue  # the last of the grid gives the same step
            trial = self._trial(model, point, slopes, damping)
            if self.damping is not None and not trial.f <= point.f + noise:
                if self.stop or not math.isfinite(trial.f):
                    message = f"a step with lr = {self.lr:.6g} and damping = {damping:.6g} diverged: leave damping out"
                    raise Ending(Status.DIVERGED, message)
                return self._complete(trial)
            if -math.inf < trial.f < min(best.f, point.f - noise):
                best = trial
                if self.damping is None:
                    self.run.chosen["damping"] = damping
            elif abs(trial.f - point.f) <= noise and (level is None or not may_end):
                level = trial
            if may_end and (best is not point or level is not None):
                break
        if best is not point:
            return self._complete(best)
        level = level and self._complete(level)
        return level if level and self.setting.grad_norm(level) < 0.7 * self.setting.grad_norm(point) else None
