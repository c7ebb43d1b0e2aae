"""The optax transformations on a GPU, against the same runs on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.test_optax import each_factory, ring, run, train
from unsaddle.optax import noisy_sgd, perturbed


@each_factory
def test_a_run_follows_the_cpus(jax_gpu, make):
    found = run(make(), jnp.zeros((4, 3)), 60)[0]
    with jax.default_device(jax.devices("cpu")[0]):
        expected = run(make(), jnp.zeros((4, 3)), 60)[0]
    assert found.device == jax_gpu != expected.device
    assert ring(found) < 1e-2
    np.testing.assert_allclose(found, expected, atol=1e-4)


@each_factory
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_noise_survives_half_precision(jax_gpu, make, dtype):
    end = run(make(rate=0.01), jnp.ones(10_000, dtype), 1, lambda x: 0 * x.sum())[0]
    assert (end != 1).mean() > 0.005 and abs(end - 1).max() < 0.01


@pytest.mark.parametrize("make", [lambda: noisy_sgd(0.1), lambda: perturbed(optax.adam(1e-3))])
def test_the_zero_network_learns(jax_gpu, make):
    assert train(make())[0] > 0.88
