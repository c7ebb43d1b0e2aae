"""Compiled code is reused between calls, but never what a closure, a global or a derivative's rule held before."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unsaddle
from unsaddle import landscape
from unsaddle._objective import jax_program

COMPILATIONS = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: event.endswith("backend_compile_duration") and COMPILATIONS.append(event)
)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def compilations(job):
    before = len(COMPILATIONS)
    job()
    return len(COMPILATIONS) - before


def inside_a_loop(x, centre):
    return jax.lax.scan(lambda total, _: (total + ((x - centre) ** 2).sum(), None), 0.0, length=2)[0]


def jitted_inside_a_loop(x, centre):
    misfit = jax.jit(lambda x: ((x - centre) ** 2).sum())
    return jax.lax.scan(lambda total, _: (total + misfit(x), None), 0.0, length=2)[0]


def through_a_callback(x, centre):
    fetched = jax.pure_callback(lambda: np.full(3, centre), jax.ShapeDtypeStruct((3,), float))
    return ((x - fetched) ** 2).sum()


BOWLS = {
    "plain": lambda x, centre: ((x - centre) ** 2).sum(),
    "jitted closure": lambda x, centre: jax.jit(lambda x: ((x - centre) ** 2).sum())(x),
    "with a solver": lambda x, centre: (x - centre) @ jnp.linalg.solve(jnp.eye(len(x)), x - centre),
    "with a rule of JAX's": lambda x, centre: jnp.logaddexp(x - centre, centre - x).sum(),
}


@pytest.mark.parametrize("kind", [float, np.array, jnp.array])
@pytest.mark.parametrize("name", BOWLS)
def test_new_data_and_a_new_start_compile_nothing(name, kind):
    def solve(centre):
        data = centre if kind is float else kind(np.full(3, centre))
        result = unsaddle.minimize(lambda x, data: BOWLS[name](x, data), jnp.asarray(np.full(3, -centre)), (data,))
        assert result.success
        np.testing.assert_allclose(result.x, centre, atol=1e-4)

    jax_program._compiled.cache_clear()
    assert compilations(lambda: solve(0.3)) > 0
    assert compilations(lambda: solve(0.7)) == 0


@pytest.mark.parametrize("bowl", [*BOWLS.values(), inside_a_loop, jitted_inside_a_loop, through_a_callback])
def test_a_closure_that_has_changed_is_followed(bowl):
    array, state = np.zeros(3), {}

    def fun(x):
        return bowl(x, state["centre"])

    for centre in (0.25, 0.25 + 1e-3, 1.0, 0.0):
        array[:] = centre
        for state["centre"] in (centre, array):
            np.testing.assert_allclose(unsaddle.minimize(fun, jnp.full(3, 2.0)).x, centre, atol=1e-4)


def test_a_changed_exponent_index_or_operation_is_followed():
    def lowest(formula):
        return unsaddle.classify(formula, jnp.zeros(2)).lambda_min

    for power in (2, 3, 2.5, 3.5):
        curvature = power * (power - 1)
        assert lowest(lambda x, p=power: ((1 + x) ** p - p * x).sum()) == pytest.approx(curvature)
    for index, expected in ((0, 1.0), (1, -1.0)):
        assert lowest(lambda x, i=index: 2 * x[0] ** 2 + x[1] ** 2 - 1.5 * x[i] ** 2) == pytest.approx(expected)
    for wave, expected in ((jnp.cos, -1.0), (jnp.cosh, 1.0)):
        assert lowest(lambda x, f=wave: f(x).sum()) == pytest.approx(expected)


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_a_changed_random_key_is_followed_without_compiling(make):
    def solve(seed):
        key = make(seed)
        result = unsaddle.minimize(lambda x: ((x - jax.random.normal(key, (3,))) ** 2).sum(), jnp.zeros(3))
        np.testing.assert_allclose(result.x, jax.random.normal(key, (3,)), atol=1e-4)

    solve(1)
    assert compilations(lambda: solve(2)) == 0


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize("custom", [jax.custom_jvp, jax.custom_vjp])
def test_a_changed_rule_for_the_derivative_is_followed(custom, in_a_loop):
    def gradient(factor):
        sine = custom(lambda x: jnp.sin(x))
        if custom is jax.custom_jvp:
            sine.defjvps(lambda tangent, _, x: factor * jnp.cos(x) * tangent)
        else:
            sine.defvjp(lambda x: (sine(x), x), lambda x, slope: (factor * jnp.cos(x) * slope,))
        fun = (lambda x: jax.lax.map(sine, x).sum()) if in_a_loop else (lambda x: sine(x).sum())
        return float(unsaddle.minimize(fun, jnp.zeros(1), maxiter=0).jac[0])

    assert [gradient(factor) for factor in (1.0, 3.0, 5.0)] == [1.0, 3.0, 5.0]


@pytest.mark.parametrize("name", BOWLS)
def test_neither_the_objective_nor_its_data_is_kept(name):
    jax_program._compiled.cache_clear()

    def solve():
        data = np.linspace(0, 1, 7)

        def fun(x):
            return BOWLS[name](x, data)

        assert unsaddle.minimize(fun, jnp.zeros(7)).success
        return weakref.ref(fun), weakref.ref(data)

    references = solve()
    gc.collect()
    assert [reference() is None for reference in references] == [True, True]


def test_batches_compile_nothing_the_second_time():
    def measure(depth, seed):
        def fun(x):
            return (x**4 - depth * x**2).sum()

        runs = unsaddle.multistart(fun, jnp.asarray(np.random.default_rng(seed).normal(size=(40, 2))))
        np.testing.assert_allclose(runs.fun, -(depth**2) / 2)
        assert landscape.plane(fun, runs.best.x).values.min() == pytest.approx(-(depth**2) / 2)

    measure(2.5, 0)
    assert compilations(lambda: measure(3.5, 1)) == 0
