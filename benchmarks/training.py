"""The cost of an optimizer step on the CPU, beside torch's own."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim import SGD, Adam

from benchmarks.harness import best_time, duration, print_table
from unsaddle.torch import NoisySGD, Perturbed

TENSORS = 4
STEPS = 64  # one window of the stall test, so that its cost is counted
Step = Callable[[], object]


def parameters(count: int, pieces: int = TENSORS, **like: Any) -> list[torch.Tensor]:
    """Weights with a steady gradient, which is never a stall."""
    tensors = [torch.randn(100, count // (100 * pieces), requires_grad=True, **like) for _ in range(pieces)]
    for tensor in tensors:
        tensor.grad = torch.randn_like(tensor)
    return tensors


def by_hand(tensors: list[torch.Tensor]) -> Step:
    optimizer = SGD(tensors, 1e-3)

    def step() -> None:
        optimizer.step()
        for tensor in tensors:
            tensor.detach().add_(torch.randn_like(tensor), alpha=1e-5)

    return step


COMPARISONS: list[tuple[str, Callable[[list], Step], dict[str, Callable[[list], Step]]]] = [
    (
        "NoisySGD",
        lambda tensors: NoisySGD(tensors, 1e-3).step,
        {
            "randn_like + SGD": by_hand,
            "SGD": lambda tensors: SGD(tensors, 1e-3).step,
            "fused SGD": lambda tensors: SGD(tensors, 1e-3, fused=True).step,
        },
    ),
    (
        "Perturbed(Adam)",
        lambda tensors: Perturbed(Adam(tensors)).step,
        {"Adam": lambda tensors: Adam(tensors).step},
    ),
    (
        "Perturbed(fused Adam)",
        lambda tensors: Perturbed(Adam(tensors, fused=True)).step,
        {"fused Adam": lambda tensors: Adam(tensors, fused=True).step},
    ),
]


def step_times(steps: list[Step], rounds: int, finished: Callable[[Step], Step]) -> list[float]:
    """The best mean over a window for each step. They take turns, so that all see the same machine."""
    for step in steps:
        finished(step)()
    windows = [finished(lambda step=step: [step() for _ in range(STEPS)]) for step in steps]
    times = [[best_time(window, repeats=1)[0] for window in windows] for _ in range(rounds)]
    return [min(column) / STEPS for column in zip(*times, strict=True)]


def compared(
    label: str, tensors: list, rounds: int, comparisons: list = COMPARISONS, finished: Callable = lambda step: step
) -> Iterator[tuple[str, ...]]:
    """`finished` makes a job wait for its device."""
    for name, ours, peers in comparisons:
        our_time, *times = step_times([make(tensors) for make in (ours, *peers.values())], rounds, finished)
        for peer, time in zip(peers, times, strict=True):
            yield label, name, duration(our_time), peer, duration(time), f"{our_time / time:.2f}"


def rows() -> Iterator[tuple[str, ...]]:
    for count, rounds in ((100_000, 40), (10_000_000, 3)):
        yield from compared(f"{count:,}", parameters(count), rounds)
        yield from compared(f"{count:,} in bfloat16", parameters(count, dtype=torch.bfloat16), rounds, COMPARISONS[:1])


def main() -> None:
    torch.manual_seed(0)
    print(f"Optimizer steps: {TENSORS} tensors, {torch.get_num_threads()} thread(s). Below 1 is a win.\n")
    print_table(["parameters", "optimizer", "step", "beside", "its step", "ratio"], rows())
