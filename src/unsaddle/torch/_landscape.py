"""The spectrum and the plane of `unsaddle.landscape`, for a model, its loss and its data."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from unsaddle._curvature.setting import HTOL
from unsaddle._inputs import finite, make_setting, whole
from unsaddle._objective import norm
from unsaddle._progress import shown
from unsaddle._random import Streams
from unsaddle.landscape import Plane, Spectrum
from unsaddle.landscape._plane import plane_at
from unsaddle.landscape._spectrum import spectrum_at
from unsaddle.torch._draw import Weigh
from unsaddle.torch._ends import ACCURACY, FLOOR, find_ends, trusted_hessian
from unsaddle.torch._source import Loss, open_source


def spectrum(
    model: torch.nn.Module,
    loss_fn: Loss,
    data: Iterable[Any],
    *,
    probes: int = 8,
    steps: int = 64,
    htol: float = HTOL,
    params: Any = None,
    weight: Weigh | None = None,
    max_batches: int | None = None,
    rng: Any = 0,
    progress: bool = False,
) -> Spectrum:
    """The density of the eigenvalues of the mean loss's Hessian, and the share of them below zero.

    This is `unsaddle.landscape.spectrum`, whose `probes`, `steps` and `htol` it takes; the other arguments are those
    of `curvature`. It costs about ``probes * steps`` passes over the data.
    """
    streams, sizes = Streams(rng), (whole(probes, "probes"), whole(steps, "steps"), finite(htol, "htol"))
    with open_source(model, loss_fn, data, params, weight, max_batches, streams) as source:
        setting = make_setting(source, {}, rng=streams)
        with shown(setting, progress, "passes"), trusted_hessian(setting, source.start()) as hessian:
            hessian.objective.source.has_products = hessian.exact
            return spectrum_at(hessian.setting, hessian.point.x, *sizes)


def plane(
    model: torch.nn.Module,
    loss_fn: Loss,
    data: Iterable[Any],
    *,
    directions: Sequence[Any] | None = None,
    span: float | tuple[float, float] | None = None,
    points: int = 21,
    params: Any = None,
    weight: Weigh | None = None,
    max_batches: int | None = None,
    rng: Any = 0,
    progress: bool = False,
) -> Plane:
    """The mean loss on a square grid in a plane through the model's parameters.

    This is `unsaddle.landscape.plane`, whose `directions`, `span` and `points` it takes; the other arguments are those
    of `curvature`. A direction holds a tensor for each parameter, by name, and the default ones are `curvature`'s
    `v_min` and `v_max`. Each point of the grid costs a pass over the data.
    """
    streams, points = Streams(rng), whole(points, "points")
    with open_source(model, loss_fn, data, params, weight, max_batches, streams) as source:
        setting, x = make_setting(source, {}, rng=streams), source.start()
        with shown(setting, progress, "passes"):
            if directions is not None or len(x) == 1:
                return plane_at(setting, x, directions, span, points)
            lowest, highest, *_ = find_ends(setting, x, ACCURACY, FLOOR)
            first, second = lowest.vector, highest.vector
            if norm(second - float(second @ first) * first) < 1e-3:  # every direction has the same curvature
                second = setting.signs()
            axes = [source.unflatten(axis) for axis in (first, second - float(second @ first) * first)]
            return replace(plane_at(setting, x, axes, span, points), curvatures=(lowest.value, highest.value))
