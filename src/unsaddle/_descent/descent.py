"""Quasi-Newton descent from one start, a step at a time."""

import math

from .._domain import Domain
from .._objective import Objective, Point, Vector, largest
from .lbfgs import InverseHessian
from .line_search import MOST_TRIALS, Trial, between, is_exhausted, is_far_enough, is_low_enough, longer
from .rays import across_rays


class Descent:
    """The current `point`, its gradient in the domain, and the step that the L-BFGS model proposes there."""

    def __init__(self, objective: Objective, domain: Domain, point: Point, memory: int) -> None:
        self.objective, self.domain, self._dot = objective, domain, objective.vectors.dot
        self.metric = InverseHessian(objective.vectors, objective.size, memory)
        self.ray_length = 0  # if the steps are to stay square to rays
        self.move_to(point)

    def move_to(self, point: Point, gradient: Vector | None = None) -> None:
        self.point = point
        self.gradient = self.domain.tangent(point.x, point.g) if gradient is None else gradient
        self.grad_norm = largest(self.domain.residual(point.x, self.gradient))
        self._aim: tuple[Vector, float] | None = None

    def restart(self, seed: Vector | None, factor: float | None = None) -> None:
        """Forget the steps and start from `factor` times `seed`; by default the first step has length one."""
        metric = self.metric
        metric.forget()
        metric.seed, self._aim = seed, None
        if factor is None and self.grad_norm > 0:
            unit = self.domain.residual(self.point.x, self.gradient) / self.grad_norm
            step = metric.seeded(unit) / self.objective.lengths(self.point.x)
            factor = 1 / (self.grad_norm * math.sqrt(float(step @ step)))
        metric.factor = factor or 1.0

    def rescale(self, scale: Vector) -> None:
        """Go on with the same steps, but from another diagonal."""
        self.metric.reseed(None if isinstance(scale, float) else scale * scale)
        self._aim = None

    def aim(self) -> tuple[Vector, float]:
        """The proposed step and the slope along it, which is minus twice the expected gain."""
        if self._aim is None:
            direction = self.domain.direction(self.point.x, self.gradient, self.metric)
            slope = self._dot(direction, self.gradient)
            if self.ray_length:
                if (across := across_rays(self.point, direction, slope, self.ray_length)) is None:
                    self.ray_length = 0
                else:
                    direction, slope = across, self._dot(across, self.gradient)
            self._aim = direction, slope
        return self._aim

    def step(self, share: float = 1.0) -> bool:
        """Move to a lower point, using at most `share` of the longest step; False if the line search found none."""
        direction, slope = self.aim()
        found = self._search(direction, slope, share) if -math.inf < slope < 0 else None
        if found is None:
            return False
        point, gradient = found
        step = point.x - self.point.x
        change = self.domain.secant(step, gradient - self.gradient, self.metric)
        curvature = self._dot(step, change)
        if 1e-300 < curvature < math.inf:
            self.metric.update(step, change, curvature)
        self.move_to(point, gradient)
        return True

    def _search(self, direction: Vector, first_slope: float, share: float) -> tuple[Point, Vector] | None:
        objective, domain, (start, f, _) = self.objective, self.domain, self.point
        noise, reach = objective.noise(f), share * domain.reach(direction)
        length = min(1.0, reach)
        short, long, found, failures = Trial(0.0, 0.0, first_slope), None, None, 0
        for _ in range(MOST_TRIALS):
            straight = start + direction if length == 1 else start + length * direction
            point = objective.evaluate(domain.project(straight), below=f + noise)
            chord, expected = direction, first_slope
            if not domain.straight:
                chord = (point.x - start) / length
                expected = min(float(chord @ self.gradient), 1e-8 * first_slope)
            gradient = None if point.g is None else domain.tangent(point.x, point.g)
            trial = Trial(length, point.f - f, math.nan if gradient is None else self._dot(chord, gradient))
            if is_low_enough(trial, expected, noise):
                if is_far_enough(trial, expected) or length >= reach or domain.stopped(point.x, straight):
                    return point, gradient
                short, found = trial, (point, gradient)
            else:
                objective.saw_minus_infinity |= point.f == -math.inf
                long, failures = trial, failures + 1
            if long is None:
                length = min(float(longer(short, first_slope)), reach)
                if largest(point.x) > 1e30:
                    break
            elif is_exhausted(short, long, first_slope, noise):
                break
            else:
                length = float(between(short, long, failures))
                if length < 1e-6 and not (start + length * direction != start).any():
                    break
        return found if short.change < -noise else None
