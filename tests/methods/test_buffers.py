"""Long gradients are taken without a copy and overwritten, but only where the user cannot tell."""

import weakref

import numpy as np
import pytest

from unsaddle import minimize
from unsaddle._objective import Layout, make_source

SIZE = 5000
X0 = np.random.default_rng(0).uniform(0.5, 1.5, SIZE)


def wells(x):
    return ((x * x - 1) ** 2).sum() / 4


def slope(x):
    return x * (x * x - 1)


def keep_array(gradient, kept):
    kept.append(lambda: gradient)
    return 0.0, gradient


def keep_pair(gradient, kept):
    pair = 0.0, gradient
    kept.append(lambda: pair[1])
    return pair


def keep_base(gradient, kept):
    kept.append(lambda: gradient)
    return 0.0, gradient[:]


def keep_view(gradient, kept):
    view = gradient[:]
    kept.append(lambda: view)
    return 0.0, gradient


def keep_bytes(gradient, kept):
    memory = bytearray(gradient)
    kept.append(lambda: np.frombuffer(memory))
    return 0.0, np.frombuffer(memory)


def keep_weakly(gradient, kept):
    kept.append(weakref.ref(gradient))
    return 0.0, gradient


@pytest.mark.parametrize("keep", [keep_array, keep_pair, keep_base, keep_view, keep_bytes, keep_weakly])
def test_a_gradient_that_the_user_can_still_reach_is_copied(keep):
    kept = []
    gradient = make_source(lambda x: keep(slope(x), kept), Layout(X0), jac=True).gradient(X0)
    np.testing.assert_array_equal(gradient, slope(X0))
    assert not np.shares_memory(gradient, kept[0]())


@pytest.mark.parametrize("shape", [(SIZE,), (50, -1)])
@pytest.mark.parametrize("fused", [False, True])
def test_a_fresh_gradient_is_not_copied(fused, shape):
    addresses = []

    def jac(x):
        gradient = slope(x.ravel()).reshape(shape)
        addresses.append(gradient.ctypes.data)
        return (0.0, gradient) if fused else gradient

    source = make_source(jac if fused else wells, Layout(X0.reshape(shape)), jac=fused or jac)
    assert [source.gradient(X0).ctypes.data] == addresses


@pytest.mark.parametrize("method", ["gd", "sgd", "noisy-sgd", "pgd", "psgd", "pagd"])
def test_steps_in_place_match_watched_steps_whatever_the_objective_does_to_its_arrays(method):
    buffer = np.empty(SIZE)

    def careless(x, *_):
        buffer[:], x[:] = slope(x), np.nan
        return buffer

    def read_only(x, *_):
        gradient = slope(x)
        gradient.flags.writeable = False
        return gradient

    def end(jac, **keywords):
        options = {"lr": 0.1, "stop": False} | ({"sample": jac} if method in ("sgd", "psgd") else {})
        return minimize(wells, X0, jac=jac, method=method, maxiter=12, options=options, **keywords).x

    expected = end(lambda x, *_: slope(x), callback=lambda x: None)
    for jac in (lambda x, *_: slope(x), careless, read_only):
        np.testing.assert_array_equal(end(jac), expected)
