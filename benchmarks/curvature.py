"""Both extreme eigenvalues of a network's Hessian: time and error, beside eigsh and the Hessian libraries."""

import copy
import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.datasets import load_digits
from torch import nn

import unsaddle.torch
from benchmarks.harness import best_time, duration, print_table

SEEDS = 3
DIGITS = load_digits()
BATCH = torch.tensor(DIGITS.data / 16, dtype=torch.float32), torch.tensor(DIGITS.target)
CRITERION = nn.CrossEntropyLoss()
# The lowest and highest eigenvalue, and the passes over the data if they are known.
Answer = tuple[float, float, float]


def loss(model: nn.Module, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return CRITERION(model(batch[0]), batch[1])


def perceptron(activation: type = nn.Tanh, width: int = 128) -> nn.Module:
    """26,122 parameters at the default width."""
    return nn.Sequential(
        nn.Linear(64, width), activation(), nn.Linear(width, width), activation(), nn.Linear(width, 10)
    )


def trained(make: Callable[[], nn.Module], optimizer: Callable, steps: int, batch: tuple = BATCH) -> nn.Module:
    """Trained on 64 of the batch's examples at a time, on its device."""
    torch.manual_seed(0)
    model = make().to(batch[0].device)
    update = optimizer(model.parameters())
    for rows in torch.randint(len(batch[0]), (steps, 64)):
        loss(model, (batch[0][rows], batch[1][rows])).backward()
        update.step()
        update.zero_grad()
    return model


NETWORKS = {
    "tanh, 3,000 steps of SGD": (perceptron, partial(torch.optim.SGD, lr=0.1), 3000),
    "tanh, 3,000 steps of Adam": (perceptron, torch.optim.Adam, 3000),
    "ReLU, 3,000 steps of SGD": (partial(perceptron, nn.ReLU), partial(torch.optim.SGD, lr=0.1), 3000),
    "tanh, 600 steps of Adam": (perceptron, torch.optim.Adam, 600),
}


def ours(model: nn.Module, seed: int, batch: tuple = BATCH) -> Answer:
    found = unsaddle.torch.curvature(model, loss, [batch], rng=seed)
    return found.lambda_min, found.lambda_max, found.nfev


def arpack(product: Callable, size: int, seed: int, **settings: float) -> Answer:
    calls = []
    operator = LinearOperator((size, size), lambda v: calls.append(None) or product(v), dtype=np.float32)
    start = np.random.default_rng(seed).standard_normal(size)
    lowest, highest = eigsh(operator, k=2, which="BE", v0=start, **{"tol": 1e-2} | settings)[0]
    return lowest, highest, len(calls)


def retained(model: nn.Module, seed: int, batch: tuple = BATCH, **settings: float) -> Answer:
    parameters = list(model.parameters())
    slopes = torch.autograd.grad(loss(model, batch), parameters, create_graph=True)
    gradient = torch.cat([slope.reshape(-1) for slope in slopes])

    def product(v: np.ndarray) -> np.ndarray:
        parts = torch.autograd.grad(gradient, parameters, torch.as_tensor(v).to(gradient), retain_graph=True)
        return torch.cat([part.reshape(-1) for part in parts]).cpu().numpy()

    return arpack(product, len(gradient), seed, **settings)


def with_curvlinops(model: nn.Module, seed: int) -> Answer:
    import curvlinops

    parameters = list(model.parameters())
    hessian = curvlinops.HessianLinearOperator(model, CRITERION, parameters, [BATCH], check_deterministic=False)
    return arpack(hessian.to_scipy().matvec, hessian.shape[0], seed)


def with_eigenthings(model: nn.Module, seed: int, steps: int | None) -> Answer:
    """Its Lanczos gives one end a run. With `steps`, one run's tridiagonal matrix gives both."""
    import hessian_eigenthings

    operator = hessian_eigenthings.HessianOperator(model, [BATCH], loss)
    if steps is None:
        runs = (hessian_eigenthings.lanczos(operator, which=end, seed=seed) for end in ("SA", "LA"))
        values = torch.cat([run.eigenvalues for run in runs])
        return float(values.min()), float(values.max()), math.nan
    start = torch.randn(operator.size, generator=torch.Generator().manual_seed(seed))
    run = hessian_eigenthings.lanczos_tridiagonal(operator, start, steps, reorthogonalize=True)
    values = np.linalg.eigvalsh(np.diag(run.alphas) + np.diag(run.betas[: steps - 1], -1))
    return values[0], values[-1], steps


def with_pyhessian(model: nn.Module, seed: int) -> Answer:
    """Its power method gives only the highest, and its Lanczos calls `torch.eig`, which torch has removed."""
    import pyhessian

    torch.manual_seed(seed)
    hessian = pyhessian.hessian(copy.deepcopy(model), CRITERION, data=BATCH, cuda=False)
    return math.nan, hessian.eigenvalues()[0][0], math.nan


METHODS = {
    "unsaddle": ours,
    "eigsh, retained graph": retained,
    "curvlinops + eigsh": with_curvlinops,
    "hessian-eigenthings, defaults": partial(with_eigenthings, steps=None),
    "hessian-eigenthings, 64 steps": partial(with_eigenthings, steps=64),
    "PyHessian, highest only": with_pyhessian,
}


def shown(figure: float, form: str) -> str:
    return "–" if math.isnan(figure) else format(figure, form)


def rows() -> Iterator[tuple[str, ...]]:
    for name, recipe in NETWORKS.items():
        model = trained(*recipe)
        truth = np.array(retained(model, SEEDS, tol=1e-5, ncv=120)[:2])
        label, our_time = f"{name}: {truth[0]:.3g} to {truth[1]:.3g}", math.nan
        for method, solve in METHODS.items():
            times, answers = zip(*(best_time(partial(solve, model, seed), 1) for seed in range(SEEDS)), strict=True)
            time, table = statistics.mean(times), np.array(answers)
            our_time = time if solve is ours else our_time
            errors = (shown(error, ".2%") for error in abs(table[:, :2] / truth - 1).max(0))
            yield label, method, shown(table[:, 2].mean(), ".0f"), duration(time), f"{time / our_time:.2f}", *errors
            label = ""


def main() -> None:
    print(f"Digits, float32, {torch.get_num_threads()} thread(s). Means, and worst errors, of {SEEDS} starts.\n")
    for solve in METHODS.values():  # first calls import and allocate
        best_time(partial(solve, nn.Sequential(nn.Linear(64, 4), nn.Tanh(), nn.Linear(4, 10)), 0), 1)
    print_table(["network", "method", "passes", "time", "time / ours", "error, lowest", "error, highest"], rows())
