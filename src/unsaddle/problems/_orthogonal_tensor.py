"""Orthogonal decomposition of a fourth-order tensor (Ge, Huang, Jin and Yuan 2015).

A tensor Σ v⊗4 is held as the rows v. Everything here takes leading batch axes.
"""

from typing import Any

import numpy as np

from .._inputs import one_of
from .._random import Streams
from ._problem import Array, Problem, check_sizes, from_pair


def _correlation(u: Array, vectors: Array) -> Any:
    squares = (u @ vectors.mT) ** 2
    return 0.5 * (squares * (squares.sum(axis=-2, keepdims=True) - squares)).sum(axis=(-2, -1))


def _correlation_gradient(u: Array, vectors: Array) -> Array:
    overlap = u @ vectors.mT
    squares = overlap * overlap
    return 2 * (overlap * (squares.sum(axis=-2, keepdims=True) - squares)) @ vectors


def _correlation_gaussian_part(u: Array) -> Array:
    gram = u @ u.mT
    lengths = (u * u).sum(axis=-1, keepdims=True)
    return (lengths.sum(axis=-2, keepdims=True) - 3 * lengths) * u + 2 * gram @ u


def _reconstruction(u: Array, vectors: Array) -> Any:
    def inner(left: Array, right: Array) -> Any:
        return np.square(np.square(left @ right.mT)).sum(axis=(-2, -1))

    return inner(vectors, vectors) - 2 * inner(u, vectors) + inner(u, u)


def _contract_thrice(u: Array, vectors: Array) -> Array:
    overlap = u @ vectors.mT
    return (overlap * overlap * overlap) @ vectors


def _reconstruction_gradient(u: Array, vectors: Array) -> Array:
    return 8 * (_contract_thrice(u, u) - _contract_thrice(u, vectors))


def _reconstruction_gaussian_part(u: Array) -> Array:
    # The gradient's term without the tensor must survive the subtraction of half a sampled gradient.
    return 12 * (_contract_thrice(u, u) - (u * u).sum(axis=-1, keepdims=True) * u)


_OBJECTIVES = {
    "correlation": (_correlation, _correlation_gradient, _correlation_gaussian_part),
    "reconstruction": (_reconstruction, _reconstruction_gradient, _reconstruction_gaussian_part),
}


def tensor_decomposition(
    d: int = 10, *, objective: str = "correlation", oracle: str = "components", batch: int = 1, rng: Any = 0
) -> Problem:
    """Find the orthonormal aₖ in T = Σ aₖ⊗4. The unknowns uᵢ are the unit rows of a d × d matrix, from a random start.

    Parameters
    ----------
    d : int
        The dimension, and the number of components.
    objective : {"correlation", "reconstruction"}
        ``"correlation"`` is Σ T(uᵢ, uᵢ, uⱼ, uⱼ) over i < j, half the paper's sum over ordered pairs. All its saddles
        are strict and all its minima are the answer. ``"reconstruction"`` is ‖T − Σ uᵢ⊗4‖², with no such guarantee.
    oracle : {"components", "ica"}
        What `sample` sees. ``"components"``: one aₖ at random, times d^¼. ``"ica"``: a mixture of all aₖ with random
        signs, as in independent component analysis; it is far noisier.
    batch : int
        The number of observations that `sample` averages.
    rng : seed
        Draws the components and the start.

    `error` is ‖T − Σ uᵢ⊗4‖² / ‖T‖², and the rows of `minimizer` are the aₖ.
    """
    check_sizes(d=d, batch=batch)
    one_of(oracle, ("components", "ica"), "oracle")
    value, gradient, gaussian_part = _OBJECTIVES[one_of(objective, _OBJECTIVES, "objective")]
    random = Streams(rng)["problem"]
    components = np.linalg.qr(random.standard_normal((d, d))).Q
    start = random.standard_normal((d, d))

    def sample_components(u: Array, rng: np.random.Generator) -> Array:
        return gradient(u, (d / batch) ** 0.25 * components[rng.integers(d, size=(*u.shape[:-2], batch))])

    def sample_ica(u: Array, rng: np.random.Generator) -> Array:
        # T is half of: the fourth moment of a standard Gaussian, less that of the observations.
        signs = np.where(rng.random((*u.shape[:-2], batch, d)) < 0.5, -1.0, 1.0)
        return gaussian_part(u) - 0.5 * gradient(u, batch**-0.25 * signs @ components)

    return from_pair(
        f"tensor {objective} {d}",
        lambda u: value(u, components),
        lambda u: gradient(u, components),
        start / np.linalg.norm(start, axis=1, keepdims=True),
        minimum=0.0,
        minimizer=components.copy(),
        on_sphere=True,
        sample=sample_ica if oracle == "ica" else sample_components,
        error=lambda u: np.maximum(_reconstruction(u, components), 0) / d,
    )
