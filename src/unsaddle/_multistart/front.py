"""The front door for many starts: check the input, spread the work, build the result."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
lazy from tqdm.auto import tqdm

from .._inputs import count, flag
from .._methods.run import Run
from .._minimize import read_method
from .._objective import Array, Point
from .._random import Streams
from .job import Job
from .runs import Runs, by_cause, make_runs
from .starts import read_starts
from .table import Table, cause_of
lazy from .workers import Crew, default_chunk, read_workers


def multistart(
    fun: Callable[..., Any],
    starts: Any,
    args: Any = (),
    *,
    vectorized: bool = False,
    workers: int | Executor = 1,
    chunk_size: int | None = None,
    method: str = "auto",
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    manifold: Any = None,
    invariant: Callable[[Any], Any] | None = None,
    x_scale: Any = None,
    gtol: float | None = None,
    htol: float | None = None,
    maxiter: int | None = None,
    maxfev: int | None = None,
    callback: Callable[..., Any] | None = None,
    rng: Any = 0,
    progress: bool = False,
    options: Mapping[str, Any] | None = None,
) -> Runs:
    """Minimize `fun` from many starts, certify each end point, and count the distinct minima.

    Parameters
    ----------
    fun, args
        As in `minimize`.
    starts
        An array, or a dict of arrays, with one start along the leading axis; a list of starts; or a number of starts
        to draw inside `bounds` from a scrambled Sobol sequence. Torch and JAX starts advance together through `vmap`.
    vectorized
        `fun` and `jac` take a leading axis of starts, of any length, and the starts advance together. That is many
        times faster for a cheap objective. `hess`, `hessp`, `invariant` and `callback` still take one point.
    workers
        A number of processes (-1 for one on each core), or any `concurrent.futures.Executor`. Starting processes takes
        about a second, so they pay on longer jobs. The results do not depend on it.
    chunk_size
        The most starts that advance together or make one task. Lower it if `fun` needs much memory for each start.
        The results do not depend on it.
    method, jac, hess, hessp, bounds, manifold, invariant, x_scale, gtol, htol, maxiter, maxfev, callback, options
        As in `minimize`. The budgets hold for each run.
    rng
        The seed of the drawn starts and of each run's own random stream.
    progress
        Show a bar of finished runs on standard error.

    Returns
    -------
    Runs
        A start that raises or gives NaN is recorded as a failure with its cause; if all do for one reason, that error
        is raised. An interrupt carries the runs so far as its attribute `unsaddle_result`.

    Examples
    --------
    >>> runs = multistart(lambda x: (x[0] ** 2 - 1) ** 2 + x[0] / 4, 16, bounds=[(-2, 2)])
    >>> [round(minimum.fun, 3) for minimum in runs.minima]
    [-0.254, 0.246]
    """
    method, options = read_method(method, options)
    workers, streams = read_workers(workers), Streams(rng)
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds  # each run reads them
    layout, rows = read_starts(starts, bounds, streams)
    keywords = {"bounds": bounds, "manifold": manifold, "invariant": invariant, "x_scale": x_scale}
    keywords |= {"gtol": gtol, "htol": htol, "maxfev": maxfev}
    derivatives, vectorized = {"jac": jac, "hess": hess, "hessp": hessp}, flag(vectorized, "vectorized")
    job = Job(fun, layout, args, derivatives, vectorized, method, options, keywords, maxiter, callback, streams.entropy)
    setting = job.setting(0)
    Run(setting, Point(rows[0], np.nan, None), count(maxiter, "maxiter", 0), callback)  # checks both
    chunk = int(min(len(rows), count(chunk_size, "chunk_size", default_chunk(job, len(rows), workers), positive=True)))

    table, objective = Table(rows), setting.objective
    limits = objective.limits and (
        objective.vectors.host(objective.limits[0]),
        objective.vectors.host(objective.limits[1]),
    )
    collect = partial(make_runs, table, layout, limits, objective.precision)
    with tqdm(desc="unsaddle", unit=" runs", total=len(rows), disable=not progress) as bar:
        crew = Crew(job, rows, table, workers, bar.update)
        try:
            crew.run(chunk)
        except BaseException as error:
            with suppress(AttributeError):  # a frozen exception
                error.unsaddle_result = collect()  # type: ignore[attr-defined]
                if finished := table["finished"].sum():
                    error.add_note(f"{finished:,} finished runs are in this exception's attribute unsaddle_result")
            raise
    if table["raised"].all() and len(by_cause(table["message"])) == 1:
        _raise_the_cause(job, rows, table["message"][0], crew.death)
    return collect()


def _raise_the_cause(job: Job, rows: Array, cause: str, death: BaseException | None) -> None:
    if death is not None and cause.split(":")[0] == cause_of(death).split(":")[0]:
        raise death
    # An exception does not always survive the way back from a worker, and its traceback never does.
    job.run_alone(Table(rows[:1]), 0)
    raise RuntimeError(f"every start failed with {cause}")
