"""Variables that do nothing at a point, and could wake: zero layers and dead components."""

from itertools import pairwise

import numpy as np
import pytest

from tests.core.frameworks import classify, minimize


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


def test_a_flat_minimum_behind_a_low_ridge_is_kept():
    result = minimize("jac", lambda xp, x: x[0] ** 4 - 3000 * x[0] ** 6 + 3000 * x[0] ** 8 + x[1] ** 2, [0, 1])
    assert result.success and not result.escapes and result.fun == pytest.approx(0, abs=1e-12)
