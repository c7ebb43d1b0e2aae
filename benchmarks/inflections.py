"""How often a cubic inflection, hidden among ordinary variables and approached from its convex side, is certified."""

from collections import Counter

import numpy as np
from scipy.fft import dct, idct

import unsaddle

from .harness import print_table

_SIZES = (2, 5, 15, 30, 60, 250, 600)
_CROWDS = (30, 100, 300)
_RUNS = 1000


def outcome(size: int, rng: np.random.Generator) -> str:
    weights, cubic = np.geomspace(10 ** -rng.uniform(0, 2.5), 4, size - 1), 10 ** rng.uniform(-1, 1)
    normal = rng.standard_normal(size) * rng.integers(2) + np.eye(1, size)[0]

    def reflect(x: np.ndarray) -> np.ndarray:
        return x - 2 * normal * (normal @ x) / (normal @ normal)

    def fun(x: np.ndarray) -> tuple[float, np.ndarray]:
        t, rest = reflect(x)[0], reflect(x)[1:]
        value = cubic * (t**3 + t**4) + weights @ rest**2 + (rest**4).sum() / 10
        return value, reflect(np.r_[cubic * (3 * t**2 + 4 * t**3), 2 * weights * rest + 0.4 * rest**3])

    start = np.r_[rng.choice([0, 1e-6, 1e-3, 0.1, 0.3, 0.6]), rng.standard_normal(size - 1)]
    return _judge(unsaddle.minimize(fun, reflect(start), jac=True), cubic)


def crowded_outcome(size: int, rng: np.random.Generator) -> str:
    """A faint inflection among directions as soft as it is, rotated, coupled, in uneven units, in a curved valley."""
    weights, cubic = np.geomspace(10 ** -rng.uniform(1.7, 2.7), 4, size - 1), 10 ** rng.uniform(-1.3, 0)
    block, bend, partners = rng.choice([1, 10, size]), rng.choice([0, 0, 1]), rng.permutation(size - 1)
    coupling = rng.choice([0, 0.1, 0.4]) * np.minimum(1, np.sqrt(weights[partners] / weights))
    units = np.exp(rng.choice([0, 0.5, 0.5]) * rng.standard_normal(size))

    def turn(transform, x: np.ndarray) -> np.ndarray:
        return transform(x.reshape(-1, block), norm="ortho").ravel()

    def fun(x: np.ndarray) -> tuple[float, np.ndarray]:
        (t,), rest = np.split(turn(dct, x * units), [1])
        squashed = np.tanh(rest[partners])
        misfit = rest + coupling * squashed**2
        misfit[-1] -= bend * t**2
        pull = 2 * weights * misfit + 0.4 * misfit**3
        slopes = np.r_[cubic * (3 * t**2 + 4 * t**3) - 2 * bend * t * pull[-1], pull]
        slopes[1 + partners] += 2 * pull * coupling * squashed * (1 - squashed**2)
        return cubic * (t**3 + t**4) + weights @ misfit**2 + (misfit**4).sum() / 10, turn(idct, slopes) * units

    start = np.r_[rng.choice([0.01, 0.03, 0.1, 0.3, 0.6]), rng.standard_normal(size - 1)]
    return _judge(unsaddle.minimize(fun, turn(idct, start) / units, jac=True), cubic)


def _judge(result: unsaddle.Result, cubic: float) -> str:
    return "failure" if not result.success else "minimum" if result.fun < -0.1 * cubic else "false success"


def main() -> None:
    rng, outcomes = np.random.default_rng(2028), ("minimum", "failure", "false success")
    families = [*((outcome, "plain", size) for size in _SIZES), *((crowded_outcome, "crowded", n) for n in _CROWDS)]
    counts = ((name, size, Counter(run(size, rng) for _ in range(_RUNS))) for run, name, size in families)
    rows = ([name, size, *(count[end] for end in outcomes)] for name, size, count in counts)
    print_table(["family", "n", *outcomes], rows)
