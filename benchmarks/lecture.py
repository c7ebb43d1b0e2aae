"""The lecture's methods beside bare NumPy loops, batched trials beside a loop, and tensor decomposition."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import unsaddle
from unsaddle import landscape, problems

from .harness import best_time, duration, print_table

LR, NOISE, MOMENTUM = 1e-3, 1e-3, 0.9
WARM_UP = 12  # gradients before the clock starts


# A chain of double wells: about the cheapest objective that couples its variables. A dearer one flatters the library.
def chain(x: np.ndarray) -> float:
    wells, links = x * x - 1, x[1:] - x[:-1]
    return 0.25 * (wells @ wells) + 0.5 * (links @ links)


def chain_gradient(x: np.ndarray) -> np.ndarray:
    gradient, links = x * (x * x - 1), x[1:] - x[:-1]
    gradient[1:] += links
    gradient[:-1] -= links
    return gradient


def chain_sample(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return chain_gradient(x) * rng.uniform(0.5, 1.5)


def bare_gd(x: np.ndarray, jac: Callable, rng: np.random.Generator) -> None:
    while True:
        gradient = jac(x)
        if gradient @ gradient < 1e-20:
            return
        x = x - LR * gradient


def bare_sgd(x: np.ndarray, sample: Callable, rng: np.random.Generator) -> None:
    while True:
        x = x - LR * sample(x, rng)


def guarded_sgd(x: np.ndarray, sample: Callable, rng: np.random.Generator) -> None:
    """The price of the copy alone, which guards against a `sample` that edits its argument."""
    while True:
        x = x - LR * sample(x.copy(), rng)


def bare_noisy(x: np.ndarray, jac: Callable, rng: np.random.Generator) -> None:
    while True:
        x = x - LR * (jac(x) + NOISE * rng.standard_normal(len(x)))


def bare_psgd(x: np.ndarray, sample: Callable, rng: np.random.Generator) -> None:
    while True:
        x = x - LR * (sample(x, rng) + NOISE * rng.standard_normal(len(x)))


def kick(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    draw = rng.standard_normal(len(x))
    return x + 1e-3 * rng.random() ** (1 / len(x)) / np.linalg.norm(draw) * draw


def bare_pgd(x: np.ndarray, jac: Callable, rng: np.random.Generator) -> None:
    kicked_at, anchor_value = -51, 0.0
    for step in itertools.count():
        gradient = jac(x)
        if math.sqrt(gradient @ gradient) <= 1e-10 and step - kicked_at > 50:
            kicked_at, anchor_value, x = step, chain(x), kick(x, rng)
            gradient = jac(x)
        if step - kicked_at == 50 and chain(x) - anchor_value > -1e-10:
            return
        x = x - LR * gradient


def bare_pagd(x: np.ndarray, jac: Callable, rng: np.random.Generator) -> None:
    velocity, kicked_at = np.zeros(len(x)), -51
    for step in itertools.count():
        gradient = jac(x)
        if math.sqrt(gradient @ gradient) <= 1e-10 and step - kicked_at > 50:
            kicked_at, x = step, kick(x, rng)
        lead = MOMENTUM * velocity
        ahead = x + lead
        gradient = jac(ahead)
        moved = ahead - LR * gradient
        if chain(x) < chain(ahead) - gradient @ lead - (1 - MOMENTUM) ** 2 / LR / 2 * (lead @ lead) - 1e-14 * len(x):
            velocity = np.zeros(len(x))
        else:
            x, velocity = moved, moved - x


KICKS = {"radius": 1e-3, "g_thresh": 1e-10, "t_thresh": 50}
# The bare loop, the options, and the gradients that a step takes.
RULES = {
    "gd": (bare_gd, {}, 1),
    "sgd": (bare_sgd, {"sample": True}, 1),
    "sgd, beside a loop that copies x": (guarded_sgd, {"sample": True}, 1),
    "noisy-sgd": (bare_noisy, {"noise": NOISE}, 1),
    "pgd": (bare_pgd, KICKS, 1),
    "psgd": (bare_psgd, {"noise": NOISE, "sample": True}, 1),
    "pagd": (bare_pagd, KICKS | {"momentum": MOMENTUM, "exploit_step": 0.0}, 2),
}


class Timed(Exception):
    """Carries the time of a stretch of steps out of an endless loop."""


def step_time(loop: Callable[[Callable], None], oracle: Callable, steps: int, calls: int) -> float:
    """The time of one step, clocked from inside the oracle, which leaves out the set-up and the certificate."""
    counter, first, last, began = itertools.count(), WARM_UP, WARM_UP + steps * calls, 0.0

    def clocked(*arguments: object) -> np.ndarray:
        nonlocal began
        call = next(counter)
        if call == first:
            began = time.perf_counter()
        elif call == last:
            raise Timed((time.perf_counter() - began) / steps)
        return oracle(*arguments)

    try:
        loop(clocked)
    except Timed as timed:
        return timed.args[0]
    raise RuntimeError("the loop ended early")


def ours(method: str, x0: np.ndarray, options: dict, oracle: Callable) -> None:
    sampled = {"sample": oracle} if "sample" in options else {}
    jac = chain_gradient if sampled else oracle
    unsaddle.minimize(chain, x0, jac=jac, method=method, options=options | sampled | {"lr": LR})


def step_rows(sizes: tuple[tuple[int, int, int], ...] = ((1_000, 600, 25), (1_000_000, 12, 9))) -> Iterator[list[str]]:
    for size, steps, repeats in sizes:
        x0 = np.random.default_rng(1).uniform(0.5, 1.5, size)
        for name, (bare, options, calls) in RULES.items():
            method = name.split(",")[0]
            oracle = chain_sample if "sample" in options else chain_gradient
            loops = (partial(bare, x0, rng=np.random.default_rng(2)), partial(ours, method, x0, options))
            times = [[step_time(loop, oracle, steps, calls) for loop in loops] for _ in range(repeats)]
            by_hand, library = np.min(times, axis=0)
            yield [name, f"{size:,}", duration(by_hand), duration(library), f"{library / by_hand:.2f}"]


def trial_rows() -> Iterator[list[str]]:
    saddle = problems.quadratic_saddle((1.0, -0.2))
    common = {"jac": saddle.jac, "trials": 1000}
    jobs = {
        "stuck_region": partial(landscape.stuck_region, saddle.fun, saddle.x0, radius=0.1, lr=0.5, steps=50, **common),
        "escape_time": partial(landscape.escape_time, saddle.fun, saddle.x0, options={"lr": 0.5}, **common),
    }
    for name, job in jobs.items():
        loop, batch = (best_time(partial(job, vectorized=vectorized))[0] for vectorized in (False, True))
        yield [name, duration(loop), duration(batch), f"{loop / batch:.0f}"]


def tensor_rows(goal: float = 1e-8) -> Iterator[list[str]]:
    """Each side takes the cheapest of its settings that reaches `goal`, and both start from the same dense tensor."""
    from tensorly.decomposition import symmetric_parafac_power_iteration

    for d in (10, 20):
        problem = problems.tensor_decomposition(d)
        tensor = np.einsum("ki,kj,kl,km->ijlm", *[problem.minimizer] * 4)
        unfolded = tensor.reshape(d * d, d * d)

        def correlation(u: np.ndarray, unfolded: np.ndarray = unfolded, d: int = d) -> tuple[float, np.ndarray]:
            outer = (u[:, :, None] * u[:, None, :]).reshape(d, -1)
            others = (outer.sum(0) - outer) @ unfolded
            return 0.5 * (outer * others).sum(), 2 * (others.reshape(d, d, d) @ u[:, :, None])[..., 0]

        def power(iterations: int, tensor: np.ndarray = tensor, d: int = d) -> np.ndarray:
            np.random.seed(0)  # noqa: NPY002  (TensorLy draws from the global generator)
            return symmetric_parafac_power_iteration(tensor, d, n_repeat=1, n_iteration=iterations)[1].T

        def descend(method: str, gtol: float, fun: Callable = correlation, x0: np.ndarray = problem.x0) -> np.ndarray:
            return unsaddle.minimize(fun, x0, jac=True, method=method, manifold=unsaddle.Sphere(), gtol=gtol).x

        ladders = {"TensorLy power iteration": [partial(power, iterations) for iterations in range(1, 30)]}
        for method in ("auto", "pgd", "pagd"):
            ladders[f"{method}, certified"] = [partial(descend, method, 10.0**-digits) for digits in range(3, 9)]
        for name, ladder in ladders.items():
            seconds, found = best_time(next((job for job in ladder if problem.error(job()) <= goal), ladder[-1]))
            yield [name, str(d), duration(seconds), f"{problem.error(found):.0e}"]


def main() -> None:
    print_table(["method", "variables", "bare step", "unsaddle step", "ratio"], step_rows())
    print_table(["1,000 trials in 2-D", "loop", "batch", "speed-up"], trial_rows())
    print_table(["tensor decomposition", "d", "time to error 1e-8", "error"], tensor_rows())
