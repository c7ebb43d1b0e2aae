"""Values near the ends of the float range, such as a product of many probabilities, whose squares do not fit in it."""

import numpy as np
import pytest

import unsaddle
from tests.core.frameworks import classify, minimize


@pytest.mark.parametrize("way", ["jac", "torch"])
@pytest.mark.parametrize("size", [3, 25, 600])
@pytest.mark.parametrize("factor", [1e-200, 1e-280])
def test_a_tiny_factor_hides_neither_a_saddle_nor_a_slope(factor, size, way):
    def well(xp, x):
        return factor * ((x[0] ** 2 - 1) ** 2 + (x[1:] ** 2).sum())

    assert classify(way, well, np.zeros(size)).kind == "saddle"
    assert classify(way, well, np.r_[2.0, np.ones(size - 1)]).kind == "not stationary"
    result = minimize(way, well, np.zeros(size))
    assert result.success and result.fun < 1e-8 * factor


def easom(x):
    return -np.cos(x).prod() * np.exp(-((x - np.pi) ** 2).sum())


@pytest.mark.parametrize("start", [[7, -20], [-20, -11], [19, -17], [-14, 16]])
def test_a_start_far_out_on_a_gaussian_tail_gets_an_answer(start):
    result = unsaddle.minimize(easom, start)
    beside = [easom(result.x + step) for step in 1e-2 * np.r_[np.eye(2), -np.eye(2)]]
    assert not result.success or result.fun < min(beside)


@pytest.mark.parametrize("start", [[15, -5], [-8, -5], [1.6, -1.5, -2.4]])
@pytest.mark.parametrize("method", ["auto", "saddle-free-newton"])
def test_a_fall_into_overflow_is_a_failure_and_no_exception(start, method):
    assert not minimize("jac", lambda xp, x: -1e150 * xp.exp(x).sum(), start, method=method, maxfev=5000).success
