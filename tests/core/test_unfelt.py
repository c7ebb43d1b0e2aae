"""One variable among hundreds that the value does not feel: on a tail, stranded, or at an inflection."""

import numpy as np
import pytest
import torch
from scipy import optimize
from scipy.special import expit

import unsaddle


def single(array):
    return torch.tensor(array, dtype=torch.float32)


@pytest.mark.parametrize("seed", range(16))
def test_a_float32_inflection_beside_a_large_fit_is_left(seed):
    rng = np.random.default_rng(seed)
    design, data = single(rng.normal(size=(1000, 300))), single(3 * rng.normal(size=1000))

    def loss(x):
        return ((design @ x[:-1] - data) ** 2).sum() + (x[-1] ** 3 + x[-1] ** 4 / 4)

    result = unsaddle.minimize(loss, single(np.r_[np.zeros(300), rng.uniform(0.2, 2)]))
    assert result.success and result.x[-1].item() == pytest.approx(-3, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_category_that_was_never_seen_has_no_best_logit(seed):
    counts = single((np.random.default_rng(seed).poisson(20, 1000) + 1) * (np.arange(1000) != 4))

    def loss(logits):
        return -(counts * logits.log_softmax(0)).sum()

    first = unsaddle.minimize(loss, torch.zeros(1000))
    assert not first.success and not unsaddle.minimize(loss, first.x).success
    assert unsaddle.classify(loss, first.x).kind != "minimum"


@pytest.mark.parametrize("height", [150, 850])
def test_a_gate_that_was_thrown_wide_open_is_no_minimum(height):
    rng = np.random.default_rng(0)
    design, wanted = single(rng.normal(size=(600, 300))), single(rng.uniform(0.1, 0.9, 300))

    def loss(x):
        return ((design @ (x.sigmoid() - wanted)) ** 2).sum()

    result = unsaddle.minimize(loss, torch.cat([single([height]), wanted[1:].logit()]))
    assert result.fun < 1e-4 or not result.success


@pytest.mark.parametrize("seed", range(6))
def test_separation_is_found_after_another_optimizer_has_come_most_of_the_way(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(2000, 220))
    features[:, :2] = (rng.random(2000) < 0.3)[:, None]
    labels = rng.random(2000) < expit(features @ rng.normal(size=220) * 0.05)
    rare = np.flatnonzero(features[:, 0] == 0)[:3]  # only here do the two dummies differ, and all three are positive
    features[rare, 0], labels[rare] = 1, True
    features *= (2 * labels - 1)[:, None]

    def loss(weights):
        return np.logaddexp(0, -features @ weights).mean(), -features.T @ expit(-features @ weights) / 2000

    warm = optimize.minimize(loss, np.zeros(220), jac=True, method="L-BFGS-B").x
    assert unsaddle.minimize(loss, warm, jac=True).status == unsaddle.Status.UNDECIDED
