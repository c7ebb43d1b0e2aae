"""The front door for standard errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._classify import judge
from ._curvature import Certificate, Finding, Kind, Setting
from ._curvature.dense import DenseHessian, DenseSpectrum
from ._curvature.face import face_at
from ._curvature.information import Information
from ._inputs import COMMON_OPTIONS, make_setting, read_options
from ._methods import METHODS
from ._minimize import solve
from ._objective import Array, BudgetSpent, Layout, Vector, make_source
from ._result import Status

MOST_VARIABLES = 5000
# A point whose negative log-likelihood is this close to the minimum's is within 0.045 standard errors of it.
_CLOSE_ENOUGH = 1e-3
_MOST_ROWS = 60
_FLAT = "not identified: a flat direction moves it"


@dataclass(frozen=True, eq=False, repr=False)
class Covariance:
    """The covariance of maximum-likelihood estimates. It prints as a table.

    Attributes
    ----------
    matrix
        The inverse Hessian of the flattened variables, as a NumPy array. A variable without a standard error has NaN
        in its row and column.
    stderr
        The square roots of its diagonal, with the structure of `x`.
    names, estimates
        Each flattened variable's name, such as ``x['mean'][0]``, and value.
    missing
        For each variable without a standard error, by name, the reason.
    certificate
        The `Certificate` that the point is a minimum.
    """

    matrix: Array
    stderr: Any
    names: tuple[str, ...]
    estimates: Array
    missing: dict[str, str]
    certificate: Certificate

    def __repr__(self) -> str:
        errors, width = np.sqrt(self.matrix.diagonal()), max(map(len, self.names))
        shown = np.sort(np.argsort(np.isfinite(errors), kind="stable")[:_MOST_ROWS])
        lines = [f"{'':<{width}}  {'estimate':>12}  {'std. error':>10}"]
        for index in shown:
            name = self.names[index]
            line = (
                f"{name:<{width}}  {self.estimates[index]:>12.6g}  {errors[index]:>10.4g}  {self.missing.get(name, '')}"
            )
            lines.append(line.rstrip())
        if len(shown) < len(errors):
            lines.append(f"and {len(errors) - len(shown)} more; {len(self.missing)} in all have no standard error")
        return "\n".join(lines)


def covariance(
    fun: Callable[..., Any],
    x: Any,
    args: Any = (),
    *,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    manifold: Any = None,
    invariant: Callable[[Any], Any] | None = None,
    x_scale: Any = None,
    gtol: float | None = None,
    htol: float | None = None,
    maxfev: int | None = None,
    rng: Any = 0,
    progress: bool = False,
    options: Mapping[str, Any] | None = None,
) -> Covariance:
    """The covariance and standard errors of the estimates `x`: the inverse Hessian of `fun` on the free variables.

    `fun` must be a **summed negative log-likelihood**. A mean over n observations gives errors √n times too large,
    and a χ² gives them √2 times too small. The keywords are those of `minimize`; pass the same ones.

    A variable on a bound is held there, and has NaN. So has one that a flat direction moves, since the data do not
    determine it. Directions from `invariant` or off the `manifold` are left out, which gives the pseudo-inverse.
    A point that another optimizer left within 0.001 of the least value, or within a few dozen roundings of it, is
    first taken to the minimum.

    Raises
    ------
    ValueError
        If `x` is a saddle or otherwise not a minimum, or has more than 5,000 variables.

    Examples
    --------
    >>> covariance(lambda p: p["a"] ** 2 / 8 + p["b"], {"a": 0.0, "b": 0.0}, bounds={"b": (0, None)})
                estimate  std. error
    x['a']             0           2
    x['b']             0         nan  on its lower bound
    """
    source = make_source(fun, Layout(x, "x"), args, jac, hess, hessp)
    if source.layout.size > MOST_VARIABLES:
        raise ValueError(
            f"covariance forms a dense matrix, of at most {MOST_VARIABLES} variables: got {source.layout.size}"
        )
    setting = make_setting(
        source,
        read_options(options, COMMON_OPTIONS),
        bounds=bounds,
        manifold=manifold,
        invariant=invariant,
        x_scale=x_scale,
        gtol=gtol,
        htol=htol,
        maxfev=maxfev,
        rng=rng,
    )
    with np.errstate(all="ignore"):
        try:
            return _covariance_at(setting, _minimum(setting, source.start(), progress))
        except BudgetSpent:
            raise ValueError(f"no covariance: maxfev = {maxfev} evaluations were not enough") from None


def _refusal(finding: Finding) -> ValueError:
    advice = "" if finding.kind is Kind.UNDECIDED else ". Go on to a minimum with unsaddle.minimize"
    return ValueError(f"no covariance: the verdict on x is '{finding.kind}': {finding.message}{advice}")


def _slopes_gently(finding: Finding) -> bool:
    return finding.kind is Kind.SADDLE and finding.degenerate


def _minimum(setting: Setting, x: Vector, progress: bool) -> Finding:
    """The finding at `x`, or at a minimum so close that no standard error could tell the two apart."""
    objective, finding = setting.objective, judge(setting, x, dense=True, progress=progress)
    if finding.kind is Kind.MINIMUM:
        return finding
    if finding.kind is not Kind.NOT_STATIONARY and not _slopes_gently(finding):
        raise _refusal(finding)
    noise = objective.noise(finding.point.f)
    faint, close = 1e3 * noise, max(_CLOSE_ENOUGH, 10 * noise)  # in float32, `minimize` itself may stop this far off
    lowest = finding.point.f - (faint if _slopes_gently(finding) else close)

    def stop_if_far(intermediate_result: Any) -> None:
        if intermediate_result.fun < lowest:
            raise StopIteration

    objective.forget_noise()
    result = solve(setting, finding.point.x, METHODS["auto"], {}, callback=stop_if_far)
    if any(escape.fun - result.fun > faint for escape in result.escapes):
        raise ValueError("no covariance: x is at or beside a saddle. Go on to a minimum with unsaddle.minimize")
    if not result.success:
        raise _refusal(finding) if result.status is Status.CALLBACK else ValueError(f"no covariance: {result.message}")
    finding = judge(setting, objective.vectors.array(objective.layout.flatten(result.x, "x")), dense=True)
    if finding.kind is not Kind.MINIMUM and not _slopes_gently(finding):
        raise _refusal(finding)
    return replace(finding, kind=Kind.MINIMUM, message=result.certificate.message)


def _on_bounds(setting: Setting, finding: Finding) -> dict[int, str]:
    objective, point, spectrum = setting.objective, finding.point, finding.spectrum
    if objective.limits is None:
        return {}
    x, lower, upper = map(objective.vectors.host, (point.x, *objective.limits))
    held = (x <= lower) | (x >= upper)
    if spectrum is not None:  # a hair from the bound counts as on it
        face = face_at(objective, point, spectrum.gradient, lambda: spectrum.scale)
        held |= face.movable is not None and objective.vectors.host(face.movable) == 0
        held |= face.inward is not None and objective.vectors.host(face.inward) != 0
    sides = np.where(x - lower <= upper - x, "on its lower bound", "on its upper bound")
    return {int(k): "fixed by its bounds" if lower[k] == upper[k] else str(sides[k]) for k in np.flatnonzero(held)}


def _free_spectrum(setting: Setting, finding: Finding, free: Array) -> DenseSpectrum:
    spectrum = finding.spectrum
    assert isinstance(spectrum, DenseSpectrum)
    if np.array_equal(spectrum.indices, np.flatnonzero(free)):
        return spectrum
    return DenseHessian(spectrum.hessian, np.flatnonzero(free)).spectrum(setting.objective.vectors.array(free))


def _covariance_at(setting: Setting, finding: Finding) -> Covariance:
    objective, size = setting.objective, setting.objective.size
    certificate, reasons = finding.certificate(setting), _on_bounds(setting, finding)
    free, matrix = ~np.isin(np.arange(size), list(reasons)), np.zeros((size, size))
    if free.any() and (spectrum := _free_spectrum(setting, finding, free)).dimension:
        matrix, void = Information(spectrum).invert(finding.degenerate)
        reason = _FLAT + " (flat to within float32: try float64)" * objective.single
        reasons |= dict.fromkeys(np.flatnonzero(void).tolist(), reason)
    matrix[list(reasons), :] = matrix[:, list(reasons)] = np.nan
    names = tuple(map(objective.layout.name, range(size)))
    return Covariance(
        matrix,
        objective.source.unflatten(objective.vectors.array(np.sqrt(matrix.diagonal()))),
        names,
        np.array(objective.vectors.host(finding.point.x)),
        {names[index]: reasons[index] for index in sorted(reasons)},
        certificate,
    )
