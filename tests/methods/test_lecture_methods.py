"""What every one of the lecture's methods promises, whatever its rule."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unsaddle
from unsaddle import Sphere, Status, minimize, problems

CERTIFYING = ["pgd", "pagd", "saddle-free-newton"]
NOISY = ["noisy-sgd", "psgd"]
STOCHASTIC = ["sgd", *NOISY]
FIRST_ORDER = ["gd", *STOCHASTIC, "pgd", "pagd"]
ALL = [*FIRST_ORDER, "saddle-free-newton"]


def well(p):
    return p[0] ** 2 - p[1] ** 2 + p[1] ** 4


def well_gradient(p):
    return np.array([2 * p[0], 4 * p[1] ** 3 - 2 * p[1]])


def on_well(method, x0=(0.0, 0.0), **keywords):
    return minimize(well, list(x0), jac=well_gradient, method=method, **keywords)


@pytest.mark.parametrize("method", ["gd", "sgd"])
@pytest.mark.parametrize("jac", [well_gradient, None])
def test_without_noise_a_saddle_start_stays_and_is_reported(method, jac):
    result = minimize(well, [0.0, 0.0], jac=jac, method=method)
    assert (result.success, result.status, result.certificate.kind) == (False, Status.SADDLE, "saddle")
    assert not result.x.any()


@pytest.mark.parametrize("method", CERTIFYING + NOISY)
@pytest.mark.parametrize(("factor", "constant"), [(1, 0), (1e-10, 0), (1e10, 0), (1, 1e6)])
def test_with_no_options_a_method_leaves_the_saddle_in_any_units(method, factor, constant):
    result = minimize(
        lambda p: factor * well(p) + constant, [0.0, 0.0], jac=lambda p: factor * well_gradient(p), method=method
    )
    np.testing.assert_allclose(abs(result.x), [0, 0.5**0.5], atol=1e-3)
    assert all(f"{name} = " in result.message for name in result.chosen) and result.chosen
    if method in CERTIFYING:
        assert result.success and result.certificate.kind == "minimum"
        assert [escape.curvature for escape in result.escapes] == [pytest.approx(-2 * factor, rel=1e-3)]


@pytest.mark.parametrize("method", CERTIFYING)
@pytest.mark.parametrize(
    ("fun", "x0", "lowest"),
    [
        (well, [100.0, 100.0], -0.25),
        (lambda p: p[0] ** 2 - 0.01 * p[1] ** 2 + p[1] ** 4, [0.0, 0.0], -2.5e-5),
        (lambda p: p[0] ** 3 - 3 * p[0] * p[1] ** 2 + (p @ p) ** 2, [0.0, 0.0], -27 / 256),
        (lambda p: (p - 0.01 * np.log(p)).sum(), [3.0], 0.01 - 0.01 * math.log(0.01)),
        (lambda p: 1e4 * (p @ p) ** 2 - p @ p, [0.0, 0.0], -2.5e-5),
        (lambda p: well(1e6 * p), [0.0, 0.0], -0.25),
        (lambda p: well(1e-6 * p), [0.0, 0.0], -0.25),
    ],
    ids=["far", "weak", "monkey", "barrier", "ring", "tiny variables", "huge variables"],
)
def test_estimates_follow_changing_curvature_without_a_gradient(method, fun, x0, lowest):
    result = minimize(fun, x0, method=method)
    assert result.success and result.fun == pytest.approx(lowest, rel=1e-4)


@pytest.mark.parametrize("method", CERTIFYING + NOISY)
@pytest.mark.parametrize("framework", ["torch", "jax.numpy"])
def test_autodiff_objectives_keep_their_structure(method, framework):
    xp = pytest.importorskip(framework)
    x0 = {"a": xp.zeros(2), "b": xp.zeros(1)}
    result = minimize(lambda x: (x["a"] ** 2).sum() + ((x["b"] ** 2 - 1) ** 2).sum(), x0, method=method, maxiter=400)
    assert type(result.x["b"]) is type(x0["b"]) and abs(float(result.x["b"][0])) == pytest.approx(1, abs=1e-2)
    assert result.success or method in NOISY


@pytest.mark.parametrize("method", ["gd", "noisy-sgd", *CERTIFYING])
def test_large_torch_vectors_stay_tensors(method):
    torch = pytest.importorskip("torch")
    x0 = torch.full((20_000,), 0.5, dtype=torch.float64)
    result = minimize(lambda x: ((x * x - 1) ** 2).sum(), x0, method=method, maxiter=150)
    assert float((result.x - 1).abs().max()) < 1e-3


@pytest.mark.parametrize("method", CERTIFYING + NOISY)
def test_on_a_sphere_the_lowest_eigenvector_is_found_from_another(method):
    diagonal = np.array([1.0, 2.0, 3.0])
    result = minimize(
        lambda x: x @ (diagonal * x), [0.0, 1.0, 0.0], jac=lambda x: 2 * diagonal * x, method=method, manifold=Sphere()
    )
    np.testing.assert_allclose(abs(result.x), [1, 0, 0], atol=1e-3)
    assert np.linalg.norm(result.x) == pytest.approx(1, abs=1e-14)
    assert result.certificate.lambda_min == pytest.approx(2, rel=1e-2)


@pytest.mark.parametrize("method", CERTIFYING)
def test_invariant_directions_make_no_minimum_degenerate(method):
    result = minimize(
        lambda p: ((p[0] - p[1]) ** 2 - 1) ** 2, [0.0, 0.0], method=method, invariant=lambda p: np.ones(2)
    )
    assert result.success and not result.certificate.degenerate


@pytest.mark.parametrize("method", STOCHASTIC)
@pytest.mark.parametrize("with_jac", [True, False])
def test_a_random_objective_ends_near_the_minimum_and_undecided(method, with_jac):
    rng = np.random.default_rng(3)
    jac = (lambda p: well_gradient(p) + 0.05 * rng.normal(size=2)) if with_jac else None
    result = minimize(lambda p: well(p) + 0.01 * rng.normal(), [0.0, 0.0], jac=jac, method=method, maxiter=3000)
    assert result.status is Status.UNDECIDED and result.certificate.kind == "undecided"
    assert "fixed objective" in result.message and well(result.x) < -0.245


def test_noise_that_vanishes_at_the_start_is_still_noticed():
    rng = np.random.default_rng(3)
    result = minimize(lambda p: (1 + 0.3 * rng.normal()) * well(p), [0.0, 0.0], method="noisy-sgd", maxiter=300)
    assert "fixed objective" in result.message


@pytest.mark.parametrize("method", ["gd", *CERTIFYING])
def test_the_exact_methods_refuse_a_random_objective(method):
    rng = np.random.default_rng(3)
    with pytest.raises(ValueError, match="not deterministic"):
        minimize(lambda p: well(p) + 0.01 * rng.normal(), [1.0, 1.0], jac=well_gradient, method=method)


def test_a_noisy_end_near_a_minimum_is_no_success_and_says_what_to_try():
    result = on_well("noisy-sgd", maxiter=500, options={"lr": 0.1, "noise": 0.1})
    assert (result.success, result.certificate.kind) == (False, "not stationary")
    assert "near a minimum" in result.message and "stages" in result.message
    assert on_well("noisy-sgd", gtol=0.01, options={"lr": 0.1, "noise": 0.1}).success


@pytest.mark.parametrize("method", ALL)
def test_without_stopping_exactly_the_steps_asked_for_are_taken(method):
    seen = []
    result = on_well(method, (1.0, 0.3), maxiter=230, callback=seen.append, options={"stop": False, "record": True})
    assert result.nit == len(seen) == len(result.history.x) - 1 == 230
    np.testing.assert_array_equal(result.x, seen[-1])
    np.testing.assert_allclose(result.history.fun, well(result.history.x.T))


@pytest.mark.parametrize("method", FIRST_ORDER)
@pytest.mark.parametrize("options", [{}, {"lr": 0.1}])
def test_watching_a_run_does_not_change_it_and_a_seed_repeats_it(method, options):
    plain, watched = (
        on_well(method, (1.0, 0.0), maxiter=300, options=options | {"record": record}) for record in (False, True)
    )
    np.testing.assert_array_equal(plain.x, watched.x)
    assert plain.nit == watched.nit


@pytest.mark.parametrize("method", FIRST_ORDER)
@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize(
    ("fun", "maxiter"),
    [(well, None), (lambda p: p @ p, 60), (lambda p: math.cosh(p[0]), None)],
    ids=["fast", "slow", "raises"],
)
def test_a_step_that_diverges_is_a_failure_that_names_it(method, record, fun, maxiter):
    result = minimize(fun, [3.0, 1.0], method=method, maxiter=maxiter, options={"lr": 1.75, "record": record})
    assert result.status is Status.DIVERGED and "lr = 1.75" in result.message
    assert np.isfinite(result.x).all() and result.fun == fun(result.x)


@pytest.mark.parametrize("method", CERTIFYING + NOISY)
def test_an_endless_fall_is_unbounded(method):
    saddle = problems.quadratic_saddle()
    assert minimize(saddle.fun, saddle.x0, jac=saddle.jac, method=method).status is Status.UNBOUNDED


@pytest.mark.parametrize("method", ["gd", "pgd", "pagd"])
def test_a_distant_float32_minimum_is_not_called_unbounded(method):
    result = minimize(
        lambda x: (x[0] / 1e9 - 3) ** 2, np.float32([1]), jac=lambda x: (x / 1e9 - 3) / 5e8, method=method
    )
    assert result.success and result.x[0] == pytest.approx(3e9, rel=1e-3)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize(
    ("fun", "x0"), [(lambda p: np.exp(-p[0]), [0.0]), (lambda p: 1.0, [0.0]), (lambda p: p[0] ** 3, [1.0])]
)
def test_no_minimum_no_success(method, fun, x0):
    assert not minimize(fun, x0, method=method, maxiter=1500).success


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("jac", [well_gradient, None])
@pytest.mark.parametrize("maxfev", [1, 5, 30, 50])
def test_maxfev_is_kept_and_the_value_is_that_of_x(method, jac, maxfev):
    calls = []
    result = minimize(lambda p: calls.append(1) or well(p), [30.0, 20.0], jac=jac, method=method, maxfev=maxfev)
    assert result.status is Status.BUDGET and f"maxfev = {maxfev} " in result.message
    assert len(calls) <= maxfev and result.fun == well(result.x)


@pytest.mark.parametrize("method", ALL)
def test_a_callback_can_stop_the_run(method):
    seen = []

    def stop_at_third(x):
        seen.append(x)
        if len(seen) == 3:
            raise StopIteration

    result = on_well(method, (3.0, 2.0), callback=stop_at_third)
    assert (result.status, result.nit, result.fun) == (Status.CALLBACK, 3, well(seen[-1]))


@pytest.mark.parametrize("method", ALL)
def test_bounds_are_refused(method):
    with pytest.raises(ValueError, match="does not support bounds"):
        on_well(method, bounds=(-1, 1))


@pytest.mark.parametrize(
    ("method", "options", "named"),
    [
        ("gd", {"noise": 0.1}, "unknown option"),
        ("gd", {"max_step": 0.1}, "max_step"),
        ("gd", {"lr": -1}, "lr"),
        ("gd", {"lr": lambda step: math.nan}, "lr"),
        ("gd", {"stop": "no"}, "stop"),
        ("sgd", {"sample": 3}, "sample"),
        ("sgd", {"sample": lambda x, rng: np.ones(3)}, "shape"),
        ("sgd", {"stages": [0.1], "lr": 0.1}, "leave lr out"),
        ("sgd", {"stages": [0.1, (0.1, 5)]}, "stages"),
        ("noisy-sgd", {"noise": 1, "radius": 1}, "give one"),
        ("noisy-sgd", {"noise_shape": "cube"}, "noise_shape"),
        ("pgd", {"t_thresh": 2.5}, "t_thresh"),
        ("pagd", {"momentum": 1}, "momentum"),
        ("saddle-free-newton", {"krylov": 0}, "krylov"),
    ],
)
def test_bad_options_are_named(method, options, named):
    with pytest.raises((ValueError, TypeError), match=named):
        on_well(method, options=options)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 6), st.sampled_from(ALL), st.booleans())
def test_success_means_a_minimum_by_the_dense_hessian(seed, size, method, on_saddle):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(size, size))
    matrix += matrix.T

    def jac(x):
        return matrix @ x + x**3

    x0 = rng.normal(size=size) * (not on_saddle)
    result = minimize(lambda x: x @ matrix @ x / 2 + (x**4).sum() / 4, x0, jac=jac, method=method, maxiter=3000)
    assert result.success or method not in CERTIFYING
    if result.success:
        assert abs(jac(result.x)).max() <= 1e-5
        assert np.linalg.eigvalsh(matrix + np.diag(3 * result.x**2))[0] > 0
        assert unsaddle.classify(lambda x: x @ matrix @ x / 2 + (x**4).sum() / 4, result.x, jac=jac).kind == "minimum"
