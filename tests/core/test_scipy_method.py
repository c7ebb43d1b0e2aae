"""`scipy_method` through the real callers."""

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy import optimize

from unsaddle import scipy_method


def well(p):
    return p[0] ** 2 - p[1] ** 2 + p[1] ** 4


def well_and_gradient(p):
    return well(p), np.array([2 * p[0], 4 * p[1] ** 3 - 2 * p[1]])


@pytest.mark.parametrize(
    ("fun", "keywords"),
    [
        (well, {}),
        (well, {"jac": "3-point", "hess": optimize.BFGS()}),
        (well_and_gradient, {"jac": True}),
        (well, {"options": {"algorithm": "saddle-free-newton"}}),
        (well, {"options": {"algorithm": "PGD", "lr": 0.1}}),
        (lambda p: torch.square(p[0]) - p[1] ** 2 + p[1] ** 4, {"options": {"framework": "torch"}}),
        (well, {"options": {"framework": "jax"}}),
    ],
)
def test_it_leaves_the_saddle_where_scipy_stops(fun, keywords):
    x0 = np.zeros(2)
    assert optimize.minimize(well, x0).fun == 0
    result = optimize.minimize(fun, x0, method=scipy_method, **keywords)
    assert result.success and result.fun == pytest.approx(-0.25) and not x0.any()
    assert type(result.x) is np.ndarray and result.certificate.kind == "minimum"


def test_a_fused_function_is_called_once_a_point():
    points = []
    optimize.minimize(lambda p: points.append(tuple(p)) or well_and_gradient(p), [1, 0], jac=True, method=scipy_method)
    assert len(points) == len(set(points))


def test_bounds_tol_budgets_and_callbacks_are_honoured():
    def run(**keywords):
        return optimize.minimize(well_and_gradient, [1.0, 0.1], jac=True, method=scipy_method, **keywords)

    def stop(intermediate_result):
        raise StopIteration

    assert run(bounds=[(0.5, None), (None, 0.5)]).x.tolist() == [0.5, 0.5]
    assert abs(run(tol=1e-12).jac).max() <= 1e-12
    assert run(options={"maxiter": 1}).status == 1
    assert run(callback=stop).status == 99


@pytest.mark.parametrize("constraints", [{"type": "eq", "fun": sum}, [optimize.LinearConstraint([[1, 1]], 0, 1)]])
def test_general_constraints_are_refused(constraints):
    with pytest.raises(ValueError, match="constraints"):
        optimize.minimize(well, [0, 0], method=scipy_method, constraints=constraints)


def test_an_unknown_option_is_a_warning_as_in_scipy():
    with pytest.warns(optimize.OptimizeWarning, match="maxcor"):
        assert optimize.minimize(well, [0, 0], method=scipy_method, options={"maxcor": 5}).success


def tilted(p):
    return well(p) + 0.1 * p[1] ** 3


@pytest.mark.filterwarnings("error")
def test_global_optimizers_take_it_as_their_local_method():
    best = optimize.minimize_scalar(lambda y: tilted([0, y]), bounds=(-2, 0), method="bounded").fun
    local, box = {"method": scipy_method}, [(-2, 2)] * 2
    hopped = optimize.basinhopping(tilted, [0, 0], niter=30, stepsize=2, minimizer_kwargs=local, rng=1)
    assert hopped.fun == pytest.approx(best) and hopped.lowest_optimization_result.certificate.kind == "minimum"
    annealed = optimize.dual_annealing(tilted, box, maxiter=20, minimizer_kwargs=local | {"bounds": box}, rng=1)
    assert annealed.fun == pytest.approx(best)
    sampled = optimize.shgo(tilted, box, n=32, sampling_method="sobol", minimizer_kwargs=local)
    assert sampled.fun < -0.2  # with its own local method it ends on the saddle at 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [sm.Logit, sm.Probit, sm.Poisson])
def test_statsmodels_fits_with_it_within_its_own_step_limit(model):
    dataset = sm.datasets.spector.load()
    fit = model(dataset.endog, sm.add_constant(dataset.exog)).fit
    ours = fit(method="minimize", min_method=scipy_method, disp=0)
    assert ours.mle_retvals["converged"]
    np.testing.assert_allclose(ours.params, fit(disp=0).params, rtol=1e-4)


def test_a_state_space_model_fits_as_the_manual_says():
    rng = np.random.default_rng(0)
    model = sm.tsa.UnobservedComponents(rng.normal(size=120).cumsum() + rng.normal(size=120), "llevel")
    fit = model.fit(method="minimize", min_method=scipy_method, disp=False, optim_complex_step=False)
    assert fit.llf == pytest.approx(model.fit(disp=False).llf, abs=1e-5)
