"""Stalled runs are freed, and others are not harmed."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_digits
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.optim import LBFGS, SGD, Adam

from unsaddle.torch import NoisySGD, Perturbed, PerturbedGD


@cache
def digits():
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return torch.tensor(images[order] / 16, dtype=torch.float32), torch.tensor(labels[order])


def network(widths=(64, 32, 10), fill=0.0, activation=nn.Tanh, bias=True):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [module for shape in pairwise(widths) for module in (nn.Linear(*shape, bias=bias), activation())]
    model = nn.Sequential(*layers[:-1])
    if fill is not None:
        for parameter in model.parameters():
            nn.init.constant_(parameter, fill)
    return model


def minimize(optimizer, loss, steps, closure=False):
    def evaluate():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    return [(optimizer.step(evaluate) if closure else (evaluate(), optimizer.step())[0]).item() for _ in range(steps)]


def train(model, make, steps=3000, closure=False, scale=1.0):
    """Return the held-out accuracy and the training loss."""
    (images, labels), batches = digits(), iter(np.random.default_rng(1).integers(1400, size=(steps, 64)))

    def loss(rows=None):
        rows = torch.from_numpy(next(batches)) if rows is None else rows
        return scale * nn.functional.cross_entropy(model(images[rows]), labels[rows])

    with torch.random.fork_rng():
        torch.manual_seed(0)
        minimize(make(model.parameters()), loss, steps, closure)
    return (model(images[1400:]).argmax(1) == labels[1400:]).float().mean().item(), loss(slice(1400)).item() / scale


def test_the_zero_network_is_stuck_without_help():
    assert train(network(), Adam, 300)[0] < 0.15


@pytest.mark.parametrize(
    "make", [lambda p: NoisySGD(p, 0.1), lambda p: PerturbedGD(p, 0.1), lambda p: Perturbed(Adam(p))]
)
def test_the_zero_network_learns_with_defaults(make):
    assert train(network(), make)[0] > 0.88


@pytest.mark.parametrize(
    ("model", "inner"),
    [
        ({"widths": (64, 32, 32, 32, 10), "activation": nn.ReLU}, lambda p: SGD(p, 0.02, momentum=0.9)),
        ({"widths": (64, 32, 32, 32, 10), "bias": False}, Adam),
        ({"fill": 0.05}, lambda p: SGD(p, 0.1)),
        ({"fill": 0.05}, lambda p: Adam(p, 3e-3)),
        ({"fill": 0.2}, lambda p: SGD(p, 0.1, weight_decay=1e-4)),
    ],
)
def test_deep_and_symmetric_networks_learn(model, inner):
    assert train(network(**model), lambda p: Perturbed(inner(p)), 1500)[0] > 0.85


def test_a_slow_drift_without_noise_does_not_hide_a_symmetry():
    (images, labels), model = digits(), network(fill=0.05)
    optimizer = Perturbed(Adam(model.parameters(), 3e-3), seed=0)
    assert minimize(optimizer, lambda: nn.functional.cross_entropy(model(images[:300]), labels[:300]), 1500)[-1] < 0.2


@pytest.mark.parametrize("bias", [True, False])
def test_a_closure_over_mini_batches_never_ends_training(bias):
    assert train(network(bias=bias), lambda p: PerturbedGD(p, 0.2, t_thresh=5), 800, closure=True)[0] > 0.88


def test_the_losses_units_change_nothing():
    scales = (2.0**-40, 1.0, 2.0**40)
    outcomes = [train(network(), lambda p, s=s: PerturbedGD(p, 0.25 / s), 400, scale=s) for s in scales]
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert outcomes[0][0] > 0.8


@pytest.mark.parametrize("inner", [lambda p: SGD(p, 0.05, momentum=0.9), lambda p: Adam(p, 3e-3)])
def test_a_healthy_run_is_not_harmed(inner):
    assert train(network(fill=None), lambda p: Perturbed(inner(p)), 150) == train(network(fill=None), inner, 150)
    accuracy, loss = train(network(fill=None), inner, 1500)
    kicked_accuracy, kicked_loss = train(network(fill=None), lambda p: Perturbed(inner(p)), 1500)
    assert kicked_accuracy >= accuracy - 0.01
    assert kicked_loss <= 1.05 * loss


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_converged_run_stays_converged_in_any_units(unit):
    target = unit * torch.linspace(1, 2, 12).view(4, 3)
    x = torch.zeros(4, 3, requires_grad=True)
    optimizer = PerturbedGD([x], 0.1, seed=0)
    losses = minimize(optimizer, lambda: (x - target).square().sum(), 1200)
    assert max(losses[100:]) < 1e-6 * losses[0]
    assert optimizer.kicks <= 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("centre", [0.0, 3.0])
def test_a_run_that_converges_to_a_saddle_goes_on(dtype, centre):
    x = torch.tensor([centre + 1, centre], dtype=dtype, requires_grad=True)
    optimizer = PerturbedGD([x], 0.1, seed=0)
    assert minimize(optimizer, lambda: (x[0] - centre) ** 2 + ((x[1] - centre) ** 2 - 1) ** 2, 300)[-1] < 1e-4


def test_the_inner_optimizer_may_maximize_or_need_a_closure():
    x, y = torch.zeros(3, requires_grad=True), torch.zeros(3, requires_grad=True)
    assert minimize(Perturbed(SGD([x], 0.05, maximize=True)), lambda: -((x @ x - 1) ** 2), 200)[-1] > -1e-4
    search = Perturbed(LBFGS([y], line_search_fn="strong_wolfe"))
    assert minimize(search, lambda: (y @ y - 1) ** 2, 5, closure=True)[-1] < 1e-4


def test_a_given_radius_is_the_length_of_the_kick():
    tensors = [torch.ones(size, requires_grad=True) for size in (3000, 7000)]
    minimize(PerturbedGD(tensors, 0.1, radius=0.5, seed=0), lambda: 0 * torch.cat(tensors).sum(), 1)
    assert (torch.cat(tensors) - 1).norm().item() == pytest.approx(0.5, rel=0.03)


def test_with_a_closure_it_is_gradient_descent_until_the_gradient_is_small():
    ours, plain = (torch.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    expected = minimize(SGD([plain], 0.01), lambda: plain @ plain, 400, closure=True)
    assert minimize(PerturbedGD([ours], 0.01), lambda: ours @ ours, 400, closure=True) == expected


@pytest.mark.parametrize("weight_decay", [0, 0.5])
def test_the_return_test_passes_a_saddle_and_returns_the_anchor_at_a_minimum(weight_decay):
    x, depth, visited = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True), [1.0], []
    optimizer = PerturbedGD([x], 0.1, weight_decay=weight_decay, t_thresh=80, seed=0)

    def loss():
        visited.append((optimizer.kicks, x.detach().clone()))
        return x[0] ** 2 + (x[1] ** 2 - depth[0]) ** 2

    minimize(optimizer, loss, 400, closure=True)
    assert optimizer.converged
    assert optimizer.kicks == 2
    assert x.abs().tolist() == pytest.approx([0, np.sqrt(1 - weight_decay / 4)], abs=1e-4)
    assert torch.equal(x, [point for kicks, point in visited if kicks == 1][-1])
    depth[0] = 1.5
    minimize(optimizer, loss, 1, closure=True)
    assert not optimizer.converged


def test_the_papers_algorithm_trains_the_zero_network_on_a_full_batch():
    (images, labels), model = digits(), network()
    optimizer = PerturbedGD(model.parameters(), 0.5, seed=0)
    losses = minimize(optimizer, lambda: nn.functional.cross_entropy(model(images[:300]), labels[:300]), 500, True)
    assert losses[-1] < 0.1
    assert optimizer.kicks == 1


def test_a_plateau_is_never_called_converged():
    x = torch.zeros(3, requires_grad=True)
    optimizer = PerturbedGD([x], 0.1, t_thresh=5, seed=0)
    minimize(optimizer, lambda: -torch.relu(x - 1).sum(), 30, closure=True)
    assert not optimizer.converged


def test_the_papers_kick_is_uniform_in_the_ball():
    volumes = []
    for seed in range(300):
        tensors = [torch.zeros(size, requires_grad=True) for size in (1, 2)]
        optimizer = PerturbedGD(tensors, 0.1, radius=2, seed=seed)
        minimize(optimizer, lambda tensors=tensors: torch.cat(tensors).square().sum(), 1, closure=True)
        volumes.append((torch.cat(tensors).norm().item() / 2) ** 3)
    assert max(volumes) <= 1
    assert stats.kstest(volumes, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("unit", [1e-5, 1e-4, 1e-2, 1.0])
@pytest.mark.parametrize("inner", ["SGD", "momentum", "Adam"])
def test_zero_factors_are_found_even_if_their_natural_size_is_tiny(inner, unit):
    target = unit**2 * torch.randn(20, 3) @ torch.randn(3, 20)
    factors, rate = [torch.zeros(20, 3, requires_grad=True) for _ in range(2)], 0.05 / target.norm().item()
    optimizer = {
        "SGD": SGD(factors, rate),
        "momentum": SGD(factors, rate / 10, momentum=0.9),
        "Adam": Adam(factors, 0.02 * unit, eps=1e-8 * unit**3),
    }[inner]
    losses = minimize(Perturbed(optimizer, seed=0), lambda: (factors[0] @ factors[1].T - target).square().sum(), 700)
    assert losses[-1] < 1e-3 * losses[0]


@pytest.mark.parametrize("steps_frozen", [50, 300])  # during the return test, and after it
@pytest.mark.parametrize("held_by", ["requires_grad", "lr", "lr, then requires_grad"])
def test_a_parameter_released_on_a_saddle_is_kicked_before_the_run_ends(held_by, steps_frozen):
    x, y = torch.ones(1, requires_grad=True), torch.zeros(1)

    def make():
        return PerturbedGD([{"params": [x]}, {"params": [y]}], lr=0.1, t_thresh=200, seed=0)

    optimizer = make()

    def closure():
        optimizer.zero_grad()
        loss = (x @ x - 1) ** 2 + (y @ y - 1) ** 2
        loss.backward()
        return loss

    for step in range(1000):
        if step == steps_frozen:
            saved, optimizer = optimizer.state_dict(), make()
            optimizer.load_state_dict(saved)
        held = step < steps_frozen
        by_rate = held_by == "lr" or (held_by != "requires_grad" and step == 0)
        y.requires_grad_(not held or by_rate)
        optimizer.param_groups[1]["lr"] = 0 if held and by_rate else 0.1
        optimizer.step(closure)
    assert optimizer.converged
    assert abs(y.item()) == pytest.approx(1, abs=1e-4)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("by_rate", [False, True])
def test_a_distributed_checkpoint_remembers_what_the_kick_left_out(by_rate, tmp_path):
    def make():
        model = nn.ParameterList([torch.ones(1), torch.zeros(1)])
        model[1].requires_grad_(by_rate)
        groups = [{"params": [model[0]]}, {"params": [model[1]], "lr": 0.0 if by_rate else 0.1}]
        return model, PerturbedGD(groups, lr=0.1, t_thresh=200, seed=0)

    def converge():
        def closure():
            optimizer.zero_grad()
            loss = sum((each @ each - 1) ** 2 for each in model)
            loss.backward()
            return loss

        for _ in range(700):
            optimizer.step(closure)
        assert optimizer.converged

    model, optimizer = make()
    converge()
    checkpoint.save(get_optimizer_state_dict(model, optimizer), checkpoint_id=tmp_path)
    model, optimizer = make()
    checkpoint.load(state := get_optimizer_state_dict(model, optimizer), checkpoint_id=tmp_path)
    set_optimizer_state_dict(model, optimizer, state)
    assert optimizer.converged
    model[1].requires_grad_()
    optimizer.param_groups[1]["lr"] = 0.1
    converge()
    assert abs(model[1].item()) == pytest.approx(1, abs=1e-4)
