"""The objective as a first-order method meets it from one start: exact, sampled or random."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from .._curvature import Setting
from .._domain import Domain
from .._objective import Point, Vector, largest, norm
from .run import Run

# A share of each variable's size. A random function needs it, to lift its differences clear of its scatter.
_LONGEST_DIFF_STEP = 0.05


class StreamEnded(Exception):
    """`sample` has no more data."""


class Ground:
    """A `Terrain` over a `Setting`. `gradient` is what the method steps along: `sample`, if there is one."""

    def __init__(self, setting: Setting, options: Mapping[str, Any]) -> None:
        self.setting, self.objective = setting, setting.objective
        self.project: Callable[[Vector], Vector] = setting.domain.project
        self.array: Callable[[Any], Vector] = self.objective.vectors.array
        self.rng, self.precision = setting.streams["kicks"], self.objective.precision
        self.sample, self._batch_size = options.get("sample"), options.get("batch_size", 1)
        self._estimates = "lr" not in options
        self.sample_rng = setting.streams["sample"]
        self.random = False  # the objective itself gives another answer each time
        self._valued: Vector = None
        self._value = math.nan
        self._draw: Callable[[Vector], Vector] = self._sampled if self.sample else self.objective.gradient
        if not self.sample and (self.objective.source.fused or self.objective.differences):
            self._draw = self._with_value
        self.raw_gradient = self._draw if self._batch_size == 1 else self._mean
        self.gradient: Callable[[Vector], Vector] = self.raw_gradient
        if type(setting.domain).tangent is not Domain.tangent:
            self.gradient = lambda x: setting.domain.tangent(x, self.raw_gradient(x))

    @property
    def noisy(self) -> bool:
        return self.random or self.sample is not None

    def _sampled(self, x: Vector) -> Vector:
        objective = self.objective
        objective.spend()
        objective.njev += 1
        try:
            drawn = [self.sample(objective.source.unflatten(x), self.sample_rng)]  # type: ignore[misc]
        except StopIteration:
            raise StreamEnded from None
        return objective.source.adopt(drawn, "the gradient from sample")

    def _with_value(self, x: Vector) -> Vector:
        self._valued, self._value, gradient = self.objective.evaluate(x)
        return gradient if math.isfinite(self._value) else x * math.nan

    def _mean(self, x: Vector) -> Vector:
        return sum(self._draw(x) for _ in range(self._batch_size)) / self._batch_size

    def value(self, x: Vector) -> float:
        if x is not self._valued:
            self._value = self.objective.value(x)
            self._valued = x
        return self._value

    def value_and_gradient(self, x: Vector) -> tuple[float, Vector]:
        gradient = self.gradient(x)
        return self.value(x), gradient

    def set_differences(self, x: Vector, value: float, smoothness: float = 0.0) -> None:
        """Choose steps for differences that stay good over many iterates, as steps fitted to one point do not."""
        objective = self.objective
        if objective.differences is None:
            return
        lengths = objective.lengths(x)
        variation = smoothness * float(lengths @ lengths) / len(x) or max(abs(value), 1e-300)
        noise = max(objective.declared[0], self.precision * abs(value))
        share = min(max(noise / variation, self.precision) ** (1 / 3), _LONGEST_DIFF_STEP)
        objective.differences.steps = (objective.diff_step or (_LONGEST_DIFF_STEP if self.random else share)) * lengths
        objective.differences.central, objective.measured_at = True, None

    def gradient_noise(self, value: float) -> float:
        """The norm of the error in a gradient where the objective has this `value`."""
        objective = self.objective
        declared = 4 * objective.declared[1] * math.sqrt(objective.size)
        if objective.differences is None:
            return declared
        return max(declared, objective.noise(value) * norm(1 / objective.differences.steps))

    def varies(self, x: Vector) -> bool:
        """Whether evaluations at `x` differ by more than sums in another order do."""
        objective = self.objective
        first, *others = (
            Point(x, objective.value(x), None) if objective.differences else objective.evaluate(x) for _ in range(3)
        )
        slack = 100 * self.precision
        return any(
            abs(other.f - first.f) > slack * abs(first.f)
            or (other.g is not None and first.g is not None and largest(other.g - first.g) > slack * largest(first.g))
            for other in others
        )

    def _find_scale(self, x: Vector, value: float) -> None:
        """Lower the variables' size if the objective is quadratic only over steps far shorter than a kick."""
        objective, last = self.objective, math.nan
        if not isinstance(objective.scale, float) or not bool((abs(x) < 1e-2 * objective.scale).any()):
            return
        direction = objective.scale * self.setting.signs()
        for power in range(3, 14):
            step = 10.0**-power
            change = objective.value(x + step * direction) + objective.value(x - step * direction) - 2 * value
            if abs(change) <= 100 * objective.noise(value):
                return
            if abs(change / step**2 - last) < 0.1 * abs(last):
                if power > 4:
                    objective.scale = objective.x_scale = objective.scale * 100 * step
                return
            last = change / step**2

    def begin(self, run: Run, stochastic: bool) -> None:
        """Evaluate the start. A random objective is refused unless the method is `stochastic`."""
        objective, x = self.objective, run.point.x
        run.point = Point(x, objective.value(x), None)
        if not math.isfinite(run.point.f):
            run.begin()  # which names the fault
        # Noise may vanish at the start itself, as a mini-batch's does at zero weights.
        outward = abs(self.setting.signs()) * objective.vectors.xp.where(x < 0, -1e-6, 1e-6)
        nearby = self.project(x + outward * objective.lengths(x))
        self.random = self.varies(nearby)
        if not self.random and (self._estimates or objective.differences):
            self._find_scale(x, run.point.f)
        if not (self.random and stochastic):
            run.begin()
            if self.random:
                run.point, self.random = self.setting.refine(run.point), False
            self.set_differences(x, run.point.f)
            return
        self.set_differences(x, 0.0)
        objective.first_value = run.point.f
        run.record()
