"""Each test here asks for `cuda` or `jax_gpu`, and is skipped where there is none."""

import os

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX leaves no memory for torch and other workers


@pytest.fixture
def cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("torch has no CUDA device")
    torch.manual_seed(0)
    return torch.device("cuda", 0)


@pytest.fixture
def jax_gpu():
    import jax

    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return jax.devices()[0]
