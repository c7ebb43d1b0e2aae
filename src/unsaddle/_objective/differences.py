"""Gradients from values alone, with a step for each variable that follows its curvature and the noise."""

import math
from collections.abc import Callable

import numpy as np

from .vectors import Array

_BAND = 100.0  # a step is kept while its second difference is within this factor of the target
_LEAST_SHARE = 1e-15  # of x, or rounding would swallow the step


class Differences:
    """Central differences where accuracy counts, and forward ones, at half the cost, on the way there."""

    def __init__(self, value: Callable[[Array], float], lower: Array, upper: Array, longest: float) -> None:
        self._value, self._lower, self._upper = value, lower, upper
        self._longest = np.minimum((upper - lower) / 4, longest / 4)
        self._movable = np.flatnonzero(upper > lower).tolist()
        self.central = True
        self.steps = np.zeros(len(lower))
        self.second_steps = self.steps
        self.curvatures = np.zeros(len(lower))
        self._forward_share = 1.0
        self.second_share = 1.0  # how many times longer the steps for second derivatives should be

    @property
    def smoothing(self) -> Array:
        """The lengths over which the differences smooth the objective: none for a variable without curvature."""
        return self.steps * (self.curvatures != 0)

    def _change(self, x: Array, f: float, index: int, step: float) -> tuple[float, float]:
        """The step really taken and the change in value; NaN outside the box."""
        here = x.item(index)
        there = here + step
        if not self._lower.item(index) <= there <= self._upper.item(index) or there == here:
            return step, math.nan
        moved = x.copy()
        moved[index] = there
        return there - here, self._value(moved) - f

    def _parabola(self, x: Array, f: float, index: int, step: float) -> tuple[float, float]:
        """Slope and curvature from two more values: one on each side, or both on the side that has any."""
        a, change_a = self._change(x, f, index, step)
        b, change_b = self._change(x, f, index, -step)
        if not math.isfinite(change_a):
            a, change_a = self._change(x, f, index, -2 * step)
        elif not math.isfinite(change_b):
            b, change_b = self._change(x, f, index, 2 * step)
        if not math.isfinite(change_a + change_b) or a == b:
            return math.nan, math.nan
        curvature = 2 * (change_a / a - change_b / b) / (a - b)
        return change_a / a - curvature * a / 2, curvature

    def gradient(self, x: Array, f: float) -> Array:
        gradient = np.zeros(len(x))
        steps = self.steps if self.central else self.steps * self._forward_share
        steps = np.minimum(np.maximum(steps, _LEAST_SHARE * abs(x)), self._longest).tolist()
        for index in self._movable:
            if not self.central:
                step, change = self._change(x, f, index, steps[index])
                if math.isfinite(change):
                    gradient[index] = change / step - self.curvatures.item(index) * step / 2
                    continue
            gradient[index] = self._parabola(x, f, index, steps[index])[0]
        return gradient

    def calibrate(self, x: Array, f: float, lengths: Array, noise: float, drop: float, fixed: float | None) -> Array:
        """Choose the steps at `x` and return the central gradient there. `drop` is how far the value has come."""
        self.central = True
        longest = np.minimum(self._longest, 10 * lengths)
        if fixed is not None:
            self.steps = fixed * lengths
        elif not self.steps.any():
            # A small start may be a small unit, and a step across zero may leave the function's domain.
            self.steps = 1e-5 * np.where((x != 0) & (abs(x) < 1e-3 * lengths), abs(x), lengths)
        shortest = np.maximum(1e-11 * np.minimum(abs(x), lengths), _LEAST_SHARE * abs(x))
        steps = self.steps = np.minimum(np.maximum(self.steps, shortest), longest)
        gradient, curvature, pending = np.zeros(len(x)), self.curvatures, self._movable
        # A descent that has come down to exactly level ground has met a floor. Longer steps would feel only its walls.
        ceiling = steps.copy() if noise == 0 < drop else longest.copy()
        for attempt in range(12):
            for index in pending:
                gradient[index], curvature[index] = self._parabola(x, f, index, steps.item(index))
            second = abs(curvature) * steps**2
            target = _target(noise, abs(curvature) * lengths**2, max(abs(f), drop))
            signal = np.maximum(second, abs(gradient) * steps)
            too_long = ~(second <= _BAND * target) & (steps > shortest)
            ceiling[too_long] = steps[too_long] / 4  # never back up again, so the search cannot cycle
            too_short = (signal < target / _BAND) & (steps < ceiling)
            pending = np.flatnonzero(too_long | too_short).tolist()
            if fixed is not None or not pending or attempt == 11:
                break
            factor = np.nan_to_num(np.sqrt(target / np.where(too_long, second, signal)), nan=1e-2).clip(1e-3, 30)
            steps[pending] = np.minimum(np.maximum(steps * factor, shortest), ceiling)[pending]
        # Without curvature a step grows long, and a slight slope may be only the cubic term over that step.
        slight = (signal < 10 * _BAND * target) | (signal < 1e-9 * drop) | (abs(f) < 1e3 * signal)
        for index in np.flatnonzero(slight & (second < 10 * abs(gradient) * steps)).tolist():
            gradient[index] = (4 * self._parabola(x, f, index, steps.item(index) / 2)[0] - gradient[index]) / 3
        if fixed is None:
            self._look_beside_bounds(x, f, gradient, noise)
        self._forward_share = 1.0 if fixed is not None or target == math.inf else 4 * math.sqrt(noise / target)
        self.second_share = 1.0 if fixed is not None or target == math.inf else min((target / noise) ** 0.25, 30.0)
        np.nan_to_num(curvature, copy=False)
        # A slope's step may lie well short of the target, which a second derivative can afford less.
        shortfall = (
            np.sqrt(target / (abs(curvature) * steps**2)).clip(1.0, _BAND**0.5) if self.second_share > 1 else 1.0
        )
        self.second_steps = steps * np.where(curvature != 0, self.second_share * shortfall, 1.0)
        return gradient

    def _look_beside_bounds(self, x: Array, f: float, gradient: Array, noise: float) -> None:
        """A bound such as 1e-12 guards a singularity, and a step may pass over the whole well beside it."""
        below, above = x - self._lower, self._upper - x
        inward = np.where(below < above, 1.0, -1.0)
        for index in np.flatnonzero(
            (np.minimum(below, above) < self.steps) & (x != 0) & (gradient * inward > 0)
        ).tolist():
            for share in (1e-6, 1e-4, 1e-2):
                step, change = self._change(x, f, index, share * self.steps[index] * inward[index])
                if change < -4 * noise:
                    self.steps[index], gradient[index], self.curvatures[index] = abs(step), change / step, 0.0
                    break


def _target(noise: float, energies: Array, magnitude: float) -> float:
    """The second difference that balances noise against truncation, given how much the objective varies."""
    if noise == 0:
        return math.inf
    known = np.sort(energies[energies > 0])
    variation = float(known[(len(known) - 1) // 2]) if len(known) else 0.0
    variation = min(variation, max(magnitude, 1e-6 * variation))
    return max(noise ** (2 / 3) * variation ** (1 / 3), min(1e4 * noise, math.sqrt(noise * variation) + 1e2 * noise))
