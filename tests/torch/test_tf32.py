"""torch's TF32 switches, which exist without a GPU too."""

import pytest
import torch

import unsaddle
from unsaddle._objective.torch_source import without_tf32


def switches():
    return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32


@pytest.fixture(autouse=True)
def as_on_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def test_an_objective_and_its_derivatives_run_without_tf32():
    seen = set()

    def fun(x):
        seen.add(switches())
        squares = x**2
        if squares.requires_grad:
            squares.register_hook(lambda _: seen.add(switches()))
        return ((squares - 1) ** 2).sum()

    assert unsaddle.minimize(fun, torch.zeros(3)).success
    assert seen == {("highest", False)}
    assert switches() == ("high", True)


def test_threads_may_leave_in_any_order():
    first, second = without_tf32(), without_tf32()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert switches() == ("highest", False)
    second.__exit__(None, None, None)
    assert switches() == ("high", True)
