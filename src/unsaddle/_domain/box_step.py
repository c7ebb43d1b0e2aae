"""A quasi-Newton step that respects a box. In a narrow valley the others must make way for a variable that stops."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import nnls

from .._objective import Array

_ROUNDS = 4
_PAST = 1 + 1e-12  # so that rounding cannot leave a variable a hair away from its bound

# Rows of the model's inverse Hessian, by their indices.
Rows = Callable[[Array], Array]


def holding(rows: Rows, held: Array) -> Callable[[Array], Array]:
    """What becomes of the model's steps if the variables at the indices `held` may not move."""
    if not len(held):
        return lambda steps: steps
    couplings = rows(held)
    factor = cho_factor(couplings[:, held], check_finite=False)
    return lambda steps: steps - cho_solve(factor, steps[..., held].T, check_finite=False).T @ couplings


def stopped_at_bounds(step: Array, rows: Rows, below: Array, above: Array) -> Array:
    """The model's best step between `below` and `above`, given its free `step` and its `rows`.

    Each round adds the variables that cross a bound, and finds the forces that keep all these inside.
    """
    best, met, limits = step, np.zeros(0, int), np.zeros(0)
    responses, outward = np.zeros((0, len(step))), np.zeros(0)
    for _ in range(_ROUNDS):
        crossing = (best < below) | (best > above)
        crossing[met] = False
        if not len(new := np.flatnonzero(crossing)):
            break
        sides = np.sign(best[new])
        met, outward = np.r_[met, new], np.r_[outward, sides]
        limits = np.r_[limits, np.where(sides < 0, below[new], above[new])]
        responses = np.r_[responses, sides[:, None] * rows(new)]
        root = np.linalg.cholesky(responses[:, met] * outward)
        forces = nnls(root.T, solve_triangular(root, outward * (step[met] - limits), lower=True))[0]
        best = step - forces @ responses
        best[met] = np.where(forces > 0, _PAST * limits, best[met])
    return best
