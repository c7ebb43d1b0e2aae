"""Contracts that every problem of the gallery meets."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsaddle import problems

BUILDERS = [getattr(problems, name) for name in problems.__all__ if name != "Problem"]
GALLERY = [build() for build in BUILDERS] + [
    problems.quadratic_saddle([2, 0, 1]),
    problems.octopus(1),
    problems.tensor_decomposition(4, objective="reconstruction"),
    problems.gaussian_mixture(3, 2),
    problems.phi4((3, 4, 5), stiffness=0.4),
    problems.phi4((7,)),
    problems.xy_model(2),
    problems.buckling_beam(1),
    problems.variational_circuit(3, 3),
    problems.tanh_network(1, 1, 1, weight=0.1),
    problems.matrix_factorization(5, 9, 4, decay=3.0),
]


def each(condition=lambda problem: True):
    return pytest.mark.parametrize("problem", list(filter(condition, GALLERY)), ids=lambda problem: problem.name)


@each()
@settings(derandomize=True, deadline=None, max_examples=5)
@given(seed=st.integers(0, 10**6))
def test_gradient_matches_differences(problem, seed):
    offset, direction = np.random.default_rng(seed).standard_normal((2, *problem.x0.shape))
    x, step = problem.x0 + 0.1 * offset, 1e-6 * direction
    gradient = problem.jac(x)
    difference = (problem.fun(x + step) - problem.fun(x - step)) / 2
    assert gradient.shape == x.shape
    assert abs(difference - np.vdot(gradient, step)) <= 1e-6 * np.abs(gradient * step).sum()


@each()
def test_fused_call_agrees_and_leaves_its_argument_alone(problem):
    x = problem.x0 + 0.1
    x.flags.writeable = False
    value, gradient = problem.value_and_grad(x)
    assert isinstance(value, float)
    assert value == problem.fun(x)
    np.testing.assert_array_equal(gradient, problem.jac(x))
    assert problem.x0.dtype == np.float64
    assert problem.x0.ndim == 1 + problem.on_sphere


@each(lambda problem: problem.vectorized)
def test_batches_agree_with_single_points(problem):
    points = problem.x0 + np.random.default_rng(0).standard_normal((2, 3, *problem.x0.shape))
    for function in filter(None, (problem.fun, problem.jac, problem.error)):
        expected = np.array([[function(x) for x in row] for row in points])
        np.testing.assert_allclose(function(points), expected, rtol=1e-11, strict=True)


@each(lambda problem: problem.minimizer is not None)
def test_minimizer_attains_the_minimum(problem):
    assert problem.fun(problem.minimizer) == pytest.approx(problem.minimum, abs=1e-11)
    np.testing.assert_allclose(problem.jac(problem.minimizer), 0, atol=1e-11)
    for offset in np.random.default_rng(0).standard_normal((20, *problem.x0.shape)):
        assert problem.fun(problem.minimizer + 0.01 * offset) >= problem.minimum


@pytest.mark.parametrize("build", BUILDERS)
def test_same_arguments_give_the_same_problem(build):
    first, second = build(), build()
    assert first.fun(first.x0 + 0.1) == second.fun(second.x0 + 0.1)


def test_the_seed_changes_the_data():
    assert problems.phase_retrieval(rng=1).fun(np.ones(20)) != problems.phase_retrieval(rng=2).fun(np.ones(20))


def test_problem_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        problems.spiky().name = "other"


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: problems.lennard_jones(1), ValueError, "atoms"),
        (lambda: problems.octopus(2.5), TypeError, "d must be an integer"),
        (lambda: problems.octopus(L=0.5), ValueError, "gamma <= L"),
        (lambda: problems.quadratic_saddle([]), ValueError, "curvatures"),
        (lambda: problems.symmetric_factorization(2, 3), ValueError, "d must be at least 3"),
        (lambda: problems.symmetric_factorization(condition=0.5), ValueError, "condition"),
        (lambda: problems.matrix_completion(per_row=50), ValueError, "per_row must be at most columns"),
        (lambda: problems.matrix_factorization(decay=-1), ValueError, "decay"),
        (lambda: problems.autoencoder(decay=np.nan), ValueError, "decay"),
        (lambda: problems.morse(stiffness=0), ValueError, "stiffness"),
        (lambda: problems.xy_model(frustration=20), ValueError, "frustration"),
        (lambda: problems.phi4((3, 0)), ValueError, r"shape\[1\]"),
        (lambda: problems.variational_circuit(40), ValueError, "at most 20"),
        (lambda: problems.tensor_decomposition(objective="other"), ValueError, "objective"),
        (lambda: problems.tensor_decomposition(oracle="other"), ValueError, "oracle"),
    ],
)
def test_bad_arguments_are_named(build, error, cause):
    with pytest.raises(error, match=cause):
        build()


@each(lambda problem: not problem.vectorized)
def test_a_list_is_a_point_and_another_shape_is_refused(problem):
    x = problem.x0 + 0.1
    assert problem.fun(x.tolist()) == problem.fun(x)
    for function in (problem.fun, problem.jac, problem.value_and_grad):
        with pytest.raises(ValueError, match="takes points of shape"):
            function(np.concatenate([x, x]))


def test_a_grid_is_not_taken_for_a_flat_field():
    with pytest.raises(ValueError, match=r"shape \(4,\), got \(2, 2\)"):
        problems.phi4((2, 2)).fun(np.ones((2, 2)))
