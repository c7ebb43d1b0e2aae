"""Narrow valleys that end on bounds, where clipping a quasi-Newton step throws it up the wall."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import unsaddle
from unsaddle._domain.box_step import holding, stopped_at_bounds


def deconvolution(rng):
    places = np.linspace(0, 1, 60)
    blur = np.exp(-((places - np.linspace(0, 1, 150)[:, None]) ** 2) / 0.005)
    return blur, blur @ (rng.random(60) * (rng.random(60) < 0.3)) + 0.01 * rng.normal(size=150), (0, np.inf)


def polynomial(rng):
    places = np.linspace(0, 1, 60)
    return places[:, None] ** np.arange(10), np.sin(7 * places) + 0.05 * rng.normal(size=60), (-50, 50)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", [deconvolution, polynomial])
def test_badly_conditioned_least_squares_reach_their_bounded_minimum(family, seed):
    design, data, limits = family(np.random.default_rng(seed))

    def misfit(x):
        misses = design @ x - data
        return misses @ misses / 2, design.T @ misses

    size = design.shape[1]
    result = unsaddle.minimize(misfit, np.zeros(size), jac=True, bounds=[limits] * size, maxfev=5000)
    exact = lsq_linear(design, data, limits, method="bvls", tol=1e-14)
    assert result.success and result.nit < 600 and result.fun == pytest.approx(exact.cost, rel=1e-7)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(0, 2**32), st.integers(2, 5), st.booleans())
def test_the_step_is_the_least_of_its_model_in_the_box(seed, size, hold_first):
    rng = np.random.default_rng(seed)
    factor, target = rng.normal(size=(size + 2, size)), 3 * rng.normal(size=size + 2)
    inverse, free = np.linalg.inv(factor.T @ factor), np.arange(size) >= hold_first
    below, above = -rng.random(size), np.full(size, np.inf)
    hold = holding(lambda indices: inverse[indices], np.flatnonzero(~free))
    newton = hold(inverse @ factor.T @ target) * free
    step = stopped_at_bounds(newton, lambda indices: hold(inverse[indices]) * free, below, above)
    exact = lsq_linear(factor[:, free], target, (below[free], np.inf), method="bvls").x
    assert step[free] == pytest.approx(exact, abs=1e-8) and not step[~free].any()
