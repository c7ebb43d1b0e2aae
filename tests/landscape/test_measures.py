import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unsaddle import Sphere, landscape, minimize, problems

SPIKY = problems.spiky()
GRID = np.linspace(-5, 5, 1000)[:, None]


@pytest.mark.parametrize(("h", "minima", "c"), [(0, 15, None), (0.075, 15, None), (0.3, 1, 0.94), (0.9, 1, 0.93)])
def test_smoothing_makes_the_spiky_function_one_point_convex(h, minima, c):
    smoothed = landscape.smooth(SPIKY.fun, h, jac=SPIKY.jac, vectorized=True, samples=1024)
    estimate = smoothed.at(GRID)
    assert (np.diff(np.sign(estimate.gradient[:, 0])) > 0).sum() == minima
    found = landscape.one_point_convexity(smoothed, [0.0], jac=smoothed.jac, points=GRID[::3]).c
    assert found < 0 if c is None else found == pytest.approx(c, abs=0.02)
    if h:
        exact = (SPIKY.fun(GRID + h) - SPIKY.fun(GRID - h)) / (2 * h)
        assert (abs(estimate.gradient[:, 0] - exact) <= 5 * estimate.gradient_error[:, 0]).all()


@pytest.mark.parametrize(("shape", "square"), [("ball", 3 / 5), ("sphere", 1), ("gaussian", 1)])
def test_smoothing_a_bowl_adds_the_mean_square_offset(shape, square):
    estimate = landscape.smooth(lambda p: p @ p, 2.0, noise_shape=shape).at([[1.0, 2.0, 3.0]])
    assert abs(estimate.value[0] - 14 - 4 * square) <= 4 * estimate.value_error[0] + 1e-12 < 0.6
    np.testing.assert_allclose(estimate.gradient, [[2, 4, 6]], rtol=1e-6)


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax.numpy"])
def test_a_smoothed_objective_can_be_minimized(framework):
    xp = pytest.importorskip(framework)
    smoothed = landscape.smooth(lambda x: (x**2 * (1 + (1 - xp.cos(10 * x)) / (1 + x**2))).sum() / 2, 0.3)
    result = minimize(smoothed, 4 * xp.ones(1))
    assert result.success and abs(float(result.x[0])) < 1e-3


def test_one_point_convexity_over_a_region_and_along_a_trajectory():
    bowl = problems.quadratic_saddle((0.5, 3.0))
    region = landscape.one_point_convexity(bowl.fun, [0, 0], jac=bowl.jac, radius=2)
    assert region.c == pytest.approx(0.5, abs=1e-3) and abs(region.worst[1]) < 0.05
    path = minimize(bowl.fun, [1.0, 1.0], jac=bowl.jac, method="gd", options={"record": True}).history.x
    along = landscape.one_point_convexity(bowl.fun, path[-1], jac=bowl.jac, points=path)
    assert along.c >= 0.5 and along.ratios[0] == pytest.approx(1.75, rel=1e-3) and np.isnan(along.ratios[-1])
    assert landscape.one_point_convexity(bowl.fun, [0, 0], points=path[:3], radius=0.1, samples=7).ratios.shape == (
        3,
        7,
    )


def well(p):
    return p[..., 0] ** 2 - p[..., 1] ** 2 + p[..., 1] ** 4


SQUARE = np.stack(np.meshgrid(*[np.linspace(-1, 1, 21)] * 2), -1).reshape(-1, 2)
MINIMA = np.array([[0, 0.5**0.5], [0, -(0.5**0.5)]])


@pytest.mark.parametrize(
    "given", [{}, {"minima": MINIMA}, {"minima": MINIMA, "zeta": 0.2}, {"zeta": 0.2, "theta": 0.3}]
)
def test_a_double_well_is_strict_saddle(given):
    found = landscape.strict_saddle(well, SQUARE, vectorized=True, **given)
    np.testing.assert_allclose(found.lambda_min, np.minimum(2, 12 * SQUARE[:, 1] ** 2 - 2), atol=1e-4)
    assert found.holds and found.theta > 0.1 and found.gamma > 0.1 and found.zeta <= 0.2
    centre = len(SQUARE) // 2
    assert found.negative_curvature[centre] and not found.large_gradient[centre]


def test_fitted_constants_are_tight():
    found = landscape.strict_saddle(well, SQUARE, vectorized=True, minima=MINIMA, zeta=0.2)
    larger = {"theta": 1.01 * found.theta, "gamma": 1.01 * found.gamma, "zeta": 0.2}
    assert not landscape.strict_saddle(well, SQUARE, vectorized=True, minima=MINIMA, **larger).holds


@pytest.mark.parametrize("given", [{}, {"zeta": 0.05}])
def test_the_monkey_saddle_is_a_counterexample(given):
    monkey = problems.monkey_saddle()
    found = landscape.strict_saddle(monkey.fun, SQUARE[::10], jac=monkey.jac, **given)
    assert SQUARE[::10][found.counterexamples].tolist() == [[0, 0]]


def test_matrix_factorization_has_the_papers_constants():
    sigma, rng = 2.0, np.random.default_rng(1)
    matrix, answer = np.diag([sigma, 1.0, 0.5, 0] + [0] * 36), np.eye(40)[0] * sigma**0.5
    points = np.concatenate([rng.normal(size=(10, 40)) / 4, np.sqrt(matrix)[:4]])
    constants = {"theta": sigma**1.5 / 24, "gamma": sigma / 3, "zeta": sigma**0.5 / 3}
    found = landscape.strict_saddle(
        lambda u: (((np.outer(u, u) - matrix) ** 2).sum() / 2, 2 * (np.outer(u, u) - matrix) @ u),
        points,
        jac=True,
        minima=[answer, -answer],
        **constants,
    )
    assert found.holds
    np.testing.assert_allclose(found.lambda_min[-3:], [-2, -3, -4], rtol=1e-3)


def test_strict_saddle_on_a_sphere_sees_no_false_zero():
    found = landscape.strict_saddle(lambda x: x**2 @ [1.0, 2.0, 3.0], np.eye(3), manifold=Sphere())
    np.testing.assert_allclose(found.lambda_min, [2, -2, -4], rtol=1e-3)
    assert found.holds


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(2, 3000), st.floats(0, 1))
def test_the_spectrum_finds_a_planted_share(size, share):
    negative = int(share * size)
    values = np.concatenate([np.linspace(-2, -1, negative), np.linspace(0, 5, size - negative)])
    saddle = problems.quadratic_saddle(values)
    found = landscape.spectrum(saddle.fun, saddle.x0, jac=saddle.jac)
    assert abs(found.negative_share - negative / size) <= 5 * found.negative_share_error + 1e-9
    assert (found.lambda_min, found.lambda_max) == pytest.approx((values.min(), values.max()), abs=0.02)
    assert np.trapezoid(found.density, found.grid) == pytest.approx(1, abs=1e-3)
    assert found.weights @ found.eigenvalues == pytest.approx(values.mean(), abs=0.3)


@pytest.mark.parametrize("with_jac", [True, False])
def test_a_vanishing_hessian_has_no_negative_share(with_jac):
    monkey = problems.monkey_saddle()
    assert landscape.spectrum(monkey.fun, monkey.x0, jac=monkey.jac if with_jac else None).negative_share == 0


def test_the_spectrum_of_a_large_torch_objective_takes_few_products():
    torch = pytest.importorskip("torch")
    values = torch.linspace(-1, 3, 30_000)
    found = landscape.spectrum(lambda x: values @ x**2 / 2, torch.zeros(30_000), probes=2)
    assert found.negative_share == pytest.approx(0.25, abs=0.02) and len(found.eigenvalues) == 128


@pytest.mark.parametrize("steps", [64, 3])
def test_the_spectrum_on_a_sphere_is_the_lagrangians(steps):
    weights = np.arange(4.0)
    found = landscape.spectrum(
        lambda x: x**2 @ weights, np.eye(4)[1], jac=lambda x: 2 * weights * x, manifold=Sphere(), steps=steps
    )
    assert set(found.eigenvalues.round(4)) == {-2, 2, 4}


@pytest.mark.parametrize("vectorized", [False, True])
def test_the_default_plane_follows_the_extreme_eigenvectors(vectorized):
    saddle = problems.quadratic_saddle(np.linspace(-1, 3, 50))
    found = landscape.plane(saddle.fun, saddle.x0, jac=saddle.jac, span=(1, 2), points=5, vectorized=vectorized)
    np.testing.assert_allclose(found.values, (3 * found.v[:, None] ** 2 - found.u**2) / 2, atol=1e-3)
    assert found.curvatures == pytest.approx((-1, 3), rel=1e-4) and abs(found.directions[0][0]) > 0.999


def test_a_plane_along_given_directions_and_on_a_round_bowl():
    found = landscape.plane(
        lambda x: x["a"] @ [1, 2], {"a": [0.0, 0.0]}, directions=[{"a": [5, 0]}, {"a": [0, 1]}], points=3
    )
    np.testing.assert_allclose(found.values, found.u + 2 * found.v[:, None])
    round_bowl = landscape.plane(lambda x: x @ x, np.zeros(3), points=3)
    np.testing.assert_allclose(round_bowl.values, round_bowl.u**2 + round_bowl.v[:, None] ** 2)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: landscape.plane(lambda x: x @ x, [0.0]), "two variables"),
        (lambda: landscape.plane(well, [0, 0], directions=[[1, 0], [2, 0]]), "parallel"),
        (lambda: landscape.spectrum(well, [0, np.nan]), "not finite"),
        (lambda: landscape.smooth(well, -1), "radius"),
        (lambda: landscape.one_point_convexity(well, [0, 0]), "where to measure"),
        (lambda: landscape.one_point_convexity(well, [0, 0], points=np.ones((4, 3))), "shape"),
        (lambda: landscape.escape_time(well, [0, 0], method="auto"), "first-order"),
    ],
)
def test_bad_input_is_named(call, named):
    with pytest.raises(ValueError, match=named):
        call()


def test_the_spectrum_does_not_trust_silently_wrong_second_derivatives():
    import torch

    found = landscape.spectrum(lambda x: -(x.abs() ** 2).sum(), torch.zeros(3, dtype=torch.float64))
    assert found.negative_share == 1


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax.numpy"])
def test_a_list_of_arrays_or_dicts_holds_one_point_each(framework):
    arrays = [pytest.importorskip(framework).asarray([entry, 0.0]) for entry in (1.0, 2.0, 3.0)]
    dicts = [{"w": array} for array in arrays]
    for fun, points in ((lambda x: (x * x).sum(), arrays), (lambda x: (x["w"] ** 2).sum(), dicts)):
        assert landscape.strict_saddle(fun, points).grad_norm == pytest.approx([2, 4, 6], rel=1e-4)
        assert landscape.smooth(fun, 0.0, samples=16).at(points).value == pytest.approx([1, 4, 9])


@pytest.mark.parametrize("framework", ["torch", "jax.numpy"])
def test_smoothing_does_not_average_the_entries_of_an_objective_that_is_no_number(framework):
    with pytest.raises(ValueError, match="one number"):
        landscape.smooth(lambda x: x * x, 0.1)(pytest.importorskip(framework).ones(2))
