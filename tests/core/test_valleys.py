"""Far along a bent valley the floor is level to within rounding, whether or not it holds a minimum."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.scipy.special import logsumexp
from scipy.special import expit

import unsaddle
from unsaddle import Status, problems

TIMES = np.linspace(0.25, 10, 40)
HOURS = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24])


def least_squares(model, times, data, way):
    """The keywords for a fit with a gradient from complex steps, in float64 or float32, or from values alone."""
    real, with_phase = (np.float32, np.complex64) if way == "float32" else (np.float64, np.complex128)
    times, data = times.astype(real), data.astype(real)

    def fun(p):
        return ((model(p, times) - data) ** 2).sum()

    def jac(p):
        return np.array([fun(p + step).imag * 1e18 for step in 1e-18j * np.eye(len(p), dtype=with_phase)])

    return {"fun": fun, "jac": None if way == "values" else jac}, real


def concentration(p, hours):
    absorption, elimination, volume = p
    return (
        500
        / volume
        * absorption
        / (absorption - elimination)
        * (np.exp(-elimination * hours) - np.exp(-absorption * hours))
    )


# Each model comes closest to its data in a limit, or beyond it.
LIMITS = {
    "a power that turns into a logarithm": (lambda p, t: p[0] * t ** p[1] + p[2], 2 - TIMES**-0.2, [1, 1, 0]),
    "a decay that turns into a line": (
        lambda p, t: p[0] * np.exp(-p[1] * t) + p[2],
        5 - 0.3 * TIMES - 0.01 * TIMES**2,
        [1, 0.5, 0],
    ),
    "a peak that turns into a parabola": (
        lambda p, t: p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2)) + p[3],
        3 - 0.1 * (TIMES - 5) ** 2 - 1e-3 * (TIMES - 5) ** 4,
        [1, 4, 2, 0],
    ),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", LIMITS)
def test_a_float32_fit_does_not_settle_on_its_way_to_a_limit(name, seed):
    model, curve, x0 = LIMITS[name]
    keywords, real = least_squares(model, TIMES, curve + 0.02 * np.random.default_rng(seed).normal(size=40), "float32")
    result = unsaddle.minimize(x0=real(x0), **keywords)
    assert result.x[0] > 10 and result.status is Status.UNDECIDED


@pytest.mark.parametrize("way", ["jac", "values"])
@pytest.mark.parametrize("x0", [[0.5, 0.4, 100], [1, 0.1, 200], [2, 0.1, 200], [300, 0.05, 200], [300, 0.1, 100]])
def test_a_rate_that_has_lost_its_effect_comes_back_along_its_bend(x0, way):
    keywords, real = least_squares(
        concentration, HOURS, concentration([1.2, 0.15, 30], HOURS) + 0.01 * np.cos(HOURS), way
    )
    result = unsaddle.minimize(x0=real(x0), **keywords)
    assert result.success and sorted(result.x[:2]) == pytest.approx([0.15, 1.2], rel=0.01)


@pytest.mark.parametrize("way", ["jac", "values", "float32"])
@pytest.mark.parametrize(
    ("model", "x0"),
    [
        (lambda p, t: p[0] * p[1] * t + p[2], [1, 0.01, 0]),
        (lambda p, t: np.sqrt(p[0] ** 2 + p[1] ** 2) * t + p[2], [1, -0.5, 0]),
        (lambda p, t: p[0] * t / p[1] + p[2], [1, 1, 1]),
        (lambda p, t: p[0] * np.exp(p[1]) * t + p[2], [1000, 0, 1]),
    ],
)
def test_a_symmetry_far_from_the_start_is_still_a_minimum(model, x0, way):
    data = 300 * TIMES + np.random.default_rng(0).normal(size=40)
    keywords, real = least_squares(model, TIMES, data, way)
    result = unsaddle.minimize(x0=real(x0), **keywords)
    assert result.success and result.certificate.degenerate
    assert result.fun == pytest.approx(np.polyfit(TIMES, data, 1, full=True)[1][0], rel=1e-3)
    assert unsaddle.classify(x=result.x, **keywords).kind == "minimum"


def test_rounding_along_the_shift_of_a_softmax_is_no_tail():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(300) < 0.07) % 2
    data = jnp.float32(2 * states + rng.normal(size=300) * (1 - 0.4 * states))

    @jax.jit
    @jax.value_and_grad
    def hidden_markov(p):
        moves = jax.nn.log_softmax(p[:4].reshape(2, 2))
        fits = -0.5 * ((data[:, None] - p[4:6]) * jnp.exp(-p[6:])) ** 2 - p[6:]
        return -logsumexp(
            jax.lax.scan(lambda a, fit: (logsumexp(a[:, None] + moves, 0) + fit, 0), fits[0], fits[1:])[0]
        )

    result = unsaddle.minimize(hidden_markov, np.float32([1, 0, 0, 1, -1, 1, 0, 0]), jac=True)
    assert result.success and result.x[4:6] == pytest.approx([0, 2], abs=0.2)


def test_a_large_idle_variable_may_rest_on_its_bound():
    result = unsaddle.minimize(lambda x: (x[0] - 1) ** 2, [0.0, 20.0], bounds=[(-5, 5), (20, 100)])
    assert result.success and result.x == pytest.approx([1, 20])


@pytest.mark.parametrize("offset", [300, 1e5])
def test_a_cluster_far_from_the_origin_stays_where_it_is_and_keeps_its_shape(offset):
    energy = problems.lennard_jones(13).value_and_grad
    lattice = 1.1 * np.array(sorted(itertools.product(range(3), range(3), range(2)), key=sum))[:13]
    x0 = (lattice + 0.05 * np.random.default_rng(2).normal(size=(13, 3))).ravel()

    def as_printed(x):
        return tuple(np.round(part, 8) for part in energy(x))

    result = unsaddle.minimize(as_printed, x0 + offset, jac=True)
    assert result.success and abs(result.x - offset - x0).max() < 3
    assert unsaddle.classify(as_printed, result.x, jac=True).kind == "minimum"


def rank_two_fit(seed, dtype):
    """A tensor whose slices turn as a complex pair has rank 3, and no best fit of rank 2 (de Silva and Lim 2008)."""
    rng = np.random.default_rng(seed)
    tensor = rng.normal(size=(2, 2, 2)).astype(dtype)

    def misfit(p):
        a, b, c = p.reshape(3, 2, 2)
        error = np.einsum("ir,jr,kr->ijk", a, b, c) - tensor
        paths = (("ijk,jr,kr->ir", b, c), ("ijk,ir,kr->jr", a, c), ("ijk,ir,jr->kr", a, b))
        return (error * error).sum(), 2 * np.ravel([np.einsum(path, error, *others) for path, *others in paths])

    has_best_fit = not np.linalg.eigvals(np.linalg.solve(*tensor)).imag.any()
    return misfit, rng.normal(size=12).astype(dtype), has_best_fit


@pytest.mark.parametrize(
    ("seed", "dtype"), [*itertools.product([*range(26), 96, 442], [np.float32]), (5, float), (12, float), (0, float)]
)
def test_components_that_diverge_and_cancel_are_no_minimum(seed, dtype):
    misfit, x0, has_best_fit = rank_two_fit(seed, dtype)
    result = unsaddle.minimize(misfit, x0, jac=True)
    terms = np.linalg.norm(result.x.reshape(3, 2, 2), axis=1).prod(0)
    assert not result.success if terms.max() > 40 else result.success and has_best_fit


def test_many_starts_do_not_certify_components_that_diverge():
    tensor = jnp.float32(np.random.default_rng(5).normal(size=(2, 2, 2)))
    starts = jnp.float32(np.random.default_rng(0).normal(size=(6, 12)))
    runs = unsaddle.multistart(
        lambda p: ((jnp.einsum("ir,jr,kr->ijk", *p.reshape(3, 2, 2)) - tensor) ** 2).sum(), list(starts)
    )
    assert not runs.success.any()


@pytest.mark.parametrize(("half_way", "has_minimum"), [(-3000.0, False), (3000.0, True)])
def test_a_dose_response_has_a_minimum_only_if_its_plateau_is_finite(half_way, has_minimum):
    def hill(p, dose):
        return p[0] * expit(p[1] * (np.log(dose) - p[2]))

    def misfit(p):
        share = hill([1, *p[1:]], TIMES)
        residual = 2 * (p[0] * share - data)
        pull = residual * p[0] * share * (1 - share)
        return residual @ residual / 4, np.array([residual @ share, pull @ (np.log(TIMES) - p[2]), -p[1] * pull.sum()])

    data = TIMES**0.7 / (1 + TIMES**0.7 / half_way)
    result = unsaddle.minimize(misfit, [5.0, 1, 1], jac=True)
    assert result.success == has_minimum and (result.x[0] == pytest.approx(3000, rel=1e-3)) == has_minimum


@pytest.mark.parametrize("seed", [4, 8, 17, 18])
def test_a_float32_dispersion_does_not_settle_in_a_well_of_its_rounding(seed):
    counts = torch.tensor(np.random.default_rng(seed).poisson(4, 200), dtype=torch.float32)

    def negative_binomial(p):
        mean, k = p.exp()
        ways = torch.lgamma(counts + k) - torch.lgamma(k) - torch.lgamma(counts + 1)
        return -(ways - k * torch.log1p(mean / k) + counts * torch.log(mean / (mean + k))).sum()

    assert counts.var(correction=0) < counts.mean() and not unsaddle.minimize(negative_binomial, torch.zeros(2)).success


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", ["polynomial", "dummies", "logistic"])
def test_collinear_features_whose_terms_cancel_still_have_a_minimum(model, seed):
    rng = np.random.default_rng(seed)
    times, groups = rng.random(200), np.eye(3)[rng.integers(3, size=200)]
    features = np.vander(times, 10) if model == "polynomial" else np.c_[groups, np.vander(10 + times, 3)]
    data = np.sin(5 * times) + rng.normal(size=200)

    def misfit(p):
        fit = features @ p
        if model == "logistic":
            return (np.logaddexp(0, fit) - (data > 0) * fit).sum(), (expit(fit) - (data > 0)) @ features
        return (fit - data) @ (fit - data) / 2, (fit - data) @ features

    result = unsaddle.minimize(misfit, np.zeros(features.shape[1]), jac=True)
    slopes = np.linalg.lstsq(features.T, misfit(result.x)[1], rcond=1e-10)[0]  # in an orthonormal basis of the features
    assert result.success and np.linalg.norm(slopes) < 1e-2


@pytest.mark.parametrize("seed", range(30))
def test_an_exact_factorization_of_large_data_with_a_spare_rank_is_a_minimum(seed):
    rng = np.random.default_rng(seed)
    data = 1e5 * rng.normal(size=(8, 2)) @ rng.normal(size=(2, 6))

    def misfit(p):
        left, right = np.split(p.reshape(14, 3), [8])
        error = left @ right.T - data
        return (error * error).sum(), 2 * np.r_[error @ right, error.T @ left].ravel()

    result = unsaddle.minimize(misfit, rng.normal(size=42), jac=True)
    assert result.success and result.fun < 1e-6
