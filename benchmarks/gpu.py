"""On a GPU: optimizer steps, `curvature` beside eigsh, and `minimize` beside torch's L-BFGS.

`python -m benchmarks gpu [steps] [curvature] [minimize]` runs the parts named, by default all.
"""

import copy
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import unsaddle
from benchmarks import curvature, training
from benchmarks.harness import best_time, duration, print_table

DEVICE = "cuda"


def finished(job: Callable[[], Any]) -> Callable[[], Any]:
    def waiting() -> Any:
        result = job()
        torch.cuda.synchronize()
        return result

    return waiting


def step_rows() -> Iterator[tuple[str, ...]]:
    cases = [(10**5, 4), (10**7, 4), (10**7, 250), (3 * 10**8, 250)]
    for dtype in (torch.float32, torch.bfloat16):
        comparisons = training.COMPARISONS if dtype == torch.float32 else training.COMPARISONS[:1]
        for count, pieces in cases:
            tensors = training.parameters(count, pieces, dtype=dtype, device=DEVICE)
            label = f"{count:,} in {pieces}, {str(dtype).removeprefix('torch.')}"
            yield from training.compared(label, tensors, 20 if pieces == 4 else 2, comparisons, finished)


def convolutional() -> nn.Module:
    """1.2 million parameters, which read the digits as images."""
    layers = [nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 128, 3), nn.GELU(), nn.Conv2d(128, 128, 3), nn.GELU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 512), nn.GELU(), nn.Linear(512, 10))


def curvature_rows() -> Iterator[tuple[str, ...]]:
    batch = tuple(part.to(DEVICE) for part in curvature.BATCH)
    torch.backends.cudnn.allow_tf32 = False  # as in `curvature`; the reference needs it too
    for make in (curvature.perceptron, convolutional, partial(curvature.perceptron, width=3000)):
        model = curvature.trained(make, partial(torch.optim.Adam, lr=3e-4), 600, batch)
        size = sum(parameter.numel() for parameter in model.parameters())
        truth = np.array(curvature.ours(copy.deepcopy(model).double(), 9, (batch[0].double(), batch[1]))[:2])
        our_time = None
        for method, solve in (("unsaddle", curvature.ours), ("eigsh, retained graph", curvature.retained)):
            seeds = range(3 if size < 10**6 or solve is curvature.ours else 1)
            times, answers = zip(*(best_time(partial(solve, model, seed, batch), 2) for seed in seeds), strict=True)
            time, table = statistics.mean(times), np.array(answers)
            our_time = our_time or time
            error = abs(table[:, :2] / truth - 1).max()
            figures = f"{table[:, 2].mean():.0f}", duration(time), f"{time / our_time:.2f}", f"{error:.2%}"
            yield f"{size:,}", method, *figures


def field(xp: Any, x: Any) -> Any:
    """A scalar field in a double well, on a periodic grid."""
    tension = ((x - xp.roll(x, 1, 0)) ** 2).sum() + ((x - xp.roll(x, 1, 1)) ** 2).sum()
    return tension / 2 + ((x**2 - 1) ** 2).sum() / 4


def lbfgs(fun: Callable, start: torch.Tensor) -> tuple[float, int, str]:
    """With the memory that `minimize` keeps at this size, and to its bound on the gradient."""
    x = start.clone().requires_grad_()
    settings = {"history_size": 8, "tolerance_grad": 1e-5, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
    optimizer = torch.optim.LBFGS([x], max_iter=2000, **settings)

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        value = fun(x)
        value.backward()
        return value

    optimizer.step(closure)
    return fun(x).item(), optimizer.state[x]["func_evals"], "no"


def ours(fun: Callable, start: Any) -> tuple[float, int, str]:
    result = unsaddle.minimize(fun, start)
    return result.fun, result.nfev + result.nhev, "yes" if result.success else result.status.name


def minimize_rows() -> Iterator[tuple[str, ...]]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    for side in (316, 1000, 3162):
        start = np.random.default_rng(1).uniform(0.2, 2, (side, side))
        in_torch = partial(field, torch), torch.tensor(start, device=DEVICE)
        solvers = {
            "torch L-BFGS": partial(lbfgs, *in_torch),
            "unsaddle, torch": partial(ours, *in_torch),
            "unsaddle, JAX with compilation": partial(ours, partial(field, jax.numpy), jax.numpy.asarray(start)),
        }
        for name, solve in solvers.items():
            time, (value, evaluations, certified) = best_time(finished(solve), 3, budget=10)
            yield f"{side**2:,}", name, duration(time), str(evaluations), f"{value:.0e}", certified


PARTS = {
    "steps": (["parameters", "optimizer", "step", "beside", "its step", "ratio"], step_rows),
    "curvature": (["parameters", "method", "passes", "time", "time / ours", "worst error"], curvature_rows),
    "minimize": (["variables", "solver", "time", "evaluations", "value", "certified"], minimize_rows),
}


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"No part is called {min(unknown)!r}. Choose from: {', '.join(PARTS)}.")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Times include the wait for the card.\n")
    for name in sys.argv[1:] or PARTS:
        header, rows = PARTS[name]
        print_table(header, rows())
