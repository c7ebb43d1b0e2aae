"""Checks what the user passed, before any long work, and turns it into a `Setting`."""

import difflib
import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ._curvature import Setting
from ._domain import make_domain
from ._objective import Objective, Source, Vector, largest
from ._random import Streams

COMMON_OPTIONS = ("failure_probability", "f_noise", "g_noise", "diff_step", "max_step", "record")


def number(value: Any, name: str, *, positive: bool = False) -> float:
    """A non-negative real number."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (float(value) > 0 if positive else float(value) >= 0):
        raise ValueError(f"{name} must be {'positive' if positive else 'zero or more'}, got {value!r}")
    return float(value)


def count(value: Any, name: str, default: float, *, positive: bool = False) -> float:
    """A whole number, which may be written as a float such as 1e4, or infinity."""
    if value is None:
        return default
    if number(value, name, positive=positive) == math.inf:
        return math.inf
    if value != int(value):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    return int(value)


def finite(value: Any, name: str, *, positive: bool = False) -> float:
    if number(value, name, positive=positive) == math.inf:
        raise ValueError(f"{name} must be finite")
    return float(value)


def whole(value: Any, name: str) -> int:
    return int(count(finite(value, name, positive=True), name, 1))


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def one_of(value: Any, known: Collection[str], what: str) -> str:
    if value not in known:
        close = difflib.get_close_matches(str(value), known, 1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise ValueError(f"unknown {what} {value!r}{hint}; the known ones are {', '.join(known)}")
    return str(value)


def read_options(options: Any, known: Collection[str]) -> dict[str, Any]:
    """The options that are set. None means not set."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict, got {type(options).__name__}")
    for key in options:
        if key in ("gtol", "htol", "maxiter", "maxfev"):
            raise ValueError(f"{key} is a keyword of its own, not an option; the known options are {', '.join(known)}")
    return {
        one_of(key, known, "option"): value for key, value in options.items() if value is not None or key not in known
    }


def _scale(x_scale: Any, source: Source) -> Vector:
    if x_scale is None:
        return 1.0
    scale = source.layout.flatten(x_scale, "x_scale", broadcast=True)
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise ValueError("x_scale must be positive and finite")
    return float(scale[0]) if (scale == scale[0]).all() else source.vectors.array(scale)


def make_setting(
    source: Source,
    options: Mapping[str, Any],
    *,
    bounds: Any = None,
    manifold: Any = None,
    invariant: Any = None,
    x_scale: Any = None,
    gtol: float | None = None,
    htol: float | None = None,
    maxfev: float | None = None,
    rng: Any = 0,
) -> Setting:
    max_step = number(options.get("max_step", math.inf), "max_step", positive=True)
    probability = number(options.get("failure_probability", 1e-3), "failure_probability", positive=True)
    if probability >= 1:
        raise ValueError(f"failure_probability must be below 1, got {probability}")
    scale = _scale(x_scale, source)
    domain = make_domain(source, bounds, manifold, invariant, max_step, scale)
    objective = Objective(
        source,
        limits=domain.limits,
        scale=scale,
        maxfev=count(maxfev, "maxfev", math.inf, positive=True),
        f_noise=number(options.get("f_noise", 0.0), "f_noise"),
        g_noise=number(options.get("g_noise", 0.0), "g_noise"),
        diff_step=number(options["diff_step"], "diff_step", positive=True) if "diff_step" in options else None,
        max_step=max_step,
    )
    gtol = None if gtol is None else number(gtol, "gtol")
    htol = None if htol is None else number(htol, "htol")
    return Setting(objective, domain, rng if isinstance(rng, Streams) else Streams(rng), gtol, htol, probability)


def feasible_start(setting: Setting, x: Vector, name: str = "x0") -> Vector:
    """The feasible point nearest to the flat vector `x`."""
    objective = setting.objective
    for vector, fault in ((x, "is not finite"), (start := setting.domain.project(x), "lies in a row of length zero")):
        if not math.isfinite(largest(vector)):
            index = int(np.argmin(np.isfinite(objective.vectors.host(vector))))
            raise ValueError(f"{name} cannot be used: {objective.layout.name(index)} {fault}")
    return start
