"""The objective convolved with noise: what SGD descends on average (Kleinberg, Li and Yuan 2018)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
lazy import jax
lazy import torch

from .._inputs import finite, flag, one_of, whole
from .._methods.steps import NOISE_SHAPES, draw_noise
from .._objective import Array, Layout
from .._objective.batched import Batch, make_batch
from .._random import Streams
from ._site import chunks, layout_of_one, read_points, shaped

_GROUPS = 8  # independent sets of offsets, whose scatter is the sampling error


class Estimate(NamedTuple):
    """The smoothed objective at several points. Errors are standard errors; gradients are shaped like the points."""

    value: Array
    value_error: Array
    gradient: Any
    gradient_error: Any


class _Stratified:
    """Draws that cover each coordinate evenly along the first axis: a Latin hypercube."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def random(self, size: tuple[int, ...]) -> Array:
        strata = self._rng.random(size).argsort(axis=0)
        return ((strata + self._rng.random(size)) / size[0]).clip(1e-16, 1 - 1e-16)

    def standard_normal(self, size: tuple[int, ...]) -> Array:
        return ndtri(self.random(size))


class Smoothed:
    """The mean of an objective over fixed offsets, which is an objective again. `smooth` makes one."""

    def __init__(
        self, fun: Any, radius: float, args: Any, jac: Any, vectorized: bool, samples: int, shape: str, rng: Any
    ) -> None:
        self._fun, self._jac, self._args = fun, jac, args if isinstance(args, tuple) else (args,)
        self._vectorized, self._shape, self._entropy = vectorized, shape, Streams(rng).entropy
        self.radius, self.samples = radius, 2 * _GROUPS * math.ceil(samples / (2 * _GROUPS))
        self._drawn: dict[int, Array] = {}

    def _offsets(self, size: int) -> Array:
        if size not in self._drawn:
            self._drawn[size] = self._draw(size)
        return self._drawn[size]

    def _draw(self, size: int) -> Array:
        source: Any = _Stratified(Streams(self._entropy)["smoothing"])
        # In n dimensions the mean square of a coordinate is r²/n on a sphere, and r²/(n + 2) in a ball.
        deviation = self.radius / math.sqrt(size + 2 * (self._shape == "ball"))
        half = draw_noise(source, (self.samples // (2 * _GROUPS), _GROUPS, size), deviation, self._shape)
        return np.concatenate([half, -half]).reshape(self.samples, size)  # mirrored, so slopes cancel exactly

    def _prepare(self, layout: Layout) -> tuple[Batch, Array]:
        return make_batch(self._fun, layout, self._args, self._jac, self._vectorized), self._offsets(layout.size)

    def __call__(self, x: Any) -> Any:
        """The value at one point. torch and JAX can differentiate it."""
        layout = Layout(x, "x")
        if layout.framework != "numpy":
            values = self._differentiable_values(layout)
            if math.prod(values.shape) != self.samples:
                raise ValueError(f"fun must return one number for each of {self.samples} points, got {values.shape}")
            return values.mean()
        batch, offsets = self._prepare(layout)
        return float(batch.values(layout.flatten(x, "x") + offsets).mean())

    def _differentiable_values(self, layout: Layout) -> Any:
        parts = layout.split(self._offsets(layout.size))

        def call(*leaves: Any) -> Any:
            return self._fun(layout.build(leaves), *self._args)

        if layout.framework == "jax":
            moved = [leaf + part.astype(leaf.dtype) for leaf, part in zip(layout.leaves, parts, strict=True)]
            return (call if self._vectorized else jax.vmap(call))(*moved)
        moved = [leaf + torch.as_tensor(part).to(leaf) for leaf, part in zip(layout.leaves, parts, strict=True)]
        try:
            return (call if self._vectorized else torch.vmap(call))(*moved)
        except RuntimeError:  # Python branches on values
            return torch.stack([call(*leaves) for leaves in zip(*moved, strict=True)])

    def jac(self, x: Any) -> Any:
        """The gradient at one point, shaped like it."""
        layout = Layout(x, "x")
        batch, offsets = self._prepare(layout)
        gradient = batch.gradients(layout.flatten(x, "x") + offsets).mean(0)
        return batch.source.unflatten(batch.source.vectors.array(gradient))

    def at(self, points: Any) -> Estimate:
        """Values and gradients with their sampling errors, at `points`, which have a leading axis."""
        batch, offsets = self._prepare(layout_of_one(points, "points"))
        rows = read_points(batch, points, "points")
        means = np.empty((len(rows), _GROUPS, 1 + rows.shape[1]))
        for part in chunks(len(rows), offsets.size):
            both = batch.values_and_gradients((rows[part, None] + offsets).reshape(-1, rows.shape[1]))
            means[part] = np.column_stack(both).reshape(len(rows[part]), -1, *means.shape[1:]).mean(1)
        mean, error = means.mean(1), means.std(1, ddof=1) / math.sqrt(_GROUPS)
        return Estimate(mean[:, 0], error[:, 0], shaped(batch, mean[:, 1:]), shaped(batch, error[:, 1:]))


def smooth(
    fun: Callable[..., Any],
    radius: float,
    args: Any = (),
    *,
    jac: Any = None,
    vectorized: bool = False,
    samples: int = 256,
    noise_shape: str = "ball",
    rng: Any = 0,
) -> Smoothed:
    """The objective g(x) = E f(x + offset), which SGD descends on average when `radius` is lr times the noise's size.

    The offsets are drawn once, so g is smooth and deterministic: pass ``g`` and ``jac=g.jac`` to `unsaddle.minimize`
    or to another measurement. ``g.at(points)`` gives arrays of values and gradients with their sampling errors.

    Parameters
    ----------
    radius
        The radius of the ball or sphere, or the root mean square length of a Gaussian offset.
    vectorized
        Whether `fun` and `jac` take a leading axis of points. torch and JAX objectives are batched without it.
    samples
        Evaluations of `fun` for each value, rounded up to a multiple of 16. More of them shrink the error.
    noise_shape
        "ball", "sphere" or "gaussian".

    Examples
    --------
    >>> round(smooth(lambda p: p @ p, 0.5, noise_shape="sphere")(np.array([1.0, 0.0])), 6)
    1.25
    """
    if not callable(fun):
        raise TypeError(f"fun must be a function, got {type(fun).__name__}")
    shape, vectorized = one_of(noise_shape, NOISE_SHAPES, "noise_shape"), flag(vectorized, "vectorized")
    return Smoothed(fun, finite(radius, "radius"), args, jac, vectorized, whole(samples, "samples"), shape, rng)
