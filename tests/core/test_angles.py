"""At the pole of spherical coordinates an azimuth is all but dead. It must not pass for a variable in odd units."""

import numpy as np
import pytest
import torch

import unsaddle


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("count", "seed"), [(3, 8), *((12, seed) for seed in range(4)), (40, 1), (40, 5), (150, 0)])
def test_spins_that_all_point_to_the_pole_are_a_minimum(count, seed, dtype):
    def chain(x):
        polar, azimuth = x.view(2, -1)
        spins = torch.stack([polar.sin() * azimuth.cos(), polar.sin() * azimuth.sin(), polar.cos()], 1)
        return -(spins[1:] * spins[:-1]).sum() - 0.3 * spins[:, 2].sum()

    result = unsaddle.minimize(chain, torch.tensor(np.random.default_rng(seed).normal(size=2 * count), dtype=dtype))
    assert result.success and result.certificate.degenerate and result.fun == pytest.approx(1 - 1.3 * count)
