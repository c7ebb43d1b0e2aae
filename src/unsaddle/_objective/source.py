"""What an adapter offers: the user's function and its derivatives, on flat vectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from .layout import Layout, to_numpy
from .vectors import Array, Vector, host_vectors

type Operator = Callable[[Vector], Vector]


class Source(ABC):
    """A function of the variables in `layout`. Derivatives that it lacks come from differences."""

    has_gradient = True
    fused = True  # the value comes with the gradient at no extra cost
    has_products = False
    has_matrix = False  # the user's own dense Hessian, which costs one call
    costly = False  # an evaluation takes far longer than any arithmetic on its vectors
    writable = False  # the caller may overwrite a gradient

    def __init__(self, layout: Layout) -> None:
        self.layout, self.vectors = layout, host_vectors(layout.size)

    @abstractmethod
    def start(self) -> Vector:
        """A flat copy of `x0`."""

    @abstractmethod
    def unflatten(self, x: Vector) -> Any:
        """A copy of `x` with the structure, float type and device of `x0`."""

    def adopt(self, box: list[Any], what: str) -> Vector:
        """The last item of `box`, shaped like the variables, as a flat vector that the user cannot change."""
        return self.vectors.array(self.layout.flatten(box[-1], what))

    @abstractmethod
    def value(self, x: Vector) -> float: ...

    @abstractmethod
    def value_and_gradient(self, x: Vector) -> tuple[float, Vector]: ...

    def gradient(self, x: Vector) -> Vector:
        return self.value_and_gradient(x)[1]

    def products(self, x: Vector) -> Operator | None:
        """Hessian-vector products, prepared once for this point; None where they cannot be had."""
        return None

    def columns(self, x: Vector, indices: Array) -> Array | None:
        """The Hessian's columns at `indices`, as the rows of a host matrix."""
        product = self.products(x)
        return None if product is None else self._each_column(product, indices)

    def _each_column(self, product: Operator, indices: Array) -> Array:
        units = (self.vectors.array(np.arange(self.layout.size) == index) for index in indices)
        return np.array([self.vectors.host(product(unit)) for unit in units], dtype=float)


def keep_freed_memory() -> None:
    """glibc gives freed memory back, to fault it in again at every step, until it has seen one large block."""
    np.empty(4_000_000)


def scalar(value: Any) -> float:
    """What `fun` returned, as a float."""
    if isinstance(value, float):
        return float(value)
    if isinstance(value, tuple):
        raise TypeError("fun must return a scalar, got a tuple: pass jac=True if it returns (value, gradient)")
    array = to_numpy(value)
    if array.dtype.kind not in "fiu":
        kind = "a complex number" if array.dtype.kind == "c" else type(value).__name__
        raise TypeError(f"fun must return a real scalar, got {kind}")
    if array.size != 1:
        raise ValueError(f"fun must return a scalar, got shape {array.shape}: sum the terms")
    return float(array.item())
