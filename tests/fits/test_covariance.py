"""`covariance` against closed forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.special import gammaln
from scipy.special import logsumexp

import unsaddle

DATA = np.random.default_rng(1).normal(3.0, 2.0, 50)
MEAN, WIDTH = DATA.mean(), DATA.std()
NORMAL_ERRORS = WIDTH / np.sqrt([50, 100])

# An objective written for torch, as autograd sees it, with a gradient only, and with values only.
WAYS = pytest.mark.parametrize("way", ["autograd", "gradient", "values"])


def covariance_by(way, fun, start, *, fit=True, **keywords):
    def both(x):
        x = torch.tensor(x, requires_grad=True)
        value = fun(x)
        return value.item(), torch.autograd.grad(value, x)[0].numpy()

    start = np.array(start, float)
    objective, start, keywords = {
        "autograd": (fun, torch.tensor(start), keywords),
        "gradient": (both, start, keywords | {"jac": True}),
        "values": (lambda x: fun(torch.tensor(x)).item(), start, keywords),
    }[way]
    if fit:
        result = unsaddle.minimize(objective, start, **keywords)
        assert result.success, result.message
        start = result.x
    return unsaddle.covariance(objective, start, **keywords)


def normal(mean, width, data=DATA):
    return ((torch.tensor(data) - mean) ** 2).sum() / (2 * width**2) + len(data) * width.log()


@WAYS
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e6, 0), (1e-6, 0), (1, 1e5)])
def test_a_normal_sample_in_any_units(way, unit, offset):
    data, x = unit * DATA + offset, [unit * MEAN + offset, unit * WIDTH]
    found = covariance_by(way, lambda p: normal(*p, data), x, fit=False)
    assert np.asarray(found.stderr) == pytest.approx(unit * NORMAL_ERRORS, rel=1e-6)
    assert abs(found.matrix[0, 1]) < 1e-6 * found.matrix[0, 0] and not found.missing


@pytest.mark.parametrize(
    ("array", "log", "digits"),
    [(np.array, np.log, 6), (np.float32, np.log, 2), (torch.tensor, torch.log, 4), (jnp.array, jnp.log, 4)],
)
def test_errors_have_the_structure_and_type_of_x(array, log, digits):
    def fun(p, data):
        return ((data - p["mean"]) ** 2).sum() / (2 * p["width"][0] ** 2) + 50 * log(p["width"][0])

    x = {"mean": array(float(MEAN)), "width": array([float(WIDTH)])}
    found = unsaddle.covariance(fun, x, (array(DATA.tolist()),))
    assert type(found.stderr["width"]) is type(x["width"]) and found.stderr["width"].dtype == x["width"].dtype
    assert [float(found.stderr["mean"]), float(found.stderr["width"][0])] == pytest.approx(NORMAL_ERRORS, 0.1**digits)
    assert found.names == ("x['mean']", "x['width'][0]")
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 8), st.integers(0, 10**6), st.sampled_from([1, 1e4, 1e9]), st.booleans())
def test_a_planted_hessian_is_inverted_however_it_is_conditioned(size, seed, condition, with_gradient):
    rng = np.random.default_rng(seed)
    basis, curvatures = np.linalg.qr(rng.standard_normal((size, size)))[0], np.geomspace(1, condition, size)
    centre = rng.standard_normal(size)

    def fun(x):
        return curvatures @ (np.cosh(basis @ (x - centre)) - 1 if condition == 1 else (basis @ (x - centre)) ** 2 / 2)

    def jac(x):
        return (curvatures * (np.sinh if condition == 1 else np.positive)(basis @ (x - centre))) @ basis

    exact = basis.T / curvatures @ basis
    found = unsaddle.covariance(fun, centre, jac=jac if with_gradient else None)
    assert found.matrix == pytest.approx(exact, abs=1e-5 * exact.max())


def counted_covariance(sharpness, size, with_gradient):
    """Of a chain whose third derivative grows with `sharpness`. The largest relative error, and the calls."""
    links, calls = np.eye(size) + 0.3 * np.eye(size, k=1), []

    def fun(x):
        calls.append(x)
        z = sharpness * (links @ (x - 1))
        value = 1 + (np.expm1(z) - z).sum() / sharpness**2
        return (value, np.expm1(z) @ links / sharpness) if with_gradient else value

    found = unsaddle.covariance(fun, np.ones(size), jac=with_gradient)
    return abs(found.matrix - np.linalg.inv(links.T @ links)).max(), len(calls)


@pytest.mark.parametrize(("with_gradient", "most_calls"), [(True, 2 * 40), (False, 4 * 40**2)])
def test_a_well_determined_fit_is_not_measured_over_and_over(with_gradient, most_calls):
    error, calls = counted_covariance(1, 40, with_gradient)
    assert error < 1e-6 and calls < most_calls


@pytest.mark.parametrize("with_gradient", [True, False])
@pytest.mark.parametrize("sharpness", [30, 300, 3000])
def test_a_cheap_matrix_is_not_used_where_it_is_off(sharpness, with_gradient):
    assert counted_covariance(sharpness, 15, with_gradient)[0] < 2e-6


@WAYS
@pytest.mark.parametrize(
    ("slope", "bounds", "reason"),
    [
        (1, (0, None), "on its lower bound"),
        (-1, (None, 0), "on its upper bound"),
        (0, (0, None), "on its lower bound"),
        (1, (0, 0), "fixed by its bounds"),
    ],
)
def test_only_a_variable_on_its_bound_is_nan(way, slope, bounds, reason):
    def fun(p):
        assert bounds[0] is None or p[2] >= 0
        return normal(p[0] + p[2], p[1]) + slope * p[2] + p[2] ** 2

    found = covariance_by(way, fun, [MEAN, WIDTH, 0], fit=False, bounds=[(None, None), (None, None), bounds])
    assert np.asarray(found.stderr)[:2] == pytest.approx(NORMAL_ERRORS, rel=1e-6)
    assert (np.isnan(found.matrix) == [[0, 0, 1], [0, 0, 1], [1, 1, 1]]).all()
    assert found.missing == {"x[2]": reason} and repr(found).splitlines()[-1].endswith(reason)


@WAYS
@pytest.mark.parametrize("room", [1e-2, 1e-6])
def test_a_variable_beside_its_bound_keeps_its_error(way, room):
    found = covariance_by(way, lambda p: normal(*p), [MEAN, WIDTH], fit=False, bounds=[(MEAN - room, None), (0, None)])
    assert np.asarray(found.stderr) == pytest.approx(NORMAL_ERRORS, rel=1e-3)


def test_every_variable_on_a_bound():
    for bounds in ((0, 1), (0, 0)):
        assert np.isnan(unsaddle.covariance(np.sum, np.zeros(2), bounds=bounds).stderr).all()


UNIDENTIFIED = {
    "a sum": (lambda p: normal(p[1] + p[2], p[0]), [1, 2]),
    "a lopsided sum": (lambda p: normal(p[1] + 1e-3 * p[2], p[0]), [1, 2]),
    "a product": (lambda p: normal(p[1] * p[2], p[0]), [1, 2]),
    "a radius": (lambda p: normal(p[1:].norm(), p[0]), [1, 2]),
    "an unused variable": (lambda p: normal(p[1], p[0]), [2]),
    "a quartic": (lambda p: normal(p[1], p[0]) + p[2] ** 4, [2]),
}


@WAYS
@pytest.mark.parametrize("start", [[1, 1, 0.5], [3, -1, 4]])
@pytest.mark.parametrize("name", UNIDENTIFIED)
def test_only_what_a_flat_direction_moves_is_nan(name, start, way):
    fun, flat = UNIDENTIFIED[name]
    found = covariance_by(way, fun, start)
    assert list(found.missing) == [f"x[{index}]" for index in flat] and "flat direction" in repr(found)
    assert np.flatnonzero(np.isnan(np.asarray(found.stderr))).tolist() == flat
    assert float(found.stderr[0]) == pytest.approx(NORMAL_ERRORS[1], rel=1e-4)


@WAYS
def test_nearly_collinear_regressors_are_not_flat(way):
    design = np.c_[np.ones(50), 1 + 1e-5 * DATA]
    target = torch.tensor(design @ [1.0, 2.0] + np.cos(np.arange(50)))
    best = np.linalg.lstsq(design, target.numpy())[0]
    found = covariance_by(way, lambda b: ((torch.tensor(design) @ b - target) ** 2).sum() / 2, best, fit=False)
    assert np.asarray(found.stderr) == pytest.approx(np.linalg.norm(np.linalg.pinv(design), axis=1), rel=1e-3)


def test_an_invariant_direction_gives_the_pseudo_inverse():
    counts = np.array([20, 30, 50])

    def fun(logits):
        return 100 * logsumexp(logits) - counts @ logits

    assert np.isnan(unsaddle.covariance(fun, np.log(counts)).stderr).all()
    found = unsaddle.covariance(fun, np.log(counts), invariant=np.ones_like)
    exact = np.linalg.pinv(np.diag(counts) - np.outer(counts, counts) / 100, 1e-10)
    assert found.matrix == pytest.approx(exact, rel=1e-6)


@WAYS
def test_a_direction_on_the_sphere(way):
    pull = torch.tensor([3.0, 0.0, 4.0], dtype=torch.float64)
    found = covariance_by(way, lambda p: -pull @ p, [0, 1, 0], manifold=unsaddle.Sphere())
    assert found.matrix == pytest.approx((np.eye(3) - np.outer(pull, pull) / 25) / 5, abs=1e-5)


def test_a_loosely_converged_point_is_taken_to_the_minimum():
    found = covariance_by("values", lambda p: normal(*p), [MEAN + 2e-3, WIDTH - 3e-3], fit=False)
    assert found.stderr == pytest.approx(NORMAL_ERRORS, rel=1e-5)
    assert found.estimates == pytest.approx([MEAN, WIDTH], rel=1e-5)


def test_a_point_within_a_few_roundings_of_the_least_value_is_close_enough():
    def fun(p):
        return 3000 + p @ p / 2, p

    x = np.float32([0.1, 0.05])  # 0.006 above the minimum, where float32's steps are 0.00024
    assert unsaddle.covariance(fun, x, jac=True).stderr == pytest.approx(1, rel=1e-4)
    with pytest.raises(ValueError, match="not stationary"):
        unsaddle.covariance(fun, np.float64(x), jac=True)


def test_declared_noise_costs_digits_and_no_more():
    rng = np.random.default_rng(2)

    def fun(p):
        return normal(*torch.tensor(p)).item() + 1e-7 * rng.standard_normal()

    found = unsaddle.covariance(fun, [MEAN, WIDTH], options={"f_noise": 1e-7})
    assert found.stderr == pytest.approx(NORMAL_ERRORS, rel=1e-2)


@pytest.mark.parametrize(
    ("fun", "x", "words"),
    [
        (lambda p: p[0] ** 2 - p[1] ** 2 + p[1] ** 4, [0.0, 0.0], "saddle"),
        (lambda p: 1e-6 * (p[0] ** 2 - p[1] ** 2 + p[1] ** 4), [0.01, 0.0], "saddle"),
        (lambda p: p[0] ** 2 + p[1] ** 3, [0.0, 0.0], "saddle"),
        (lambda p: -p @ p, [0.0, 0.0], "maximum"),
        (lambda p: p @ p, [1.0, 0.0], "not stationary"),
        (lambda p: np.logaddexp(0, -p[0]), [40.0], "infinity|plateau"),
    ],
)
def test_anything_but_a_minimum_is_an_error(fun, x, words):
    with pytest.raises(ValueError, match=words):
        unsaddle.covariance(fun, x)


def test_a_result_in_place_of_its_x_is_named():
    with pytest.raises(TypeError, match=r"pass result\.x"):
        unsaddle.covariance(np.square, unsaddle.minimize(np.square, 1.0))


def test_limits_are_errors():
    with pytest.raises(ValueError, match="at most 5000"):
        unsaddle.covariance(lambda x: pytest.fail("called"), np.zeros(5001))
    with pytest.raises(ValueError, match="maxfev"):
        unsaddle.covariance(lambda x: x @ x, np.zeros(3), maxfev=20)


def test_a_long_table_keeps_the_rows_that_need_a_look():
    bounds = [(None, None)] * 99 + [(0, None)]
    found = unsaddle.covariance(lambda x: x @ x / 2, np.zeros(100), jac=lambda x: x, bounds=bounds)
    assert found.stderr[:99] == pytest.approx(1) and len(repr(found).splitlines()) == 62 and "x[99]" in repr(found)


@pytest.mark.parametrize(("seed", "start"), [(9, np.r_[np.zeros(12), np.ones(6)]), (25, np.full(18, 0.5))])
def test_loadings_that_may_rotate_have_no_standard_errors_from_values_alone(seed, start):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(200, 6)) * rng.uniform(0.2, 1, 6)
    correlations, bounds = np.corrcoef(data.T), [(None, None)] * 12 + [(0.005, None)] * 6

    def factor_analysis(p):
        model = p[:12].reshape(6, 2) @ p[:12].reshape(6, 2).T + np.diag(p[12:])
        return 100 * (np.linalg.slogdet(model)[1] + np.trace(np.linalg.solve(model, correlations)))

    fit = unsaddle.minimize(factor_analysis, start, bounds=bounds)
    errors = unsaddle.covariance(factor_analysis, fit.x, bounds=bounds).stderr
    assert np.isnan(errors[:12]).all() and np.isfinite(errors[12:][fit.x[12:] > 0.005]).all()


@pytest.mark.parametrize("seed", [40, 56])
def test_a_float32_error_is_right_or_missing_beside_a_soft_and_noisy_variable(seed):
    def student(p, data):
        freedom = jnp.exp(p[2])
        constant = gammaln((freedom + 1) / 2) - gammaln(freedom / 2) - 0.5 * jnp.log(freedom * np.pi) - p[1]
        return -(constant - (freedom + 1) / 2 * jnp.log1p(((data - p[0]) / jnp.exp(p[1])) ** 2 / freedom)).sum()

    data = 3 + 2 * np.random.default_rng(seed).standard_t(15, 300)
    keywords = {"fun": jax.jit(student), "jac": jax.jit(jax.grad(student)), "args": (np.float32(data),)}
    fit = unsaddle.minimize(x0=np.float32([0, 0, 1]), **keywords)
    errors = unsaddle.covariance(x=fit.x, **keywords).stderr
    truth = np.sqrt(np.linalg.inv(jax.hessian(student)(fit.x.astype(float), data)).diagonal())
    assert errors[0] == pytest.approx(truth[0], rel=0.03) and not (abs(errors / truth - 1) > 0.1).any()
