"""The curvature near a point, without a verdict: its extremes, or a model on a subspace."""

import math
from typing import NamedTuple

import numpy as np

from .._curvature import Setting
from .._curvature.hessian import Hessian, Scheme
from .._curvature.lanczos import Lanczos
from .._objective import Array, Operator, Point, Vector, norm


def hessian_at(setting: Setting, point: Point) -> Hessian:
    objective = setting.objective
    # Differences of differences need a much longer step than the gradient's.
    share = 2 * objective.precision**0.2 if objective.differences else None
    return Hessian(setting, point, Scheme(exact=objective.source.has_products, share=share))


def run_lanczos(
    setting: Setting, x: Vector, operator: Operator, steps: int, start: Vector = None, residual: float = 0.0
) -> Lanczos:
    """Up to `steps` steps on the directions that are feasible at `x`, by default from a random one.

    It ends sooner if all curvature found is positive and a linear solve would leave only this `residual` of `start`.
    """
    vectors, project = setting.objective.vectors, setting.domain.projector(x, 1.0, None)
    if start is None:
        start = vectors.normal(setting.streams["curvature"], len(x))
    lanczos = Lanczos(operator, project(start) if project else start, vectors, project)
    size = 0.0
    while lanczos.steps < steps and not lanczos.exhausted:
        lanczos.step()
        left = lanczos.beta.item(-1)
        size = max(size, abs(lanczos.alpha.item(-1)), left)
        # What is left is the products' error, and on a manifold it does not even lie in the tangent space.
        if left <= 1e-10 * size:
            break
        if residual and lanczos.evidence(0.0) >= -math.log(residual):
            break
    return lanczos


def extremes(lanczos: Lanczos) -> tuple[float, float]:
    """The lowest and highest curvature found; zeros if the products failed."""
    if not lanczos.finite or not (lanczos.alpha.any() or lanczos.beta.any()):
        return 0.0, 0.0
    return lanczos.ritz(0).value, lanczos.ritz(-1).value


class Model(NamedTuple):
    """The Hessian on a subspace: its eigenvectors are the rows of ``mixing @ basis``."""

    curvatures: Array
    mixing: Array
    basis: Vector


def dense_model(hessian: Hessian) -> Model | None:
    setting, point = hessian.setting, hessian.point
    vectors, size = setting.objective.vectors, setting.objective.size
    matrix = hessian.matrix(np.arange(size))
    basis = setting.domain.tangent(point.x, vectors.array(np.eye(size)))
    rows = vectors.host(basis)
    return _diagonalize(rows @ matrix @ rows.T, rows @ rows.T, basis)


def krylov_model(hessian: Hessian, dimension: int, update: Vector | None, residual: float) -> Model | None:
    """Lanczos vectors from the gradient, as in `run_lanczos`, with the previous `update` as the last one."""
    setting, point, vectors = hessian.setting, hessian.point, hessian.objective.vectors
    most = min(dimension, len(point.x))
    basis, matrix, used = vectors.zeros((most, len(point.x))), np.zeros((most, most)), 0

    def product(v: Vector) -> Vector:
        nonlocal basis, used
        basis, image, used = vectors.with_row(basis, used, v), hessian(v), used + 1
        matrix[used - 1, :used] = matrix[:used, used - 1] = vectors.host(basis[:used] @ image)
        return image

    remembers = update is not None and most > 1
    run_lanczos(setting, point.x, product, most - remembers, setting.gradient(point), residual)
    if remembers:
        update = setting.domain.tangent(point.x, update)
        fresh = update - (basis @ update) @ basis
        if norm(fresh) > 1e-6 * norm(update):
            product(fresh / norm(fresh))
    basis = basis[:used]
    return _diagonalize(matrix[:used, :used], vectors.host(basis @ basis.T), basis)


def _diagonalize(matrix: Array, gram: Array, basis: Vector) -> Model | None:
    """The model from the Hessian and the inner products of basis vectors that need not be independent."""
    if not np.isfinite(1e4 * (matrix + gram)).all():  # whitening may enlarge it that much
        return None
    weights, axes = np.linalg.eigh(gram)
    whitening = axes[:, weights > 1e-4] / np.sqrt(weights[weights > 1e-4])
    curvatures, rotation = np.linalg.eigh(whitening.T @ (matrix + matrix.T) @ whitening / 2)
    return Model(curvatures, (whitening @ rotation).T, basis) if len(curvatures) else None
