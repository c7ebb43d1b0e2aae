"""unsaddle as a custom method of `scipy.optimize.minimize`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeWarning
lazy import jax.numpy as jnp
lazy import torch

from ._inputs import COMMON_OPTIONS, one_of
from ._methods import METHODS
from ._minimize import minimize, read_method
from ._result import Result

_KEYWORDS = ("manifold", "invariant", "x_scale", "gtol", "htol", "maxiter", "maxfev", "rng", "progress")


def _in_framework(x0: Any, framework: str) -> Any:
    if one_of(framework, ("numpy", "torch", "jax"), "framework") == "torch":
        return torch.tensor(x0)
    if framework == "jax":
        return jnp.asarray(x0)
    return x0


class _ScipyMethod:
    """Pass as ``scipy.optimize.minimize(..., method=unsaddle.scipy_method)``, or wherever SciPy forwards a method.

    SciPy's `options` may hold any keyword or option of `unsaddle.minimize`, and also `disp`, `algorithm` (its
    `method`) and `framework` ("torch" or "jax", for an objective written in one). `tol` sets `gtol`. General
    constraints are refused.
    """

    def __call__(
        self,
        fun: Callable[..., Any],
        x0: Any,
        args: Any = (),
        *,
        constraints: Any = (),
        tol: float | None = None,
        disp: Any = False,
        algorithm: str = "auto",
        framework: str = "numpy",
        **options: Any,
    ) -> Result:
        if constraints is not None and not (isinstance(constraints, list | tuple) and not constraints):
            raise ValueError("unsaddle cannot honour general constraints: it supports bounds and unsaddle.Sphere()")
        if "maxfun" in options:  # as L-BFGS-B calls it
            options["maxfev"] = options.pop("maxfun")
        names = ("jac", "hess", "hessp", "bounds", "callback", *_KEYWORDS)
        keywords = {name: options.pop(name) for name in names if name in options}
        if keywords.get("gtol") is None:
            keywords["gtol"] = tol
        known = (*COMMON_OPTIONS, *METHODS[read_method(algorithm, None)[0]].options)
        # SciPy may add keywords, and shgo always sends ftol, so an unknown one cannot be an error here.
        if unknown := [name for name in options if name not in (*known, "ftol")]:
            warnings.warn(f"Unknown solver options: {', '.join(unknown)}", OptimizeWarning, stacklevel=3)
        chosen = {name: options[name] for name in known if name in options}
        result = minimize(fun, _in_framework(x0, framework), args, method=algorithm, options=chosen, **keywords)
        result.x, result.jac = np.array(np.asarray(result.x)), np.array(np.asarray(result.jac))
        if disp:
            print(result)
        return result

    def lower(self) -> str:
        """shgo calls this on every method."""
        return "_custom"

    def __repr__(self) -> str:
        return "unsaddle.scipy_method"


scipy_method = _ScipyMethod()
