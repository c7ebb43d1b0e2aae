"""Low-rank models. Zero factors, or equal ones, are a stationary point or lead to one."""

from typing import Any

import numpy as np
from scipy.linalg import khatri_rao
from scipy.sparse import csr_array

from .._inputs import finite
from .._random import Streams
from ._problem import Array, Problem, check_sizes, from_fused


def _check_rank(rank: int, **sizes: int) -> None:
    check_sizes(rank=rank)
    check_sizes(rank, **sizes)


def _orthonormal(random: np.random.Generator, rows: int, columns: int) -> Array:
    return np.linalg.qr(random.standard_normal((rows, columns))).Q


def symmetric_factorization(d: int = 20, rank: int = 3, *, condition: float = 4.0, rng: Any = 0) -> Problem:
    """½‖UUᵀ − M‖² for a d × rank matrix U, flattened, from 0. Every local minimum is global.

    M has rank `rank`, with eigenvalues spaced geometrically from `condition` down to 1. `constants` holds ``matrix``
    and ``eigenvalues``, and `error` is ‖UUᵀ − M‖ / ‖M‖. The functions take leading batch axes.
    """
    _check_rank(rank, d=d)
    if not 1 <= condition < np.inf:
        raise ValueError(f"condition must be finite and at least 1, got {condition}")
    eigenvalues = np.geomspace(condition, 1, rank)
    planted = _orthonormal(Streams(rng)["problem"], d, rank) * np.sqrt(eigenvalues)
    matrix = planted @ planted.T

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        factor = x.reshape(*x.shape[:-1], d, rank)
        residual = factor @ factor.mT - matrix
        flat = residual.reshape(*x.shape[:-1], -1)
        return 0.5 * np.vecdot(flat, flat), 2 * (residual @ factor).reshape(x.shape)

    return from_fused(
        f"symmetric factorization {d}×{rank}",
        value_and_grad,
        np.zeros(d * rank),
        minimum=0.0,
        minimizer=planted.ravel(),
        vectorized=True,
        error=lambda x: np.sqrt(2 * value_and_grad(x)[0]) / np.linalg.norm(eigenvalues),
        constants={"matrix": matrix, "eigenvalues": eigenvalues},
    )


def matrix_factorization(
    rows: int = 40, columns: int = 30, rank: int = 3, *, decay: float = 0.1, rng: Any = 0
) -> Problem:
    """½‖UVᵀ − M‖² + ½·decay·(‖U‖² + ‖V‖²) for a noisy matrix M of low rank, from U = V = 0.

    x holds the rows of U, then those of V. The minimum follows from the singular values of M.
    """
    _check_rank(rank, rows=rows, columns=columns)
    decay = finite(decay, "decay")
    random = Streams(rng)["problem"]
    signal = (_orthonormal(random, rows, rank) * np.geomspace(8, 2, rank)) @ _orthonormal(random, columns, rank).T
    matrix = signal + 0.3 * random.standard_normal((rows, columns)) / np.sqrt(rows + columns)
    half_norm = 0.5 * np.vdot(matrix, matrix)

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        left, right = np.split(x.reshape(-1, rank), [rows])
        left_gram, right_gram, projected = left.T @ left, right.T @ right, matrix @ right
        value = half_norm - np.vdot(left, projected) + 0.5 * np.vdot(left_gram, right_gram)
        gradient = np.concatenate([left @ right_gram - projected, right @ left_gram - matrix.T @ left])
        return value + 0.5 * decay * (x @ x), gradient.ravel() + decay * x

    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    kept = np.maximum(singular[:rank] - decay, 0)
    return from_fused(
        f"matrix factorization {rows}×{columns}×{rank}",
        value_and_grad,
        np.zeros((rows + columns) * rank),
        minimum=float(half_norm - 0.5 * kept @ kept),
        minimizer=(np.concatenate([left[:, :rank], right[:rank].T]) * np.sqrt(kept)).ravel(),
    )


def matrix_completion(
    rows: int = 60, columns: int = 40, rank: int = 2, *, per_row: int = 20, decay: float = 0.1, rng: Any = 0
) -> Problem:
    """Fit UVᵀ to `per_row` noisy entries in each row of a matrix of low rank, with weight decay, from U = V = 0.

    x holds the rows of U, then those of V.
    """
    _check_rank(rank, rows=rows, columns=columns)
    check_sizes(per_row=per_row)
    if per_row > columns:
        raise ValueError(f"per_row must be at most columns, {columns}, got {per_row}")
    decay = finite(decay, "decay")
    random = Streams(rng)["problem"]
    row = np.repeat(np.arange(rows), per_row)
    column = np.concatenate([np.sort(random.choice(columns, per_row, replace=False)) for _ in range(rows)])
    row_starts = np.arange(rows + 1) * per_row

    def predict(left: Array, right: Array) -> Array:
        return np.einsum("ij,ij->i", left.take(row, axis=0), right.take(column, axis=0))

    observed = predict(random.standard_normal((rows, rank)), random.standard_normal((columns, rank)))
    observed += 0.1 * random.standard_normal(observed.size)

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        left, right = np.split(x.reshape(-1, rank), [rows])
        residual = predict(left, right) - observed
        spread = csr_array((residual, column, row_starts), shape=(rows, columns))
        gradient = np.concatenate([spread @ right, spread.T @ left])
        return 0.5 * (residual @ residual + decay * (x @ x)), gradient.ravel() + decay * x

    return from_fused(f"matrix completion {rows}×{columns}×{rank}", value_and_grad, np.zeros((rows + columns) * rank))


def cp_decomposition(side: int = 8, rank: int = 3, *, decay: float = 0.01, rng: Any = 0) -> Problem:
    """Fit a sum of `rank` outer products to a noisy cubic tensor, with weight decay, from factors that are all equal.

    x holds three side × rank factors.
    """
    check_sizes(side=side, rank=rank)
    decay = finite(decay, "decay")
    random = Streams(rng)["problem"]
    first, second, third = random.standard_normal((3, side, rank)) / side**0.25
    unfolded = first @ khatri_rao(second, third).T + 0.01 * random.standard_normal((side, side * side))
    half_norm = 0.5 * np.vdot(unfolded, unfolded)

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        factors = a, b, c = x.reshape(3, side, rank)
        grams = factors.mT @ factors
        partial = (unfolded.T @ a).reshape(side, side, rank)
        outer = (b[:, None] * c).reshape(-1, rank)
        fitted = np.stack([unfolded @ outer, np.einsum("jkr,kr->jr", partial, c), np.einsum("jkr,jr->kr", partial, b)])
        value = half_norm - np.vdot(a, fitted[0]) + 0.5 * grams.prod(axis=0).sum()
        gradient = factors @ (grams[[1, 2, 0]] * grams[[2, 0, 1]]) - fitted
        return value + 0.5 * decay * (x @ x), gradient.ravel() + decay * x

    return from_fused(f"CP decomposition {side}³×{rank}", value_and_grad, np.full(3 * side * rank, 0.1))


def phase_retrieval(d: int = 20, *, oversampling: int = 8, rng: Any = 0) -> Problem:
    """Recover a unit vector, up to its sign, from the squares of ``oversampling * d`` Gaussian measurements, from 0."""
    check_sizes(d=d, oversampling=oversampling)
    random = Streams(rng)["problem"]
    sensing, signal = random.standard_normal((oversampling * d, d)), _orthonormal(random, d, 1).ravel()
    intensities = (sensing @ signal) ** 2

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        measured = sensing @ x
        residual = measured * measured - intensities
        return 0.25 * (residual @ residual) / residual.size, (residual * measured) @ sensing / residual.size

    return from_fused(f"phase retrieval {d}", value_and_grad, np.zeros(d), minimum=0.0, minimizer=signal)
