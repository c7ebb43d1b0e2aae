"""Objectives that depend only on the direction of x, or of each of its rows, as a Rayleigh quotient does.

Quasi-Newton steps find no curvature along such a ray, and run out along it ever faster.
"""

import numpy as np

from .._objective import Objective, Point, Vector, norm

# Of the cosine between x and the gradient. Forward differences leave this much.
_SQUARE = 1e-5
_SAME_SLOPE = 0.01


def ray_length(objective: Objective, point: Point) -> int:
    """How many entries in a row make one vector whose length does not matter; 0 if there are no such vectors."""
    x, f, g = point
    if not abs(float(x.dot(g))) < _SQUARE * norm(x) * norm(g):
        return 0
    pulls = x * g
    sums, sizes = abs(pulls.cumsum(0)), abs(pulls).cumsum(0)
    if not sums[-1] < _SQUARE * sizes[-1]:
        return 0
    length = 1 + int((1 * (sums < _SQUARE * sizes)).argmax())
    length = len(x) if len(x) % length else length
    # The gradient of a quadratic is square to the way from zero too, so stretch every other vector and see.
    step = objective.inward(x, x * objective.vectors.array(np.arange(len(x)) // length % 2 == 0) / 4)
    change = abs(objective.value(x + step) - f)
    return length if change < 10 * objective.noise(f) + _SQUARE * float(abs(step * g).sum()) else 0


def across_rays(point: Point, direction: Vector, slope: float, length: int) -> Vector | None:
    """`direction` less its part along each ray; None if that part has some of the `slope` after all."""
    rows = point.x.reshape(-1, length)
    shares = (rows * direction.reshape(-1, length)).sum(1) / (rows * rows).sum(1)
    along = (rows * shares[:, None]).reshape(-1)
    return direction - along if abs(float(along.dot(point.g))) < -_SAME_SLOPE * slope else None
