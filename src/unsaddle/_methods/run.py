"""The record of one run: its iterates, its budget of steps, the callback and the progress bar."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult
lazy from tqdm.auto import tqdm

from .._curvature import Certificate, Finding, Kind, Setting
from .._objective import Array, Point, Vector
from .._result import Result, Status


class Ending(Exception):
    """A run ends without a verdict on its last point."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Outcome(NamedTuple):
    status: Status
    message: str
    certificate: Certificate
    hess_inv: Array | None = None


def _in_scipy_convention(callback: Callable[..., Any]) -> bool:
    """Whether the callback asks for SciPy's `intermediate_result` rather than for x."""
    if not callable(callback):
        raise TypeError(f"callback must be a function, got {type(callback).__name__}")
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # a built-in without a signature
        return False


class Run:
    """A method reports each iterate here. `point` is the one that the result will hold if the run ends now."""

    def __init__(
        self,
        setting: Setting,
        start: Point,
        maxiter: float,
        callback: Callable[..., Any] | None = None,
        record: bool = False,
        progress: bool = False,
    ) -> None:
        self.setting, self.point, self.maxiter = setting, start, maxiter
        self.nit = 0
        self.escapes: list[OptimizeResult] = []
        self._callback = callback
        self._by_keyword = callback is not None and _in_scipy_convention(callback)
        self._rows: list[tuple[Array, float, float]] | None = [] if record else None
        self._kicks: list[int] = []
        self._bar = None
        if progress:
            self._bar = tqdm(desc="unsaddle", unit=" steps")
        self.watched = record or progress or callback is not None
        self.wants_values = record or self._by_keyword
        self.chosen: dict[str, float] = {}  # the options that the method estimated

    def begin(self) -> None:
        """Evaluate the start."""
        objective = self.setting.objective
        try:
            self.point = objective.begin(self.point.x, self.setting.streams)
        except BaseException:
            self.point = self.point._replace(f=objective.first_value)
            raise
        finally:
            self.record()

    def record(self) -> None:
        if self._rows is not None:
            point = self.point
            grad_norm = np.nan if point.g is None else self.setting.grad_norm(point)
            self._rows.append((np.array(self.setting.objective.vectors.host(point.x)), point.f, grad_norm))

    def require_step(self) -> None:
        if self.nit >= self.maxiter:
            raise Ending(Status.BUDGET, f"maxiter = {self.maxiter} steps were not enough: raise it, or go on from x")

    def advance(self, point: Point, *, kicked: bool = False) -> None:
        self.point = point
        self.nit += 1
        if not self.watched:
            return
        self.record()
        if kicked:
            self._kicks.append(self.nit)
        if self._bar is not None:
            self._bar.set_postfix_str(f"f = {point.f:.8g}, {len(self.escapes)} escapes", refresh=False)
            self._bar.update()
        if self._callback is not None:
            x = self.setting.objective.source.unflatten(point.x)
            try:
                if self._by_keyword:
                    self._callback(intermediate_result=OptimizeResult(x=x, fun=point.f, nit=self.nit))
                else:
                    self._callback(x)
            except StopIteration:
                raise Ending(Status.CALLBACK, "the callback raised StopIteration") from None

    def note_escape(self, fun: float, curvature: float) -> None:
        self.escapes.append(OptimizeResult(fun=fun, curvature=curvature, nit=self.nit))

    def conclude(self, finding: Finding, spent_before: int) -> Outcome:
        """End at the point of `finding`, whose examination began after `spent_before` evaluations."""
        self.point = finding.point
        status = Status.BAD_DERIVATIVES if finding.bad_derivatives else _STATUS_OF.get(finding.kind, Status.UNDECIDED)
        certificate, hess_inv = finding.certificate(self.setting, spent_before), None
        if status is not Status.MINIMUM:
            return Outcome(
                status,
                finding.message if finding.kind is Kind.UNDECIDED else f"{finding.kind}: {finding.message}",
                certificate,
            )
        if finding.spectrum is not None and not finding.degenerate and not self._on_a_bound():
            hess_inv = finding.spectrum.inverse()
        return Outcome(status, f"certified {'degenerate ' * finding.degenerate}local minimum", certificate, hess_inv)

    def cut_short(self, status: Status, message: str) -> Outcome:
        return Outcome(
            status,
            message,
            Finding(Kind.UNDECIDED, message, self.point).certificate(self.setting, self.setting.objective.evaluations),
        )

    def _on_a_bound(self) -> bool:
        return (limits := self.setting.objective.limits) is not None and bool(self._active(*limits).any())

    def _active(self, lower: Vector, upper: Vector) -> Vector:
        x = self.point.x
        return (x >= upper) * (x > lower) * 1 - (x <= lower) * 1

    def result(self, outcome: Outcome) -> Result:
        objective, (x, f, g) = self.setting.objective, self.point
        unflatten = objective.source.unflatten
        if self._bar is not None:
            self._bar.close()
        result = Result(
            x=unflatten(x),
            fun=f,
            jac=unflatten(x * np.nan if g is None else g),
            success=outcome.status is Status.MINIMUM,
            status=outcome.status,
            message=outcome.message,
            nit=self.nit,
            nfev=objective.nfev,
            njev=objective.njev,
            nhev=objective.nhev,
            certificate=outcome.certificate,
            escapes=self.escapes,
        )
        if objective.limits is not None:
            result.active = objective.layout.build(
                objective.layout.split(objective.vectors.host(self._active(*objective.limits)).astype(int))
            )
        if self.chosen:
            result.chosen = dict(self.chosen)
            result.message += f" (chose {', '.join(f'{name} = {value:.3g}' for name, value in self.chosen.items())})"
        if outcome.hess_inv is not None:
            result.hess_inv = outcome.hess_inv
        if self._rows:
            points, values, grad_norms = (np.array(column) for column in zip(*self._rows, strict=True))
            if len(objective.layout.shapes) == 1:
                points = points.reshape(len(points), *objective.layout.shapes[0])
            result.history = OptimizeResult(
                x=points, fun=values, grad_norm=grad_norms, kicks=np.array(self._kicks, int)
            )
        return result


_STATUS_OF = {Kind.MINIMUM: Status.MINIMUM, Kind.SADDLE: Status.SADDLE, Kind.MAXIMUM: Status.SADDLE}
