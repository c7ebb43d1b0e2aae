"""The work on one chunk of starts, in this process or in a worker."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy import jax

from .._curvature import Certificate, Kind, Setting
from .._curvature.finding import LEADS_UP
from .._domain import Quotient
from .._inputs import count, make_setting
from .._methods import METHODS, Method
from .._methods.plan import Plan
from .._methods.run import Outcome, Run
from .._minimize import solve
from .._objective import Array, Layout, Point
from .._objective.batched import Batch, make_batch
from .._objective.source import keep_freed_memory
from .._random import Streams
from .._result import Result, Status
from .clear import ClearCases
from .descent import BatchDescent, Stop
from .rows import RowObjective, places, take
from .table import COUNTS, FIGURES, Table
from .walk import BatchWalk, has_plain_steps

# Beyond the first size a dense Hessian costs more than Lanczos, and beyond the second a batch saves nothing.
_MOST_DENSE, _MOST_BATCHED = 100, 1000
_MATRIX_ENTRIES = 400_000  # of the Hessians that are formed at once
_CERTIFIED = "certified local minimum"

# What takes a chunk of starts as far as they can go together.
type Lead = BatchDescent | BatchWalk


class _JaxPrecision:
    """Unpickling this gives a worker the sender's float width, before any JAX array arrives."""

    def __init__(self) -> None:
        self.double = bool(jax.enable_x64.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_jax_precision, (self.double,)

    def in_this_thread(self) -> Any:
        return jax.enable_x64(self.double)


def _set_jax_precision(double: bool) -> _JaxPrecision:
    jax.config.update("jax_enable_x64", double)
    return _JaxPrecision()


@dataclass
class Job:
    """All that the starts have in common. `keywords` are those of `make_setting`."""

    fun: Callable[..., Any]
    layout: Layout
    args: Any
    derivatives: Mapping[str, Any]
    vectorized: bool
    method: str
    options: Mapping[str, Any]
    keywords: Mapping[str, Any]
    maxiter: int | None
    callback: Callable[..., Any] | None
    entropy: int

    def __post_init__(self) -> None:
        self.precision = _JaxPrecision() if self.layout.framework == "jax" else None

    def __getstate__(self) -> dict[str, Any]:
        return {"precision": self.precision} | {name: value for name, value in vars(self).items() if name != "batch"}

    @cached_property
    def batch(self) -> Batch:
        return make_batch(self.fun, self.layout, self.args, vectorized=self.vectorized, **self.derivatives)

    @cached_property
    def together(self) -> bool:
        """Whether the starts advance in a batch. Whatever watches or restrains single steps needs them apart."""
        if (
            self.callback
            or self.layout.size > _MOST_BATCHED
            or not (self.vectorized or self.layout.framework != "numpy")
        ):
            return False
        if self.method == "auto":
            return self.options.keys() <= {"failure_probability"}
        restrained = any(self.keywords[name] is not None for name in ("bounds", "invariant", "maxfev"))
        return not restrained and self.batch.source.has_gradient and has_plain_steps(self.method, self.options)

    def setting(self, index: int) -> Setting:
        return make_setting(self.batch.source, self.options, rng=Streams(self.entropy, index), **self.keywords)

    def __call__(self, starts: Array, first: int) -> Table:
        table = Table(starts, first)
        with self.precision.in_this_thread() if self.precision else nullcontext():
            self.fill(table, lambda _: None)
        return table

    def fill(self, table: Table, report: Callable[[int], Any]) -> None:
        """Run the starts of `table`, and `report` how many more have finished."""
        keep_freed_memory()
        lead = None
        if self.together:
            with np.errstate(all="ignore"):
                lead = self._run_together(table)
            report(int(table["finished"].sum()))
        for row in np.flatnonzero(~table["finished"]).tolist():
            try:
                self.run_alone(table, row, lead)
            except Exception as error:
                table.fail(row, error)
            report(1)

    def run_alone(self, table: Table, row: int, lead: Lead | None = None) -> None:
        """`minimize` from one start, or from where the batch left it."""
        setting, method, x = self.setting(table.first + row), METHODS[self.method], table["x"][row].copy()
        objective = setting.objective
        if lead is not None:
            _, objective.nfev, objective.njev, objective.nhev = (table[name][row].item() for name in COUNTS)
            objective.evaluations = int(lead.objective.spent[row])
            if lead.nit[row]:
                method = Method(partial(lead.resume, row), method.maxiter)
        try:
            result = solve(setting, objective.vectors.array(x), method, self.options, self.maxiter, self.callback)
        except Exception as error:
            if (so_far := getattr(error, "unsaddle_result", None)) is not None:
                table.enter(row, so_far, self.layout, objective.first_value, 0.0)
            raise
        table.enter(row, result, self.layout, objective.first_value, objective.noise(result.fun))

    def _run_together(self, table: Table) -> Lead:
        setting, rows = self.setting(0), slice(len(table["x"]))
        self.batch.scale, self.batch.limits = setting.objective.x_scale, setting.objective.limits
        objective = RowObjective(self.batch, setting.objective, rows.stop)
        lead = (self._descend if self.method == "auto" else self._walk)(table, objective, setting)
        table.write(rows, nfev=objective.values, njev=objective.gradients, nhev=objective.columns_formed)
        for row, error in objective.errors.items():
            table.fail(row, error)
        return lead

    def _walk(self, table: Table, objective: RowObjective, setting: Setting) -> Lead:
        plan = Plan(self.method, self.options, count(self.maxiter, "maxiter", np.nan))
        streams = [Streams(self.entropy, table.first + row) for row in range(len(table["x"]))]
        walk = BatchWalk(objective, setting, table["x"], plan, streams)
        walk.run()
        _note_progress(table, walk)
        return walk

    def _descend(self, table: Table, objective: RowObjective, setting: Setting) -> Lead:
        # The gradient has no part along an invariant direction, so a descent need not know of it. A verdict must.
        domain = setting.domain.base if isinstance(setting.domain, Quotient) else setting.domain
        descent = BatchDescent(objective, domain, table["x"], setting.gtol)
        try:
            descent.run(count(self.maxiter, "maxiter", np.inf))
        finally:
            _note_progress(table, descent)
        if objective.size <= _MOST_DENSE and domain is setting.domain:
            arrived = np.flatnonzero((descent.stop != Stop.OTHER) & (descent.nit > 0))
            at_once = _MATRIX_ENTRIES // objective.size**2
            for first in range(0, len(arrived), at_once):
                starts = arrived[first : first + at_once]
                self._certify(table, objective, descent, starts[places(starts >= 0)])
        return descent

    def _certify(self, table: Table, objective: RowObjective, descent: BatchDescent, starts: Array) -> None:
        point, before = take(descent.end, starts), objective.spent[starts]
        stalled = descent.stop[starts, None] == Stop.STALLED
        cases = ClearCases(objective, self.setting(0), starts, point, take(descent.origin, starts), stalled)
        figures = cases.figures()
        if not len(rows := np.flatnonzero(figures.certified)):
            return
        entries = {name: getattr(figures, name)[rows] for name in FIGURES} | {"noise": cases.noise[rows, 0]}
        table.write(
            starts,
            nfev=objective.values[starts],
            njev=objective.gradients[starts],
            nhev=objective.columns_formed[starts],
        )
        table.write(starts[rows], **entries, status=Status.MINIMUM, message=_CERTIFIED, dense=True, finished=True)
        best = int(rows[point.f[rows, 0].argmin()])
        start = int(starts[best])
        certificate = Certificate(
            Kind.MINIMUM,
            LEADS_UP,
            index=0,
            approximate=True,
            nfev=int(objective.spent[start] - before[best]),
            **{name: table[name][start].item() for name in FIGURES},
        )
        end = Point(point.x[best].copy(), point.f[best].item(), point.g[best].copy())
        outcome = Outcome(Status.MINIMUM, _CERTIFIED, certificate, cases.inverse(best))
        table.offer(start, self._result(table, start, end, outcome))

    def _result(self, table: Table, row: int, end: Point, outcome: Outcome) -> Result:
        run = Run(self.setting(0), end, np.inf)
        objective = run.setting.objective
        run.nit, objective.nfev, objective.njev, objective.nhev = (table[name][row].item() for name in COUNTS)
        return run.result(outcome)


def _note_progress(table: Table, lead: Lead) -> None:
    moved, rows = np.flatnonzero(lead.nit), slice(len(lead.nit))
    table.write(moved, x=lead.end.x[moved])
    table.write(rows, fun=lead.end.f[rows, 0], first_value=lead.origin.f[rows, 0], nit=lead.nit)
