"""What the rows of `interfaces` share: their form, and one objective that every framework can run."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Job = Callable[[], Any]


class Contest(NamedTuple):
    """`jobs(size, rng)` draws an input, and returns unsaddle's call on it and the peer's. Each gives one number."""

    name: str
    peer: str
    sizes: tuple[int, ...]  # the last is ten times the one before
    jobs: Callable[[int, np.random.Generator], tuple[Job, ...]]
    tolerance: float | None = 1e-6  # between the two numbers; None where they are random


def value(x: Any, load: Any) -> Any:
    """A loaded chain of double wells along the last axis. It is cheap, so a solver's own work shows."""
    wells, links = x * x - 1, x[..., 1:] - x[..., :-1]
    return (0.25 * wells * wells - load * x).sum(-1) + 5 * (links * links).sum(-1)


def gradient(x: np.ndarray, load: Any) -> np.ndarray:
    slopes, pulls = x * (x * x - 1) - load, 10 * (x[..., 1:] - x[..., :-1])
    slopes[..., 1:] += pulls
    slopes[..., :-1] -= pulls
    return slopes


def both(x: np.ndarray, load: Any) -> tuple[Any, np.ndarray]:
    return value(x, load), gradient(x, load)


def draw(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A start, and a load under which there is one minimum near it."""
    return rng.uniform(0.5, 1.5, size), rng.uniform(0, 2, size)


def draw_minimum(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A point, and the load that makes it a minimum."""
    x = rng.uniform(0.9, 1.1, size)
    return x, gradient(x, 0.0)


def certified(result: Any) -> float:
    return result.fun if result.success else math.nan
