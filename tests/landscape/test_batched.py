import numpy as np
import pytest

from unsaddle._objective import Layout
from unsaddle._objective.batched import make_batch

ROWS = np.random.default_rng(1).normal(size=(7, 3))
VALUES = (ROWS**4).sum(1)


def quartic(x):
    return (x["a"] ** 4).sum(-1) + x["b"] ** 4


def slope(x):
    return {"a": 4 * x["a"] ** 3, "b": 4 * x["b"] ** 3}


def branching(x):
    return quartic(x) if x["b"] > -100 else 0 * x["b"]


def check(batch, tolerance):
    for values, gradients in (batch.values_and_gradients(ROWS), (batch.values(ROWS), batch.gradients(ROWS))):
        np.testing.assert_allclose(values, VALUES, rtol=tolerance)
        np.testing.assert_allclose(gradients, 4 * ROWS**3, rtol=tolerance, atol=tolerance)
    assert batch.source.value(ROWS[2]) == pytest.approx(VALUES[2], rel=tolerance)
    if batch.source.has_gradient:
        np.testing.assert_allclose(batch.source.gradient(ROWS[2]), 4 * ROWS[2] ** 3, rtol=tolerance)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(("fun", "jac"), [(quartic, None), (quartic, slope), (lambda x: (quartic(x), slope(x)), True)])
def test_numpy_batches_match_the_closed_form(fun, jac, vectorized):
    check(make_batch(fun, Layout({"a": np.zeros(2), "b": 0.0}), (), jac, vectorized), 1e-7)


@pytest.mark.parametrize("framework", ["torch", "jax.numpy"])
@pytest.mark.parametrize(("fun", "vectorized"), [(quartic, False), (quartic, True), (branching, False)])
def test_autodiff_batches_match_the_closed_form(framework, fun, vectorized):
    xp = pytest.importorskip(framework)
    check(make_batch(fun, Layout({"a": xp.zeros(2), "b": xp.zeros(())}), vectorized=vectorized), 1e-5)


@pytest.mark.parametrize(("fun", "jac"), [(quartic, None), (quartic, slope), (lambda x: (quartic(x), slope(x)), True)])
def test_a_long_numpy_batch_is_evaluated_in_blocks(fun, jac):
    rows, lengths = np.random.default_rng(2).normal(size=(50_001, 3)), []
    batch = make_batch(lambda x: lengths.append(len(x["b"])) or fun(x), Layout({"a": [0, 0], "b": 0}), (), jac, True)
    values, gradients = batch.values_and_gradients(rows)
    np.testing.assert_allclose(values, (rows**4).sum(1))
    np.testing.assert_allclose(gradients, 4 * rows**3, atol=1e-6)
    assert max(lengths) <= 20_000


def test_a_shrinking_jax_batch_compiles_few_times():
    batch = make_batch(lambda x: (x**2).sum(), Layout(pytest.importorskip("jax.numpy").zeros(2)))
    for count in range(1000, 0, -7):
        assert batch.gradients(np.ones((count, 2))).shape == (count, 2)
    assert len(batch._sizes) <= 3


def test_a_function_that_is_not_vectorized_is_named():
    with pytest.raises(ValueError, match="for each of 7 points"):
        make_batch(lambda x: (x**2).sum(), Layout(np.zeros(3)), vectorized=True).values(ROWS)
