"""Noise as a function of key, step and leaf, and its way into half precision."""

import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp

# Each use of noise has its own stream. The numbers are part of the checkpoint format.
GRADIENT, GRADIENT_ROUNDING, KICK, KICK_ROUNDING = range(4)


def stream(data: jax.Array, purpose: int, step: jax.Array, index: int) -> jax.Array:
    key = jax.random.wrap_key_data(data, impl="threefry2x32")
    for word in (purpose, step, index):
        key = jax.random.fold_in(key, word)
    return key


def is_inexact(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)


def trained(params: Any, gradients: Any) -> Any:
    """Return `params` with None wherever the gradient is None, as Equinox makes it for whatever is not trained."""
    return jax.tree.map(lambda g, p: None if g is None else p, gradients, params, is_leaf=lambda g: g is None)


def widen(array: Any) -> jax.Array:
    return jnp.asarray(array, jnp.promote_types(jnp.result_type(array), jnp.float32))


def normal(key: jax.Array, like: Any) -> jax.Array:
    """Draw in float32 at the least. Both parts of a complex number get the full variance."""
    like = widen(like)
    return jax.random.normal(key, like.shape, like.dtype) * (math.sqrt(2) if jnp.iscomplexobj(like) else 1)


def survive_rounding(move: jax.Array, weight: Any, like: Any, key: jax.Array) -> jax.Array:
    """Return a move onto one of the two half-precision neighbours of `weight + move`, such that the mean is `move`."""
    dtype = jnp.result_type(like if weight is None else weight)
    if dtype not in (jnp.bfloat16, jnp.float16):
        return move
    if weight is None:
        warnings.warn(f"pass params to update, or noise will be rounded away in {dtype} parameters", stacklevel=3)
        return move
    exact = widen(weight) + move
    # Behind a barrier, or XLA may skip a rounding that is widened again.
    nearest = jax.lax.optimization_barrier(exact.astype(dtype))
    error = exact - nearest
    other = widen(jnp.nextafter(nearest, jnp.copysign(jnp.inf, error).astype(dtype)))
    further = jax.random.uniform(key, move.shape) * jnp.abs(other - nearest) < jnp.abs(error)
    return jnp.where(further, other, nearest) - weight
