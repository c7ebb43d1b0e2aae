"""The Hessian from values alone, by symmetric second differences.

Beside differences of difference gradients they need half the values for a matrix, and round less.
"""

from collections.abc import Callable

import numpy as np

from .._objective import Array, Objective, Point, largest, norm


def cross_bends(bend: Callable[[Array], float], moves: Array, own: Array) -> Array:
    """s·Ht for each pair of the rows of `moves`, from the `bend` over s + t and each row's `own`."""
    matrix = np.diag(own)
    for row in range(1, len(moves)):
        joint = np.array([bend(move) for move in moves[:row] + moves[row]])
        matrix[row, :row] = matrix[:row, row] = (joint - own[row] - own[:row]) / 2
    return matrix


class SecondDifferences:
    """All rests on the bend over a step s, f(x + s) + f(x − s) − 2 f(x), which is s·Hs up to the fourth order."""

    def __init__(self, objective: Objective, point: Point, steps: Array) -> None:
        self._value, (self._x, self._f, _), self.steps = objective.value, point, steps
        self._movable = np.flatnonzero(steps).tolist()
        self._own = np.zeros(len(steps))
        self._measure(self._movable)

    @classmethod
    def at(cls, objective: Objective, point: Point) -> SecondDifferences | None:
        """None where there is no room on both sides of `point`."""
        assert objective.differences
        x, slope_steps, curvatures = point.x, objective.differences.steps, objective.differences.curvatures
        steps = (x + objective.differences.second_steps) - x
        if objective.limits is not None:
            lower, upper = objective.limits
            if ((x - 3 * steps < lower) | (x + 3 * steps > upper))[lower < upper].any():
                return None
        if not 0 < 2 * norm(steps) < objective.max_step:
            return None
        found = cls(objective, point, steps)
        # Where the longer step shows another curvature, as on x⁴, it would smooth over what matters.
        allowed = (0.01 * abs(curvatures) + objective.noise(point.f) / slope_steps**2) * steps**2
        smoothed = ~(abs(found._own - curvatures * steps**2) <= allowed) & (steps > 1.5 * slope_steps)
        steps[smoothed] = ((x + slope_steps) - x)[smoothed]
        found._measure(np.flatnonzero(smoothed).tolist())
        return found if np.isfinite(found._own).all() else None

    def _measure(self, indices: list[int]) -> None:
        for index in indices:
            self._own[index] = self._bend(self._with(np.zeros(len(self._x)), index))

    def _with(self, step: Array, index: int) -> Array:
        step = step.copy()
        step[index] += self.steps.item(index)
        return step

    def _bend(self, step: Array) -> float:
        return (self._value(self._x + step) - self._f) + (self._value(self._x - step) - self._f)

    def product(self, u: Array, stretch: float = 1.0) -> Array:
        """Over a step that moves no variable by more than `stretch` times its own."""
        size = largest(u[self._movable] / self.steps[self._movable])
        product, step = np.zeros(len(u)), u * (self.steps > 0) * (stretch / (size or 1.0))
        if size:
            alone = self._bend(step)
            for index in self._movable:
                mixed = self._bend(self._with(step, index)) - alone - self._own.item(index)
                product[index] = mixed / (2 * self.steps.item(index))
        return product * (size / stretch)

    def matrix(self, indices: Array) -> Array:
        moves = np.equal.outer(indices, np.arange(len(self._x))) * self.steps
        return cross_bends(self._bend, moves, self._own[indices]) / np.outer(self.steps[indices], self.steps[indices])
