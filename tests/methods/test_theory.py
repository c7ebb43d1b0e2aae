"""The methods against their papers."""

import math

import numpy as np
import pytest

from unsaddle import Sphere, Status, minimize, pgd_constants, problems
from unsaddle._inputs import make_setting
from unsaddle._methods.ground import Ground
from unsaddle._methods.rules import Thresholds
from unsaddle._methods.steps import draw_in_ball, draw_noise
from unsaddle._methods.walkers import Accelerated, Tuning
from unsaddle._objective import Layout, make_source


def run(problem, method, maxiter, x0=None, rng=0, **options):
    start, manifold = problem.x0 if x0 is None else x0, Sphere() if problem.on_sphere else None
    return minimize(
        problem.fun, start, jac=problem.jac, method=method, maxiter=maxiter, manifold=manifold, rng=rng, options=options
    )


def test_the_papers_constants():
    constants = pgd_constants(100, 1, 1, 1e-3, 1, 0.1, 1)
    expected = {"lr": 1, "radius": 2.587e-7, "g_thresh": 2.587e-7, "f_thresh": 1.316e-10, "t_thresh": 1966}
    assert constants == pytest.approx(expected, rel=3e-4)
    assert pgd_constants(100, 1, 1, 1e-3, 0.1, 0.1, 1)["t_thresh"] == 218443
    with pytest.raises(ValueError, match="epsilon"):
        pgd_constants(100, 1, 1, 2, 1, 0.1, 1)


def test_pgd_reaches_a_minimum_with_the_papers_constants():
    options = pgd_constants(2, 1, 1, 1e-2, 1, 0.1, 2)
    result = minimize(
        lambda p: np.cos(p[0]) - np.cos(p[1]),
        [0.0, 0.0],
        jac=lambda p: np.sin(p) * [-1, 1],
        method="pgd",
        options=options,
    )
    assert result.success and result.fun == pytest.approx(-2) and "chosen" not in result


def test_gd_obeys_the_descent_lemma_and_the_pl_rate():
    problem = problems.nonconvex_pl()
    history = run(problem, "gd", 30, lr=1 / 8, stop=False, record=True).history
    assert (np.diff(history.fun) <= -(history.grad_norm[:-1] ** 2) / 16 + 1e-15).all()
    assert (history.fun <= (1 - 0.1755 / 8) ** np.arange(31) * history.fun[0]).all()


def test_schedules_and_stages_set_each_step():
    def steps(**options):
        maxiter = options.pop("maxiter", None)
        result = minimize(
            lambda x: x[0], [0.0], jac=np.ones_like, method="sgd", maxiter=maxiter, options=options | {"record": True}
        )
        return -np.diff(result.history.x[:, 0])

    np.testing.assert_allclose(steps(lr=lambda t: 1 / (1 + t), maxiter=3), [1, 1 / 2, 1 / 3])
    np.testing.assert_allclose(steps(stages=[(0.5, 2), (0.1, 1)]), [0.5, 0.5, 0.1])
    np.testing.assert_allclose(steps(stages=[0.5, 0.1], maxiter=4), [0.5, 0.5, 0.1, 0.1])
    np.testing.assert_allclose(steps(stages=2, lr=0.9, maxiter=4), [0.9, 0.9, 0.3, 0.3])


def test_a_stream_is_read_once_and_may_end():
    stream = iter(np.arange(1.0, 8.0))
    options = {"lr": 1.0, "batch_size": 2, "sample": lambda x, rng: np.array([next(stream)])}
    result = minimize(lambda x: (x[0] + 20) ** 2, [0.0], method="sgd", options=options)
    assert (result.nit, result.x[0]) == (3, -(1.5 + 3.5 + 5.5))


@pytest.mark.parametrize("shape", ["gaussian", "sphere", "ball"])
def test_noise_is_a_deviation_for_each_coordinate_of_the_gradient(shape):
    options = {"lr": 0.5, "noise": 3.0, "noise_shape": shape, "stop": False, "record": True}
    path = minimize(
        lambda x: 0.0, np.zeros(3), jac=np.zeros_like, method="noisy-sgd", maxiter=4000, options=options
    ).history.x
    noise = np.diff(path, axis=0) / 0.5
    np.testing.assert_allclose(np.cov(noise.T), 9 * np.eye(3), atol=0.6)
    lengths = np.linalg.norm(noise, axis=1) / 3
    assert lengths.max() == pytest.approx(
        {"sphere": 3**0.5, "ball": 5**0.5}.get(shape, 4.5), rel=0.2 if shape == "gaussian" else 1e-3
    )


def test_kicks_are_uniform_in_the_ball_and_batches_draw_alike():
    lengths = np.linalg.norm(draw_in_ball(np.random.default_rng(1), (20_000, 4), 2.0), axis=1)
    np.testing.assert_allclose(np.quantile((lengths / 2) ** 4, [0.1, 0.5, 1]), [0.1, 0.5, 1], atol=0.01)
    one, many = (draw_noise(np.random.default_rng(1), size, 1.0, "sphere") for size in [(4,), (2, 4)])
    np.testing.assert_allclose(one, many[0])


@pytest.mark.parametrize("method", ["pgd", "pagd", "saddle-free-newton"])
def test_exact_gradients_decompose_the_tensor_and_certify_it(method):
    problem = problems.tensor_decomposition()
    result = run(problem, method, None)
    assert result.success and problem.error(result.x) < 1e-8


def test_pgd_kicks_once_waits_and_returns_the_point_before_the_kick():
    bowl = problems.quadratic_saddle((1.0, 1.0))
    result = run(
        bowl, "pgd", None, [1e-9, 0.0], lr=0.1, radius=0.5, g_thresh=1e-3, t_thresh=7, f_thresh=1e-6, record=True
    )
    assert list(result.history.kicks) == [1]
    lengths = np.linalg.norm(result.history.x, axis=1)
    assert 1e-3 < lengths[1] <= 0.9 * 0.5 + 1e-9
    np.testing.assert_allclose(lengths[2:8] / lengths[1:7], 0.9)
    assert result.success and result.nit == 7 and list(result.x) == [1e-9, 0]


def test_the_local_improvement_starts_from_the_anchor():
    bowl = problems.quadratic_saddle((1.0, 1.0))
    result = run(bowl, "pgd", None, [1e-3, 0.0], lr=0.1, radius=0.5, g_thresh=1e-2, t_thresh=7, f_thresh=1, record=True)
    np.testing.assert_allclose(result.history.x[8:10], [[0.9e-3, 0], [0.81e-3, 0]])
    assert result.success and abs(result.x[0]) <= 1e-5


def test_pgd_with_too_short_a_wait_returns_the_saddle_and_says_so():
    saddle = problems.quadratic_saddle((1.0, -0.01))
    result = run(saddle, "pgd", None, lr=0.5, radius=1e-3, g_thresh=1e-3, t_thresh=5, f_thresh=1e-3)
    assert (result.status, result.nit, list(result.x)) == (Status.SADDLE, 5, [0, 0]) and "t_thresh" in result.message


def test_a_budget_that_ends_during_a_kick_returns_the_anchor():
    result = run(problems.quadratic_saddle((1.0, 1.0)), "pgd", 3, lr=0.1, radius=0.5)
    assert result.success and not result.x.any()


def test_pagds_energy_rises_only_at_kicks():
    # The sum of cosines has ℓ = ρ = 1, and these are the paper's parameters for ε = 0.01.
    lr, friction = 1 / 4, 1 / (4 * 10**0.5)
    source = make_source(lambda x: np.cos(x).sum(), Layout(np.zeros(5)), jac=lambda x: -np.sin(x))
    tuning = Tuning(lr, radius=1e-3, thresholds=Thresholds(1e-2, 60, -math.inf), momentum=1 - friction)
    tuning.exploit_step = friction**2 / lr / 4
    ground = Ground(make_setting(source, {}), {})
    walker, x, energy, exploitations = Accelerated(ground, tuning), np.zeros(5), 5.0, 0
    for _ in range(400):
        gradient = ground.gradient(x)
        x, before = walker.step(x, gradient, float(gradient @ gradient)), energy
        energy = np.cos(x).sum() + walker.velocity @ walker.velocity / (2 * lr)
        assert walker.kicked or energy <= before + 1e-14
        exploitations += not walker.velocity.any()
    assert exploitations > 0 and energy == pytest.approx(-5, abs=1e-4)


def test_acceleration_leaves_a_weak_saddle_sooner():
    saddle = problems.quadratic_saddle((1.0, -1e-3))
    options = {"lr": 0.25, "radius": 1e-2, "g_thresh": 1e-9, "stop": False}
    plain, fast = run(saddle, "pgd", 1000, **options), run(saddle, "pagd", 1000, momentum=0.98, **options)
    assert fast.fun < 100 * plain.fun < 0


def test_sgd_under_pl_has_a_slope_of_minus_one():
    # The coordinates are independent runs.
    problem, count = problems.nonconvex_pl(), 400
    options = {
        "lr": lambda k: min(1 / 8, (2 * k + 1) / (2 * 0.1755 * (k + 1) ** 2)),
        "sample": lambda x, rng: problem.jac(x) + rng.standard_normal(count),
    }
    values = run(problem, "sgd", 3000, np.full(count, 3.0), stop=False, record=True, **options).history.fun
    steps = np.arange(300, 3001)
    assert np.polyfit(np.log(steps), np.log(values[steps]), 1)[0] == pytest.approx(-1, abs=0.1)


def spiky_ends(start, stages, size):
    """Kleinberg's SGD with noise uniform on ±`size`; the coordinates are independent trials."""
    spiky = problems.spiky()
    return run(
        spiky,
        "sgd",
        None,
        start,
        stages=stages,
        stop=False,
        sample=lambda x, rng: spiky.jac(x) + rng.uniform(-size, size, len(x)),
    ).x


@pytest.mark.parametrize(
    ("h", "low", "high"), [(0, 2.47, 2.95), (0.075, 2.11, 2.43), (0.3, 0.49, 0.71), (0.9, 1.78, 2.47)]
)
def test_the_right_noise_gathers_trials_on_the_spiky_function(h, low, high):
    assert low < np.sqrt(np.mean(spiky_ends(np.linspace(-5, 5, 300), [(0.03, 1000)], h / 0.03) ** 2)) < high


def test_shrinking_stages_close_in():
    stages = [(lr, 1000) for lr in (0.03, 0.015, 0.005, 0.001)]
    assert 0.84 < np.mean(abs(spiky_ends(np.linspace(-5, 5, 300), stages, 10)) < 0.3) < 0.98


@pytest.mark.parametrize(("size", "lr", "c"), [(1, 0.01, 1), (4, 0.01, 1), (1, 0.04, 1), (1, 0.01, 4)])
def test_kleinbergs_radius_is_r_times_the_root_of_lr_over_c(size, lr, c):
    bowl = problems.quadratic_saddle(np.full(1000, c))
    ends = run(bowl, "noisy-sgd", 500, lr=lr, noise=size / 1000**0.5, noise_shape="sphere", stop=False).x
    assert np.linalg.norm(ends) == pytest.approx(size * math.sqrt(lr / (2 * c)), rel=0.08)


def tensor_error(problem, method, **options):
    return problem.error(run(problem, method, 10_000, sample=problem.sample, stop=False, **options).x)


def test_the_correlation_objective_succeeds_where_reconstruction_stalls():
    assert tensor_error(problems.tensor_decomposition(), "sgd", lr=0.01) < 1e-12
    assert (
        3e-4
        < tensor_error(problems.tensor_decomposition(), "noisy-sgd", lr=0.01, noise=0.1, noise_shape="sphere")
        < 3e-3
    )
    assert 0.1 < tensor_error(problems.tensor_decomposition(objective="reconstruction"), "sgd", lr=0.001) < 0.5


def test_ica_components_are_recovered_once_the_step_decays():
    ica, noise = problems.tensor_decomposition(oracle="ica", batch=100), {"noise": 0.1, "noise_shape": "sphere"}
    assert 0.04 < tensor_error(ica, "noisy-sgd", lr=0.01, **noise) < 0.16
    assert tensor_error(ica, "noisy-sgd", lr=lambda t: 0.01 / (1 + max(t - 3000, 0) / 50), **noise) < 2e-3
    assert tensor_error(ica, "psgd") < 1e-2


def test_saddle_free_newton_zeroes_the_rising_coordinates_and_doubles_the_falling():
    saddle = problems.quadratic_saddle((3.0, -0.5, 1.0))
    for options in ({}, {"damping": 0}, {"krylov": 3}):
        np.testing.assert_allclose(run(saddle, "saddle-free-newton", 1, np.ones(3), **options).x, [0, 2, 0], atol=1e-5)
    np.testing.assert_allclose(
        run(saddle, "saddle-free-newton", 1, np.ones(3), damping=1).x, [1 / 4, 4 / 3, 1 / 2], atol=1e-5
    )


def test_krylov_saddle_free_newton_finds_the_direction_that_the_gradient_lacks():
    curvatures = np.append(np.linspace(1, 10, 1999), -1)
    result = minimize(
        lambda x: (curvatures @ x**2 / 2 + x[-1] ** 4 / 4, curvatures * x + (curvatures < 0) * x**3),
        np.append(np.ones(1999), 0),
        jac=True,
        method="saddle-free-newton",
    )
    assert result.success and result.fun == pytest.approx(-0.25) and len(result.escapes) == 1
    assert result.njev < 1000


def test_saddle_free_newton_spends_little_where_the_model_is_convex_and_right():
    curvatures, spent, counts = np.linspace(1, 2, 1000), [], []

    def bowl(x):
        spent.append(x)
        return curvatures @ x**2 / 2, curvatures * x

    def count(_):
        counts.append(len(spent))

    assert minimize(bowl, np.ones(1000), jac=True, method="saddle-free-newton", callback=count).success
    assert np.diff(counts).max() <= 5
