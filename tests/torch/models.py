"""Small models, their data and loss, and their dense float64 Hessians on the CPU."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, TensorDataset


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def examples(*shape, count=23):
    return torch.randn(count, *shape), torch.randint(3, (count,))


def loader(batch, size=10):
    return DataLoader(TensorDataset(*batch), size, shuffle=True)


def mlp(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(4, 6), activation(), nn.Linear(6, 3))


def dense_hessian(model, batch, loss_fn=cross_entropy, names=None):
    model = copy.deepcopy(model).cpu().double().eval()
    batch = [part.cpu().double() if part.is_floating_point() else part.cpu() for part in batch]
    chosen = [p for name, p in model.named_parameters() if p.requires_grad and (names is None or name in names)]

    def flat_gradient(output, **keywords):
        parts = torch.autograd.grad(output, chosen, materialize_grads=True, **keywords)
        return torch.cat([part.reshape(-1) for part in parts])

    with sdpa_kernel(SDPBackend.MATH):
        gradient = flat_gradient(loss_fn(model, batch), create_graph=True)
        return torch.stack([flat_gradient(entry, retain_graph=True) for entry in gradient]).numpy()


def assert_ends(found, hessian):
    values = np.linalg.eigvalsh(hessian)
    floor = 1e-5 * abs(values).max()
    for value, vector, truth in (
        (found.lambda_min, found.v_min, values[0]),
        (found.lambda_max, found.v_max, values[-1]),
    ):
        flat = np.concatenate([part.double().numpy(force=True).ravel() for part in vector.values()])
        assert value == pytest.approx(truth, rel=0.01, abs=floor)
        assert flat @ flat == pytest.approx(1, rel=1e-4)
        assert flat @ hessian @ flat == pytest.approx(truth, rel=0.01, abs=floor)
    assert found.converged


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


def tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    return model


def with_unused_and_frozen():
    model = mlp()
    model.unused = nn.Parameter(torch.ones(2))
    model[0].bias.requires_grad_(False)
    return model


MODELS = {
    "tanh": (mlp, (4,)),
    "relu": (lambda: mlp(nn.ReLU), (4,)),
    "attention": (
        lambda: nn.Sequential(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), nn.Flatten(), nn.Linear(12, 3)),
        (3, 4),
    ),
    "batch norm and dropout": (
        lambda: nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(0.5), nn.Linear(5, 3)),
        (4,),
    ),
    "channels last": (
        lambda: nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).to(
            memory_format=torch.channels_last
        ),
        (2, 3, 3),
    ),
    "lstm": (Recurrent, (3, 2)),
    "tied": (tied, (3,)),
    "unused and frozen": (with_unused_and_frozen, (4,)),
}
