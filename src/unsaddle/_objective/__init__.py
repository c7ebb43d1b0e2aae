"""Value, gradient and Hessian-vector product of a flat vector, with an adapter per framework."""

from collections.abc import Callable
from typing import Any

from .layout import Layout
from .numpy_source import NumpySource
from .objective import BudgetSpent, Objective, Point
from .source import Operator, Source
from .vectors import Array, Vector, Vectors, largest, norm, ratio
lazy from .jax_source import JaxSource
lazy from .torch_source import TorchSource

__all__ = [
    "Array",
    "BudgetSpent",
    "Layout",
    "Objective",
    "Operator",
    "Point",
    "Source",
    "Vector",
    "Vectors",
    "largest",
    "make_source",
    "norm",
    "ratio",
]


def make_source(
    fun: Callable[..., Any], layout: Layout, args: Any = (), jac: Any = None, hess: Any = None, hessp: Any = None
) -> Source:
    """The adapter for the framework that the leaves of `layout` belong to."""
    if not callable(fun):
        raise TypeError(f"fun must be a function, got {type(fun).__name__}")
    args = args if isinstance(args, tuple) else (args,)
    if layout.framework == "numpy":
        return NumpySource(fun, layout, args, jac, hess, hessp)
    for name, given in (("jac", jac), ("hess", hess), ("hessp", hessp)):
        if given is not None and given is not False:
            raise TypeError(
                f"{name} is for NumPy objectives: {layout.framework} variables are differentiated automatically. "
                f"Leave {name} out, or pass NumPy variables"
            )
    if layout.framework == "torch":
        return TorchSource(fun, layout, args)
    return JaxSource(fun, layout, args)
