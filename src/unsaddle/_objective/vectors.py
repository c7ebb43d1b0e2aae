"""Where the solver's flat vectors live."""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

# A flat NumPy array, torch tensor or JAX array. The solver uses only what the three spell alike.
type Vector = Any
type Array = NDArray[Any]

# Below this size a call into torch costs more than the arithmetic, so the solver works in NumPy. Above it NumPy's BLAS
# would start threads, which fight with torch's.
ON_DEVICE_FROM = 10_000
_LONG = 2_000
_LEAST_SQUARES = 1e-300


class Vectors:
    """float64 NumPy vectors. A subclass keeps them on a framework's device instead."""

    xp: ModuleType = np

    # A batch of starts, each with a matrix of its own, overrides these four.
    def dot(self, first: Vector, second: Vector) -> Any:
        return float(first.dot(second))

    def norm(self, vector: Vector) -> Any:
        return norm(vector)

    def matvec(self, matrix: Vector, vector: Vector) -> Vector:
        return matrix.dot(vector) if vector.ndim == 1 else vector.dot(matrix.T)

    def vecmat(self, vector: Vector, matrix: Vector) -> Vector:
        return vector.dot(matrix)

    def overlaps(self, rows: Vector, vector: Vector) -> Array:
        """The product of each row with `vector`, on the host."""
        return self.host(self.matvec(rows, vector))

    def combination(self, weights: Array, rows: Vector) -> Vector:
        """The sum of the rows with these `weights` from the host."""
        return self.vecmat(self.array(weights), rows)

    def scaled(self, factor: Any, vector: Vector) -> Vector:
        """`factor` times `vector`, which may be overwritten."""
        vector *= factor
        return vector

    def added(self, vector: Vector, total: Vector, size: int, factor: Any) -> Vector:
        """`total` plus `factor` times `vector`, perhaps in place. The arguments are those of BLAS's axpy."""
        total += factor * vector
        return total

    def array(self, values: Any) -> Vector:
        return np.asarray(values, dtype=float)

    def host(self, vector: Vector) -> Array:
        return vector

    def zeros(self, shape: tuple[int, ...]) -> Vector:
        return np.zeros(shape)

    def with_row(self, matrix: Vector, index: int, row: Vector) -> Vector:
        matrix[..., index, :] = row
        return matrix

    def coarse(self) -> Vectors:
        """The vectors to use where a few digits are enough."""
        return self

    def single_precision(self, vector: Vector) -> Vector:
        return vector.astype(np.float32)

    def median(self, vector: Vector) -> float:
        """The upper median of the positive entries, from a sample; 0 if there are none."""
        positive = vector[vector > 0]
        sample = self.host(positive[:: 1 + len(positive) // 1024])
        return float(np.sort(sample)[len(sample) // 2]) if len(sample) else 0.0

    def normal(self, rng: np.random.Generator, size: int) -> Vector:
        return self.array(rng.standard_normal(size))

    def signs(self, rng: np.random.Generator, size: int) -> Vector:
        """Random entries of size 0.5 to 1: none is small, and no symmetry cancels them."""
        draw = rng.random(size)
        draw -= draw < 0.5
        return self.array(draw)


class ShortVectors(Vectors):
    """On a short vector the call costs more than the arithmetic, and a call of BLAS a third as much as one of NumPy.

    Long ones stay with NumPy's own BLAS, whose threads would fight with SciPy's.
    """

    dot, scaled, added = blas.ddot, blas.dscal, blas.daxpy
    matvec = vecmat = overlaps = combination = staticmethod(np.ndarray.dot)  # type: ignore[assignment]
    host = staticmethod(np.asarray)  # type: ignore[assignment]


class SingleVectors(Vectors):
    """float32 NumPy vectors, which pass through the cache twice as fast."""

    def array(self, values: Any) -> Vector:
        return np.asarray(values, dtype=np.float32)

    def zeros(self, shape: tuple[int, ...]) -> Vector:
        return np.zeros(shape, np.float32)


class LongVectors(Vectors):
    """On a long vector, reading it costs more than the arithmetic."""

    def coarse(self) -> Vectors:
        return SingleVectors()


def host_vectors(size: int) -> Vectors:
    return ShortVectors() if size < _LONG else LongVectors()


def norm(vector: Vector) -> float:
    squares = float(vector.dot(vector))
    # A product of many probabilities has a gradient whose squares underflow.
    if squares < _LEAST_SQUARES and len(vector) and (size := largest(vector)):
        shares = vector / size**0.5 / size**0.5  # CUDA multiplies by a divisor's inverse, which may overflow
        return size * float(shares.dot(shares)) ** 0.5
    return squares**0.5


def largest(vector: Vector) -> float:
    """The largest entry in size; NaN if any entry is."""
    if not isinstance(vector, np.ndarray):
        return float(abs(vector).max())
    high, low = vector.item(vector.argmax()), -vector.item(vector.argmin())  # a third of the cost of abs and max
    return low if low > high else high


def ratio(sizes: Vector) -> float:
    """The largest of these positive entries over the smallest."""
    return float(sizes[sizes.argmax()] / sizes[sizes.argmin()])
