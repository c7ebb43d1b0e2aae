"""Any optimizer, kicked when it stalls."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from unsaddle._methods import rules
from unsaddle.optax._noise import KICK, KICK_ROUNDING, is_inexact, normal, stream, survive_rounding, trained, widen
from unsaddle.optax._state import check_state, current_version, key_words, own_key


class PerturbedState(NamedTuple):
    """The state of `perturbed`: plain arrays, and the inner state. `kicks` counts the kicks so far."""

    version: jax.Array
    key: jax.Array
    step: jax.Array
    kicks: jax.Array
    mark: Any
    drift: jax.Array
    memory: rules.Memory
    inner_state: optax.OptState


def perturbed(
    inner: optax.GradientTransformation, *, key: Any = 0, window: int = 64, radius: Any = None
) -> optax.GradientTransformationExtraArgs:
    """Wrap an optimizer, and add a random kick to its update when it stalls.

    The rule is that of `unsaddle.torch.Perturbed`. Between kicks the updates are the inner optimizer's. `update`
    needs `params`, and the state holds one copy of them.

    Parameters
    ----------
    inner
        The whole optimizer, learning rate included. What it freezes is not kicked. It receives any extra arguments.
    key
        An integer, a typed key or a raw `PRNGKey`. Under `vmap`, give each lane its own.
    window
        Steps between two looks at the run. It should span several times the momentum's memory; longer reacts later.
    radius
        The length of a kick, in place of the automatic one. A long one leaves sooner, and disturbs a converged run.

    Examples
    --------
    >>> tx, x = perturbed(optax.adam(0.05), key=0), jnp.zeros(3)
    >>> state = tx.init(x)
    >>> for _ in range(200):
    ...     updates, state = tx.update(4 * (x @ x - 1) * x, state, x)
    ...     x = optax.apply_updates(x, updates)
    >>> round(float(x @ x), 1)
    1.0
    """
    if not (hasattr(inner, "init") and hasattr(inner, "update")):
        raise TypeError(f"inner must be an optax transformation such as optax.adam(1e-3), got {type(inner).__name__}")
    rules.check_stall_settings(window, radius)
    words, inner = key_words(key), optax.with_extra_args_support(inner)

    def init(params: optax.Params) -> PerturbedState:
        count = len(_watched(params))
        # Separate arrays throughout, so that the state and the parameters can be donated.
        largest, steepest, drift = (jnp.zeros(count, float) for _ in range(3))
        step, kicks, patience, wait = (jnp.zeros((), jnp.int32) for _ in range(4))
        memory = rules.Memory(largest, steepest, jnp.zeros(count, bool), jnp.zeros((), float), patience, wait)
        mark = [jnp.array(leaf, jnp.result_type(leaf)) for leaf in _watched(params).values()]
        return PerturbedState(current_version(), own_key(words), step, kicks, mark, drift, memory, inner.init(params))

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, PerturbedState]:
        if params is None:
            raise ValueError("perturbed watches the parameters: call update(gradients, state, params)")
        check_state(state, "to go on from the inner optimizer's, use init(params)._replace(inner_state=state)")
        params = trained(params, updates)
        _check_shapes(params, state.mark)
        # Wrapping round, where optax would saturate, keeps the windows coming.
        state = state._replace(step=state.step % (2**31 - 1) + 1)
        answering = partial(_answering, inner, updates, state.inner_state, params, extra)
        kicks, state = _watch(state, params, updates, answering, window, radius) if state.mark else ({}, state)
        # Always true. Seeing that the inner step comes after the review, XLA does not copy the inner state for it.
        reviewed = state.kicks >= 0
        updates = jax.tree.map(lambda leaf: jnp.where(reviewed, leaf, 0) if is_inexact(leaf) else leaf, updates)
        moves, inner_state = inner.update(updates, state.inner_state, params, **extra)
        structure: Any = jax.tree.structure(params)
        leaves = enumerate(structure.flatten_up_to(moves))
        moves = structure.unflatten(move + kicks[index] if index in kicks else move for index, move in leaves)
        return moves, state._replace(inner_state=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def _check_shapes(params: Any, marks: list[jax.Array]) -> None:
    shapes = (jnp.shape(leaf) for leaf in _watched(params).values())
    for shape, known in zip_longest(shapes, map(jnp.shape, marks), fillvalue="nothing"):
        if shape != known:
            raise ValueError(
                f"the state was made for other parameters, with {known} in place of {shape}: call init, "
                "with None for each leaf whose gradient is None"
            )


def _watch(
    state: PerturbedState, params: Any, gradients: Any, answering: Any, window: Any, radius: Any
) -> tuple[dict[int, jax.Array], PerturbedState]:
    """Follow the run for one step, and return its kicks, mostly zeros, by the number of the leaf."""
    structure: Any = jax.tree.structure(params)
    params, gradients = jax.lax.stop_gradient((params, gradients))  # keeps training differentiable
    weights, slopes = _watched(params), structure.flatten_up_to(gradients)
    leg_ends, review_due = rules.stall_schedule(state.step, window)

    def distances() -> jax.Array:
        pairs = zip(weights.values(), state.mark, strict=True)
        return jnp.array([_norm(widen(weight) - mark) for weight, mark in pairs], state.drift.dtype)

    def review() -> tuple[list[jax.Array], jax.Array, rules.Memory]:
        readings = [_read(weight, slopes[index]) for index, weight in weights.items()]
        now = rules.Readings(*(jnp.array(column, state.drift.dtype) for column in zip(*readings, strict=True)))
        now = now._replace(drift=state.drift, motion=distance)
        lengths, memory = rules.review(now, state.memory, state.step == 1, radius)
        lengths *= answering() | (distance > 0)
        deviations = zip(weights.items(), lengths / jnp.sqrt(now.entries), strict=True)
        kicks = [_kick(weight, deviation, state, index) for (index, weight), deviation in deviations]
        memory = jax.tree.map(lambda new, old: new.astype(old.dtype), memory, state.memory)
        return kicks, state.kicks + jnp.any(lengths > 0), memory

    distance = _when(leg_ends | review_due, distances, state.drift)
    no_kicks = [jnp.zeros_like(mark) for mark in state.mark]
    kicks, count, memory = _when(review_due, review, (no_kicks, state.kicks, state.memory))
    marks = [
        jnp.where(leg_ends | review_due, weight + kick, mark)  # a kick is not the run's own motion
        for weight, kick, mark in zip(weights.values(), kicks, state.mark, strict=True)
    ]
    drift = jnp.where(leg_ends, distance, state.drift)
    return dict(zip(weights, kicks, strict=True)), state._replace(kicks=count, mark=marks, drift=drift, memory=memory)


def _when(due: Any, compute: Callable[[], Any], otherwise: Any) -> Any:
    """Branch by a loop of at most one turn: under `vmap`, `cond` would compute at every step."""
    if not isinstance(due, jax.core.Tracer):  # outside `jit`, the loop would be compiled anew at each step
        return compute() if due else otherwise
    start: Any = (due, otherwise)
    return jax.lax.while_loop(lambda turn: turn[0], lambda _: (False, compute()), start)[1]


def _kick(weight: jax.Array, deviation: jax.Array, state: PerturbedState, index: int) -> jax.Array:
    kick = deviation * normal(stream(state.key, KICK, state.step, index), weight)
    kick = survive_rounding(kick, weight, weight, stream(state.key, KICK_ROUNDING, state.step, index))
    return jnp.where(deviation > 0, kick, 0).astype(jnp.result_type(weight))


def _watched(params: Any) -> dict[int, jax.Array]:
    """Return the leaves that can be trained, by their number in the tree."""
    leaves = enumerate(jax.tree.leaves(params))
    return {index: leaf for index, leaf in leaves if is_inexact(leaf) and jnp.size(leaf)}


def _answering(inner: Any, gradients: Any, inner_state: Any, params: Any, extra: dict[str, Any]) -> jax.Array:
    """Tell which leaves a gradient of ones would move. Frozen ones, and all at a zero rate, only look stalled."""
    ones = jax.tree.map(lambda leaf: jnp.ones_like(leaf) if is_inexact(leaf) else leaf, gradients)
    if "value_fn" in extra:  # a line search moves only on a function that has this gradient

        def bowl(point: Any) -> jax.Array:
            shifts = _watched(jax.tree.map(jnp.subtract, point, params)).values()
            return extra["value"] + sum(jnp.sum(shift.real + (shift * shift.conj()).real / 2) for shift in shifts)

        extra = extra | {"grad": ones, "value_fn": bowl}
    structure: Any = jax.tree.structure(params)
    answers = structure.flatten_up_to(inner.update(ones, inner_state, params, **extra)[0])
    return jnp.array([jnp.any(answers[index] != 0) for index in _watched(params)], bool)


def _read(weight: jax.Array, gradient: jax.Array) -> rules.Readings:
    """Return a leaf's readings, but for its distances."""
    weight, is_layer = widen(weight), rules.is_layer(weight.shape)
    return rules.Readings(
        entries=weight.size * (2 if jnp.iscomplexobj(weight) else 1),
        is_layer=is_layer,
        usual_size=rules.usual_size(weight.shape),
        epsilon=jnp.finfo(weight.dtype).eps,
        size=_norm(weight),
        spread=_norm(weight - weight.mean() if is_layer else weight),
        gradient=_norm(widen(gradient)),
        drift=0,
        motion=0,
    )


def _norm(array: jax.Array) -> jax.Array:
    """Scaled first: in float32 the squares of a small loss's gradient are zero."""
    scale = jnp.max(jnp.abs(array))
    return scale * jnp.linalg.vector_norm(array / jnp.where(scale > 0, scale, 1))
