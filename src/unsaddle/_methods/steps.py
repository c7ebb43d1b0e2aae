"""The steps of the first-order methods. They act along the last axis, so a batch of starts can lead."""

import math
from operator import imul
from typing import Any

import numpy as np

from .._objective import Array, Vector

NOISE_SHAPES = ("gaussian", "sphere", "ball")


def dot(a: Vector, b: Vector) -> Any:
    """A float for two vectors, and one number a row for two batches."""
    return float(a @ b) if a.ndim == 1 else np.einsum("...i,...i", a, b)


def descend(x: Vector, gradient: Vector, lr: float, overwrite: bool = False) -> Vector:
    """x − lr·gradient, with no temporary, and on request in the memory of `gradient`."""
    moved = imul(gradient, -lr) if overwrite else gradient * -lr
    moved += x
    return moved


def draw_noise(rng: np.random.Generator, size: tuple[int, ...], deviation: float, shape: str) -> Array:
    """Isotropic noise with this standard `deviation` in each coordinate."""
    noise, dimension = rng.standard_normal(size), size[-1]
    if shape == "gaussian":
        noise *= deviation
        return noise
    length: Any = deviation * math.sqrt(dimension)
    if shape == "ball":
        length = deviation * math.sqrt(dimension + 2) * rng.random(size[:-1]) ** (1 / dimension)
    noise *= np.asarray(length / dot(noise, noise) ** 0.5)[..., None]
    return noise


def draw_in_ball(rng: np.random.Generator, size: tuple[int, ...], radius: float) -> Array:
    """Points uniform in the ball of this `radius` about zero."""
    return draw_noise(rng, size, radius / math.sqrt(size[-1] + 2), "ball")


def too_concave(
    value: Any, value_ahead: Any, gradient_ahead: Vector, lead: Vector, curvature: float, precision: float
) -> Any:
    """Whether the objective curves down by more than `curvature` from a point to the one `lead` ahead of it.

    The margin for rounding keeps this false at rest and near a minimum.
    """
    shortfall = value_ahead - value - dot(gradient_ahead, lead) - 50 * precision * abs(value)
    if lead.ndim == 1 and shortfall <= 0:  # the usual case saves a pass over the vector
        return False
    return shortfall > curvature / 2 * dot(lead, lead)
