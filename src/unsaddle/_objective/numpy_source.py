"""Objectives written in NumPy, with SciPy's `jac`, `hess` and `hessp`."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import HessianUpdateStrategy
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from .layout import Layout
from .source import Operator, Source, scalar
from .vectors import Array

_PAIR, _FLOAT64 = (tuple, list), np.dtype(float)
_CHEAP_TO_COPY = 4096  # a shorter vector is copied sooner than one can find out whether it must be
_DIFFERENCE_SCHEMES = ("2-point", "3-point", "cs")


def _derivative(given: Any, name: str) -> Any:
    """The user's callable, or None where SciPy would approximate: we then take our own differences."""
    # A quasi-Newton matrix must never feed a certificate.
    if given is None or given is False or isinstance(given, HessianUpdateStrategy):
        return None
    if isinstance(given, str) and given in _DIFFERENCE_SCHEMES:
        return None
    if not callable(given):
        raise TypeError(f"{name} must be a function or None, got {given!r}")
    return given


def _references(box: list[Any]) -> int:
    return sys.getrefcount(box[-1]) + weakref.getweakrefcount(box[-1])


_ONLY_THE_BOX = _references([np.empty(0)])


def _is_given_away(box: list[Any]) -> bool:
    """Whether the array at the end of `box` can be reached through `box` alone, so that nobody can change it later."""
    if _references(box) != _ONLY_THE_BOX or not box[-1].flags.carray:
        return False
    if box[-1].base is None:
        return box[-1].flags.owndata
    under = [box[-1].base]
    return type(under[0]) is np.ndarray and under[0].flags.owndata and _references(under) == _ONLY_THE_BOX + 1


class NumpySource(Source):
    writable = True

    def __init__(
        self, fun: Callable[..., Any], layout: Layout, args: tuple[Any, ...], jac: Any, hess: Any, hessp: Any
    ) -> None:
        super().__init__(layout)
        self._fun, self._args = fun, args
        self.fused = jac is True
        self._jac = None if self.fused else _derivative(jac, "jac")
        self._hess, self._hessp = _derivative(hess, "hess"), _derivative(hessp, "hessp")
        self.has_gradient = self.fused or self._jac is not None
        self.has_matrix = self._hess is not None
        self.has_products = self.has_matrix or self._hessp is not None
        # The shape of variables that are one float64 array, which need no walk through a structure.
        self._shape = layout.shapes[0] if layout.bare and not layout.single_precision[0] else None
        self._flat, self._large = self._shape == (layout.size,), layout.size >= _CHEAP_TO_COPY

    def start(self) -> Array:
        return np.concatenate([leaf.ravel() for leaf in self.layout.leaves], dtype=float)

    def unflatten(self, x: Array) -> Any:
        if self._flat:
            return x.copy()
        if self._shape is not None:
            return x.reshape(self._shape).copy()
        return self.layout.unflatten(x)

    def adopt(self, box: list[Any], what: str) -> Array:
        if type(box[-1]) is not np.ndarray or box[-1].dtype is not _FLOAT64 or box[-1].shape != self._shape:
            return self.layout.flatten(box[-1], what)
        return box[-1].ravel() if self._large and _is_given_away(box) else box[-1].flatten()

    def value(self, x: Array) -> float:
        if self.fused:
            return self.value_and_gradient(x)[0]
        return scalar(self._fun(self.unflatten(x), *self._args))

    def gradient(self, x: Array) -> Array:
        if self._jac is None:
            return self.value_and_gradient(x)[1]
        return self.adopt([self._jac(self.unflatten(x), *self._args)], "the gradient from jac")

    def value_and_gradient(self, x: Array) -> tuple[float, Array]:
        if not self.fused:
            return self.value(x), self.gradient(x)
        pair = self._fun(self.unflatten(x), *self._args)
        if not isinstance(pair, _PAIR) or len(pair) != 2:
            raise TypeError("with jac=True, fun must return (value, gradient)")
        pair = list(pair)  # if the user has kept the pair, that now shows in the gradient's references
        return scalar(pair[0]), self.adopt(pair, "the gradient from fun")

    def _matrix(self, x: Array) -> Any:
        matrix, size = self._hess(self.unflatten(x), *self._args), len(x)
        if not (issparse(matrix) or isinstance(matrix, LinearOperator)):
            matrix = np.array(matrix, dtype=float)
            matrix = matrix.reshape(size, size) if matrix.size == size * size else matrix
        if matrix.shape != (size, size):
            raise ValueError(f"hess returned shape {matrix.shape}, expected {(size, size)}")
        return matrix

    def products(self, x: Array) -> Operator | None:
        if self._hessp is not None:
            return lambda v: self.adopt(
                [self._hessp(self.unflatten(x), self.unflatten(v), *self._args)], "the product from hessp"
            )
        return self._matrix(x).__matmul__ if self.has_matrix else None

    def columns(self, x: Array, indices: Array) -> Array | None:
        if self.has_matrix:
            return np.asarray(self._matrix(x) @ np.equal.outer(np.arange(len(x)), indices).astype(float)).T
        return super().columns(x, indices)
