"""A variable that starts at zero gives no sign of its unit. However large that is, its saddle must not pass."""

import numpy as np
import pytest

import unsaddle
from tests.core.frameworks import WAYS, classify, minimize


def wells_in_units(units):
    """Bowls in the even variables and double wells in the odd ones. The minimum is 0, and zero is on every ridge."""
    is_well = np.arange(len(units)) % 2 == 1

    def formula(xp, x):
        z = x / xp.asarray(units, dtype=x.dtype)
        return xp.where(xp.asarray(is_well), (z * z - 1) ** 2, (z - 0.7) ** 2).sum()

    return formula


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("unit", [1e5, 1e7, 1e9])
def test_a_well_in_large_units_is_found(unit, dtype, way):
    formula = wells_in_units(np.array([1, unit, 1]))
    assert classify(way, formula, [0.7, 0, 0.7], dtype).kind != "minimum"
    result = minimize(way, formula, np.zeros(3), dtype)
    assert result.success and result.fun < 1e-6, result


@pytest.mark.parametrize("seed", range(4))
def test_many_wells_in_large_units_are_no_minimum(seed):
    units = 10 ** np.random.default_rng(seed).uniform(-8, 8, 300)
    result = minimize("jac", wells_in_units(units), np.zeros(300), "float32", rng=seed)
    assert result.fun < 1e-3 or not result.success, result


@pytest.mark.parametrize("way", WAYS)
def test_a_distant_edge_of_a_plateau_is_no_unit(way):
    def formula(xp, x):
        return (x[0] - 1) ** 2 - xp.where(abs(x[1]) > 1e6, xp.tanh(abs(x[1]) - 1e6), 0.0)

    result = minimize(way, formula, [0, 0])
    assert result.success and result.certificate.degenerate and abs(float(result.x[1])) < 1e6


def test_a_factorization_whose_rows_defy_scaling_is_not_certified_on_its_slope():
    rng = np.random.default_rng(0)
    rows, columns, rank = rng.integers(4, 7), rng.integers(4, 7), rng.integers(2, 4)
    data = rng.random((rows, rank + 1)) @ rng.random((rank + 1, columns))
    units = (10 ** rng.uniform(-8, 8, (rows + columns) * rank)).astype("f4")

    def loss(x):
        left, right = np.split(x / units, [rows * rank])
        left, right = left.reshape(rows, rank), right.reshape(rank, columns)
        miss = left @ right - data.astype("f4")
        return (miss * miss).sum(), np.r_[(2 * miss @ right.T).ravel(), (2 * left.T @ miss).ravel()] / units

    result = unsaddle.minimize(loss, 0 * units, jac=True, bounds=[(0, None)] * len(units), rng=0)
    assert result.fun < np.sum(np.linalg.svd(data)[1][1:] ** 2)  # what the best fit of rank one leaves
