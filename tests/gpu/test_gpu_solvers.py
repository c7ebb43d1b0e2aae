"""The solvers and measurements, given torch tensors and JAX arrays that are on a GPU."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import unsaddle
from tests.core.test_hard_inputs import MINIMA
from unsaddle import landscape
from unsaddle._objective.layout import to_numpy

LARGE = 60_000


@pytest.fixture(autouse=True)
def large_means_on_the_card(monkeypatch):
    monkeypatch.setattr("unsaddle._objective.vectors.ON_DEVICE_FROM", 5000)
    monkeypatch.setattr("unsaddle._objective.jax_source._ON_CARD_FROM", 50_000)


@pytest.fixture(params=["torch-float32", "torch-float64", "jax-float32", "jax-float64"])
def on(request):
    """A namespace, a way to put an array on the GPU, and a test that one is there with the same type."""
    framework, dtype = request.param.split("-")
    device = request.getfixturevalue("cuda" if framework == "torch" else "jax_gpu")
    xp = torch if framework == "torch" else jnp
    with jax.enable_x64(dtype == "float64"):
        yield SimpleNamespace(
            xp=xp,
            array=lambda values: xp.asarray(np.array(values, dtype), device=device),
            holds=lambda array: array.device == device and array.dtype == getattr(xp, dtype),
        )


def wells(x):
    """A saddle at zero, and minima of value zero at x[:, 0] = ±1/2."""
    return ((x[:, 0] ** 2 - 0.25) ** 2).sum() + (x[:, 1] ** 2).sum()


def well(p):
    return p[0] ** 2 - p[1] ** 2 + p[1] ** 4


@pytest.mark.parametrize("name", ["descent into a saddle", "ring", "monkey saddle", "saddle in a corner"])
def test_hard_starts_reach_their_minima(on, name):
    case = MINIMA[name]
    result = unsaddle.minimize(partial(case.formula, on.xp), on.array(case.x0), bounds=case.bounds)
    assert result.success and result.fun == pytest.approx(case.answer, abs=1e-4), result
    assert on.holds(result.x) and on.holds(result.jac)


@pytest.mark.parametrize("rows", [100, LARGE])
@pytest.mark.parametrize("domain", ["free", "box", "sphere"])
def test_a_saddle_is_left_in_each_domain(on, domain, rows):
    keywords = {"free": {}, "box": {"bounds": (0, 0.4)}, "sphere": {"manifold": unsaddle.Sphere()}}[domain]
    x0 = on.array(np.tile([0.0, 1.0], (rows, 1)) * (domain == "sphere"))
    fun = (lambda x: ((x[:, 0] ** 2 - 0.25) ** 2).sum()) if domain == "sphere" else wells
    certificate = unsaddle.classify(fun, x0, **keywords)
    assert certificate.kind in ("saddle", "maximum") and on.holds(certificate.direction)
    result = unsaddle.minimize(fun, x0, **keywords)
    assert result.success and result.escapes and on.holds(result.x), result
    np.testing.assert_allclose(abs(to_numpy(result.x)[:, 0]), 0.4 if domain == "box" else 0.5, atol=2e-3)


def test_one_weak_direction_among_a_million_is_found(on):
    values = on.array(np.concatenate([np.linspace(0.1, 1, 10**6), [-0.01]]))
    certificate = unsaddle.classify(lambda x: (values * x**2).sum() / 2, 0 * values)
    assert certificate.kind == "saddle" and -0.0101 < certificate.lambda_min < 0
    assert unsaddle.classify(lambda x: (abs(values) * x**2).sum() / 2, 0 * values).kind == "minimum"


@pytest.mark.parametrize("size", [40, 3000])
def test_a_factorisation_is_certified_although_the_card_offers_tf32(on, size):
    left, right = np.random.default_rng(1).standard_normal((2, size, 8))
    target = on.array(left @ right.T)
    x0 = {"u": on.array(0 * left), "v": on.array(0 * right)}
    result = unsaddle.minimize(lambda p: ((p["u"] @ p["v"].T - target) ** 2).mean(), x0)
    assert result.success and result.fun < 1e-4, result
    u, v = (to_numpy(result.x[name]).astype(float) for name in "uv")
    assert result.fun == pytest.approx(np.mean((u @ v.T - left @ right.T) ** 2), rel=0.05, abs=1e-9)


def test_a_least_squares_fit_through_a_convolution_is_exact(cuda):
    images, truth = torch.randn(16, 32, 12, 12, dtype=torch.float64), torch.randn(32, 32, 3, 3, dtype=torch.float64)
    images, target = images.to(cuda, torch.float32), F.conv2d(images, truth).to(cuda, torch.float32)
    result = unsaddle.minimize(lambda w: F.mse_loss(F.conv2d(images, w), target), torch.zeros(truth.shape, device=cuda))
    assert result.success and result.fun < 1e-5, result  # TF32 leaves more than that
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("size", [50, LARGE])
def test_sums_in_no_fixed_order_are_not_taken_for_a_random_objective(on, size):
    places = np.random.default_rng(1).integers(size, size=40 * size)
    shares, places = on.array(1 / np.bincount(places)[places]), on.xp.asarray(places, device=on.array(0).device)

    def fun(x):
        terms = x[places] * shares
        means = (0 * x).index_add(0, places, terms) if on.xp is torch else (0 * x).at[places].add(terms)
        return ((means**2 - 1) ** 2).mean()

    result = unsaddle.minimize(fun, on.array(np.zeros(size)))
    assert result.success and result.fun < 1e-6, result


@pytest.mark.parametrize("rows", [1, LARGE])
@pytest.mark.parametrize("method", ["gd", "noisy-sgd", "pgd", "psgd", "pagd", "saddle-free-newton"])
def test_the_lectures_methods_run(on, method, rows):
    budget = {"maxiter": 600} if method.endswith("sgd") else {}
    result = unsaddle.minimize(wells, on.array(np.zeros((rows, 2))), method=method, **budget)
    assert on.holds(result.x)
    if method == "gd":
        assert result.status == unsaddle.Status.SADDLE
    else:
        assert result.success or method.endswith("sgd"), result
        assert result.fun < 1e-3 * rows


def test_the_same_seed_gives_the_same_run_and_history(on):
    first, again, other = (
        unsaddle.minimize(wells, on.array(np.zeros((LARGE, 2))), rng=rng, options={"record": True}) for rng in (1, 1, 2)
    )
    assert (first.x == again.x).all() and not (first.x == other.x).all()
    assert first.history.fun[0] == pytest.approx(LARGE / 16, rel=1e-5)


def test_the_covariance_of_a_linear_fit(on):
    design = np.random.default_rng(1).standard_normal((500, 16))
    matrix, truth = on.array(design), on.array(np.arange(16))
    found = unsaddle.covariance(lambda x: ((matrix @ (x - truth)) ** 2).sum() / 2, truth)
    np.testing.assert_allclose(to_numpy(found.matrix), np.linalg.inv(design.T @ design), atol=3e-8)
    assert on.holds(found.stderr)


@pytest.mark.parametrize("vectorized", [False, True])
def test_many_starts_find_himmelblaus_minima(on, vectorized):
    def fun(p):
        return (p[..., 0] ** 2 + p[..., 1] - 11) ** 2 + (p[..., 0] + p[..., 1] ** 2 - 7) ** 2

    runs = unsaddle.multistart(fun, on.array(np.random.default_rng(1).uniform(-5, 5, (300, 2))), vectorized=vectorized)
    assert runs.success.all() and len(runs.minima) == 4 and on.holds(runs.best.x)


def test_many_starts_of_a_matrix_product_are_as_exact_as_one(on):
    rng = np.random.default_rng(1)
    design, truth = rng.standard_normal((256, 32)), rng.standard_normal(32)
    matrix, target = on.array(design), on.array(design @ truth)
    runs = unsaddle.multistart(lambda x: ((matrix @ x - target) ** 2).mean(), on.array(rng.standard_normal((64, 32))))
    assert runs.success.all() and len(runs.minima) == 1
    np.testing.assert_allclose(to_numpy(runs.x), np.tile(truth, (64, 1)), atol=1e-4)


@pytest.mark.parametrize("rows", [2, LARGE])
def test_the_spectrum_and_the_plane_show_the_saddle(on, rows):
    saddle = on.array(np.zeros((rows, 2)))
    assert landscape.spectrum(wells, saddle).negative_share == pytest.approx(0.5, abs=0.02)
    view = landscape.plane(wells, saddle, span=0.1, points=3)
    assert view.curvatures == pytest.approx((-1, 2), rel=0.01)
    assert view.values[1, 0] < view.values[1, 1] < view.values[0, 1]


def test_trials_and_samples_are_those_of_numpy(on):
    def measured(array):
        saddle, line = array([0.0, 0.0]), array(np.linspace([-1, 0.2], [1, 1], 9))
        times = landscape.escape_time(well, saddle, options={"lr": 0.1, "radius": 1e-3}, trials=100)
        region = landscape.stuck_region(well, saddle, radius=0.1, lr=0.1, steps=20, f_thresh=1e-3, trials=100)
        smoothed = landscape.smooth(well, 0.3, samples=32)
        convexity = landscape.one_point_convexity(well, array([0, 0.5**0.5]), points=line)
        strict = landscape.strict_saddle(well, line, zeta=0.2, minima=array([[0, 0.5**0.5]]))
        sampled = [*smoothed.at(line).value, float(smoothed(saddle))]
        return [times.median, region.width, convexity.c, *sampled, *strict.lambda_min]

    assert measured(on.array) == pytest.approx(measured(np.array), rel=0.05, abs=1e-4)
