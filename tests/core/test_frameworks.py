"""Structures, float types and devices are kept, and autograd's traps are stepped round."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

import unsaddle
from tests.core.frameworks import WAYS, classify, minimize
from tests.core.test_hard_inputs import MINIMA
from unsaddle._objective.jax_source import JaxVectors

Pair = namedtuple("Pair", "left right")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("xp", [np, torch, jnp], ids=["numpy", "torch", "jax"])
def test_fun_and_the_result_have_the_structure_of_x0(xp, dtype):
    def signature(p):
        leaves = (p["w"], *p["pair"], p["list"][0])
        return type(p["pair"]), type(p["list"]), [(type(a) is np.ndarray, tuple(a.shape), a.dtype) for a in leaves]

    def fun(p):
        assert signature(p) == signature(x0)
        return (
            ((p["w"] ** 2 - 1) ** 2).sum() + p["pair"].left ** 2 + (p["pair"].right ** 2).sum() + p["list"][0][0] ** 2
        )

    with jax.enable_x64(dtype == "float64"):
        w, left, right, last = (xp.asarray(np.zeros(shape, dtype)) for shape in [(2, 3), (), (2,), (1,)])
        x0 = {"w": w, "pair": Pair(left, right), "list": [last]}
        result = unsaddle.minimize(fun, x0)
        assert result.success and result.fun < 1e-5
        assert signature(result.x) == signature(result.jac) == signature(unsaddle.classify(fun, x0).direction)
        assert not np.asarray(w).any()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "name",
    [
        "start on a maximum",
        "descent into a saddle",
        "ring",
        "monkey saddle",
        "three zero factors",
        "saddle in a corner",
    ],
)
def test_single_precision_reaches_the_same_minima(name, way):
    case = MINIMA[name]
    formula = case.formula if name != "start on a maximum" else lambda xp, x: ((x**2 - 4) ** 2).sum()
    result = minimize(way, formula, case.x0, dtype="float32", bounds=case.bounds)
    assert result.success and result.fun == pytest.approx(case.answer, abs=1e-4), result
    assert result.certificate.approximate


@pytest.mark.parametrize("way", WAYS)
def test_rounding_to_single_precision_does_not_leave_the_box(way):
    result = minimize(way, lambda xp, p: p[0] - p[1], [0.5, 0.5], dtype="float32", bounds=(0.3, 0.6 + 1e-9))
    assert result.success and 0.3 <= float(result.x[0]) < 0.30001 and 0.59999 < float(result.x[1]) <= 0.6 + 1e-9


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("way", ["torch", "jax"])
@pytest.mark.parametrize(
    "domain", [{}, {"bounds": (0, 0.9)}, {"manifold": unsaddle.Sphere()}], ids=["free", "box", "sphere"]
)
def test_large_vectors_stay_in_their_framework(domain, way, dtype, monkeypatch):
    monkeypatch.setattr("unsaddle._objective.jax_source.shares_host_memory", lambda device: False)
    monkeypatch.setattr("unsaddle._objective.jax_source._ON_CARD_FROM", 20_000)
    kinds, evaluate = set(), unsaddle._objective.Objective.evaluate

    def watched(self, x, below=np.inf):
        kinds.add(type(x).__module__.split(".")[0].removesuffix("lib"))
        return evaluate(self, x, below)

    monkeypatch.setattr(unsaddle._objective.Objective, "evaluate", watched)
    x0 = np.tile([0.0, 1.0], (12_000, 1)) * ("manifold" in domain)
    result = minimize(
        way,
        lambda xp, x: ((x[:, 0] ** 2 - 0.25) ** 2).sum() + (x[:, 1] ** 2).sum() * ("manifold" not in domain),
        x0,
        dtype=dtype,
        **domain,
    )
    assert result.success and result.escapes, result
    np.testing.assert_allclose(abs(np.asarray(result.x)[:, 0]), 0.5, atol=2e-3)
    assert kinds == {way}


def test_draws_on_a_jax_device_follow_the_generator_and_have_their_distribution():
    vectors = JaxVectors(np.float32, jax.devices()[0])
    for draw in (vectors.normal, vectors.signs):
        rng = np.random.default_rng(0)
        first, second, again = (np.asarray(draw(source, 10_000)) for source in (rng, rng, np.random.default_rng(0)))
        assert (first == again).all() and abs(np.corrcoef(first, second)[0, 1]) < 0.05 and abs(first.mean()) < 0.05
    assert abs(first).min() >= 0.5 and abs(first).max() <= 1
    assert float(vectors.normal(rng, 10_000).std()) == pytest.approx(1, abs=0.05)


def test_mixed_leaves_and_a_jac_for_tensors_are_refused():
    with pytest.raises(TypeError, match="mixes numpy and torch"):
        unsaddle.minimize(sum, [np.zeros(2), torch.zeros(2)])
    with pytest.raises(TypeError, match="differentiated automatically"):
        unsaddle.minimize(torch.sum, torch.zeros(2), jac=torch.ones_like)


@pytest.mark.parametrize("way", ["torch", "jax"])
def test_bad_output_is_named(way):
    with pytest.raises(ValueError, match=r"scalar, got shape \(2,\)"):
        minimize(way, lambda xp, x: x**2, [1, 2])
    with pytest.raises(ValueError, match="gradient is inf"):
        minimize(way, lambda xp, x: xp.sqrt(x).sum(), [0, 2])


def test_torch_state_is_left_as_found():
    x0, weight = torch.zeros(2, requires_grad=True), torch.ones(2, requires_grad=True)
    state = torch.get_rng_state()
    with torch.no_grad():
        result = unsaddle.minimize(lambda x: ((weight * x**2 - 1) ** 2).sum(), x0)
    assert result.success and not result.x.requires_grad
    assert x0.grad is None and weight.grad is None and not x0.any() and torch.equal(state, torch.get_rng_state())


def test_a_value_cut_off_from_autograd_certifies_nothing():
    assert not unsaddle.minimize(lambda x: ((x.detach() - 1) ** 2).sum(), torch.zeros(2)).success
    with pytest.raises(TypeError, match="tensor computed from x"):
        unsaddle.minimize(lambda x: (x @ x).item(), torch.ones(2))


class NumpySquare(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**2

    @staticmethod
    def backward(context, slope):
        return torch.from_numpy(2 * context.saved_tensors[0].detach().numpy() * slope.detach().numpy())


@pytest.mark.parametrize("size", [3, 50])
@pytest.mark.parametrize(
    "cap",
    [
        lambda x: -(x.abs() ** 2).sum(),
        lambda x: -(x.norm() ** 2),
        lambda x: x @ x - 2 * NumpySquare.apply(x).sum(),
        lambda x: 0 * torch.nn.functional.multi_margin_loss(x, torch.tensor(0), p=2) - x @ x,
    ],
    ids=["silently zero", "NaN", "silently wrong", "missing"],
)
def test_broken_double_backward_gives_way_to_differences(cap, size):
    certificate = unsaddle.classify(cap, torch.zeros(size, dtype=torch.float64))
    assert certificate.kind == "maximum" and certificate.approximate
    assert certificate.lambda_min == pytest.approx(-2, rel=1e-4)


def test_torch_builds_the_gradients_graph_once_for_all_products():
    calls, weights = [], torch.linspace(0.01, 1, 200, dtype=torch.float64)
    certificate = unsaddle.classify(lambda x: calls.append(x) or weights @ x**2, 0 * weights)
    assert certificate.kind == "minimum" and len(calls) < 10 and certificate.nfev > 20


def test_jax_traces_once_for_gradients_and_products():
    traces = []
    result = unsaddle.minimize(lambda x: traces.append(x) or ((x**2 - 1) ** 2).sum(), jnp.zeros(30))
    assert result.success and result.nhev > 2 and len(traces) == 1


def test_jax_passes_through_a_custom_vjp_and_python_branches():
    square = jax.custom_vjp(lambda x: x**2)
    square.defvjp(lambda x: (square(x), x), lambda x, slope: (2 * x * slope,))
    assert classify("jax", lambda xp, p: square(p[0]) - square(p[1]), [0, 0]).index == 1
    assert minimize("jax", lambda xp, x: (x[0] - 1) ** 2 if x[0] > 0 else 1 - 2 * x[0], [-3]).fun < 1e-10


@pytest.mark.parametrize("seed", range(4))
def test_a_zero_relu_network_is_no_minimum(seed):
    features, labels = load_iris(return_X_y=True)
    features, labels = torch.tensor(features).float(), torch.tensor(labels)

    def loss(p):
        return torch.nn.functional.cross_entropy(torch.relu(features @ p[0] + p[1]) @ p[2] + p[3], labels)

    zeros = [torch.zeros(shape) for shape in [(4, 8), (8,), (8, 3), (3,)]]
    assert unsaddle.classify(loss, zeros, rng=seed).kind != "minimum"
    assert unsaddle.minimize(loss, zeros, rng=seed, maxiter=200).fun < 0.6


@pytest.mark.parametrize("rows", [10, 10_000, 100_000], ids=["one batch", "several batches", "no batch"])
def test_torch_gives_the_true_hessian_however_its_columns_are_batched(rows):
    features = torch.tensor(np.random.default_rng(0).normal(size=(rows, 9)))

    def loss(p):
        return (features @ torch.cat([p["grid"].ravel(), p["one"][None]])).cosh().sum() + p["linear"].sum()

    shapes = {"grid": (2, 4), "one": (), "linear": (2,), "unused": (3,)}
    point = {name: torch.zeros(shape, dtype=torch.float64) for name, shape in shapes.items()}
    found = unsaddle.covariance(loss, point, bounds={"linear": (0, None)})
    known = [place for place, name in enumerate(found.names) if name not in found.missing]
    assert not found.certificate.approximate
    np.testing.assert_allclose(found.matrix[np.ix_(known, known)], (features.T @ features).inverse(), atol=1e-12)


def test_second_derivatives_that_take_no_batch_are_still_used():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)
        backward = staticmethod(lambda context, slope: torch.from_numpy(2 * slope.numpy()))

    class Square(NumpySquare):
        backward = staticmethod(lambda context, slope: slope * Doubled.apply(*context.saved_tensors))

    certificate = unsaddle.classify(lambda x: Square.apply(x).sum(), torch.zeros(8, dtype=torch.float64))
    assert certificate.kind == "minimum" and not certificate.approximate and certificate.lambda_min == pytest.approx(2)
