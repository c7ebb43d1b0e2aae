"""What every problem of the gallery holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
ValueAndGrad = Callable[[Array], tuple[Any, Array]]


@dataclass(frozen=True, eq=False)
class Problem:
    """An objective, its exact gradient and its natural start.

    Attributes
    ----------
    fun, jac : callable
        The value and the gradient at an array shaped like `x0`.
    x0 : ndarray
        The start, in float64. It is flat unless `on_sphere`.
    name : str
        The family and its size.
    value_and_grad : callable
        Both at once, sharing their work. Pass it with ``jac=True``.
    minimum : float or None
        The lowest value of `fun`, where it is known. A local minimum may lie above it.
    minimizer : ndarray or None
        One point that attains `minimum`, where one is known.
    vectorized : bool
        Whether the functions also take leading batch axes.
    on_sphere : bool
        Whether each row of x must have unit length. `jac` is the Euclidean gradient all the same.
    sample : callable or None
        ``sample(x, rng)`` draws a stochastic gradient whose mean is ``jac(x)``.
    error : callable or None
        ``error(x)`` measures the distance from the planted answer, whatever its symmetries.
    constants : mapping
        Known quantities of the problem, which the function that made it lists.
    """

    fun: Callable[[Array], Any] = field(repr=False)
    jac: Callable[[Array], Array] = field(repr=False)
    x0: Array = field(repr=False)
    name: str
    value_and_grad: ValueAndGrad = field(repr=False)
    minimum: float | None = None
    minimizer: Array | None = field(default=None, repr=False)
    vectorized: bool = False
    on_sphere: bool = False
    sample: Callable[[Array, np.random.Generator], Array] | None = field(default=None, repr=False)
    error: Callable[[Array], Any] | None = field(default=None, repr=False)
    constants: Mapping[str, Any] = field(default_factory=dict, repr=False)


def _checking_shape(function: ValueAndGrad, name: str, x0: Array, vectorized: bool) -> ValueAndGrad:
    """`function`, for points shaped like `x0`. Broadcasting would give many other shapes a meaningless value."""
    wanted, compared = x0.shape, slice(-x0.ndim if vectorized else None, None)

    def call(x: Array) -> tuple[Any, Array]:
        x = np.asarray(x)
        if x.shape[compared] != wanted:
            raise ValueError(f"the problem {name!r} takes points of shape {wanted}, got {x.shape}")
        return function(x)

    return call


def from_fused(name: str, value_and_grad: ValueAndGrad, x0: Array, **known: Any) -> Problem:
    """A problem whose value and gradient share most of their work."""
    both = _checking_shape(value_and_grad, name, x0, known.get("vectorized", False))
    return Problem(lambda x: both(x)[0], lambda x: both(x)[1], x0, name, both, **known)


def from_pair(
    name: str, fun: Callable[[Array], Any], jac: Callable[[Array], Array], x0: Array, **known: Any
) -> Problem:
    """A problem whose value and gradient are separate formulas that take batches."""
    return Problem(fun, jac, x0, name, lambda x: (fun(x), jac(x)), vectorized=True, **known)


def check_sizes(least: int = 1, **sizes: Any) -> None:
    """Refuse a size that is not a whole number of at least `least`."""
    for name, size in sizes.items():
        if not isinstance(size, Integral):
            raise TypeError(f"{name} must be an integer, got {size!r}")
        if int(size) < least:
            raise ValueError(f"{name} must be at least {least}, got {size}")
