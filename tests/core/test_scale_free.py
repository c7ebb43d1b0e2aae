"""Objectives that depend only on directions must not lure a descent out along their rays."""

import numpy as np
import pytest
import torch

import unsaddle
from tests.core.frameworks import WAYS, minimize


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(3))
def test_a_rayleigh_quotient_is_solved_near_its_start(seed, way):
    rng = np.random.default_rng(seed)
    springs, start = rng.uniform(0.5, 2, 39), 1 + rng.normal(size=40)
    differences = np.diff(np.eye(40), axis=0)

    def quotient(xp, x):
        return -((x[1:] - x[:-1]) ** 2 * xp.asarray(springs)).sum() / (x * x).sum()

    result = minimize(way, quotient, start, maxfev=8000 if way == "values" else 200)
    assert result.success and result.fun == pytest.approx(
        -np.linalg.eigvalsh(differences.T * springs @ differences)[-1]
    )
    assert np.linalg.norm(np.asarray(result.x)) < 50 * np.linalg.norm(start)


@pytest.mark.parametrize("seed", [2, 3, 6])
def test_a_first_gradient_of_mere_rounding_is_not_followed(seed):
    edges = torch.tensor(np.triu(np.random.default_rng(seed).random((20, 20)) < 0.2, 1) * 1.0)

    def cut(x):
        units = torch.nn.functional.normalize(x.reshape(20, 3))
        return (edges * (units @ units.T)).sum()

    result = unsaddle.minimize(
        lambda x: cut(torch.tensor(x)).item(),
        np.ones(60),
        jac=lambda x: torch.func.grad(cut)(torch.tensor(x)).numpy(),
        hess=lambda x: torch.func.jacrev(torch.func.grad(cut))(torch.tensor(x)).numpy(),
    )
    assert result.success and abs(result.x).max() < 1e4


@pytest.mark.parametrize("way", WAYS)
def test_a_gradient_that_is_square_to_the_start_by_chance_does_not_hold_its_length(way):
    result = minimize(way, lambda xp, x: (x[0] - 2) ** 2 + x[1] ** 2 + (x[0] - x[1]) ** 4, [1, 1])
    assert result.success and float(result.x[0] + result.x[1]) == pytest.approx(2, abs=1e-5)
    result = minimize(way, lambda xp, x: (x[0] - 2) ** 2 + x[1] ** 2, [1, 1])
    assert result.success and result.fun < 1e-12


@pytest.mark.parametrize("others", [0, 3])
@pytest.mark.parametrize(
    ("count", "field", "seed"),
    [(1, (0.1, 0.3, 0.5), 0), (1, (0.1, 0.3, 0.5), 7), *((30, (0, 0, 0.5), s) for s in range(5))],
)
def test_the_centre_of_a_normalised_vector_is_no_wall(count, field, seed, others):
    def chain(x):
        spins = torch.nn.functional.normalize(x[others:].view(-1, 3))
        return ((x[:others] - 2) ** 2).sum() - (spins[1:] * spins[:-1]).sum() - (spins @ x.new_tensor(field)).sum()

    result = unsaddle.minimize(chain, torch.tensor(np.random.default_rng(seed).normal(size=3 * count + others)))
    assert result.success and result.fun == pytest.approx(1 - count - count * np.linalg.norm(field))


@pytest.mark.parametrize("beyond", [1e10, np.inf, np.nan])
@pytest.mark.parametrize("power", [0.5, 2])
def test_a_pole_at_zero_is_no_such_centre(power, beyond):
    def fun(x):
        return 1 + (x[1] - 1) ** 2 + (x[0] ** -power if x[0] > 0 else beyond)

    assert not unsaddle.minimize(fun, [1e16 ** (1 / power), 0.0]).success


@pytest.mark.parametrize("seed", range(4))
def test_a_restart_at_the_best_cosine_succeeds(seed):
    features = torch.tensor(np.random.default_rng(seed).normal(size=(50, 6)))
    targets = 2 * features[:, 0] + 0.1 * features[:, 5]

    def loss(x):
        return -torch.cosine_similarity(features[:, :5] @ x, targets, dim=0)

    first = unsaddle.minimize(loss, torch.ones(5, dtype=torch.float64))
    assert first.success and unsaddle.minimize(loss, first.x).success
