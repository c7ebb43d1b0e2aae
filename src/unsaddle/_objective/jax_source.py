"""Objectives written in JAX, compiled where they allow it."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .jax_program import Function, Program, Transform
from .layout import Layout
from .source import Operator, Source, scalar
from .vectors import Array, Vector, Vectors

# On a card each of the solver's own operations is compiled too, for seconds in all, so that pays only from this size.
_ON_CARD_FROM = 200_000
_NOT_TRACEABLE = (jax.errors.ConcretizationTypeError, jax.errors.NonConcreteBooleanIndexError)
# On an NVIDIA card, float32 products and convolutions keep only three digits by default.
_without_tf32 = partial(jax.default_matmul_precision, "highest")
_set_row = jax.jit(lambda matrix, index, row: matrix.at[index].set(row), donate_argnums=0)


def _hessian_at(function: Function, x: Vector) -> Function:
    # Reverse mode twice: unlike forward mode it also passes through a custom_vjp.
    return jax.vjp(jax.grad(function), x)[1]


def _hessian_product(function: Function) -> Function:
    """As one program it compiles in half the time of a stored linearization, and runs about as fast."""
    return lambda x, v: _hessian_at(function, x)(v)[0]


def _key(rng: np.random.Generator) -> Any:
    return jax.random.wrap_key_data(jnp.asarray(rng.integers(2**32, size=2, dtype=np.uint32)), impl="threefry2x32")


class JaxVectors(Vectors):
    xp = jnp

    def __init__(self, dtype: Any, device: Any) -> None:
        self._like = {"dtype": dtype, "device": device}

    def matvec(self, matrix: Vector, vector: Vector) -> Vector:
        with _without_tf32():
            return super().matvec(matrix, vector)

    def vecmat(self, vector: Vector, matrix: Vector) -> Vector:
        with _without_tf32():
            return super().vecmat(vector, matrix)

    def array(self, values: Any) -> Vector:
        return jnp.asarray(values, **self._like)

    def host(self, vector: Vector) -> Array:
        return np.asarray(vector, dtype=float)

    def zeros(self, shape: tuple[int, ...]) -> Vector:
        return jnp.zeros(shape, **self._like)

    def with_row(self, matrix: Vector, index: int, row: Vector) -> Vector:
        return _set_row(matrix, index, row)

    # Drawn on the device: on the host, a long random vector takes longer than many gradients.
    def normal(self, rng: np.random.Generator, size: int) -> Vector:
        return self.array(jax.random.normal(_key(rng), (size,), self._like["dtype"]))

    def signs(self, rng: np.random.Generator, size: int) -> Vector:
        draw = jax.random.uniform(_key(rng), (size,), self._like["dtype"], -0.5, 0.5)
        return self.array(draw + jnp.copysign(0.5, draw))


def shares_host_memory(device: Any) -> bool:
    return bool(device.platform == "cpu")


class JaxSource(Source):
    has_products = True

    def __init__(self, fun: Callable[..., Any], layout: Layout, args: tuple[Any, ...]) -> None:
        super().__init__(layout)
        self.dtype = np.float32 if all(layout.single_precision) else np.float64
        self._device = min(layout.leaves[0].devices(), key=lambda device: device.id)
        if layout.size >= _ON_CARD_FROM and not shares_host_memory(self._device):
            self.vectors = JaxVectors(self.dtype, self._device)
        self.traced = True  # until the objective is found to branch on values in Python
        self._compiled: dict[Transform, Function] = {}

        def flat_fun(x: Vector) -> Any:
            with _without_tf32():  # the precision is recorded in the trace, and derivatives inherit it
                output = fun(layout.unflatten(x), *args)
            if not isinstance(output, jax.Array) or output.size != 1 or jnp.iscomplexobj(output):
                scalar(np.zeros(output.shape, output.dtype) if isinstance(output, jax.Array) else output)
            return jnp.reshape(output, ()).astype(float)

        self._flat_fun = flat_fun

    @cached_property
    def _program(self) -> Program:
        return Program(self._flat_fun, self._device, jax.ShapeDtypeStruct((self.layout.size,), self.dtype))

    def compiled(self, transform: Transform, *inputs: Any) -> Any:
        """What a `transform` of the objective of a flat vector gives for `inputs`; None if it cannot be compiled."""
        if not self.traced:
            return None
        try:
            function = self._compiled.get(transform) or self._program.compiled(transform)
            output = function(*inputs)
        except _NOT_TRACEABLE:
            self.traced = False
            return None
        self._compiled[transform] = function
        return output

    def _in(self, x: Vector) -> Any:
        return x.astype(self.dtype, copy=False)

    def start(self) -> Vector:
        xp = self.vectors.xp
        return xp.concatenate([self.vectors.array(leaf).ravel() for leaf in self.layout.leaves])

    def unflatten(self, x: Vector) -> Any:
        return jax.device_put(self.layout.unflatten(x), self._device)

    def value(self, x: Vector) -> float:
        # A second program for the value alone would take longer to compile than it saves.
        return self.value_and_gradient(x)[0]

    def value_and_gradient(self, x: Vector) -> tuple[float, Vector]:
        x = self._in(x)
        value, gradient = self.compiled(jax.value_and_grad, x) or jax.value_and_grad(self._flat_fun)(jnp.asarray(x))
        return float(value), self.vectors.array(gradient)

    def products(self, x: Vector) -> Operator | None:
        x = jax.device_put(self._in(x), self._device)
        try:
            if _hessian_product not in self._compiled:
                self.compiled(_hessian_product, x, x)
            linear = None if self.traced else _hessian_at(self._flat_fun, x)
        except TypeError, ValueError, NotImplementedError:  # some operation has no second derivative
            return None
        product = partial(self._compiled[_hessian_product], x) if linear is None else jax.jit(lambda v: linear(v)[0])
        return lambda v: self.vectors.array(product(self._in(v)))
