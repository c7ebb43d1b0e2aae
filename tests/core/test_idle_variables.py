"""Variables that do nothing at a point: zero layers that could wake, and parameters that have run to infinity."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import digamma, expit, gammaln

import unsaddle
from tests.core.frameworks import classify, minimize
from unsaddle import Status, problems


def classifier(width, depth):
    """A tanh network's loss, and its best constant predictor, which is a saddle of order `depth` + 1."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(60, 4))
    labels = np.eye(3)[np.argmax(inputs[:, :3] + rng.gumbel(size=(60, 3)), 1)]
    shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise([4, *[width] * depth, 3])]
    ends = np.cumsum([0, *map(np.prod, shapes)])

    def loss(xp, x):
        signal = xp.asarray(inputs)
        for shape, (start, stop) in zip(shapes, pairwise(ends), strict=True):
            layer = x[start:stop].reshape(shape)
            logits = signal @ layer[:-1] + layer[-1]
            signal = xp.tanh(logits)
        return (xp.log(xp.exp(logits).sum(1)) - (logits * xp.asarray(labels)).sum(1)).mean()

    return loss, np.r_[np.zeros(ends[-1] - 3), np.log(labels.mean(0))]


@pytest.mark.parametrize("way", ["jac", "torch"])
@pytest.mark.parametrize(("width", "depth"), [(2, 4), (8, 3), (8, 6), (24, 4)])
def test_a_deep_network_at_zero_is_no_minimum(width, depth, way):
    loss, constant = classifier(width, depth)
    assert classify(way, loss, constant).kind == "saddle"
    assert minimize(way, loss, 0 * constant, maxfev=700).fun < loss(np, constant) - 0.05


@pytest.mark.parametrize("seed", range(6))
def test_a_dead_mode_beside_a_valley_of_symmetries_is_woken(seed):
    gains = np.r_[np.linspace(3, 2, 7), 1]

    def loss(xp, layers):
        return ((layers[0] @ layers[1] @ layers[2] @ layers[3] - xp.asarray(np.diag(gains))) ** 2).sum()

    saddle = np.tile(np.diag(np.r_[gains[:-1] ** 0.25, 0]), (4, 1, 1))
    assert classify("jac", loss, saddle, rng=seed).kind == "saddle"
    result = minimize("jac", loss, saddle, rng=seed)
    assert result.success and result.fun < 1e-8


@pytest.mark.parametrize("unit", [1, 1e6])
@pytest.mark.parametrize("unbeaten", [1, 2, 15])
@pytest.mark.parametrize("seed", range(6))
def test_ratings_of_an_unbeaten_group_have_no_minimum_although_all_may_shift(seed, unbeaten, unit):
    rng, units = np.random.default_rng(seed), np.r_[unit, np.ones(29)]
    wins = (1 + rng.poisson(2, (30, 30))) * (1 - np.eye(30))
    wins[unbeaten:, :unbeaten] = 0

    def bradley_terry(x):
        gaps = x * units - (x * units)[:, None]
        pulls = wins * expit(gaps)
        return (wins * np.logaddexp(0, gaps)).sum(), (pulls.sum(0) - pulls.sum(1)) * units

    result = unsaddle.minimize(bradley_terry, seed % 2 * rng.normal(size=30) / units, jac=True)
    assert result.status == Status.UNDECIDED and "infinity" in result.message
    if unit == 1:
        assert unsaddle.classify(bradley_terry, result.x, jac=True).kind != "minimum"
        assert not unsaddle.minimize(bradley_terry, result.x, jac=True).success


@pytest.mark.parametrize("with_jac", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_a_dispersion_that_runs_into_rounding_is_no_minimum(seed, with_jac):
    rng = np.random.default_rng(seed)
    feature = rng.normal(size=200)
    counts = rng.binomial(5, np.minimum(0.4 * np.exp(0.2 * feature), 1))  # less spread than Poisson's

    def negative_binomial(p):
        mean, k = np.exp(p[0] + p[1] * feature), np.exp(p[2])
        share, pull = k / (k + mean), k * (counts - mean) / (k + mean)
        value = gammaln(counts + k) - gammaln(k) + k * np.log(share) + counts * np.log(mean / (k + mean))
        slope = k * (digamma(counts + k) - digamma(k) + np.log(share)) - pull
        return (-value.sum(), -np.array([pull.sum(), pull @ feature, slope.sum()])) if with_jac else -value.sum()

    assert not unsaddle.minimize(negative_binomial, np.zeros(3), jac=with_jac).success


@pytest.mark.parametrize("seed", range(2))
def test_a_sine_that_turns_into_a_parabola_has_no_minimum(seed):
    times = np.linspace(0, 10, 100)
    data = 2 * np.sin(1.1 * times) + 0.5 + 0.1 * np.random.default_rng(seed).normal(size=100)

    def misfit(p):
        sine, cosine = np.sin(p[1] * times + p[2]), np.cos(p[1] * times + p[2])
        residual = p[0] * sine + p[3] - data
        return residual @ residual, 2 * np.array([sine, p[0] * times * cosine, p[0] * cosine, 1 + 0 * times]) @ residual

    result = unsaddle.minimize(misfit, np.zeros(4), jac=True)
    assert abs(result.x[0]) > 1e3 and not result.success and "infinity" in result.message


@pytest.mark.parametrize("atoms", [10, 30])
@pytest.mark.parametrize("seed", range(8))
def test_atoms_that_start_on_top_of_each_other_end_in_one_piece(seed, atoms):
    x0 = np.random.default_rng(seed).random(3 * atoms) * atoms ** (1 / 3)
    result = unsaddle.minimize(problems.lennard_jones(atoms).value_and_grad, x0, jac=True)
    positions = result.x.reshape(-1, 3)
    assert result.success and connected_components(cdist(positions, positions) < 2)[0] == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_loose_sphere_in_a_packing_leaves_it_a_minimum(seed):
    def overlap(xp, x):
        walls = (xp.abs(x) - 1).clip(min=0)
        return (walls**2).sum() + (x[0] - 3) ** 2

    result = minimize("jac", overlap, [0, 1.5 + seed, 0.3])
    assert result.success and result.fun == pytest.approx(2) and result.certificate.degenerate
