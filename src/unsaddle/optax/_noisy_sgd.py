"""SGD with Gaussian noise at every step."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from unsaddle.optax._noise import (
    GRADIENT,
    GRADIENT_ROUNDING,
    is_inexact,
    normal,
    stream,
    survive_rounding,
    trained,
    widen,
)
from unsaddle.optax._state import check_state, current_version, key_words, own_key


class NoisySGDState(NamedTuple):
    """The state of `noisy_sgd`: plain arrays only."""

    version: jax.Array
    key: jax.Array
    step: jax.Array


def _check_size(value: Any, name: str) -> None:
    if isinstance(value, jax.Array | np.ndarray):  # perhaps traced, as under `inject_hyperparams`
        return
    if not isinstance(value, int | float | np.number):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value!r}")


def noisy_sgd(
    learning_rate: optax.ScalarOrSchedule, noise: Any = 0.01, *, key: Any = 0
) -> optax.GradientTransformationExtraArgs:
    """SGD on `gradient + noise * N(0, I)`, which cannot stay on a strict saddle.

    Parameters
    ----------
    learning_rate
        A number or a schedule. It scales the noise too, so a decaying rate removes the noise and 0 moves nothing.
    noise
        The standard deviation added to each entry of the gradient. More leaves a flat saddle sooner, and ends further
        from the minimum.
    key
        An integer, a typed key or a raw `PRNGKey`. Under `vmap`, give each lane its own.

    Examples
    --------
    >>> tx, x = noisy_sgd(0.05, key=0), jnp.zeros(3)
    >>> state = tx.init(x)
    >>> for _ in range(200):
    ...     updates, state = tx.update(4 * (x @ x - 1) * x, state, x)
    ...     x = optax.apply_updates(x, updates)
    >>> round(float(x @ x), 1)
    1.0
    """
    if not callable(learning_rate):
        _check_size(learning_rate, "learning_rate")
    _check_size(noise, "noise")
    words = key_words(key)

    def init(params: optax.Params) -> NoisySGDState:
        return NoisySGDState(current_version(), own_key(words), jnp.zeros((), jnp.int32))

    def update(updates: Any, state: Any, params: Any = None, **_: Any) -> tuple[Any, NoisySGDState]:
        check_state(state, "start from init(params)")
        rate = learning_rate(state.step) if callable(learning_rate) else learning_rate
        step = optax.safe_increment(state.step)
        structure: Any = jax.tree.structure(updates)
        gradients = jax.tree.leaves(updates)
        weights = [None] * len(gradients) if params is None else structure.flatten_up_to(trained(params, updates))
        moves = []
        for index, (gradient, weight) in enumerate(zip(gradients, weights, strict=True)):
            if not is_inexact(leaf := gradient if weight is None else weight):  # a counter or an index
                moves.append(jnp.zeros_like(leaf))
                continue
            move = -rate * (widen(gradient) + noise * normal(stream(state.key, GRADIENT, step, index), gradient))
            move = survive_rounding(move, weight, gradient, stream(state.key, GRADIENT_ROUNDING, step, index))
            moves.append(move.astype(jnp.result_type(gradient)))
        return structure.unflatten(moves), state._replace(step=step)

    return optax.GradientTransformationExtraArgs(init, update)
