"""`minimize` on torch and JAX objectives beside each framework's L-BFGS, and on NumPy ones without a gradient.

A first call is the first on that objective, so it includes JAX's compilation, and in the top row any lazy imports.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np
import optimistix
import torch
from scipy import optimize

import unsaddle
from unsaddle import problems

from .harness import best_time, duration, measure, print_table
from .peers import GRADIENT_TOLERANCE, LBFGSB_OPTIONS, verdict
from .suite import SUITE, Case

# Each of these rewrites a problem of the gallery in the array namespace xp. The original judges the end point.


def _mixture(xp: Any, problem: problems.Problem) -> Callable:
    data = xp.asarray(problem.constants["data"][:, 0])
    constant = np.log(2 * np.sqrt(2 * np.pi))
    return lambda x: constant - xp.logaddexp(-0.5 * (data - x[0]) ** 2, -0.5 * (data - x[1]) ** 2).mean()


def _cluster(xp: Any, problem: problems.Problem) -> Callable:
    first, second = map(xp.asarray, np.triu_indices(problem.x0.size // 3, 1))

    def energy(x: Any) -> Any:
        atoms = x.reshape(-1, 3)
        sixth = ((atoms[first] - atoms[second]) ** 2).sum(1) ** -3
        return 4 * (sixth * (sixth - 1)).sum()

    return energy


def _factorization(xp: Any, problem: problems.Problem) -> Callable:
    matrix = xp.asarray(problem.constants["matrix"])

    def misfit(x: Any) -> Any:
        factor = x.reshape(len(matrix), -1)
        return 0.5 * ((factor @ factor.T - matrix) ** 2).sum()

    return misfit


def _cubic_field(xp: Any, problem: problems.Problem) -> Callable:
    side = round(problem.x0.size ** (1 / 3))

    def energy(x: Any) -> Any:
        grid = x.reshape(side, side, side)
        pairs = (grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1]), (grid[:, :, 1:], grid[:, :, :-1])
        return (3 * x**2 + 0.25 * (x**2 - 1) ** 2).sum() - sum((left * right).sum() for left, right in pairs)

    return energy


_OBJECTIVES = [
    (Case(lambda: problems.gaussian_mixture(2, 1), 1.0), _mixture),
    (Case(lambda: problems.lennard_jones(13), 0.1), _cluster),
    (Case(lambda: problems.symmetric_factorization(260, 5), 0.1), _factorization),
    (Case(lambda: problems.phi4((40, 40, 40)), 0.1), _cubic_field),
]


def _ours(fun: Callable, x0: Any) -> Any:
    return unsaddle.minimize(fun, x0).x


def torch_lbfgs(fun: Callable, x0: torch.Tensor) -> torch.Tensor:
    x = x0.clone().requires_grad_()
    stopping = {"max_iter": 20_000, "tolerance_grad": GRADIENT_TOLERANCE, "tolerance_change": 1e-15}
    optimizer = torch.optim.LBFGS([x], history_size=10, line_search_fn="strong_wolfe", **stopping)

    def closure() -> torch.Tensor:
        x.grad = None
        value = fun(x)
        value.backward()
        return value.detach()

    optimizer.step(closure)
    return x.detach()


@cache
def _compiled_optimistix(fun: Callable) -> Callable:
    # It stops on the size of its steps, not of the gradient. This tolerance gives about the same gradient.
    solver = optimistix.LBFGS(rtol=0, atol=1e-6, history_length=10)
    return jax.jit(lambda x0: optimistix.minimise(lambda x, _: fun(x), solver, x0, max_steps=20_000, throw=False).value)


def _optimistix(fun: Callable, x0: jax.Array) -> jax.Array:
    return _compiled_optimistix(fun)(x0)


def _first_and_later(solver: Callable, fun: Callable, x0: Any) -> tuple[float, float, np.ndarray]:
    def job() -> np.ndarray:
        return np.asarray(solver(fun, x0))

    jax.clear_caches()
    return best_time(job, repeats=1)[0], *best_time(job)


def _tally(ends: list[list[str]]) -> list[str]:
    return [f"{column.count('minimum')} of {len(column)}" for column in zip(*ends, strict=True)]


def _starts(case: Case) -> dict[str, np.ndarray]:
    return {"symmetric": case.problem.x0, "random": case.random_start()}


def _autodiff_rows(xp: Any, peer: Callable) -> Iterator[list]:
    ends = []
    for case, rewrite in _OBJECTIVES:
        problem = case.problem
        for kind, x0 in _starts(case).items():
            np.testing.assert_allclose(float(rewrite(xp, problem)(xp.asarray(x0))), problem.fun(x0))
            runs = [_first_and_later(solver, rewrite(xp, problem), xp.asarray(x0.copy())) for solver in (_ours, peer)]
            first, later, points = zip(*runs, strict=True)
            ends.append([verdict(problem.value_and_grad, x) for x in points])
            yield [problem.name, f"{x0.size:,}", kind, *map(duration, first + later), *ends[-1]]
    yield ["**ends on a minimum**", *[""] * 6, *_tally(ends)]


def _scipy_differences(method: str, options: dict, fun: Callable, x0: np.ndarray) -> np.ndarray:
    return optimize.minimize(fun, x0, method=method, options=options).x


_WITHOUT_GRADIENT = {
    "unsaddle": _ours,
    "L-BFGS-B": partial(_scipy_differences, "L-BFGS-B", LBFGSB_OPTIONS),
    "BFGS": partial(_scipy_differences, "BFGS", {"gtol": GRADIENT_TOLERANCE}),
}


def _difference_rows() -> Iterator[list]:
    ends = []
    for case in SUITE[:7]:
        problem = case.problem
        for kind, x0 in _starts(case).items():
            runs = [measure(solver, problem.fun, x0) for solver in _WITHOUT_GRADIENT.values()]
            ends.append([verdict(problem.value_and_grad, run.x) for run in runs])
            cells = [f"{end}, {duration(r.seconds)}, {r.evaluations}" for end, r in zip(ends[-1], runs, strict=True)]
            yield [problem.name, x0.size, kind, *cells]
    yield ["**ends on a minimum**", "", "", *_tally(ends)]


def main() -> None:
    peers = {"torch": (torch, "torch LBFGS", torch_lbfgs), "jax": (jax.numpy, "optimistix", _optimistix)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*peers, "numpy"], help="run one framework")
    only = parser.parse_args().only
    jax.config.update("jax_enable_x64", True)
    for name, (xp, peer_name, peer) in peers.items():
        if only in (None, name):
            columns = ["first call", peer_name, "later calls", peer_name, "ends on", peer_name]
            print_table([f"{name} objective", "n", "start", *columns], _autodiff_rows(xp, peer))
    if only in (None, "numpy"):
        print_table(["no gradient: end point, time, evaluations", "n", "start", *_WITHOUT_GRADIENT], _difference_rows())
