"""The contract of `minimize`: results, budgets, callbacks, slips in the user's code, and bad input."""

import doctest
import pickle
import subprocess
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy.fft import dct, idct
from scipy.optimize import Bounds, OptimizeResult, rosen, rosen_der, rosen_hess, rosen_hess_prod
from scipy.sparse import csr_array

import unsaddle
from tests.core.frameworks import WAYS
from tests.core.frameworks import minimize as minimize_by
from unsaddle import Status, classify, minimize, problems


def wells(x):
    return ((x**2 - 1) ** 2).sum()


def wells_gradient(x):
    return 4 * x * (x**2 - 1)


class Recorder:
    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, x, *args):
        self.points.append(x.copy())
        return self.function(x, *args)


def test_the_result_is_plain_complete_and_readable():
    result = minimize(wells, np.zeros(2), jac=wells_gradient, options={"record": True})
    assert isinstance(result, OptimizeResult) and result.success and result.status == 0
    assert result.escapes[0] == pytest.approx({"fun": 2, "curvature": -4, "nit": 0}, rel=1e-4)
    np.testing.assert_allclose(result.hess_inv, np.eye(2) / 8, atol=1e-5)
    np.testing.assert_array_equal(result.jac, wells_gradient(result.x))
    history = result.history
    assert history.x.shape == (result.nit + 1, 2) and history.kicks[0] == 1
    np.testing.assert_array_equal(history.fun, [wells(x) for x in history.x])
    np.testing.assert_array_equal(history.grad_norm, [abs(wells_gradient(x)).max() for x in history.x])
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "certified local minimum" in str(result) and len(str(result).splitlines()) < 15


def test_counters_count_the_calls():
    fun, jac, hessp = Recorder(rosen), Recorder(rosen_der), Recorder(rosen_hess_prod)
    result = minimize(fun, np.zeros(30), jac=jac, hessp=hessp)
    assert (result.nfev, result.njev, result.nhev) == (len(fun.points), len(jac.points), len(hessp.points))
    assert result.nhev > 0 and not result.certificate.approximate


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("jac", [None, "2-point", rosen_der])
@pytest.mark.parametrize(
    "second", [{}, {"hess": rosen_hess}, {"hess": lambda x: csr_array(rosen_hess(x))}, {"hessp": rosen_hess_prod}]
)
def test_any_set_of_derivatives_gives_the_minimum(second, jac, size):
    result = minimize(rosen, np.zeros(size), jac=jac, **second)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


def test_args_reach_every_function():
    result = minimize(lambda x, a: (x[0] - a) ** 2, [0], 3.0, jac=lambda x, a: 2 * (x - a), hess=lambda x, a: 2.0)
    assert result.x == pytest.approx([3])


def test_the_same_input_gives_the_same_output_and_nothing_else_is_touched():
    x0, state, errors = np.zeros(30), np.random.get_state()[1].copy(), np.geterr()  # noqa: NPY002
    first, again, other = (minimize(wells, x0, jac=wells_gradient, rng=seed) for seed in (0, 0, 1))
    assert (first.x == again.x).all() and (first.x != other.x).any()
    assert not x0.any() and np.geterr() == errors
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert minimize(wells, x0, jac=wells_gradient, rng=np.random.default_rng(3)).success


@pytest.mark.parametrize("jac", [None, rosen_der])
@pytest.mark.parametrize("maxfev", [1, 2, 7, 25, 40])
def test_a_spent_budget_returns_the_best_iterate(maxfev, jac):
    fun, seen = Recorder(rosen), [rosen([-1.2, 1.0])]
    result = minimize(fun, [-1.2, 1.0], jac=jac, maxfev=maxfev, callback=lambda x: seen.append(rosen(x)))
    assert (result.success, result.status, result.certificate.kind) == (False, Status.BUDGET, "undecided")
    assert len(fun.points) <= maxfev and "maxfev" in result.message
    assert result.fun == rosen(result.x) == min(seen)


def test_maxiter_limits_the_steps_but_not_the_verdict():
    result = minimize(rosen, [-1.2, 1.0], jac=rosen_der, maxiter=3)
    assert (result.status, result.nit) == (Status.BUDGET, 3) and "maxiter" in result.message
    assert minimize(rosen, [1.0, 1.0], jac=rosen_der, maxiter=0).success
    assert not minimize(wells, [0.0], jac=wells_gradient, maxiter=0).success


def test_callbacks_work_in_both_conventions_and_may_stop_the_run():
    values = []

    def stop_at_the_third(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) == 3:
            raise StopIteration

    result = minimize(rosen, [-1.2, 1.0], jac=rosen_der, callback=stop_at_the_third)
    assert (result.success, result.status, result.nit, result.fun) == (False, 99, 3, values[-1])
    assert minimize(rosen, [-1.2, 1.0], jac=rosen_der, callback=lambda x: x.fill(np.nan)).success


@pytest.mark.parametrize("kind", [KeyboardInterrupt, ZeroDivisionError, StopIteration])
@pytest.mark.parametrize("jac", [None, rosen_der])
def test_an_exception_passes_through_and_carries_the_best_point(jac, kind):
    error, calls = kind("mine"), []

    def failing(x):
        calls.append(x)
        if len(calls) == 35:
            raise error
        return rosen(x)

    with pytest.raises(kind) as caught:
        minimize(failing, [-1.2, 1.0], jac=jac)
    assert caught.value is error and error.args == ("mine",)
    partial = error.unsaddle_result
    assert not partial.success and partial.fun == rosen(partial.x) < rosen([-1.2, 1.0])


@pytest.mark.parametrize("jac", [False, True])
@pytest.mark.parametrize("size", [3, 30])
def test_no_step_or_probe_is_longer_than_max_step(size, jac):
    iterate, longest = [np.zeros(size)], [0.0]

    def sphere_of_minima(x):
        longest[0] = max(longest[0], np.linalg.norm(x - iterate[0]))
        return ((x @ x - 1) ** 2, 4 * (x @ x - 1) * x) if jac else (x @ x - 1) ** 2

    result = minimize(
        sphere_of_minima, iterate[0], jac=jac, options={"max_step": 0.05}, callback=lambda x: iterate.insert(0, x)
    )
    assert result.success and result.fun < 1e-9
    assert 0.04 < longest[0] <= 0.05 * (1 + 1e-3)


def test_progress_goes_to_standard_error_only_when_asked(capsys):
    minimize(wells, [0.0])
    assert capsys.readouterr() == ("", "")
    minimize(wells, [0.0], progress=True)
    classify(wells, [0.0], progress=True)
    out, err = capsys.readouterr()
    assert not out and "steps" in err and "evaluations" in err


SLIPS = {
    "a missing term": lambda gradient, x: gradient + 4,
    "a wrong sign": lambda gradient, x: -gradient,
    "a missing factor": lambda gradient, x: gradient / 2,
    "a forgotten entry": lambda gradient, x: 0,
    "a small offset": lambda gradient, x: gradient + 1e-3,
}


@pytest.mark.parametrize("size", [2, 300])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_wrong_gradient_is_named_by_its_component(slip, size):
    target = np.linspace(1, 2, size)

    def jac(x):
        gradient = 2 * (x - target)
        gradient[1] = SLIPS[slip](gradient[1], x)
        return gradient

    result = minimize(lambda x: ((x - target) ** 2).sum(), np.zeros(size), jac=jac)
    if result.success and slip == "a missing factor" and size > 2:
        np.testing.assert_allclose(result.x, target, atol=1e-4)  # one entry in 300 that moves no stationary point
    else:
        assert result.status == Status.BAD_DERIVATIVES and "component 1 " in result.message, result


def test_a_gradient_that_is_always_zero_certifies_nothing():
    for size in (2, 100):
        assert minimize(wells, np.full(size, 0.5), jac=np.zeros_like).status == Status.BAD_DERIVATIVES
        assert classify(wells, np.full(size, 0.5), jac=np.zeros_like).kind == "undecided"


@pytest.mark.parametrize("size", [2, 60])
@pytest.mark.parametrize("wrong", [1.0, 0.0, np.nan])
def test_wrong_second_derivatives_give_way_to_differences(wrong, size):
    for second in ({"hess": lambda x: wrong * np.eye(size)}, {"hessp": lambda x, v: wrong * v}):
        certificate = classify(wells, np.zeros(size), jac=wells_gradient, **second)
        assert certificate.kind == "maximum" and certificate.lambda_min == pytest.approx(-4, rel=1e-4)
        assert minimize(wells, np.zeros(size), jac=wells_gradient, **second).fun < 1e-9


def test_a_reused_gradient_buffer_and_an_edited_argument_do_no_harm():
    buffer = np.empty(2)

    def careless(x):
        value, buffer[:] = rosen(x), rosen_der(x)
        x *= 0
        return value, buffer

    np.testing.assert_allclose(minimize(careless, [-1.2, 1.0], jac=True).x, 1, atol=1e-4)


def noisy_wells(in_value, in_gradient, seed=0):
    rng = np.random.default_rng(seed)
    return (
        lambda x: 1 + wells(x) + in_value * rng.standard_normal(),
        lambda x: wells_gradient(x) + in_gradient * rng.standard_normal(len(x)),
    )


@pytest.mark.parametrize("door", [minimize, classify])
@pytest.mark.parametrize(("in_value", "in_gradient", "with_jac"), [(0.01, 0, False), (0.01, 0, True), (0, 0.1, True)])
def test_large_undeclared_noise_is_an_error_that_names_the_remedies(in_value, in_gradient, with_jac, door):
    fun, jac = noisy_wells(in_value, in_gradient)
    with pytest.raises(ValueError, match=r"not deterministic.*f_noise.*noisy-sgd"):
        door(fun, [0.3, 2.0], jac=jac if with_jac else None)


@pytest.mark.parametrize("size", [2, 30])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("in_value", "in_gradient", "with_jac", "declared"),
    [
        (1e-14, 1e-14, True, False),
        (1e-9, 1e-7, True, False),
        (1e-10, 0, False, False),
        (1e-4, 0, True, True),
        (1e-6, 0, False, True),
        (0, 1e-3, True, True),
        (1e-4, 1e-3, True, True),
    ],
)
def test_slight_or_declared_noise_is_worked_with(in_value, in_gradient, with_jac, declared, seed, size):
    fun, jac = noisy_wells(in_value, in_gradient, seed)
    options = {"f_noise": in_value, "g_noise": in_gradient} if declared else None
    result = minimize(fun, np.zeros(size), jac=jac if with_jac else None, options=options)
    assert result.success, result
    assert wells(result.x) < 1e-8 + 30 * in_value + 3 * size * in_gradient**2


@pytest.mark.parametrize("digits", [4, 6, 9])
def test_rounded_output_is_minimized_to_its_last_digit(digits):
    result = minimize(lambda x: round(wells(x - 0.3), digits), [0.3, 0.3])
    assert result.success and wells(result.x - 0.3) < 20 * 10.0**-digits


@pytest.mark.parametrize(
    "bounds",
    [
        [(0, 1), (None, 1), (0, np.inf)],
        np.array([[0, 1], [-np.inf, 1], [0, np.inf]]),
        Bounds([0, -np.inf, 0], [1, 1, np.inf]),
        ([0, None, 0], [1, 1, None]),
        zip([0, None, 0], [1, 1, None], strict=True),
    ],
)
def test_bounds_may_be_written_in_any_usual_way(bounds):
    result = minimize(lambda x: ((x - [-1, 2, 3]) ** 2).sum(), np.full(3, 0.5), bounds=bounds)
    np.testing.assert_allclose(result.x, [0, 1, 3], atol=1e-6)
    assert result.active.tolist() == [-1, 1, 0] and "hess_inv" not in result


def test_bounds_may_mirror_the_variables():
    def fun(p):
        return (p["w"] ** 2).sum() + (p["s"] + 1) ** 2 + (p["free"] - 4) ** 2

    x0 = {"w": np.full((2, 2), 3.0), "s": 1.0, "free": 0.0}
    result = minimize(fun, x0, bounds={"w": (np.array([[1, 2], [-1, -1]]), None), "s": Bounds(0, 5)})
    np.testing.assert_allclose(result.x["w"], [[1, 2], [0, 0]], atol=1e-6)
    assert (result.x["s"], result.active["s"], result.x["free"]) == (0, -1, pytest.approx(4))
    listed = minimize(lambda p: p[0].sum() - p[1].sum(), [np.zeros(3), np.zeros(2)], bounds=[(-1, 1), (0, 2)])
    assert listed.fun == -7


def test_variables_that_are_all_fixed_are_their_own_minimum():
    result = minimize(wells, [0.0, 3.0], bounds=[(0, 0), (2, 2)])
    assert result.success and result.fun == 10


@pytest.mark.parametrize("way", WAYS)
def test_rows_stay_on_their_spheres(way):
    def repulsion(xp, x):
        first, second = np.triu_indices(4, 1)
        return (1 / xp.sqrt(((x[first] - x[second]) ** 2).sum(1))).sum()

    square = [[2, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]
    result = minimize_by(way, repulsion, square, manifold=unsaddle.Sphere())
    assert result.success and result.escapes and result.fun == pytest.approx(6 / (8 / 3) ** 0.5)
    np.testing.assert_allclose(np.linalg.norm(np.asarray(result.x), axis=1), 1)


def nested(depth):
    return [np.zeros(1)] if depth == 0 else [nested(depth - 1)]


BAD_INPUT = [
    ({"x0": []}, ValueError, "empty"),
    ({"x0": [1.0, np.nan]}, ValueError, r"x\[1\] is not finite"),
    ({"x0": [np.inf, 1], "bounds": (0, 1)}, ValueError, r"x\[0\] is not finite"),
    ({"x0": [1j, 0]}, TypeError, "complex"),
    ({"x0": ["1", "2"]}, TypeError, "numbers"),
    ({"x0": None}, TypeError, "numbers"),
    ({"x0": [[1, 2], [3]]}, ValueError, "ragged"),
    ({"x0": nested(40)}, ValueError, "nested"),
    ({"fun": "x**2"}, TypeError, "fun must be a function"),
    ({"fun": lambda x: x**2}, ValueError, r"scalar, got shape \(2,\)"),
    ({"fun": lambda x: None}, TypeError, "NoneType"),
    ({"fun": lambda x: 1j}, TypeError, "complex"),
    ({"fun": lambda x: (x @ x, x)}, TypeError, "jac=True"),
    ({"fun": lambda x: np.nan}, ValueError, "value is NaN at x0"),
    ({"fun": lambda x: np.inf}, ValueError, "value is inf at x0"),
    ({"jac": True}, TypeError, r"\(value, gradient\)"),
    ({"jac": lambda x: np.zeros(3)}, ValueError, r"shape \(3,\)"),
    ({"jac": lambda x: [0, np.nan]}, ValueError, r"gradient is NaN in x\[1\]"),
    ({"jac": "exact"}, TypeError, "jac"),
    ({"hess": lambda x: np.eye(3)}, ValueError, "hess returned shape"),
    ({"method": "BFGS"}, ValueError, "unknown method 'bfgs'.*auto"),
    ({"options": {"maxstep": 1}}, ValueError, "did you mean 'max_step'"),
    ({"options": {"maxiter": 1}}, ValueError, "keyword"),
    ({"options": {"failure_probability": 1}}, ValueError, "failure_probability"),
    ({"options": {"f_noise": -1}}, ValueError, "f_noise"),
    ({"gtol": "small"}, TypeError, "gtol"),
    ({"maxiter": 2.5}, ValueError, "maxiter"),
    ({"maxfev": 0}, ValueError, "maxfev"),
    ({"x_scale": [1, 0]}, ValueError, "x_scale"),
    ({"rng": -1}, ValueError, "rng"),
    ({"callback": 3}, TypeError, "callback"),
    ({"bounds": [(0, 1)] * 3}, ValueError, "each of the 2 variables"),
    ({"bounds": [(0, 1), (2, 1)]}, ValueError, r"x\[1\] allow no value"),
    ({"bounds": [(0, 1), (np.nan, 1)]}, ValueError, r"x\[1\] allow no value"),
    ({"bounds": (np.zeros(2), np.ones(2))}, ValueError, "could be two pairs"),
    ({"bounds": "positive"}, TypeError, "bounds"),
    ({"x0": {"a": 1.0}, "bounds": {"b": (0, 1)}}, ValueError, "keys"),
    ({"bounds": (0, 1), "manifold": unsaddle.Sphere()}, ValueError, "cannot be combined"),
    ({"manifold": "sphere"}, TypeError, "Sphere"),
    ({"x0": [0, 0], "manifold": unsaddle.Sphere()}, ValueError, "length zero"),
]


@pytest.mark.parametrize(("change", "error", "cause"), BAD_INPUT)
def test_bad_input_is_an_error_that_names_the_cause(change, error, cause):
    with pytest.raises(error, match=cause):
        minimize(**{"fun": wells, "x0": [0.5, 0.5]} | change)


def test_classify_refuses_a_point_outside_its_domain():
    with pytest.raises(ValueError, match=r"outside the bounds in x\[1\]"):
        classify(wells, [0.5, 2.0], bounds=(0, 1))


def test_a_soft_well_is_found_beside_3000_stiff_variables():
    weights = 1e8 * np.linspace(1, 3, 3000)

    def fun(x):
        return weights @ x[1:] ** 2 - x[0] ** 2 + x[0] ** 4, np.r_[4 * x[0] ** 3 - 2 * x[0], 2 * weights * x[1:]]

    assert classify(fun, np.zeros(3001), jac=True).kind == "saddle"
    result = minimize(fun, np.zeros(3001), jac=True)
    assert result.success and result.fun == pytest.approx(-0.25)


@pytest.mark.parametrize("size", [3, 30])
def test_a_slope_that_a_negligible_step_cancels_holds_no_variable(size):
    def fun(x):
        a, b, rest = x[0], x[1], x[2:] - 1
        slopes = [1e-5 + 2 * a - 3 * b + 4 * a**3, 2 * b - 3 * a + 4 * b**3]
        return 1e-5 * a + a * a - 3 * a * b + b * b + a**4 + b**4 + rest @ rest, np.r_[slopes, 2 * rest]

    result = minimize(fun, np.r_[0, 0, np.ones(size - 2)], jac=True, bounds=(0, None))
    assert result.success and result.fun == pytest.approx(-0.125, abs=1e-4)


def test_a_certified_point_meets_the_same_loose_gtol_without_a_step():
    problem = problems.phase_retrieval(60)
    first = minimize(problem.value_and_grad, problem.x0, jac=True, gtol=1e-3)
    assert minimize(problem.value_and_grad, first.x, jac=True, gtol=1e-3, maxiter=0).success


def test_a_small_factor_is_not_taken_for_a_unit():
    problem = problems.matrix_factorization(8400, 100, 4)
    start = 0.01 * np.random.default_rng(0).standard_normal(problem.x0.size)
    result = minimize(problem.value_and_grad, start, jac=True)
    assert result.fun == pytest.approx(problem.minimum) and result.nfev < 150


def test_features_of_uneven_size_cost_little_more_than_even_ones():
    rng = np.random.default_rng(0)
    design, target = rng.standard_normal((1200, 300)), rng.standard_normal(1200)

    def cost(features):
        return minimize(
            lambda w: (((misfit := features @ w - target) @ misfit) / 2, misfit @ features), np.zeros(300), jac=True
        ).nfev

    assert cost(design * np.exp(0.7 * rng.standard_normal(300))) < 4 * cost(design)


def test_a_straight_valley_is_not_followed_far_out():
    problem = problems.xy_model(32, rng=3)
    result = minimize(problem.value_and_grad, problem.x0, jac=True, rng=2)
    assert result.success and len(result.escapes) == 1 and abs(result.x).max() < 30


@pytest.mark.parametrize("factor", [1e-10, 1.0, 1e10])
def test_a_quartic_minimum_at_zero_is_not_chased_to_the_end_of_the_float_range(factor):
    units = np.array([1e3, 1e-2, 1.0])
    result = minimize(lambda x: factor * ((z := x * units)[0] ** 4 + z[1] ** 2 + z[2] ** 4), 1 / units, maxfev=8000)
    assert result.success and abs(result.x * units).max() < 1e-3


@pytest.mark.parametrize("with_jac", [True, False])
@pytest.mark.parametrize("unit", [1.0, 0.1])
@pytest.mark.parametrize("curvature", [-0.1, -0.03, -0.003])
def test_a_well_that_float32_hides_is_no_minimum(curvature, unit, with_jac):
    def fun(p):
        x, y = np.float64(p) * [1, unit]
        value = np.float32(1000 + x * x / 2 + curvature * y * y / 2 + y**4)
        return (value, np.float32([x, unit * (4 * y**3 + curvature * y)])) if with_jac else value

    result = minimize(fun, np.zeros(2, "f4"), jac=with_jac)
    assert not result.success or 12 * (unit * result.x[1]) ** 2 + curvature > 0


@pytest.mark.parametrize("size", [300, 600])
def test_a_saddle_among_many_float32_variables_in_odd_units_is_left(size):
    rng = np.random.default_rng(1)
    units, centre = 10 ** rng.uniform(-3, 3, size), 100 * rng.standard_normal(size)
    curvatures = np.r_[-0.03, 10 ** rng.uniform(-2, 0, size - 1)]

    def fun(x):
        z = dct(x * units - centre, norm="ortho")
        slopes = units * idct(curvatures * z + z**3, norm="ortho")
        return np.float32(curvatures @ z**2 / 2 + (z**4).sum() / 4), slopes.astype("f4")

    result = minimize(fun, (centre / units).astype("f4"), jac=True)
    assert result.fun == pytest.approx(-(0.03**2) / 4, rel=0.05) and (result.success or size > 500)


@pytest.mark.parametrize("problem", [problems.thomson(10), problems.multidimensional_scaling(40)], ids=str)
def test_flat_directions_need_no_second_look_without_a_gradient(problem):
    start = problem.x0 + np.random.default_rng(0).standard_normal(problem.x0.size)
    result = minimize(problem.fun, start)
    assert result.success and result.certificate.degenerate and result.certificate.nfev < 120 * start.size


def test_the_hessian_from_values_alone_has_six_digits():
    result = minimize(rosen, np.zeros(6))
    np.testing.assert_allclose(result.hess_inv @ rosen_hess(result.x), np.eye(6), atol=1e-4)
    assert result.certificate.lambda_max == pytest.approx(np.linalg.eigvalsh(rosen_hess(result.x))[-1], rel=1e-6)


@pytest.mark.parametrize(
    "build", [lambda: problems.phi4((500, 500), stiffness=0.05), lambda: problems.matrix_factorization(200_000, 5, 2)]
)
def test_memory_stays_within_sixty_vectors(build):
    problem = build()
    tracemalloc.start()
    try:
        result = minimize(problem.value_and_grad, problem.x0, jac=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.success and peak < 60 * problem.x0.nbytes


def test_importing_loads_no_optional_dependency():
    heavy = ("torch", "jax", "ase", "matplotlib", "numba", "joblib", "tqdm", "scipy.stats")
    code = f"import sys, unsaddle; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("module", [unsaddle._minimize, unsaddle._classify])
def test_the_docstring_examples_hold(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("method", ["auto", "gd", "sgd"])
def test_an_exception_in_the_first_call_passes_through_a_recorded_run(method):
    def broken(x):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        unsaddle.minimize(broken, [1.0], jac=broken, method=method, options={"record": True})


@pytest.mark.parametrize("seed", range(6))
def test_a_tiny_float32_variance_is_not_taken_for_a_kink(seed):
    rng, variance, returns = np.random.default_rng(seed), 1e-4, []
    for _ in range(400):
        returns.append(rng.normal() * variance**0.5)
        variance = 2e-6 + 0.1 * returns[-1] ** 2 + 0.87 * variance

    def garch(p):
        def step(variance, error):
            return p[1] + p[2] * error**2 + p[3] * variance, jnp.log(variance) + error**2 / variance

        return jax.lax.scan(step, data.var(), data - p[0])[1].sum() / 2

    data, bounds = jnp.array(returns), [(None, None), (1e-12, None), (0, 1), (0, 1)]
    result = unsaddle.minimize(garch, jnp.array([0, 1e-5, 0.05, 0.9]), bounds=bounds)
    assert result.success, result


@pytest.mark.parametrize("seed", range(3))
def test_a_large_unit_is_remembered_from_one_saddle_to_the_next(seed):
    first, second = np.triu_indices(16, 1)
    units = np.r_[np.ones(31), 1e-6]

    def packing(xp, x):
        centres = (x * xp.asarray(units)).reshape(-1, 2)
        return ((0.34 - xp.sqrt(((centres[first] - centres[second]) ** 2).sum(1) + 1e-12)).clip(min=0) ** 2).sum()

    x0, bounds = np.random.default_rng(1).random(32) / units, Bounds(0, 1 / units)
    assert minimize_by("jac", packing, x0, bounds=bounds, rng=seed, maxfev=1500).success


@pytest.mark.parametrize("seed", [2, 4])
def test_a_float32_fit_leaves_the_inflection_at_zero_skew(seed):
    data = torch.tensor(np.random.default_rng(seed).normal(size=100))

    def skew_normal(p):
        z = (data.to(p.dtype) - p[0]) / p[1].exp()
        return (p[1] + z * z / 2 - torch.special.log_ndtr(p[2] * z)).sum()

    single, double = (minimize(skew_normal, torch.zeros(3, dtype=dtype)) for dtype in (torch.float32, torch.float64))
    assert single.success and single.fun == pytest.approx(double.fun, abs=5e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_stiff_float32_minimum_beside_quartic_variables_is_no_plateau(seed):
    rng = np.random.default_rng(seed)
    matrix = torch.tensor(rng.normal(size=(12, 4))).float()
    x0 = torch.tensor(rng.normal(size=4)).float()
    result = minimize(lambda w: (matrix @ w**2 - 1e4 * matrix[:, 0]).square().sum(), x0)
    assert result.success and abs(float(result.x[0])) == pytest.approx(100, rel=1e-4)


@pytest.mark.parametrize(("size", "highest"), [(300, 100), (300, 120), (3000, 95)])
def test_a_start_high_on_a_wall_does_not_make_later_progress_look_like_a_stall(size, highest):
    result = minimize(lambda x: ((np.exp(x) - x).sum(), np.exp(x) - 1), np.linspace(0, highest, size), jac=True)
    assert result.success and abs(result.x).max() < 1e-4 and result.nfev < 10_000


@pytest.mark.parametrize(("factor", "stiffness"), [(1, 1), (1e-50, 1), (1e50, 1), (1, 1e8)])
def test_long_vectors_converge_beyond_the_range_and_digits_of_single_precision(factor, stiffness):
    size = 2500
    rng = np.random.default_rng(0)
    target, curvatures = rng.normal(size=size), factor * rng.uniform(1, 4, size) * stiffness ** (np.arange(size) % 2)

    def rotated_bowl(x):
        modes = dct(x - target, norm="ortho")
        return 0.5 * (curvatures * modes) @ modes, idct(curvatures * modes, norm="ortho")

    result = minimize(rotated_bowl, np.zeros(size), jac=True)
    assert result.success and result.x == pytest.approx(target, abs=1e-3) and result.nit < 400


def test_a_very_deep_minimum_is_not_called_unbounded():
    result = minimize(lambda x: -np.exp(x).sum(), [0.5, 0.7], bounds=(0, 300))
    assert result.success and result.x.tolist() == [300, 300]


def test_variables_that_are_all_fixed_may_have_very_uneven_slopes():
    result = minimize(lambda x: (x @ [1e6, 1, 1e-3], np.array([1e6, 1, 1e-3])), np.ones(3), jac=True, bounds=(1, 1))
    assert result.success and result.x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("seed", [3, 4, 6])
def test_slopes_of_float32_variables_in_large_units_are_not_taken_for_noise(seed):
    rng = np.random.default_rng(seed)
    units = np.float32(10.0 ** rng.integers(-6, 7, 250))

    def bowl(x):
        z = x / units
        return (z**4 + z**2).sum(), (4 * z**3 + 2 * z) / units

    result = minimize(bowl, np.float32(rng.normal(size=250) * units), jac=True)
    assert result.success and result.fun < 1e-2


@pytest.mark.parametrize("size", [30, 200])
@pytest.mark.parametrize("seed", range(3))
def test_a_corner_that_only_one_pair_of_many_variables_can_leave_is_a_saddle(seed, size):
    rng = np.random.default_rng(seed)
    matrix, (first, second) = rng.random((size, size)), rng.choice(size, 2, replace=False)
    matrix += matrix.T
    matrix[first, second] = matrix[second, first] = -1.3 * np.sqrt(matrix[first, first] * matrix[second, second])
    verdict = unsaddle.classify(lambda x: (x @ matrix @ x, 2 * matrix @ x), np.zeros(size), jac=True, bounds=(0, 1))
    assert verdict.kind == "saddle" and verdict.direction @ matrix @ verdict.direction < 0
