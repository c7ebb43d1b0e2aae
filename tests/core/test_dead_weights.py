"""Weights written as a softmax or an exponential can reach zero only at infinity, and some die by mistake."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.special import softmax

import unsaddle
from unsaddle import Status


def portfolio(size, seed):
    """Risk less return of softmax weights, and its infimum, which leaves most assets out."""
    rng = np.random.default_rng(seed)
    returns, factors = 0.05 * rng.normal(size=size), 0.2 * rng.normal(size=(size, 3))
    covariance = factors @ factors.T + 0.04 * np.eye(size)

    def value_and_gradient(logits):
        weights = softmax(logits)
        slopes = 2 * covariance @ weights - returns
        return weights @ covariance @ weights - returns @ weights, weights * (slopes - weights @ slopes)

    root = np.linalg.cholesky(covariance)
    best = nnls(np.vstack([root.T, np.full(size, 1e4)]), np.r_[np.linalg.solve(root, returns / 2), 1e4])[0]
    assert (best == 0).any()
    return value_and_gradient, value_and_gradient(np.log(best.clip(min=1e-300)))[0]


@pytest.mark.parametrize("size", [30, 60, 150])
def test_softmax_weights_with_zeros_have_no_minimum_but_nearly_always_reach_the_infimum(size):
    gaps = []
    for seed in range(12):
        objective, infimum = portfolio(size, seed)
        result = unsaddle.minimize(objective, np.zeros(size), jac=True)
        assert result.status == Status.UNDECIDED, result
        gaps.append(result.fun - infimum)
    assert sorted(gaps)[-3] < 1e-6


@pytest.mark.parametrize("height", [100.0, 3000.0])
def test_a_logit_that_stayed_while_the_others_rose_is_no_minimum(height):
    def loss(logits):
        return ((softmax(logits) - [0.6, 0.6, -0.1, -0.1]) ** 2).sum()

    assert unsaddle.classify(loss, [height, height, 1, -1]).kind == "undecided"


def test_a_dead_logit_that_is_thrown_far_does_not_make_the_objective_unbounded():
    objective, _ = portfolio(150, 38)
    assert unsaddle.minimize(objective, np.zeros(150), jac=True).status == Status.UNDECIDED
