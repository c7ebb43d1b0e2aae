"""A batch of starts keeps all of float32's digits on a card that would drop some. The switches exist without one."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from unsaddle import multistart

STARTS = np.random.default_rng(0).standard_normal((8, 3))


def test_torch_runs_both_passes_at_full_precision(monkeypatch):
    seen = set()

    class Watched(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            seen.add(("forward", torch.get_float32_matmul_precision()))
            return x.clone()

        @staticmethod
        def setup_context(*_):
            pass

        @staticmethod
        def backward(_, slope):
            seen.add(("backward", torch.get_float32_matmul_precision()))
            return slope

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    torch.set_float32_matmul_precision("high")
    try:
        multistart(lambda x: ((Watched.apply(x) ** 2 - 1) ** 2).sum(), torch.tensor(STARTS))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {("forward", "highest"), ("backward", "highest")}


def test_jax_traces_products_and_their_derivatives_at_full_precision():
    traces = []

    def square(x):
        return x @ x

    def fun(x):
        traces.append(str(jax.make_jaxpr(jax.grad(square))(x)))
        return square(x)

    assert multistart(fun, jnp.asarray(STARTS)).success.all()
    assert traces and all(trace.count("HIGHEST") == 2 * trace.count("dot_general") > 0 for trace in traces)
