"""Random vectors that torch draws, as on CUDA."""

import numpy as np
import pytest
import torch
from scipy import stats

from unsaddle._objective.torch_source import CudaVectors


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_they_follow_their_stream_and_their_distribution(dtype):
    vectors, rng, before = CudaVectors(dtype, torch.device("cpu")), np.random.default_rng(0), torch.get_rng_state()
    first, second, signs = vectors.normal(rng, 10_000), vectors.normal(rng, 10_000), vectors.signs(rng, 10_000)
    assert torch.equal(first, vectors.normal(np.random.default_rng(0), 10_000)) and abs(first @ second) < 400
    assert stats.kstest(first, "norm").pvalue > 1e-3
    assert stats.kstest(abs(signs), "uniform", (0.5, 0.5)).pvalue > 1e-3 and abs(signs.sum()) < 300
    assert first.dtype == signs.dtype == dtype and torch.equal(torch.get_rng_state(), before)
