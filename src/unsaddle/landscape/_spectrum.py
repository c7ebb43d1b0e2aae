"""The density of the Hessian's eigenvalues."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from .._curvature import Setting
from .._curvature.hessian import Hessian
from .._curvature.setting import HTOL
from .._inputs import finite, make_setting, whole
from .._methods.local import dense_model, run_lanczos
from .._objective import Array, Layout, Vector, make_source, norm
from ._site import hessian_of, not_smooth

_GRID = 512


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of a Hessian, as a distribution.

    Attributes
    ----------
    eigenvalues, weights : ndarray
        Rising values, and the share of all eigenvalues that each stands for. If `exact`, they are the eigenvalues.
    grid, density : ndarray
        The same distribution blurred for drawing. It integrates to one.
    negative_share, negative_share_error : float
        The share of eigenvalues below −htol·‖H‖, and its standard error over the probes.
    lambda_min, lambda_max : float
        The ends found. The true ones lie at least this far out.
    exact : bool
        Whether the problem was small enough for a dense Hessian.
    """

    eigenvalues: Array = field(repr=False)
    weights: Array = field(repr=False)
    grid: Array = field(repr=False)
    density: Array = field(repr=False)
    negative_share: float
    negative_share_error: float
    lambda_min: float
    lambda_max: float
    exact: bool


def spectrum(
    fun: Callable[..., Any],
    x: Any,
    args: Any = (),
    *,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    manifold: Any = None,
    probes: int = 8,
    steps: int = 64,
    htol: float = HTOL,
    rng: Any = 0,
) -> Spectrum:
    """The density of the Hessian's eigenvalues at `x`, by stochastic Lanczos quadrature, and the share below zero.

    It takes ``probes * steps`` Hessian-vector products and forms no matrix, unless there are at most `steps`
    variables: then the answer is exact. The other keywords are those of `unsaddle.minimize`.

    Parameters
    ----------
    probes
        Random starts. The sampling error falls as 1/√(probes·n).
    steps
        Products for each start. Shares are resolved to about 1/steps where the spectrum has no gap.
    htol
        Eigenvalues within this share of the Hessian's norm count as zero, as do those within the products' error.

    Examples
    --------
    >>> spectrum(lambda p: p[0] * p[1], [0.0, 0.0]).negative_share
    0.5
    """
    source = make_source(fun, Layout(x, "x"), args, jac, hess, hessp)
    return spectrum_at(make_setting(source, {}, manifold=manifold, rng=rng), source.start(), probes, steps, htol)


@np.errstate(all="ignore")
def spectrum_at(setting: Setting, x: Vector, probes: int = 8, steps: int = 64, htol: float = HTOL) -> Spectrum:
    """`spectrum` at the flat vector `x`."""
    probes, steps, htol = whole(probes, "probes"), whole(steps, "steps"), finite(htol, "htol")
    hessian, exact = hessian_of(setting, x), len(x) <= steps
    rules = [_exact_rule(hessian)] if exact else [_gauss_rule(hessian, steps) for _ in range(probes)]
    values, weights = (np.concatenate(column) for column in zip(*rules, strict=True))
    order = np.argsort(values)
    values, weights = values[order], weights[order] / len(rules)
    size = float(abs(values).max())
    zero = max(htol * size, 3 * _product_error(hessian))
    shares = [share[nodes < -zero].sum() for nodes, share in rules]
    scatter = float(np.std(shares, ddof=1)) if len(shares) > 1 else math.nan
    error = 0.0 if exact else scatter / math.sqrt(probes)
    grid, density = _blurred(values, weights, steps)
    ends = float(values[0]), float(values[-1])
    return Spectrum(values, weights, grid, density, float(np.mean(shares)), error, *ends, exact)


def _blurred(values: Array, weights: Array, steps: int) -> tuple[Array, Array]:
    """A grid, and on it a Gaussian about each of the rising `values`, as wide as the gaps that `steps` nodes leave."""
    blur = max(values[-1] - values[0], 1e-3 * abs(values).max()) / min(max(steps, 16), 128) or 1.0
    grid = np.linspace(values[0] - 5 * blur, values[-1] + 5 * blur, _GRID)
    squares = np.minimum(((grid[:, None] - values) / blur) ** 2, 500.0)  # an exponential that underflows is slow
    return grid, np.exp(-0.5 * squares) @ weights / (blur * math.sqrt(2 * math.pi))


def _product_error(hessian: Hessian) -> float:
    """The error of a product by differences, which is all there is to see where the Hessian vanishes."""
    if hessian.exact:
        return 0.0
    direction = hessian.setting.domain.tangent(hessian.point.x, hessian.setting.signs())
    return norm(hessian.error(direction, hessian(direction))) / norm(direction)


def _exact_rule(hessian: Hessian) -> tuple[Array, Array]:
    model = dense_model(hessian)
    if model is None:
        raise not_smooth()
    return model.curvatures, np.full(len(model.curvatures), 1 / len(model.curvatures))


def _gauss_rule(hessian: Hessian, steps: int) -> tuple[Array, Array]:
    lanczos = run_lanczos(hessian.setting, hessian.point.x, hessian, steps)
    if not lanczos.finite:
        raise not_smooth()
    nodes, vectors = eigh_tridiagonal(lanczos.alpha, lanczos.beta[:-1], lapack_driver="stev")
    return nodes, vectors[0] ** 2
