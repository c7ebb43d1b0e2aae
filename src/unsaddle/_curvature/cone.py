"""The lowest curvature among directions that some variables may follow one way only."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._objective import Array, Operator, Vector, norm
from .spectrum import Spectrum

EXACT_UP_TO = 12
_RANDOM_STARTS, _SEARCH_STEPS, _MOST_COLUMNS = 6, 80, 400


def least_on_orthant(matrix: Array) -> Array:
    """The non-negative unit vector of least curvature.

    On its own support it is the lowest eigenvector of that block, so trying every support finds it (Kaplan 2000).
    """
    size = len(matrix)
    best, best_value = np.zeros(size), np.inf
    for count in range(1, size + 1):
        supports = np.array(list(combinations(range(size), count)))
        values, bases = np.linalg.eigh(matrix[supports[:, :, None], supports[:, None, :]])
        lowest = bases[:, :, 0]
        candidates = np.where((lowest > 0).all(-1) | (lowest < 0).all(-1), values[:, 0], np.inf)
        if candidates.min() < best_value:
            winner, best, best_value = candidates.argmin(), np.zeros(size), candidates.min()
            best[supports[winner]] = abs(lowest[winner])
    return best


def _exactly(whole: Spectrum, free: Spectrum | None, inward: Vector, apply: Operator) -> Vector:
    """Let the free variables follow each one-sided variable as they like best; then only those are left."""
    vectors, signs = whole.vectors, whole.vectors.host(inward)
    paths = []
    for index in np.flatnonzero(signs):
        unit = vectors.array(signs * (np.arange(len(signs)) == index))
        if free is not None:
            rescale = free.scale / whole.scale
            unit = unit - rescale * free.solve(rescale * whole.apply(unit))
        paths.append(unit)
    products = (apply(path) for path in paths)
    reduced = np.array([[float(path @ product) for path in paths] for product in products])
    weights = least_on_orthant((reduced + reduced.T) / 2)
    return sum(weight * path for weight, path in zip(weights.tolist(), paths, strict=True))


def _likeliest_pair(whole: Spectrum, inward: Vector, apply: Operator) -> Vector:
    """Two one-sided variables that pull each other away from their bounds. From a dense start a search misses them."""
    vectors, signs = whole.vectors, whole.vectors.host(inward)
    indices, best, least = np.flatnonzero(signs), [0, 0], np.inf
    for index in whole.setting.streams["probes"].permutation(indices)[:_MOST_COLUMNS].tolist():
        column = signs * vectors.host(apply(vectors.array(signs * (np.arange(len(signs)) == index))))
        partner = int(indices[column[indices].argmin()])
        if (curvature := column[index] + column[partner]) < least:
            best, least = [index, partner], curvature
    return vectors.array(signs * np.isin(np.arange(len(signs)), best))


def _starts(whole: Spectrum, inward: Vector, apply: Operator) -> Iterator[Vector]:
    lowest = whole.lowest_direction()[0] / whole.scale
    yield from (lowest, -lowest, inward)
    for _ in range(_RANDOM_STARTS):
        yield (1.0 if whole.movable is None else whole.movable) * whole.setting.signs() ** 9
    yield _likeliest_pair(whole, inward, apply)


def _by_search(whole: Spectrum, inward: Vector, apply: Operator) -> Vector:
    """Accelerated projected descent on the curvature, from several starts."""
    best, best_value = inward, np.inf
    for start in _starts(whole, inward, apply):
        v = previous = start
        for step in range(_SEARCH_STEPS):
            v = v * (v * inward >= 0)
            if not norm(v) > 0:
                break
            v = v / norm(v)
            product = apply(v)
            value = float(v @ product)
            if value < best_value:
                best, best_value = v, value
            momentum = 0.8 * (v - previous) if step else 0.0
            v, previous = v - (product - value * v) / (2 * whole.size) + momentum, v
            if step > 2 and (best_value < -0.01 * whole.size or norm(momentum) < 1e-4):
                break
        if best_value < -max(3 * whole.error, whole.tolerance * whole.size):
            break
    return best


class Lowest(NamedTuple):
    direction: Vector  # feasible, of unit length
    curvature: float
    scaled: float  # its curvature in the spectrum's coordinates
    exact: bool  # if this one is not negative, none is


def lowest_in_cone(whole: Spectrum, free: Spectrum | None, inward: Vector, penalty: Vector) -> Lowest:
    """The feasible direction of lowest curvature, with `penalty` added to the scaled diagonal during the search.

    `whole` covers the free and the one-sided variables; `free` covers the former, and has no negative curvature.
    """

    def apply(v: Vector) -> Vector:
        return whole.apply(v) + penalty * v

    exact = float(abs(inward).sum()) <= EXACT_UP_TO
    vector = _exactly(whole, free, inward, apply) if exact else _by_search(whole, inward, apply)
    vector = vector / norm(vector)
    value, length = float(vector @ whole.apply(vector)), norm(whole.scale * vector)
    return Lowest(whole.scale * vector / length, value / length**2, value, exact)
