"""The three answers to "is my stalled run at a saddle?", on the digits."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import scale
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import unsaddle.torch as ut
from tests.torch.models import cross_entropy as loss

DIGITS = load_digits()
X, Y = torch.tensor(DIGITS.data / 16, dtype=torch.float32), torch.tensor(DIGITS.target)
DATA = list(zip(X.split(64), Y.split(64), strict=True))


def network(*hidden, activation=nn.Tanh, times=1.0):
    widths = (64, *(hidden or (32,)), 10)
    layers = [layer for k in range(len(widths) - 1) for layer in (nn.Linear(*widths[k : k + 2]), activation())]
    model = nn.Sequential(*layers[:-1])
    for parameter in model.parameters():
        parameter.data *= times
    return model


def symmetric():
    model = network()
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.05)
    return model


def trained(model, steps, lr, optimizer=torch.optim.SGD):
    optimizer = optimizer(model.parameters(), lr)
    for _ in range(steps):
        rows = torch.randint(len(X), (64,))
        optimizer.zero_grad()
        loss(model, (X[rows], Y[rows])).backward()
        optimizer.step()
    return model


class Adapted(nn.Module):
    """A frozen network with an adapter on a wide layer, where a random factor sees little of the gradient."""

    def __init__(self, times):
        super().__init__()
        self.base = network(1024).requires_grad_(False)
        self.first = nn.Parameter(times * torch.randn(1024, 2) / 100)
        self.second = nn.Parameter(torch.zeros(2, 10))

    def forward(self, x):
        hidden = self.base[:2](x)
        return self.base[2](hidden) + hidden @ self.first @ self.second


RUNS = {
    "zero adapter": ("saddle", lambda: Adapted(times=0)),
    "ordinary adapter": ("still descending", lambda: Adapted(times=1)),
    "zero": ("saddle", lambda: trained(network(times=0), 50, 0.1)),
    "zero with ReLU": ("saddle", lambda: network(activation=nn.ReLU, times=0)),
    "three zero layers": ("saddle", lambda: network(16, 16, times=0)),
    "nearly zero": ("saddle", lambda: network(times=1e-4)),
    "equal units": ("saddle", lambda: trained(symmetric(), 2000, 0.1)),
    "rate too low": ("still descending", lambda: trained(network(), 100, 1e-4)),
    "rate too low, deep": ("still descending", lambda: trained(network(32, 32, activation=nn.GELU), 100, 1e-4)),
    "half way down": ("still descending", lambda: trained(network(), 1000, 0.02)),
    "converged": ("noise floor", lambda: trained(network(), 1500, 0.01, torch.optim.Adam)),
    "bouncing": ("noise floor", lambda: trained(network(3), 3000, 0.3)),
}


@pytest.mark.parametrize("name", RUNS)
def test_escape_names_the_stall_and_moves_only_from_a_saddle(name):
    kind, make = RUNS[name]
    model = make()
    values, before = [parameter.clone() for parameter in model.parameters()], loss(model, (X, Y)).item()
    report = ut.escape(model, loss, DataLoader(TensorDataset(X, Y), 64, shuffle=True))
    assert report.kind == kind
    assert report.moved == (kind == "saddle") != all(map(torch.equal, values, model.parameters(), strict=True))
    assert loss(model, (X, Y)).item() <= before - report.moved * report.gain / 2


@pytest.mark.parametrize("factor", [1e-10, 1e10])
@pytest.mark.parametrize(("times", "kind"), [(1e-4, "saddle"), (1, "still descending")])
def test_the_units_of_the_loss_do_not_matter(factor, times, kind):
    assert ut.diagnose(network(times=times), lambda *both: factor * loss(*both), DATA).kind == kind


def test_the_figures_are_those_of_the_held_out_batches():
    model, held = network(times=0), (X[896:], Y[896:])
    report = ut.escape(model, loss, DATA[:14], holdout=DATA[14:])
    assert report.loss == pytest.approx(torch.tensor(10.0).log().item())
    assert report.gain == pytest.approx(report.loss - loss(model, held).item(), rel=1e-4)
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(parameter.data, report.step * report.direction[name])
    assert report.holdout_curvature == pytest.approx(report.lambda_min, rel=0.5)
    assert repr(pickle.loads(pickle.dumps(report))).startswith("saddle: ")


def test_the_noise_is_that_of_one_batch():
    model, rows = network(), torch.randperm(len(X))[:1792].split(64)
    data = [(X[part], Y[part]) for part in rows]
    gradients = torch.stack(
        [torch.cat([g.ravel() for g in torch.autograd.grad(loss(model, b), list(model.parameters()))]) for b in data]
    )
    report = ut.diagnose(model, loss, data)
    assert report.grad_norm == pytest.approx(gradients.mean(0).norm().item(), rel=1e-4)
    assert report.grad_noise == pytest.approx(gradients.var(0).sum().sqrt().item(), rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_negative_curvature_that_fits_only_noise_moves_nothing(seed):
    torch.manual_seed(seed)
    model, data = network(8, times=0), DataLoader(TensorDataset(X[:512], torch.randint(10, (512,))), 32)
    report = ut.escape(model, loss, data, rng=seed)
    assert report.lambda_min < -0.05
    assert (report.kind, report.moved) == ("noise floor", False)


def test_training_goes_on_after_an_escape():
    model = network(times=0)
    assert loss(trained(model, 100, 0.1), (X, Y)) > 2.29
    ut.escape(model, loss, DATA)
    assert loss(trained(model, 200, 0.1), (X, Y)) < 1.9


def test_one_large_batch_is_cut_up():
    assert ut.diagnose(network(times=1e-4), loss, [(X, Y)]).kind == "saddle"


def test_a_batch_that_cannot_be_cut_is_refused():
    with pytest.raises(ValueError, match="more batches"):
        ut.diagnose(network(), lambda model, batch: model(batch[0]).logsumexp(0).sum(), [(X, Y)])


@pytest.mark.parametrize("holdout", [0, 1, 1.5, DATA, []])
def test_a_useless_holdout_is_refused(holdout):
    with pytest.raises(ValueError, match="holdout"):
        ut.diagnose(network(), loss, DATA, holdout=holdout)


@pytest.mark.parametrize("maxfev", [1, 10, 40])
def test_a_spent_budget_is_undecided_and_moves_nothing(maxfev):
    model = network(times=0)
    report = ut.escape(model, loss, DATA, maxfev=maxfev)
    assert (report.kind, report.moved) == ("undecided", False)
    assert report.nfev <= maxfev
    assert "maxfev" in repr(report)
    assert not any(parameter.any() for parameter in model.parameters())


@pytest.mark.parametrize("seed", range(6))
def test_an_unscaled_feature_does_not_make_an_untrained_model_look_converged(seed):
    features = torch.randn(4096, 5, generator=torch.Generator().manual_seed(seed))
    labels = (features[:, 0] + features[:, 1] + 0.3 * features[:, 4] > 0).long()
    inputs, model = features[:, :4] * torch.tensor([1, 1, 1, 1e4]), nn.Linear(4, 2)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    data = list(zip(inputs.split(128), labels.split(128), strict=True))
    assert ut.diagnose(model, loss, data).kind == "still descending"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("load", "prepare", "batch"), [(load_digits, scale, 16), (load_wine, np.asarray, 32)])
def test_an_untrained_classifier_is_still_descending_in_small_batches_or_saturated(load, prepare, batch, seed):
    features, labels = load(return_X_y=True)
    torch.manual_seed(seed)
    model = nn.Linear(features.shape[1], labels.max() + 1)
    data = DataLoader(TensorDataset(torch.tensor(prepare(features)).float(), torch.tensor(labels)), batch, shuffle=True)
    assert ut.diagnose(model, loss, data).kind == "still descending"
