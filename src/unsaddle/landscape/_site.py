"""What the measurements share: reading points, and the curvature at one of them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._curvature import Setting
from .._curvature.hessian import Hessian
from .._inputs import feasible_start, flag, make_setting
from .._methods.ground import Ground
from .._methods.local import hessian_at, run_lanczos
from .._objective import Array, Layout, Vector, norm
from .._objective.batched import Batch, make_batch
from .._objective.source import keep_freed_memory

# Batches are cut to about this many numbers.
_ENTRIES = 1 << 21
# Lanczos stops once both ends are known to this share of the Hessian's norm, or after this many products.
_RESIDUAL, _MOST_PRODUCTS = 1e-4, 300


def chunks(count: int, size: int) -> Iterator[slice]:
    """Slices of `count` rows of `size` numbers, each small enough to hold several copies of."""
    rows = max(1, _ENTRIES // size)
    return (slice(start, min(start + rows, count)) for start in range(0, count, rows))


def prepare(
    fun: Callable[..., Any], layout: Layout, args: Any, jac: Any, vectorized: bool, rng: Any, manifold: Any = None
) -> tuple[Batch, Setting]:
    keep_freed_memory()
    batch = make_batch(fun, layout, args, jac, flag(vectorized, "vectorized"))
    return batch, make_setting(batch.source, {}, manifold=manifold, rng=rng)


def _is_list_of_points(points: Any) -> bool:
    """As in `multistart`, a list of arrays or dicts has one item for each point."""
    return isinstance(points, list) and bool(points) and (hasattr(points[0], "shape") or isinstance(points[0], Mapping))


def layout_of_one(points: Any, name: str) -> Layout:
    """The layout of one of `points`, whose arrays have a leading axis."""
    if _is_list_of_points(points):
        return Layout(points[0], f"{name}[0]")
    many = Layout(points, name)
    if not all(many.shapes):
        raise ValueError(f"{name} needs a leading axis with one entry for each point")
    return Layout(many.build(leaf[0] for leaf in many.leaves), name)


def read_points(batch: Batch, points: Any, name: str) -> Array:
    """Flat, finite rows from points with a leading axis."""
    layout = batch.layout
    if _is_list_of_points(points) and not isinstance(layout.structure, list | tuple):  # else it mirrors the variables
        rows = np.array([layout.flatten(point, f"{name}[{index}]") for index, point in enumerate(points)])
    else:
        shape = np.shape(layout.leaves_of(points, name)[0])
        if not shape or not shape[0]:
            raise ValueError(f"{name} needs a leading axis with one entry for each point")
        rows = batch.flatten(points, shape[0], name)
    if not np.isfinite(rows).all():
        raise ValueError(f"{name} is not finite at point {np.argmin(np.isfinite(rows).all(1))}")
    return rows


def shaped(batch: Batch, rows: Array) -> Any:
    """NumPy arrays with the variables' structure, after the leading axes of `rows`."""
    return batch.layout.build(batch.layout.split(rows))


def hessian_of(setting: Setting, x: Vector) -> Hessian:
    """The Hessian at the feasible point nearest to the flat vector `x`."""
    point = setting.objective.begin(feasible_start(setting, x, "x"), setting.streams, "x")
    Ground(setting, {}).set_differences(point.x, point.f)
    hessian = hessian_at(setting, point)
    if hessian.exact and not hessian.passes_check():
        hessian.sharpen(1.0, None)
    return hessian


def not_smooth() -> ValueError:
    return ValueError("the gradient is not finite beside x, so the objective has no Hessian there")


class Ends(NamedTuple):
    """The lowest and the highest curvature, and orthonormal directions that have them."""

    curvatures: tuple[float, float]
    directions: tuple[Vector, Vector]


def find_ends(hessian: Hessian) -> Ends:
    setting, x = hessian.setting, hessian.point.x
    lanczos = run_lanczos(setting, x, hessian, 1)
    while True:
        if not lanczos.finite:
            raise not_smooth()
        pairs = lanczos.ritz(0), lanczos.ritz(-1)
        size = max(abs(pair.value) for pair in pairs)
        if max(pair.residual for pair in pairs) <= _RESIDUAL * size or lanczos.steps >= _MOST_PRODUCTS:
            break
        lanczos.step()
    low, high = (lanczos.combine(pair.coefficients) for pair in pairs)
    if lanczos.steps == 1:  # every direction has the same curvature
        high = setting.domain.tangent(x, setting.signs())
    low = low / norm(low)
    rest = high - float(high @ low) * low
    return Ends((pairs[0].value, pairs[1].value), (low, rest / norm(rest) if norm(rest) > 1e-6 * norm(high) else None))
