"""Embeddings whose gradient is not that of the loss, or whose lookup writes to the weights."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import unsaddle.torch as ut

TOKENS = torch.arange(96) % 4
DATA = [(tokens, 1.0 + tokens[:, None].double()) for tokens in TOKENS.split(8)]


def squared_error(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def table(padding=0.0, **keywords):
    weights = torch.tensor([[padding], [0.0], [0.0], [0.0]], dtype=torch.float64)
    return nn.Embedding.from_pretrained(weights, freeze=False, **keywords)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("penalty", [0.0, 0.25])
def test_minimize_fits_all_rows_but_the_padding(penalty, sparse):
    model = table(0.5, padding_idx=0, sparse=sparse)
    result = ut.minimize(model, lambda m, batch: squared_error(m, batch) + penalty * m.weight.square().sum(), DATA)
    assert result.success
    assert model.weight[0].item() == 0.5
    assert model.weight[1:, 0].tolist() == pytest.approx([k / (1 + 4 * penalty) for k in (2, 3, 4)], abs=1e-4)
    assert torch.equal(result.x["weight"], model.weight)
    assert model.padding_idx == 0


@pytest.mark.parametrize("depth", [1, 2])
def test_escape_leaves_the_padding_row_at_zero(depth):
    model = nn.Sequential(nn.Embedding(4, 3, padding_idx=0), *(nn.Linear(3, 3, bias=False) for _ in range(depth)))
    for parameter in model.double().parameters():
        nn.init.zeros_(parameter)
    data = [(tokens, targets.expand(-1, 3)) for tokens, targets in DATA]
    assert ut.escape(model, squared_error, data).moved
    assert not model[0].weight[0].any()
    assert sum(squared_error(model, batch) for batch in data) / len(data) < 0.9 * 7.5


def test_a_masked_padding_row_keeps_the_curvature_of_its_penalty():
    def masked(model, batch):
        errors = (model(batch[0]) - batch[1])[:, 0] * (batch[0] != 0)
        return errors.square().mean() + 0.1 * model.weight.square().sum()

    found = ut.curvature(table(padding_idx=0), masked, DATA)
    assert (found.lambda_min, found.lambda_max) == pytest.approx((0.2, 0.7), rel=0.01)


def test_a_gradient_scaled_by_frequency_does_not_scale_the_curvature():
    model = table(scale_grad_by_freq=True)
    assert ut.curvature(model, squared_error, DATA).lambda_max == pytest.approx(0.5)
    assert model.scale_grad_by_freq


def test_a_frozen_table_with_a_longest_row_is_left_as_found():
    model = nn.Sequential(table(5.0, max_norm=1.0).requires_grad_(False), nn.Linear(1, 1, bias=False).double())
    assert ut.curvature(model, squared_error, DATA).lambda_max == pytest.approx(0.5, rel=1e-4)
    assert model[0].weight[0].item() == 5.0


@pytest.mark.parametrize(("looked_up", "padding_idx", "lowest"), [(1, 0, -4), (0, 0, 0), (0, None, -2)])
def test_a_saddle_in_a_tied_padding_row_shows_unless_its_lookup_counts_too(looked_up, padding_idx, lowest):
    def tied(model, tokens):
        return (model.weight[0].square().sum() - 1) ** 2 + model(tokens).square().mean()

    found = ut.curvature(table(padding_idx=padding_idx), tied, [torch.tensor([looked_up])])
    assert found.lambda_min == pytest.approx(lowest, abs=1e-3)
