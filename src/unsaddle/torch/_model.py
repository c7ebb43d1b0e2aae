"""The front doors for a model, its loss and its data: curvature, classify and minimize."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from unsaddle._classify import judge
from unsaddle._curvature import Certificate, Kind, Setting
from unsaddle._inputs import COMMON_OPTIONS, make_setting, read_options
from unsaddle._methods import METHODS
from unsaddle._minimize import solve
from unsaddle._objective import BudgetSpent, Vector
from unsaddle._progress import shown
from unsaddle._random import Streams
from unsaddle._result import Result
from unsaddle.torch._borrow import choose_writable, write
from unsaddle.torch._draw import Weigh
from unsaddle.torch._ends import ACCURACY, FLOOR, NoCurvature, find_ends
from unsaddle.torch._source import Loss, open_source

_MOST_PASSES_FOR_FIGURES = 300


@dataclass(frozen=True, eq=False, repr=False)
class Curvature:
    """The ends of the Hessian's spectrum.

    Attributes
    ----------
    lambda_min, lambda_max
        The lowest and the highest eigenvalue.
    v_min, v_max
        Unit directions with those curvatures: a tensor for each parameter, by name.
    converged
        False if the budget ran out first. The true ends then lie further out.
    differenced
        The products are differences of gradients, because autograd's were missing or wrong.
    nfev
        Passes over the data: gradients and Hessian-vector products.
    """

    lambda_min: float
    lambda_max: float
    v_min: dict[str, torch.Tensor]
    v_max: dict[str, torch.Tensor]
    converged: bool
    differenced: bool
    nfev: int

    def __repr__(self) -> str:
        notes = ", from differences of gradients" * self.differenced + ", not converged" * (not self.converged)
        return f"curvature {self.lambda_min:.4g} to {self.lambda_max:.4g} ({self.nfev} passes over the data{notes})"


def curvature(
    model: torch.nn.Module,
    loss_fn: Loss,
    data: Iterable[Any],
    *,
    params: Any = None,
    weight: Weigh | None = None,
    max_batches: int | None = None,
    maxfev: int | None = None,
    rng: Any = 0,
    progress: bool = False,
) -> Curvature:
    """The lowest and highest eigenvalue of the Hessian of the mean loss, at any point.

    Each is good to 1 % or to 1e-5 of the Hessian's norm, whichever is larger. Lanczos runs until an eigenvalue beyond
    that margin would have shown from 99 random starts in 100. The model is measured in evaluation mode, and is left
    as found, as are the global random generators.

    Parameters
    ----------
    model
        Any module. Half precision is measured in float32.
    loss_fn
        ``loss_fn(model, batch)`` returns the batch's mean loss. What it draws from the global generators is the same
        on every pass.
    data
        A `DataLoader`, list or other iterable of batches. It is read once, so shuffling and augmentation are fixed.
    params
        The parameters to vary, or their names; by default all. Those that require no gradient are left out.
    weight
        ``weight(batch)`` is what the batch's loss is a mean over, such as its number of target tokens. By default it
        is the length of the batch's first tensor.
    max_batches
        Use only the first batches. Time is in proportion; fewer examples give a wider spectrum.
    maxfev
        The most passes over the data; a gradient or a Hessian-vector product is one. If they run out, there is a
        `RuntimeWarning` and `converged` is false.
    rng
        A seed or a generator, for the draw of the data and the start of Lanczos; None asks for fresh entropy.
    progress
        Show a live count of passes on standard error.

    Examples
    --------
    >>> model = torch.nn.Linear(2, 1, bias=False)
    >>> found = curvature(model, lambda model, x: model(x).square().mean(), [torch.tensor([[1.0, 0.0], [0.0, 3.0]])])
    >>> round(found.lambda_min, 3), round(found.lambda_max, 3)
    (1.0, 9.0)
    """
    streams = Streams(rng)
    with open_source(model, loss_fn, data, params, weight, max_batches, streams) as source:
        setting = make_setting(source, {}, maxfev=maxfev, rng=streams)
        try:
            with shown(setting, progress, "passes"):
                lowest, highest, converged, exact, _ = find_ends(setting, source.start(), ACCURACY, FLOOR)
        except BudgetSpent:
            raise ValueError(f"maxfev = {maxfev} was spent on checking the products: raise it") from None
    spent = setting.objective.evaluations
    if not converged:
        message = f"the curvature has not converged in {spent} passes, and its true ends lie further out: raise maxfev"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    v_min, v_max = source.unflatten(lowest.vector), source.unflatten(highest.vector)
    return Curvature(lowest.value, highest.value, v_min, v_max, converged, not exact, spent)


def classify(
    model: torch.nn.Module,
    loss_fn: Loss,
    data: Iterable[Any],
    *,
    params: Any = None,
    weight: Weigh | None = None,
    max_batches: int | None = None,
    gtol: float | None = None,
    htol: float | None = None,
    maxfev: int | None = None,
    rng: Any = 0,
    progress: bool = False,
    options: Mapping[str, Any] | None = None,
) -> Certificate:
    """Say whether the model's parameters are a minimum, a saddle or a maximum of the mean loss, or not stationary.

    This is `unsaddle.classify`, whose `gtol`, `htol` and `options` it takes; the other arguments are those of
    `curvature`. A checkpoint of mini-batch training is "not stationary": ask `diagnose` about it. The certificate's
    `direction` holds a tensor for each parameter, by name.
    """
    streams, options = Streams(rng), read_options(options, COMMON_OPTIONS)
    with open_source(model, loss_fn, data, params, weight, max_batches, streams) as source:
        setting = make_setting(source, options, gtol=gtol, htol=htol, maxfev=maxfev, rng=streams)
        finding = judge(setting, source.start(), progress=progress)
        certificate, spectrum = finding.certificate(setting), finding.spectrum
        kinked = source.has_products and spectrum is not None and not spectrum.hessian.exact
        if kinked and certificate.index is None and certificate.lambda_min < 0 and certificate.kind is not Kind.MINIMUM:
            with shown(setting, progress, "passes"):
                certificate = _with_ends(certificate, setting, finding.point.x)
        return replace(certificate, nfev=setting.objective.evaluations)


def _with_ends(certificate: Certificate, setting: Setting, x: Vector) -> Certificate:
    """At a kink, such as a zero ReLU layer's, the verdict needs only a way down and meets little of the curvature."""
    objective = setting.objective
    objective.maxfev = min(objective.maxfev, objective.evaluations + _MOST_PASSES_FOR_FIGURES)
    try:
        lowest, highest, *_ = find_ends(setting, x, ACCURACY, FLOOR)
    except BudgetSpent, NoCurvature:
        return certificate
    return replace(
        certificate,
        lambda_min=min(certificate.lambda_min, lowest.value),
        lambda_max=max(certificate.lambda_max, highest.value),
        lower_bound=min(certificate.lower_bound, lowest.value),
    )


def minimize(
    model: torch.nn.Module,
    loss_fn: Loss,
    data: Iterable[Any],
    *,
    params: Any = None,
    weight: Weigh | None = None,
    max_batches: int | None = None,
    gtol: float | None = None,
    htol: float | None = None,
    maxiter: int | None = None,
    maxfev: int | None = None,
    rng: Any = 0,
    progress: bool = False,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Minimize the mean loss over all of `data`, in place, to a certified local minimum.

    This is `unsaddle.minimize`, whose `gtol`, `htol`, `maxiter` and `options` it takes; the other arguments are those
    of `curvature`. Every step reads all the data, so it suits small models. The model ends at the result's `x`, which
    holds a tensor for each parameter, by name. After an exception the model is as it was found, and the best point so
    far is the exception's `unsaddle_result`.
    """
    chosen = choose_writable(model, params)
    streams, options = Streams(rng), read_options(options, COMMON_OPTIONS)
    with open_source(model, loss_fn, data, chosen, weight, max_batches, streams) as source:
        setting = make_setting(source, options, gtol=gtol, htol=htol, maxfev=maxfev, rng=streams)
        result = solve(setting, source.start(), METHODS["auto"], options, maxiter, None, progress)
    source.restore_constants(result.x)
    write(chosen, result.x)
    return result
