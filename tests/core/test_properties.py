"""What must hold for every problem: units do not matter, the box is never left, and success is true."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize as scipy_minimize
from scipy.stats import ortho_group

import unsaddle
from benchmarks.inflections import crowded_outcome, outcome
from benchmarks.peers import verdict
from benchmarks.suite import SUITE

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)
seeds = st.integers(0, 10**6)

# Each variable has a term x² or x⁴ with a sign, or x³; the verdict at 0 follows from the terms.
TERMS = [(1, 2), (-1, 2), (1, 4), (-1, 4), (1, 3)]


def separable(terms):
    signs, powers = np.transpose(terms)
    if (powers % 2 == 0).all() and abs(signs.sum()) == len(terms):
        kind = "minimum" if signs[0] > 0 else "maximum"
    else:
        kind = "saddle"
    return lambda x: (signs @ x**powers, signs * powers * x ** (powers - 1)), kind


@quick
@given(
    terms=st.lists(st.sampled_from(TERMS), min_size=1, max_size=4),
    factor=st.sampled_from([1e-10, 1.0, 1e10]),
    constant=st.sampled_from([0.0, -3.0, 1e3]),
    change=st.sampled_from(["none", "shift", "units", "permute", "rotate"]),
    with_gradient=st.booleans(),
    seed=seeds,
)
def test_changing_coordinates_changes_no_verdict(terms, factor, constant, change, with_gradient, seed):
    rng, size = np.random.default_rng(seed), len(terms)
    original, kind = separable(terms)
    centre, matrix = rng.uniform(-5, 5, size) * (change == "shift"), np.eye(size)
    if change == "units":
        matrix[0, 0] = rng.choice([1e-6, 1e6])
    elif change == "permute":
        matrix = rng.permutation(matrix)
    elif change == "rotate" and size > 1:
        matrix = ortho_group.rvs(size, random_state=rng)

    def changed(z):
        value, gradient = original(matrix @ (z - centre))
        return factor * (value + constant), factor * gradient @ matrix

    fun = changed if with_gradient else lambda z: changed(z)[0]
    found = unsaddle.classify(fun, centre, jac=with_gradient).kind
    # From values alone, a term in tiny units under a constant looks just like a well that rounding has filled.
    hidden = matrix[0, 0] == 1e-6 and constant and not with_gradient
    assert found == kind or (hidden and found in ("undecided", "maximum"))


def random_quartic(rng, size):
    square = rng.standard_normal((size, size)) * (rng.random((size, size)) < rng.choice([2 / size, 1]))
    matrix = (square + square.T) / 2 + rng.choice([0, 1]) * np.eye(size)
    linear = rng.standard_normal(size) * (rng.random(size) < rng.choice([0, 0.5]))
    return (
        lambda x: (x @ matrix @ x / 2 + linear @ x + (x**4).sum() / 4, matrix @ x + linear + x**3),
        lambda x: matrix + np.diag(3 * x**2),
    )


@quick
@given(size=st.sampled_from([1, 2, 5, 12, 30, 70]), seed=seeds)
def test_success_agrees_with_the_dense_hessian(size, seed):
    fun, hessian = random_quartic(np.random.default_rng(seed), size)
    result = unsaddle.minimize(fun, np.zeros(size), jac=True)
    eigenvalues = np.linalg.eigvalsh(hessian(result.x))
    assert result.success and abs(fun(result.x)[1]).max() <= 1e-5
    assert eigenvalues[0] >= -1e-4 * eigenvalues[-1]
    assert result.certificate.lower_bound - 1e-9 <= eigenvalues[0] <= result.certificate.lambda_min + 1e-5


@quick
@given(size=st.sampled_from([1, 2, 5, 12, 30]), with_gradient=st.booleans(), seed=seeds)
@example(size=30, with_gradient=False, seed=66891)  # the first way down leans on boxes of 2e-7
def test_no_call_leaves_the_box_and_nothing_nearby_is_lower(size, with_gradient, seed):
    rng = np.random.default_rng(seed)
    fun = random_quartic(rng, size)[0]
    boxes = np.array([(-np.inf, np.inf), (0, np.inf), (-np.inf, 0), (0, 0.3), (0, 0), (-1e-7, 1e-7), (-0.5, 0.5)])
    lower, upper = boxes[rng.integers(len(boxes), size=size)].T

    def guarded(x):
        assert (lower <= x).all() and (x <= upper).all()
        return fun(x) if with_gradient else fun(x)[0]

    result = unsaddle.minimize(guarded, np.zeros(size), jac=with_gradient, bounds=np.transpose([lower, upper]))
    assert result.success, result
    near = np.transpose([np.maximum(lower, result.x - 1e-3), np.minimum(upper, result.x + 1e-3)])
    for _ in range(3):
        start = rng.uniform(*near.T)
        found = scipy_minimize(fun, start, jac=True, bounds=near, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-12})
        assert found.fun >= result.fun - 1e-9 * max(1, abs(result.fun))


@pytest.mark.parametrize("change", ["tiny", "huge", "large units", "small units", "both"])
@pytest.mark.parametrize("problem", [case.problem for case in SUITE[:9]], ids=lambda problem: problem.name)
def test_benchmark_problems_end_on_a_minimum_in_any_units(problem, change):
    factor = {"tiny": 1e-10, "huge": 1e10}.get(change, 1.0)
    ends = {"large units": (1, 1e6), "small units": (1e-6, 1), "both": (1e-3, 1e3)}.get(change, (1, 1))
    units = np.random.default_rng(7).permutation(np.geomspace(*ends, problem.x0.size))

    def changed(z):
        value, gradient = problem.value_and_grad(z * units)
        return factor * value, factor * gradient * units

    result = unsaddle.minimize(changed, problem.x0 / units, jac=True)
    x = result.x * units
    if problem.name.startswith("Thomson"):  # only directions count, and the judge's steps need vectors of usual length
        x = (x.reshape(-1, 3) / np.linalg.norm(x.reshape(-1, 3), axis=1, keepdims=True)).ravel()
    assert result.success and verdict(problem.value_and_grad, x) == "minimum"


@quick
@given(size=st.sampled_from([2, 5, 15, 30, 60, 250]), start=st.sampled_from([0, 1e-6, 1e-3, 0.1, 0.6]), seed=seeds)
def test_an_inflection_is_left_from_its_convex_side_in_any_direction(size, start, seed):
    rng = np.random.default_rng(seed)
    weights, cubic = np.geomspace(10 ** -rng.uniform(0, 2.5), 4, size - 1), 10 ** rng.uniform(-1, 1)
    normal = rng.standard_normal(size) * rng.integers(2) + np.eye(size)[0]

    def reflect(x):
        return x - 2 * normal * (normal @ x) / (normal @ normal)

    def fun(x):
        t, rest = reflect(x)[0], reflect(x)[1:]
        value = cubic * (t**3 + t**4) + weights @ rest**2 + (rest**4).sum() / 10
        return value, reflect(np.r_[cubic * (3 * t**2 + 4 * t**3), 2 * weights * rest + 0.4 * rest**3])

    result = unsaddle.minimize(fun, reflect(np.r_[start, rng.standard_normal(size - 1)]), jac=True)
    assert result.success and result.fun == pytest.approx(-cubic * 27 / 256)


@pytest.mark.parametrize("seed", range(8))
def test_a_mixture_in_odd_units_loses_no_component(seed):
    problem = unsaddle.problems.gaussian_mixture(4, 3, rng=seed)
    units = np.random.default_rng(seed).permutation(np.geomspace(1e-3, 1e3, 12))
    result = unsaddle.minimize(
        lambda z: problem.fun(z * units), problem.x0, jac=lambda z: problem.jac(z * units) * units
    )
    assert result.success and not result.certificate.degenerate


@pytest.mark.parametrize(
    ("size", "seed"), [(30, 58), (30, 75), (30, 98), (30, 837), (60, 19), (60, 21), (250, 236), (250, 992)]
)
def test_an_inflection_is_left_where_stretched_coordinates_make_it_look_ordinary(size, seed):
    assert outcome(size, np.random.default_rng([size, seed])) == "minimum"


@pytest.mark.parametrize(
    ("size", "seed"),
    [(30, 130), (30, 174), (30, 245), (60, 225), (60, 517), (100, 42), (100, 367), (100, 1164), (300, 27), (300, 82)],
)
def test_an_inflection_is_left_among_directions_as_soft_as_it_is(size, seed):
    assert crowded_outcome(size, np.random.default_rng([size, seed])) == "minimum"


@quick
@given(st.integers(2, 7), st.sampled_from([3, 5]), seeds)
def test_an_inflection_is_found_beside_a_sphere_of_minima_in_a_few_variables(width, power, seed):
    rng = np.random.default_rng(seed)
    rotation = ortho_group.rvs(width + 1, random_state=rng)

    def fun(x):
        t, rest = np.split(rotation @ x, [1])
        excess, slope = rest @ rest - 1, power * t ** (power - 1) + (power + 1) * t**power
        return excess**2 + t[0] ** power + t[0] ** (power + 1), np.r_[slope, 4 * excess * rest] @ rotation

    result = unsaddle.minimize(fun, np.r_[0, rng.uniform(0.5, 1, width)] @ rotation, jac=True)
    assert result.success and result.fun == pytest.approx(-(power**power) / (power + 1) ** (power + 1))
