"""The front door for minimizing: check the input, pick a method, build the result."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ._curvature import Setting
from ._inputs import COMMON_OPTIONS, count, feasible_start, make_setting, one_of, read_options
from ._methods import METHODS, Method
from ._methods.run import Ending, Run
from ._objective import BudgetSpent, Layout, Point, Vector, make_source
from ._objective.source import keep_freed_memory
from ._result import Result, Status


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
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
) -> Result:
    """Minimize `fun` from `x0` to a certified local minimum, leaving any saddle on the way.

    Parameters
    ----------
    fun
        ``fun(x, *args)`` returns a real scalar. It receives a copy of `x` with the structure of `x0`.
    x0
        An array of any shape, or lists, tuples and dicts of arrays. Its leaves pick the framework: torch tensors
        and JAX arrays are differentiated automatically.
    args
        Further arguments of `fun`, `jac`, `hess` and `hessp`.
    method
        "auto", or one of the lecture's methods: "gd", "sgd", "noisy-sgd", "pgd", "psgd", "pagd",
        "saddle-free-newton".
    jac, hess, hessp
        For NumPy objectives, as in `scipy.optimize.minimize`. What is missing comes from differences.
    bounds
        `scipy.optimize.Bounds`, (lower, upper) pairs, one pair for all, or a structure that mirrors `x0`. `fun` is
        never called outside them, and a start outside is moved to the nearest point inside.
    manifold
        `Sphere()` keeps each row of `x` at unit length.
    invariant
        ``invariant(x)`` returns directions, each shaped like `x`, along which `fun` is known not to change. They are
        left out of the descent and the certificate.
    x_scale
        The typical size of the variables, a number or shaped like `x0`. Rarely needed; it saves evaluations.
    gtol
        The largest gradient entry at which a point counts as stationary. By default the test is free of units.
    htol
        The most negative curvature allowed, as a share of the Hessian's norm. By default 1e-4, or more under noise.
    maxiter, maxfev
        Budgets of steps and of evaluations. A gradient or a Hessian-vector product counts as an evaluation.
    callback
        Called after each step with `x`, or with an `OptimizeResult` if its one parameter is named
        `intermediate_result`. It may raise `StopIteration`.
    rng
        A seed or a generator, as `numpy.random.default_rng` takes; None asks for fresh entropy.
    progress
        Show a live bar on standard error.
    options
        `failure_probability` (of a Lanczos bound, 1e-3), `f_noise` and `g_noise` (standard deviations of the value
        and of each gradient entry), `diff_step` (a fixed step for differences, as a share of the variables' size),
        `max_step` (the longest step or probe), `record` (fill `history`), and the method's own.

    Returns
    -------
    Result
        `success` is true only at a certified local minimum. An exception raised during the run carries the best
        point so far as its attribute `unsaddle_result`.

    Examples
    --------
    >>> result = minimize(lambda p: p[0] ** 2 - p[1] ** 2 + p[1] ** 4, [0.0, 0.0])
    >>> result.success, round(result.fun, 6), len(result.escapes)
    (True, -0.25, 1)
    """
    method, options = read_method(method, options)
    source = make_source(fun, Layout(x0), args, jac, hess, hessp)
    setting = make_setting(
        source,
        options,
        bounds=bounds,
        manifold=manifold,
        invariant=invariant,
        x_scale=x_scale,
        gtol=gtol,
        htol=htol,
        maxfev=maxfev,
        rng=rng,
    )
    return solve(setting, source.start(), METHODS[method], options, maxiter, callback, progress)


def read_method(method: Any, options: Any) -> tuple[str, dict[str, Any]]:
    """The method's name in `METHODS`, and those of its options that are set."""
    name = one_of(method.lower() if isinstance(method, str) else method, METHODS, "method")
    return name, read_options(options, (*COMMON_OPTIONS, *METHODS[name].options))


def solve(
    setting: Setting,
    x0: Vector,
    method: Method,
    options: Mapping[str, Any],
    maxiter: int | None = None,
    callback: Callable[..., Any] | None = None,
    progress: bool = False,
) -> Result:
    """The one outer frame of every method: it owns the budgets, the endings and the result."""
    if setting.objective.size > 200:
        keep_freed_memory()
    # Trial steps may leave the objective's domain, and the NaN that they get is an answer, not a fault.
    with np.errstate(all="ignore"):
        start = Point(feasible_start(setting, x0), np.nan, None)
        steps = count(maxiter, "maxiter", method.maxiter)
        run = Run(setting, start, steps, callback, bool(options.get("record")), progress)
        try:
            outcome = method.solve(run, options)
        except Ending as ending:
            outcome = run.cut_short(ending.status, str(ending))
        except BudgetSpent:
            spent = f"maxfev = {setting.objective.maxfev} evaluations were not enough: raise it, or go on from x"
            outcome = run.cut_short(Status.BUDGET, spent)
        except BaseException as error:
            partial = run.result(run.cut_short(Status.UNDECIDED, f"interrupted by {type(error).__name__}"))
            with suppress(AttributeError):  # a frozen exception
                error.unsaddle_result = partial  # type: ignore[attr-defined]
            raise
        return run.result(outcome)
