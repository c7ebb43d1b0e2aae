"""A minimum at infinity is no success, and what merely resembles one is."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import digamma, expit, gammaln, huber

import unsaddle
from tests.core.frameworks import WAYS, classify, minimize
from unsaddle import Status, problems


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


@pytest.mark.parametrize("max_step", [5, 1, 0.1])
@pytest.mark.parametrize("unit", [1, 10])
def test_short_probes_do_not_hide_a_separated_class(unit, max_step):
    cases = np.arange(40)
    margins = unit * np.c_[np.ones(40), cases < 8] * np.where((cases < 8) | (cases % 2 == 0), 1, -1)[:, None]

    def logistic(w):
        return np.logaddexp(0, -margins @ w).sum(), -expit(-margins @ w) @ margins

    result = unsaddle.minimize(logistic, np.zeros(2), jac=True, options={"max_step": max_step})
    assert result.status == Status.UNDECIDED and "infinity" in result.message


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_frontier_with_the_wrong_skew_has_no_minimum(seed, single):
    rng = np.random.default_rng(seed)
    output = torch.tensor(rng.normal(size=100) + rng.exponential(size=100))

    def frontier(p):
        width = (2 * p[1:]).exp().sum().sqrt()
        z = (output.to(p.dtype) - p[0]) / width
        return (width.log() + z * z / 2 - torch.special.log_ndtr(-z * (p[2] - p[1]).exp())).sum()

    fun, x0 = (frontier, torch.zeros(3)) if single else (lambda p: frontier(torch.tensor(p)).item(), np.zeros(3))
    assert not unsaddle.minimize(fun, x0).success


@pytest.mark.parametrize("seed", range(15))
def test_a_scale_free_minimum_is_certified_again_after_a_restart(seed):
    factor = np.random.default_rng(seed).normal(size=(4, 4))
    matrix = factor @ factor.T

    def quotient(x):
        value = x @ matrix @ x / (x @ x)
        return value, 2 * (matrix @ x - value * x) / (x @ x)

    first = unsaddle.minimize(quotient, np.ones(4), jac=True)
    again = unsaddle.minimize(quotient, first.x, jac=True)
    assert first.success and again.success and again.fun == pytest.approx(np.linalg.eigvalsh(matrix)[0], abs=1e-9)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("power", [2, 3])
def test_the_floor_of_a_hinge_is_a_minimum(power, way):
    result = minimize(way, lambda xp, x: (x[0] - 1) ** 2 + (x[0] + 2 - x[1]).clip(min=0) ** power, [0, 0])
    assert result.success and result.fun < 1e-12


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("normals", [[[1.0]], [[0.6, -0.8]], [[1, 0], [0.5, 1], [-0.2, 1]]])
def test_a_point_that_meets_all_penalised_constraints_is_a_minimum(normals, way):
    normals = np.array(normals)
    result = minimize(way, lambda xp, x: ((xp.asarray(normals) @ x + 3).clip(min=0) ** 2).sum(), 4 * normals[0])
    assert result.success and result.fun < 1e-12


def test_the_floor_of_a_huber_loss_is_a_minimum():
    data = np.array([1.0, 5, 20, 30])
    result = unsaddle.minimize(lambda x: huber(1, x[0] - data).sum() + (x[1] - 2) ** 2, np.zeros(2))
    assert result.success and 6 - 1e-6 <= result.x[0] <= 19


@pytest.mark.parametrize("seed", [1, 9, 19])
def test_loose_discs_leave_a_jammed_packing_a_minimum(seed):
    radii = np.r_[np.full(5, 0.5), 0.08, 0.08]
    contacts = torch.tensor((radii[:, None] + radii)[np.triu_indices(7, 1)])

    def overlap(x):
        walls = ((x - 0.6).abs() - 0.6).relu()
        return (contacts - torch.pdist(x.reshape(-1, 2))).relu().square().sum() + walls.square().sum()

    result = unsaddle.minimize(overlap, torch.tensor(np.random.default_rng(seed).uniform(0, 1.2, 14)))
    assert result.success and unsaddle.classify(overlap, result.x).kind == "minimum"


def test_an_unused_variable_is_no_tail_although_probes_are_short():
    assert classify("jac", lambda xp, x: x[0] ** 2, [0, 30], options={"max_step": 0.1}).kind == "minimum"


def test_a_value_that_cancels_on_its_way_to_infinity_is_named_beside_the_gradient():
    features = np.random.default_rng(0).normal(size=(40, 3))
    labels = features @ [1, 2, 3] > 0

    def loss(weights):
        logits = features @ weights
        return (np.logaddexp(0, logits) - labels * logits).mean(), features.T @ (expit(logits) - labels) / 40

    result = unsaddle.minimize(loss, np.zeros(3), jac=True, method="gd")
    assert not result.success and "infinity" in result.message
