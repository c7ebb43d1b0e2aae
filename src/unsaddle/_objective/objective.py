"""The objective as the solver sees it: counted evaluations of a flat vector, and what is known of their noise."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._random import Streams
from .differences import Differences
from .noise import measure_noise
from .source import Operator, Source
from .vectors import Array, Vector, largest, norm

# Random scatter above this share of the objective's variation is a random objective, not rounding.
_WORKABLE_NOISE = 1e-5
_STEEP = 1e18


class Point(NamedTuple):
    x: Vector
    f: float
    g: Vector

    @property
    def is_finite(self) -> bool:
        """Whether the gradient is known, and both it and the value are finite."""
        return self.g is not None and math.isfinite(self.f + largest(self.g))


class Offset(NamedTuple):
    """Near `centre` the variables' size is at most `lengths`, however far from zero they are."""

    centre: Vector
    lengths: Vector


class BudgetSpent(Exception):
    """`maxfev` evaluations have been made."""


class Objective:
    """Value, gradient and Hessian-vector products of a `Source`, inside `lower` and `upper`.

    `evaluations` is what `maxfev` limits: a value and a gradient at one point count once, and so does a product.
    """

    def __init__(
        self,
        source: Source,
        *,
        limits: tuple[Vector, Vector] | None = None,
        scale: Vector = 1.0,
        maxfev: float = math.inf,
        f_noise: float = 0.0,
        g_noise: float = 0.0,
        diff_step: float | None = None,
        max_step: float = math.inf,
    ) -> None:
        self.source, self.layout, self.vectors, self.size = source, source.layout, source.vectors, source.layout.size
        self.limits, self.maxfev = limits, maxfev
        self.x_scale = self.scale = scale  # as given, and as the curvature has shown it to be
        self.offset: Offset | None = None
        self.diff_step, self.max_step = diff_step, max_step
        self.nfev = self.njev = self.nhev = self.evaluations = 0
        self.precision, self.single = self.layout.precision, any(self.layout.single_precision)
        self.declared = (f_noise, g_noise)
        self.f_noise: float = f_noise
        self.g_noise: Vector = g_noise
        self.measured_at: Vector = None
        self.first_value = math.nan
        self.bar: Any = None
        self.saw_minus_infinity = False
        self.differences = None
        if not source.has_gradient:
            lower, upper = limits or (np.full(self.size, -np.inf), np.full(self.size, np.inf))
            self.differences = Differences(self._value_inside, lower, upper, max_step)

    def spend(self, count: int = 1) -> None:
        if self.evaluations + count > self.maxfev:
            raise BudgetSpent
        self.evaluations += count
        if self.bar is not None:
            self.bar.update(count)

    def value(self, x: Vector) -> float:
        """A step onto a bound can pass it by a rounding, so this and `gradient` take the nearest point inside."""
        return self._value_inside(self.inside(x))

    def _value_inside(self, x: Vector) -> float:
        self.spend()
        self.nfev += 1
        return self.source.value(x)

    def evaluate(self, x: Vector, below: float = math.inf) -> Point:
        """Value and gradient. A gradient that costs extra is left out (None) unless the value is finite and `below`."""
        if self.source.fused:
            self.spend()
            self.nfev += 1
            self.njev += 1
            f, g = self.source.value_and_gradient(x)
            return Point(x, f, g if self.limits is None else self._finite_outward(x, g))
        f = self._value_inside(x)
        if not -math.inf < f <= below or f == math.inf:
            return Point(x, f, None)
        return Point(x, f, self._gradient_alone(x, f))

    def _gradient_alone(self, x: Vector, f: float) -> Vector:
        self.njev += 1
        if self.differences:
            return self.differences.gradient(x, f)
        return self.source.gradient(x) if self.limits is None else self._finite_outward(x, self.source.gradient(x))

    def _finite_outward(self, x: Vector, gradient: Vector) -> Vector:
        """An infinite slope that presses a variable onto its bound, as a square root's does, is just a steep one."""
        if math.isfinite(float(gradient.sum())) or self.limits is None:
            return gradient
        where = self.vectors.xp.where
        gradient = where(x <= self.limits[0], gradient.clip(max=_STEEP), gradient)
        return where(x >= self.limits[1], gradient.clip(min=-_STEEP), gradient)

    def pinned(self, point: Point) -> Vector:
        """Which variables have no room in their bounds, or are pressed onto one by an infinite slope."""
        assert self.limits is not None
        (x, _, g), (lower, upper) = point, self.limits
        return (lower == upper) | ((x <= lower) & (g > _STEEP / 2)) | ((x >= upper) & (g < -_STEEP / 2))

    def gradient(self, x: Vector) -> Vector:
        x = self.inside(x)
        if self.source.fused or self.differences:
            gradient = self.evaluate(x).g
            return x * math.nan if gradient is None else gradient
        self.spend()
        return self._gradient_alone(x, math.nan)

    def products(self, x: Vector) -> Operator | None:
        """Exact Hessian-vector products at `x`, if the source has them."""
        product = self.source.products(x)
        if product is None:
            return None

        def counted(v: Vector) -> Vector:
            self.spend()
            self.nhev += 1
            return product(v)

        return counted

    def columns(self, x: Vector, indices: Array) -> Array | None:
        calls = 1 if self.source.has_matrix else len(indices)
        self.spend(calls)
        self.nhev += calls
        return self.source.columns(x, indices)

    def begin(self, x: Vector, streams: Streams, name: str = "x0") -> Point:
        """The first evaluation, which must be finite."""
        point = self.evaluate(x, below=-math.inf)
        if not math.isfinite(point.f):
            shown = "NaN" if math.isnan(point.f) else point.f
            raise ValueError(f"the objective's value is {shown} at {name}: check the data, or start inside its domain")
        self.first_value = point.f
        if self.differences:
            point = self.refine(point, streams["noise"])
        elif point.g is None:
            point = Point(x, point.f, self._gradient_alone(x, point.f))
        if not math.isfinite(largest(point.g)):
            entries = self.vectors.host(point.g)
            index = int(np.argmin(np.isfinite(entries)))
            shown = "NaN" if math.isnan(entries[index]) else entries[index]
            raise ValueError(
                f"the gradient is {shown} in {self.layout.name(index)} at {name}, where the value is finite"
            )
        return point

    def lengths(self, x: Vector, scale: Vector = None) -> Vector:
        """The size beside which a change of each variable is large or small, by default at the known `scale`."""
        sizes, scale = abs(x), self.scale if scale is None else scale
        sizes = np.maximum(sizes, scale, out=sizes) if isinstance(x, np.ndarray) else sizes.clip(min=scale)
        if self.offset is None:
            return sizes
        return sizes.clip(max=abs(x - self.offset.centre).clip(min=self.offset.lengths))

    def shorten(self, x: Vector, lengths: Vector) -> None:
        """Take `lengths` as the variables' size near `x`. What was measured over longer steps no longer holds."""
        self.offset = Offset(x, lengths)
        self._forget_steps()

    def lengthen(self, lengths: Vector) -> None:
        """Take the variables' size to be at least `lengths`, as if `x_scale` had said so."""
        as_given = self.scale is self.x_scale
        self.x_scale = lengths.clip(min=self.x_scale)
        self.scale = self.x_scale if as_given else lengths.clip(min=self.scale)
        if self.offset is not None:
            self.offset = self.offset._replace(lengths=lengths.clip(min=self.offset.lengths))
        self._forget_steps()

    def _forget_steps(self) -> None:
        self.forget_noise()
        if self.differences:
            self.differences.steps = np.zeros(self.size)

    def noise(self, f: float) -> float:
        """A change of the value `f` that noise cannot explain is larger than this."""
        rounding = self.precision * abs(f)
        return 4 * (rounding if rounding > self.f_noise else self.f_noise)

    def inward(self, x: Vector, step: Vector) -> Vector:
        """`step`, cut to `max_step`, with the entries turned round or shortened that would leave the box."""
        if self.max_step < math.inf:
            step = step * min(1.0, self.max_step / max(norm(step), 1e-300))
        if self.limits is None:
            return step
        below, above = self.limits[0] - x, self.limits[1] - x
        turn = ((step > above) & (-below > above)) | ((step < below) & (above > -below))
        return self.vectors.xp.where(turn, -step, step).clip(below, above)

    def inside(self, x: Vector) -> Vector:
        return x if self.limits is None else x.clip(*self.limits)

    def forget_noise(self) -> None:
        self.measured_at, (self.f_noise, self.g_noise) = None, self.declared

    def refine(self, point: Point, rng: np.random.Generator) -> Point:
        """Measure the noise at `point`, and return it with the most accurate gradient to be had."""
        x, f, _ = point
        if self.measured_at is x:
            if self.differences:
                self.differences.central = True
            return point
        lengths, again, sample = self.lengths(x), self._sample(x), self._line_from(x, rng)
        found = measure_noise(sample, f, self.precision)
        random = again[0] != f or (not self.differences and largest(again[1] - point.g) > 0)
        if random and not any(self.declared):
            self._refuse_if_large(found.value, found.gradient, again, sample(0.1))
        self.measured_at = x
        self.f_noise = max(found.value, self.declared[0])
        if not self.differences:
            self.g_noise = self.vectors.xp.nan_to_num(found.gradient + 0 * x).clip(min=self.declared[1])
            return point
        noise = self.noise(f) / 4
        self.njev += 1
        gradient = self.differences.calibrate(x, f, lengths, noise, abs(self.first_value - f), self.diff_step)
        self.g_noise = np.maximum(
            noise / np.maximum(self.differences.steps, 1e-300) * (gradient != 0), self.declared[1]
        )
        return Point(x, f, gradient)

    def scatter(self, x: Vector, rng: np.random.Generator) -> float:
        """The value's noise at `x`, which is not put on record; 0 if it cannot be measured."""
        return measure_noise(self._line_from(x, rng), self.value(x), self.precision).value

    def _line_from(self, x: Vector, rng: np.random.Generator) -> Callable[[float], tuple[float, Vector]]:
        """The value and the gradient along a random feasible line, at a share of the variables' size."""
        direction = self.lengths(x) * self.vectors.signs(rng, self.size)
        if self.limits is not None and bool((interior := (x > self.limits[0]) & (x < self.limits[1])).any()):
            direction = direction * interior  # a function may well be singular on its bounds
        if self.limits is not None or self.max_step < math.inf:
            direction = 10 * self.inward(x, direction / 10)
        return lambda share: self._sample(self.inside(x + share * direction))

    def _sample(self, x: Vector) -> tuple[float, Vector]:
        if self.differences:
            return self.value(x), 0.0
        _, f, g = self.evaluate(x)
        return f, x * math.nan if g is None else g

    def _refuse_if_large(
        self, in_value: float, in_gradient: Vector, here: tuple[float, Vector], far: tuple[float, Vector]
    ) -> None:
        variation = np.nanmax([abs(here[0]), abs(self.first_value), 100 * abs(far[0] - here[0])])
        noisy = f"values differ by about {in_value:.2g}" if in_value > _WORKABLE_NOISE * variation else ""
        if not (noisy or self.differences) and largest(in_gradient) > 1e-3 * largest(far[1] - here[1]):
            noisy = f"gradients differ by about {largest(in_gradient):.2g}"
        if noisy:
            raise ValueError(
                f"the objective is not deterministic: at one point its {noisy}. Fix its random seed, declare the "
                "noise with options={'f_noise': ..., 'g_noise': ...}, or use a stochastic method such as 'noisy-sgd'"
            )
