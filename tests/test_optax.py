import doctest
from functools import cache
from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from sklearn.datasets import load_digits

from unsaddle.optax import _noisy_sgd, _perturbed, noisy_sgd, perturbed

FACTORIES = {
    "noisy_sgd": lambda key=0, rate=0.05: noisy_sgd(rate, key=key),
    "perturbed": lambda key=0, rate=0.05: perturbed(optax.sgd(rate, momentum=0.5), key=key, window=8),
}
each_factory = pytest.mark.parametrize("make", FACTORIES.values(), ids=FACTORIES)


def ring(x):
    return (jnp.sum(jnp.abs(x) ** 2) - 1) ** 2


def stepper(tx, loss=ring):
    def step(carry, batch=None):
        params, state = carry
        gradient = jax.grad(loss)(params) if batch is None else jax.grad(loss)(params, batch)
        updates, state = tx.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), None

    return step


def run(tx, params, steps, loss=ring, batches=None):
    return jax.lax.scan(stepper(tx, loss), (params, tx.init(params)), batches, length=steps)[0]


@cache
def digits():
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return jnp.asarray(images[order] / 16), jnp.asarray(labels[order])


def train(tx, widths=(64, 32, 10), start=np.zeros):
    images, labels = digits()

    def logits(layers, rows):
        hidden = images[rows]
        for weight, bias in layers[:-1]:
            hidden = jnp.tanh(hidden @ weight + bias)
        return hidden @ layers[-1][0] + layers[-1][1]

    def loss(layers, rows):
        return optax.softmax_cross_entropy_with_integer_labels(logits(layers, rows), labels[rows]).mean()

    layers = [(jnp.asarray(start(shape)), jnp.zeros(shape[1])) for shape in pairwise(widths)]
    layers, _ = run(tx, layers, 3000, loss, np.random.default_rng(1).integers(1400, size=(3000, 64)))
    held_out = np.arange(1400, len(labels))
    return (logits(layers, held_out).argmax(1) == labels[held_out]).mean(), loss(layers, np.arange(1400))


def test_the_zero_network_is_stuck_without_help():
    assert train(optax.adam(1e-3))[0] < 0.15


@pytest.mark.parametrize(
    ("tx", "widths"),
    [
        (noisy_sgd(0.1), (64, 32, 10)),
        (perturbed(optax.adam(1e-3)), (64, 32, 10)),
        (perturbed(optax.sgd(0.1)), (64, 32, 32, 10)),
    ],
)
def test_zero_networks_learn(tx, widths):
    assert train(tx, widths)[0] > 0.88


def test_a_healthy_run_is_not_harmed():
    def start(shape):
        return np.random.default_rng(2).normal(size=shape) / np.sqrt(shape[0])

    accuracy, loss = train(optax.adam(3e-3), start=start)
    kicked_accuracy, kicked_loss = train(perturbed(optax.adam(3e-3)), start=start)
    assert kicked_accuracy >= accuracy - 0.01
    assert kicked_loss <= 1.1 * loss


@each_factory
def test_eager_jit_and_scan_agree_and_keep_the_states_types(make):
    tx = make()
    step, jitted_step = stepper(tx), jax.jit(stepper(tx), donate_argnums=0)
    eager, jitted = ((x, tx.init(x)) for x in (jnp.zeros(3), jnp.zeros(3)))
    types = jax.tree.map(jax.typeof, eager)
    for _ in range(20):
        eager, jitted = step(eager)[0], jitted_step(jitted)[0]
    assert jax.tree.map(jax.typeof, eager) == types
    assert np.all(eager[0] != 0)
    np.testing.assert_allclose(eager[0], jitted[0], rtol=1e-4)
    np.testing.assert_allclose(eager[0], run(tx, jnp.zeros(3), 20)[0], rtol=1e-4)


@each_factory
def test_any_kind_of_key_works_and_the_state_is_plain_arrays(make):
    same = [5, np.int64(5), jnp.asarray(5), jax.random.key(5), jax.random.PRNGKey(5)]
    others = [6, 5 + 2**32, jax.random.key(5, impl="rbg")]
    keys = [tuple(jax.tree.map(np.asarray, make(key).init(jnp.zeros(3))).key) for key in same + others]
    assert len(set(keys[:5])) == 1
    assert len(set(keys)) == 4
    assert ring(run(make(others[-1]), jnp.zeros(3), 200)[0]) < 1e-3


@each_factory
def test_each_lane_of_a_vmap_has_its_own_noise(make):
    keys = jax.random.split(jax.random.key(0), 3)
    ends = jax.vmap(lambda key: run(make(key), jnp.zeros(3), 200)[0])(keys)
    np.testing.assert_allclose(np.linalg.norm(ends, axis=1), 1, atol=0.01)
    np.testing.assert_allclose(ends[1], run(make(keys[1]), jnp.zeros(3), 200)[0], atol=1e-3)
    assert np.abs(ends[0] - ends[1]).max() > 0.05


@each_factory
def test_chain_hands_over_unknown_keywords(make):
    tx, x = optax.chain(optax.clip_by_global_norm(1.0), make()), jnp.zeros(3)
    updates, _ = jax.jit(tx.update)(x, tx.init(x), x, value=1.0, unheard_of=2)
    assert np.all(updates != 0)


def test_training_stays_differentiable():
    def end(rate, wrap):
        return run(wrap(optax.sgd(rate, momentum=0.5)), jnp.full(3, 0.1), 10)[0].sum()

    np.testing.assert_allclose(jax.grad(end)(0.01, perturbed), jax.grad(end)(0.01, lambda inner: inner), rtol=1e-5)


def test_a_line_search_inside_gets_its_arguments():
    tx = perturbed(optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20)), window=8)

    def step(carry, _):
        x, state = carry
        value, gradient = jax.value_and_grad(ring)(x)
        updates, state = tx.update(gradient, state, x, value=value, grad=gradient, value_fn=ring)
        return (x + updates, state), None

    assert ring(jax.lax.scan(step, (jnp.zeros(3), tx.init(jnp.zeros(3))), length=100)[0][0]) < 1e-6


@each_factory
def test_multi_steps_makes_noise_once_per_real_step(make):
    accumulated = run(optax.MultiSteps(make(), 3), jnp.zeros(3), 60)[0]
    np.testing.assert_allclose(accumulated, run(make(), jnp.zeros(3), 20)[0], rtol=1e-4)


def test_multi_steps_may_be_the_inner_optimizer():
    assert ring(run(perturbed(optax.MultiSteps(optax.sgd(0.05), 3)), jnp.zeros(3), 900)[0]) < 1e-4


@pytest.mark.parametrize("key", [3, jax.random.key(3), jax.random.PRNGKey(3)])
def test_hyperparameters_can_be_injected(key):
    injected = optax.inject_hyperparams(noisy_sgd)(optax.constant_schedule(0.05), noise=0.1, key=key)
    expected = run(noisy_sgd(0.05, 0.1, key=3), jnp.zeros(3), 20)[0]
    np.testing.assert_allclose(run(injected, jnp.zeros(3), 20)[0], expected, rtol=1e-4)
    injected = optax.inject_hyperparams(perturbed)(optax.sgd(0.05), key=key, window=8, radius=0.01)
    expected = run(perturbed(optax.sgd(0.05), key=3, window=8, radius=0.01), jnp.zeros(3), 20)[0]
    np.testing.assert_allclose(run(injected, jnp.zeros(3), 20)[0], expected, rtol=1e-4)


@each_factory
def test_a_zero_rate_moves_nothing(make):
    assert not np.any(run(make(rate=0.0), jnp.zeros(3), 40)[0])


def test_frozen_empty_and_integer_leaves_are_not_kicked():
    params = {"free": jnp.zeros(3), "frozen": jnp.zeros(3), "empty": jnp.zeros(0), "count": jnp.arange(2), "none": None}
    labels = {"free": "train", "frozen": "keep", "empty": "train", "count": "keep", "none": None}
    tx = perturbed(optax.partition({"train": optax.adam(0.1), "keep": optax.set_to_zero()}, labels))
    updates, state = jax.jit(tx.update)(jax.tree.map(jnp.zeros_like, params), tx.init(params), params)
    assert state.kicks == 1
    assert np.all(updates["free"] != 0)
    assert not np.any(updates["frozen"])
    assert not np.any(updates["count"])


def test_noise_is_gaussian_and_fresh_for_each_leaf_and_step():
    tx, zeros = noisy_sgd(0.5, noise=2.0), (jnp.zeros(20_000), jnp.zeros(20_000), jnp.zeros(20_000, jnp.complex64))
    first, state = tx.update(zeros, tx.init(zeros))
    draws = np.array([first[0], first[1], first[2].real, first[2].imag, tx.update(zeros, state)[0][0]])
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(draws) - np.eye(5)).max() < 0.03


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_noise_survives_half_precision(dtype):
    ones, zeros = jnp.ones(200_000, dtype), jnp.zeros(200_000, dtype)
    tx = noisy_sgd(1e-4, noise=0.1)
    updates, _ = jax.jit(tx.update)(ones, tx.init(ones), ones)
    assert updates.dtype == dtype
    assert np.mean(np.float64(optax.apply_updates(ones, updates)) - 1) == pytest.approx(-1e-4, rel=0.05)
    with pytest.warns(UserWarning, match="pass params"):
        tx.update(ones, tx.init(ones))
    tx = perturbed(optax.sgd(0.1))
    updates, _ = jax.jit(tx.update)(zeros, tx.init(ones), ones)
    assert 0.02 < np.mean(optax.apply_updates(ones, updates) != 1) < 0.5


@each_factory
def test_x64_keeps_float32_parameters(make):
    with jax.enable_x64(True):
        for dtype in (jnp.float32, jnp.float64):
            end = run(make(), jnp.zeros(3, dtype), 200)[0]
            assert end.dtype == dtype
            assert ring(end) < 1e-3


@pytest.mark.parametrize("name", FACTORIES)
def test_a_checkpoint_of_version_1_goes_on_as_it_did(name):
    """The file holds the leaves of (parameters, state) after 7 steps, and the parameters 33 steps later. Keep it."""
    tx, x = FACTORIES[name](key=99), jnp.zeros((2, 3))
    structure = jax.tree.structure((x, tx.init(x)))
    with np.load(Path(__file__).with_name("optax_version_1.npz")) as file:
        paused = structure.unflatten(file[f"{name}/{index}"] for index in range(structure.num_leaves))
        resumed, _ = stepper(tx)(paused)
        np.testing.assert_allclose(jax.lax.scan(stepper(tx), resumed, length=32)[0][0], file[f"{name}/end"], atol=1e-5)


@each_factory
def test_a_later_format_is_refused_even_under_jit(make):
    tx, x = make(), jnp.zeros(3)
    for update, version in ((tx.update, jnp.array([2])), (jax.jit(tx.update), jnp.array([2, 2]))):
        with pytest.raises(ValueError, match="format version 2"):
            update(x, tx.init(x)._replace(version=version), x)


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: noisy_sgd(-1.0), ValueError, "learning_rate"),
        (lambda: noisy_sgd(0.1, float("nan")), ValueError, "noise"),
        (lambda: noisy_sgd(0.1, key=1.5), TypeError, "key"),
        (lambda: noisy_sgd(0.1, key=-1), ValueError, "key"),
        (lambda: noisy_sgd(0.1, key=jax.random.split(jax.random.key(0))), TypeError, "key"),
        (lambda: perturbed(optax.adam), TypeError, "inner"),
        (lambda: perturbed(optax.sgd(0.1), window=2), ValueError, "window"),
        (lambda: perturbed(optax.sgd(0.1), radius=0.0), ValueError, "radius"),
        (lambda: perturbed(optax.sgd(0.1)).update(0.0, None), ValueError, "params"),
    ],
)
def test_bad_input_names_its_cause(build, error, cause):
    with pytest.raises(error, match=cause):
        build()


@pytest.mark.parametrize("module", [_noisy_sgd, _perturbed])
def test_the_docstrings_run(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted
    assert not outcome.failed


def test_noise_leaves_integer_leaves_alone():
    tx, params = noisy_sgd(1.0, noise=50.0), {"weights": jnp.ones(2), "indices": jnp.arange(4)}
    gradients = jax.grad(lambda p: p["weights"].sum(), allow_int=True)(params)
    for given in (gradients, jax.tree.map(jnp.zeros_like, params)):
        moved = optax.apply_updates(params, tx.update(given, tx.init(params), params)[0])
        assert moved["indices"].tolist() == [0, 1, 2, 3] and (moved["weights"] != 1).all()


@pytest.mark.parametrize("wrong", [{"learning_rate": "0.1"}, {"noise": None}, {"noise": optax.constant_schedule(0.1)}])
def test_a_size_that_is_no_number_is_refused_by_name(wrong):
    with pytest.raises(TypeError, match=f"{next(iter(wrong))} must be a number"):
        noisy_sgd(**{"learning_rate": 0.1} | wrong)


@each_factory
def test_the_state_of_another_optimizer_is_refused(make):
    x = jnp.zeros(3)
    with pytest.raises(TypeError, match=r"not the state of this optimizer.*init\(params\)"):
        make().update(x, optax.adam(0.1).init(x), x)


def test_the_inner_optimizers_state_can_be_taken_over():
    inner, x = optax.adam(0.1), jnp.ones(3)
    state, tx = inner.update(2 * x, inner.init(x), x)[1], perturbed(inner)
    moves, _ = tx.update(x, tx.init(x)._replace(inner_state=state), x)
    np.testing.assert_array_equal(moves, inner.update(x, state, x)[0])


@pytest.mark.parametrize("sizes", [[1], [], [3, 3]])
def test_a_state_for_other_parameters_is_refused(sizes):
    tx, params = perturbed(optax.sgd(0.1)), [jnp.zeros(3)]
    with pytest.raises(ValueError, match="made for other parameters"):
        jax.jit(tx.update)(params, tx.init([jnp.zeros(size) for size in sizes]), params)


def test_noise_passes_over_leaves_whose_gradient_is_none():
    tx, params = noisy_sgd(0.5, noise=0), {"activation": jnp.tanh, "count": jnp.arange(2), "weights": jnp.ones(2)}
    moves, _ = tx.update({"activation": None, "count": None, "weights": jnp.ones(2)}, tx.init(params), params)
    assert moves["activation"] is None and moves["count"] is None
    assert moves["weights"].tolist() == [-0.5, -0.5]


def test_kicks_pass_over_leaves_whose_gradient_is_none():
    tx, x = perturbed(optax.adamw(0.1)), jnp.zeros(3)
    params = {"activation": jnp.tanh, "frozen": {"bias": jnp.ones(2)}, "x": x}
    gradients = {"activation": None, "frozen": None, "x": x}
    moves, _ = tx.update(gradients, tx.init(gradients), params)
    assert moves["activation"] is None and moves["frozen"] is None
    assert moves["x"].all()
    np.testing.assert_array_equal(moves["x"], tx.update(x, tx.init(x), x)[0])


def test_a_state_that_watches_a_leaf_without_a_gradient_is_refused_with_the_remedy():
    tx, params = perturbed(optax.sgd(0.1)), [jnp.ones(2), jnp.ones(2)]
    with pytest.raises(ValueError, match="call init, with None for each leaf whose gradient is None"):
        tx.update([None, jnp.ones(2)], tx.init(params), params)
