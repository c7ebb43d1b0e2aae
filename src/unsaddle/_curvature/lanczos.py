"""The Lanczos recurrence, and what it proves about the ends of a spectrum. It knows nothing of objectives."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

from .._objective import Array, Operator, Vector, Vectors, norm

# An orthogonal basis saves products: the plain recurrence finds a network's few large eigenvalues over and over.
# Up to the first size that always pays. Up to the second it pays if the top has converged after a few steps.
_ORTHOGONAL_UP_TO, _OUTLIERS_UP_TO = 1500, 6000
_OUTLIER_STEPS, _OUTLIER_RESIDUAL = 16, 1e-4
# Costly products are worth it at any size, for as many first vectors as fit.
_COSTLY_ENTRIES, _FEWEST_ROWS = 2**26, 24
# The part of any other basis that is kept, in single precision. The rest is rebuilt when a Ritz vector is wanted.
_KEPT_ENTRIES, _KEPT_AT_LEAST = 8_000_000, 40
# Up to this many steps, all Ritz pairs cost less than one found by bisection.
_ALL_AT_ONCE = 16
_MOST_TALLIES = 8


class Ritz(NamedTuple):
    value: float
    residual: float
    coefficients: Array


def overlap_quantile(failure_probability: float, dimension: int) -> float:
    """A random unit vector's component along any fixed direction is below this with at most that probability."""
    return failure_probability * math.sqrt(math.pi / (2 * dimension))


class Lanczos:
    """A tridiagonal matrix that grows by one row for each product with the symmetric `operator`.

    `project`, if given, keeps the basis in the subspace of `dimension` on which the operator is meant.
    """

    def __init__(
        self,
        operator: Operator,
        start: Vector,
        vectors: Vectors,
        project: Operator | None = None,
        dimension: int | None = None,
        *,
        costly: bool = False,
    ) -> None:
        self._operator, self._vectors, self._project = operator, vectors, project
        size = len(start)
        self.dimension = size if dimension is None else dimension
        self.start = start / norm(start)
        self.steps = 0
        self._alpha: list[float] = []
        self._beta: list[float] = []
        self.exhausted, self.finite = False, True
        self._tallies: dict[tuple[float, int], tuple[int, float, float, float, float]] = {}
        self._pairs: dict[int, Ritz] = {}
        self._pair: tuple[Vector, Vector] = (None, self.start)
        rows = min(size, (_COSTLY_ENTRIES if costly else _KEPT_ENTRIES) // size)
        self._on_trial = _ORTHOGONAL_UP_TO < size <= _OUTLIERS_UP_TO and not costly
        self._orthogonal = size <= _OUTLIERS_UP_TO or (costly and rows >= _FEWEST_ROWS)
        # How many basis vectors `combine` can use without further products.
        self.room = rows if self._orthogonal else max(_KEPT_AT_LEAST, _KEPT_ENTRIES // size)
        self._basis: Vector = vectors.zeros((min(32, rows), size)) if self._orthogonal else []
        self._pair_at_cut = self._pair

    @property
    def alpha(self) -> Array:
        return np.array(self._alpha)

    @property
    def beta(self) -> Array:
        return np.array(self._beta)

    def _recur(self, k: int, previous: Vector, current: Vector) -> tuple[Vector, float]:
        """Basis vector k + 1 before it is normalized, and the k-th diagonal entry."""
        vectors, size = self._vectors, len(current)
        product = self._operator(current)  # the operator may keep it, so it is not overwritten
        if previous is None:
            following = 1.0 * product
        else:
            following = previous * -self._beta[k - 1]
            following += product
        alpha = vectors.dot(current, following)
        following = vectors.added(current, following, size, -alpha)
        if self._project:
            following = self._project(following)
        if self._orthogonal:
            basis = self._basis[: k + 1]
            following -= vectors.vecmat(vectors.matvec(basis, following), basis)
        return following, alpha

    def _keep(self, k: int, vector: Vector) -> None:
        if not self._orthogonal:
            self._basis.append(self._vectors.single_precision(vector))
            return
        if k == len(self._basis):
            self._basis = self._vectors.xp.concatenate([self._basis, self._basis[: self.room - k]])
        self._basis = self._vectors.with_row(self._basis, k, vector)

    def step(self) -> None:
        k, (previous, current) = self.steps, self._pair
        if self._on_trial and k == _OUTLIER_STEPS:
            top = self.ritz(-1)
            if top.residual > _OUTLIER_RESIDUAL * abs(top.value):
                self._orthogonal, self._basis = False, list(self._basis[:k])
        if k < self.room:
            self._keep(k, current)
        following, alpha = self._recur(k, previous, current)
        beta = norm(following)
        complete = self._orthogonal and self.dimension <= k + 1 <= self.room
        if math.isfinite(beta) and (complete or beta < 1e-14 * abs(alpha)):
            beta = 0.0
        self._alpha.append(alpha)
        self._beta.append(beta)
        self.steps, self._pairs = k + 1, {}
        # The basis spans an invariant subspace, or the operator has failed: no further step is possible.
        self.exhausted, self.finite = not beta > 0, math.isfinite(beta)
        if beta:
            following = self._vectors.scaled(1 / beta, following)
        self._pair = (current, following)
        if self.steps == self.room:
            self._pair_at_cut = self._pair

    def ritz(self, index: int) -> Ritz:
        """The Ritz pair at `index` in rising order: 0 for the lowest, -1 for the highest."""
        if index not in self._pairs:
            self._pairs[index] = self._ritz(index)
        return self._pairs[index]

    def _ritz(self, index: int) -> Ritz:
        if (k := self.steps) == 1:
            return Ritz(self._alpha[0], self._beta[0], np.ones(1))
        if k <= _ALL_AT_ONCE:
            values, coefficients = self.ritz_pairs()
            for end in {0, -1, index}:
                self._pairs[end] = Ritz(
                    values.item(end), abs(self._beta[-1] * coefficients.item(-1, end)), coefficients[:, end]
                )
            return self._pairs[index]
        alpha, beta = self.alpha, self.beta
        size = max(abs(alpha).max(), beta.max())  # LAPACK's bisection works with squares, which may overflow
        alpha, inner, place = alpha / size, beta[:-1] / size, index % k + 1
        _, values, blocks, splits, _ = lapack.dstebz(alpha, inner, 2, 0.0, 0.0, place, place, 0.0, "B")
        coefficients = lapack.dstein(alpha, inner, values[:1], blocks, splits)[0][:, 0]
        return Ritz(float(values[0] * size), float(abs(beta[-1] * coefficients[-1])), coefficients)

    def ritz_pairs(self) -> tuple[Array, Array]:
        """All Ritz values in rising order, and their coefficients as columns. What is not finite counts as zero."""
        alpha, beta = (self._alpha, self._beta) if self.finite else np.nan_to_num([self._alpha, self._beta])
        if 1 < self.steps <= 2 * _ALL_AT_ONCE:
            return lapack.dstev(alpha, beta[:-1])[:2]
        return eigh_tridiagonal(alpha, beta[:-1])

    def combine(self, coefficients: Array) -> Vector:
        """The combination of the first basis vectors."""
        kept, (previous, current) = coefficients[: self.room], self._pair_at_cut
        if self._orthogonal:
            total = self._vectors.combination(kept, self._basis[: len(kept)])
        else:
            total = 0 * self.start
            for weight, vector in zip(kept.tolist(), self._basis, strict=False):
                total += weight * vector
        for k in range(self.room, len(coefficients)):
            total += coefficients.item(k) * current
            if k + 1 < len(coefficients):
                previous, current = current, self._recur(k, previous, current)[0] / self._beta[k]
        return total

    def make_room(self) -> None:
        """Let go of a basis of very long vectors. `combine` would then rebuild it."""
        if not self._orthogonal and self.room == _KEPT_AT_LEAST:
            self._basis, self.room, self._pair_at_cut = [], 0, (None, self.start)

    @property
    def all_kept(self) -> bool:
        return self.steps <= self.room

    def evidence(self, level: float, side: int = 1) -> float:
        """−log of the largest component that the start can have along any eigenvector at or below `level`.

        It is −inf if a Ritz value lies there. With `side` −1 the same is said of the top of the spectrum.
        Basis vector j is qⱼ(A)·start for a known polynomial qⱼ, which grows in size beyond the Ritz values (van
        Dorsselaer et al. 2000). These polynomials are orthonormal, so a component ω along an eigenvalue λ satisfies
        ω² Σ qⱼ(λ)² ≤ 1. No bound from the same products is sharper (Christoffel's function).
        """
        # A run asks about the same few levels after each step, so only the new rows are added.
        first, pivot, beta, q, total = self._tallies.get((level, side), (0, 1.0, 0.0, 1.0, 1.0))
        for alpha, next_beta in zip(self._alpha[first:], self._beta[first:], strict=True):
            pivot = side * (alpha - level) - beta * (beta / pivot)
            if not pivot > 0:
                return -math.inf
            if not (beta := next_beta):
                return math.inf
            q *= pivot / beta
            total += q * q
        if len(self._tallies) > _MOST_TALLIES:
            self._tallies.clear()
        self._tallies[level, side] = self.steps, pivot, beta, q, total
        return math.log(total) / 2

    def lower_bound(self, overlap: float, proven: float = -math.inf) -> float:
        """No eigenvalue is below this, unless the start's component along it is smaller than `overlap`.

        `proven` is a level that is known to hold.
        """
        lowest, needed = self.ritz(0).value, -math.log(overlap)
        if self.exhausted:
            return lowest
        # Each pivot is at least the gap, so this one is wide enough.
        high = (sum(map(math.log, self._beta)) + needed) / self.steps + 1e-9
        low = high - 25
        if -math.inf < proven < lowest and math.log(lowest - proven) < high:
            high = math.log(lowest - proven)
            low = high - 2.5
        while high - low > 0.02:
            middle = (low + high) / 2
            low, high = (low, middle) if self.evidence(lowest - math.exp(middle)) >= needed else (middle, high)
        return max(lowest - math.exp(high), proven)
