"""The curvature of models against dense float64 Hessians and planted spectra."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import unsaddle.torch as ut
from tests.torch.models import MODELS, Lambda, assert_ends, cross_entropy, dense_hessian, examples, loader, mlp
from unsaddle.torch import _source


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_ends_agree_with_a_dense_hessian(name, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(_source, "RETAINED_BYTES", 0)
    make, shape = MODELS[name]
    model, batch = make(), examples(*shape)
    found = ut.curvature(model, cross_entropy, loader(batch))
    assert_ends(found, dense_hessian(model, batch))
    assert not found.differenced


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_precisions_agree_with_a_dense_hessian(dtype):
    model, (x, y) = mlp().to(dtype), examples(4)
    batch = x.to(dtype), y
    assert_ends(ut.curvature(model, cross_entropy, loader(batch)), dense_hessian(model, batch))
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}


def test_a_compiled_model_is_measured_in_its_plain_form():
    model, batch = mlp(), examples(4)
    compiled = torch.compile(model, backend="aot_eager")
    cross_entropy(compiled, batch).backward()
    found = ut.curvature(compiled, cross_entropy, loader(batch))
    assert_ends(found, dense_hessian(model, batch))
    assert not found.differenced


@pytest.mark.parametrize("form", ["names", "parameters", "pairs", "module"])
def test_a_subset_of_parameters_has_its_own_block(form):
    model, batch, names = mlp(), examples(4), ["0.weight", "0.bias"]
    first = model[0]
    params = {"names": names, "parameters": first.parameters(), "pairs": first.named_parameters(), "module": first}
    found = ut.curvature(model, cross_entropy, loader(batch), params=params[form])
    assert list(found.v_min) == names
    assert_ends(found, dense_hessian(model, batch, names=names))


class Checkpointed(nn.Module):
    def __init__(self, model, reentrant):
        super().__init__()
        self.layers, self.reentrant = model, reentrant

    def forward(self, x):
        return checkpoint(self.layers[1:], self.layers[0](x), use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
@pytest.mark.parametrize("only_inside", [False, True])
def test_gradient_checkpointing_works(reentrant, activation, only_inside):
    model, batch = mlp(activation), examples(4, count=400)
    params, names = (model[2], ["2.weight", "2.bias"]) if only_inside else (None, None)
    found = ut.curvature(Checkpointed(model, reentrant), cross_entropy, loader(batch, 150), params=params)
    assert_ends(found, dense_hessian(model, batch, names=names))
    assert found.differenced == reentrant
    assert all(parameter.grad is None for parameter in model.parameters())


class NumpyTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.result = np.tanh(x.detach().numpy())
        return torch.from_numpy(ctx.result.copy())

    @staticmethod
    def backward(ctx, slope):
        return torch.from_numpy(slope.detach().numpy() * (1 - ctx.result**2))


@pytest.mark.parametrize(
    ("function", "plain"),
    [(NumpyTanh.apply, torch.tanh), (F.hardsigmoid, lambda x: (x / 6 + 0.5).clamp(0, 1))],
    ids=["silently wrong", "missing"],
)
def test_a_bad_double_backward_gives_way_to_differences(function, plain):
    model, batch = mlp(lambda: Lambda(function)), examples(4)
    found = ut.curvature(model, cross_entropy, loader(batch))
    model[1] = Lambda(plain)
    assert_ends(found, dense_hessian(model, batch))


def test_sparse_gradients_work():
    model, batch = nn.Sequential(nn.Embedding(5, 4, sparse=True), mlp()), (torch.randint(5, (23,)), examples()[1])
    found = ut.curvature(model, cross_entropy, loader(batch))
    model[0].sparse = False
    assert_ends(found, dense_hessian(model, batch))


def bare(values):
    model = nn.Module()
    model.x = nn.Parameter(values)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: -(x.abs() ** 2).sum(),
        lambda x: -(x.norm() ** 2),
        lambda x: -(torch.linalg.eigvalsh(torch.diag(x)) ** 2).sum(),
    ],
    ids=["abs", "norm", "eigvalsh"],
)
def test_a_maximum_that_autograd_calls_flat_is_found(function, dtype):
    arguments = bare(torch.zeros(3, dtype=dtype)), lambda model, _: function(model.x), [None]
    found = ut.curvature(*arguments)
    assert (found.lambda_min, found.lambda_max) == pytest.approx((-2, -2), rel=0.01)
    assert ut.classify(*arguments).kind == "maximum"
    assert ut.spectrum(*arguments).negative_share == pytest.approx(1)
    assert ut.plane(*arguments, points=3).values[1] == pytest.approx([-1, 0, -1], abs=1e-5)


@pytest.mark.parametrize("rng", range(3))
def test_classify_reports_the_curvature_at_the_kink_of_a_zero_relu_network(rng):
    model, batch = nn.Sequential(nn.Linear(20, 10), nn.ReLU(), nn.Linear(10, 3)), examples(20, count=60)
    batch = batch[0], torch.arange(60) % 3
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    certificate = ut.classify(model, cross_entropy, [batch], rng=rng)
    model[1] = Lambda(lambda x: x / 2)  # the mean of the two sides
    values = np.linalg.eigvalsh(dense_hessian(model, batch))
    assert certificate.kind == "saddle"
    assert certificate.lower_bound <= certificate.lambda_min <= 0.99 * values[0]
    assert certificate.lambda_min >= 2 * values[0]
    assert certificate.lambda_max == pytest.approx(values[-1], rel=0.01)


def test_a_linear_loss_has_no_curvature():
    found = ut.curvature(bare(torch.ones(3)), lambda model, _: model.x.sum(), [None])
    assert (found.lambda_min, found.lambda_max, found.converged) == (0, 0, True)


def planted(values, **keywords):
    values = torch.as_tensor(values, dtype=torch.float32)
    return ut.curvature(bare(torch.zeros(len(values))), lambda m, _: (values * m.x**2).sum() / 2, [None], **keywords)


def test_a_lone_eigenvalue_beyond_a_crowd_is_not_missed():
    # The crowd at -1 gives a tiny residual within four steps, long before the lone value shows.
    values = np.concatenate([[-1.03], np.full(1500, -1.0), np.zeros(1500), [5.0], np.full(1000, 4.85)])
    found = [planted(values, rng=seed) for seed in range(20)]
    assert [one.lambda_min for one in found] == pytest.approx([-1.03] * 20, rel=0.01)
    assert [one.lambda_max for one in found] == pytest.approx([5.0] * 20, rel=0.01)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([1, 2, 30, 3000]), st.floats(-1, 1), st.integers(-12, 12), st.integers(0, 99))
def test_planted_ends_are_found_in_any_units(size, shift, exponent, seed):
    values = (np.random.default_rng(seed).standard_normal(size) ** 3 + 30 * shift) * 10.0**exponent
    found, floor = planted(values), 1e-5 * abs(values).max()
    assert (found.lambda_min, found.lambda_max) == pytest.approx((values.min(), values.max()), rel=0.01, abs=floor)


@pytest.mark.parametrize("rows", [0, 30])
def test_vectors_are_right_when_the_basis_is_not_all_kept(rows, monkeypatch):
    size = 400_000
    monkeypatch.setattr("unsaddle._curvature.lanczos._COSTLY_ENTRIES", rows * size)
    values = np.concatenate([[-0.03], np.linspace(0, 1, size - 2), [2.0]])
    found = planted(values)
    assert found.nfev > 40
    assert (found.lambda_min, found.lambda_max) == pytest.approx((-0.03, 2), rel=0.01)
    assert min(abs(found.v_min["x"][0]), abs(found.v_max["x"][-1])) > 0.99


def test_a_spent_budget_is_plain():
    with pytest.warns(RuntimeWarning, match="maxfev"):
        found = planted(np.linspace(-1e-3, 1, 3000), maxfev=12)
    assert (found.converged, found.nfev) == (False, 12)
    with pytest.raises(ValueError, match="maxfev"):
        planted([1.0, 2.0], maxfev=2)


def test_batches_can_be_weighted_by_their_tokens():
    model, (x, y) = mlp(), examples(4)
    y[:8] = y[20:] = -100  # ignored by the loss, and all that the last batch has
    data = [(x[:10], y[:10]), (x[10:20], y[10:20]), (x[20:], y[20:])]
    found = ut.curvature(model, cross_entropy, data, weight=lambda batch: (batch[1] != -100).sum())
    assert_ends(found, dense_hessian(model, (x, y)))


def test_a_loss_that_couples_its_examples_keeps_its_batches():
    def spread(model, batch):
        return model(batch[0]).logsumexp(0).square().sum()

    model, batches = mlp(), [examples(4, count=count) for count in (5, 15)]
    hessians = [dense_hessian(model, batch, spread) for batch in batches]
    assert_ends(ut.curvature(model, spread, batches), 0.25 * hessians[0] + 0.75 * hessians[1])


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
def test_a_loss_that_holds_on_to_the_parameters_follows_them(activation):
    model, batch = mlp(activation), examples(4, count=3000)
    held = list(model.parameters())
    found = ut.curvature(model, lambda m, b: cross_entropy(m, b) + sum(p.square().sum() for p in held), [batch])
    hessian = dense_hessian(model, batch)
    assert_ends(found, hessian + 2 * np.eye(len(hessian)))


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
def test_the_spectrum_agrees_with_a_dense_hessian(activation):
    model, batch = mlp(activation), examples(4, count=2000)
    values = np.linalg.eigvalsh(dense_hessian(model, batch))
    assert ut.spectrum(model, cross_entropy, loader(batch, 700)).eigenvalues == pytest.approx(values, abs=1e-5)
    sampled = ut.spectrum(model, cross_entropy, [batch], steps=30, probes=12)
    assert sampled.negative_share == pytest.approx(np.mean(values < -1e-4 * values[-1]), abs=0.1)


def test_the_plane_holds_the_loss_along_the_extreme_directions():
    model, batch = mlp(), examples(4)
    found = ut.plane(model, cross_entropy, loader(batch), span=0.5, points=3)
    assert found.curvatures == pytest.approx(np.linalg.eigvalsh(dense_hessian(model, batch))[[0, -1]], rel=0.01)
    again = ut.plane(model, cross_entropy, loader(batch), directions=found.directions, span=0.5, points=3)
    assert again.values == pytest.approx(found.values, rel=1e-5)
    for name, parameter in model.named_parameters():
        parameter.data += 0.5 * found.directions[0][name] - 0.5 * found.directions[1][name]
    assert found.values[0, 2] == pytest.approx(cross_entropy(model, batch).item(), rel=1e-5)
