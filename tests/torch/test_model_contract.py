"""What every model function promises: one fixed draw, flat memory, clear refusals, and things left as found."""

import itertools
import pickle
import random
import weakref
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import unsaddle.torch as ut
from tests.torch.models import cross_entropy as loss
from unsaddle.torch import _draw, _source

READERS = {
    "curvature": ut.curvature,
    "classify": partial(ut.classify, maxfev=30),
    "diagnose": ut.diagnose,
    "spectrum": partial(ut.spectrum, probes=1, steps=4),
    "plane": partial(ut.plane, points=2),
}
ALL = READERS | {"minimize": partial(ut.minimize, maxiter=3), "escape": ut.escape}
X = torch.randn(60, 4, generator=torch.Generator().manual_seed(1))
Y = (X[:, 0] > 0).long() + (X[:, 1] > 0).long()
DATA = list(zip(X.split(25), Y.split(25), strict=True))


def penalized(model, batch):
    return loss(model, batch) + 0.01 * sum(parameter.square().sum() for parameter in model.parameters())


def mlp():
    return nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 3))


def zero(model):
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    return model


def ends(*arguments, **keywords):
    found = ut.curvature(*arguments, **keywords)
    return found.lambda_min, found.lambda_max


class Augmented(Dataset):
    """Draws from every generator there is, and remembers what it handed out."""

    def __init__(self):
        self.own, self.served = np.random.default_rng(5), []

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        shift = torch.randn(4) + np.random.rand() + random.random() + self.own.random()  # noqa: NPY002
        self.served.append((X[index] + shift, Y[index]))
        return self.served[-1]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("last", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.last = x.detach().mean()
        return x


def state_of(model, generator):
    tensors = [*model.buffers(), *(parameter.grad for parameter in model.parameters())]
    return pickle.dumps(
        [
            [None if tensor is None else tensor.tolist() for tensor in tensors],
            [(id(p), p.data_ptr(), p.dtype, p.requires_grad) for p in model.parameters()],
            [module.training for module in model.modules()],
            [torch.get_rng_state().tolist(), generator.get_state().tolist(), random.getstate()],
            [np.random.get_state(), torch.is_grad_enabled(), torch.backends.cuda.flash_sdp_enabled()],  # noqa: NPY002
        ]
    )


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("name", ALL)
def test_everything_is_left_as_found(name, fails):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.ReLU(), nn.Dropout(), Counter(), nn.Linear(3, 3))
    loss(model, DATA[0]).backward()
    model[0].bias.grad = None
    model[3].eval()
    generator, calls = torch.Generator().manual_seed(3), itertools.count()
    data = DataLoader(Augmented(), 25, shuffle=True, generator=generator)

    def failing(model, batch):
        if next(calls) == 12:
            raise KeyboardInterrupt
        return loss(model, batch)

    with torch.no_grad():
        before, values = state_of(model, generator), [p.clone() for p in model.parameters()]
        if fails:
            with pytest.raises(KeyboardInterrupt):
                ALL[name](model, failing, data)
        else:
            ALL[name](model, loss, data)
        assert state_of(model, generator) == before
    if fails or name in READERS:
        assert all(map(torch.equal, values, model.parameters(), strict=True))


def test_a_pending_backward_survives_a_measurement():
    model = mlp()
    expected, pending = torch.autograd.grad(loss(model, DATA[0]), model[2].weight)[0], loss(model, DATA[0])
    ut.curvature(model, loss, DATA)
    pending.backward()
    assert torch.equal(model[2].weight.grad, expected)


def test_the_hooks_of_data_parallel_training_survive_a_check_in_double_precision():
    model, fired, seen = nn.Sequential(nn.Linear(4, 3), nn.Hardsigmoid()), [], set()
    accumulator = torch.autograd.graph.get_gradient_edge(model[0].weight).node
    accumulator.register_hook(lambda *_: fired.append(True))
    ut.curvature(model, lambda model, batch: seen.add(batch[0].dtype) or loss(model, batch), DATA)
    assert torch.float64 in seen
    assert not fired
    loss(model, DATA[0]).backward()
    assert fired


def test_a_data_parallel_model_is_measured_inside_its_wrapper():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model = mlp()
        assert ends(nn.parallel.DistributedDataParallel(model), loss, DATA) == ends(model, loss, DATA)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("on_disk", [False, True])
def test_an_augmenting_loader_is_drawn_once(on_disk, monkeypatch):
    if on_disk:
        monkeypatch.setattr(_draw, "IN_MEMORY_BYTES", 1)
        monkeypatch.setattr(_source, "RETAINED_BYTES", 0)
    model, dataset = mlp(), Augmented()
    found = ends(model, loss, DataLoader(dataset, 25, shuffle=True))
    assert len(dataset.served) == len(X)
    assert found == pytest.approx(ends(model, loss, [torch.utils.data.default_collate(dataset.served)]), rel=1e-4)


def test_the_draw_depends_on_rng_alone():
    model, data = mlp(), DataLoader(TensorDataset(X, Y), 10, shuffle=True)
    first = ends(model, loss, data, max_batches=2)
    torch.manual_seed(9)
    assert ends(model, loss, data, max_batches=2) == first
    assert ends(model, loss, data, max_batches=2, rng=1) != pytest.approx(first, rel=0.01)


def test_an_endless_generator_of_dicts_works_with_max_batches():
    def popping(model, batch):
        return F.cross_entropy(model(batch.pop("x")), batch.pop("y"))

    model, batches = mlp(), [{"x": x, "y": y, "name": "text"} for x, y in DATA]
    assert ends(model, popping, itertools.cycle(batches), max_batches=3) == ends(model, loss, DATA)
    assert ends(model, popping, batches) == ends(model, loss, DATA)


def test_a_loss_that_draws_noise_is_one_fixed_function():
    def noisy(model, batch):
        return penalized(model, (batch[0] + torch.randn_like(batch[0]) + np.random.rand(), batch[1]))  # noqa: NPY002

    assert ut.minimize(nn.Linear(4, 3).double(), noisy, [(x.double(), y) for x, y in DATA]).success


@pytest.mark.parametrize("name", ["curvature", "classify", "diagnose"])
def test_large_data_is_held_a_batch_at_a_time(name, monkeypatch):
    monkeypatch.setattr(_source, "RETAINED_BYTES", 100_000)

    def most_alive(count):
        alive, most = [], 0

        def watched(model, batch):
            nonlocal alive, most
            alive = [reference for reference in alive if reference() is not None] + [weakref.ref(batch[0])]
            most = max(most, sum(len(reference()) for reference in alive))
            return loss(model, batch)

        ALL[name](zero(nn.Linear(4, 3)), watched, (DATA[k % 2] for k in range(count)))
        return most

    assert most_alive(24) == most_alive(48) <= 3 * 25


def test_classify_tells_a_saddle_from_a_slope_and_minimize_reaches_a_minimum():
    model, data = zero(mlp()).double(), [(x.double(), y) for x, y in DATA]
    assert ut.classify(model, penalized, data).kind == "not stationary"
    assert ut.minimize(model, penalized, data, params=["2.bias"]).success
    assert not model[0].weight.any()
    saddle = ut.classify(model, penalized, data)
    assert saddle.kind == "saddle"
    assert saddle.direction.keys() == dict(model.named_parameters()).keys()
    stalled, result = penalized(model, (X.double(), Y)).item(), ut.minimize(model, penalized, data)
    assert result.success
    assert result.fun == pytest.approx(penalized(model, (X.double(), Y)).item(), rel=1e-12)
    assert result.fun < stalled - 0.3
    assert ut.classify(model, penalized, data).kind == "minimum"
    assert ut.curvature(model, penalized, data).lambda_min > 0


def test_minimize_solves_least_squares_in_single_precision():
    model, target = nn.Linear(4, 1, bias=False), X[:, :1] ** 3
    data = DataLoader(TensorDataset(X, target), 25, shuffle=True)
    assert ut.minimize(model, lambda model, batch: F.mse_loss(model(batch[0]), batch[1]), data).success
    torch.testing.assert_close(model.weight.T, torch.linalg.lstsq(X, target).solution, atol=1e-3, rtol=0)


own = torch.Generator()
REFUSALS = [
    ({"model": loss}, TypeError, "torch.nn.Module"),
    ({"model": mlp().requires_grad_(False)}, ValueError, "requires a gradient"),
    ({"model": nn.LazyLinear(3)}, ValueError, "no values yet"),
    ({"model": nn.Linear(4, 3, dtype=torch.complex64)}, TypeError, "complex"),
    ({"loss_fn": 3}, TypeError, "loss_fn must be a function"),
    ({"loss_fn": lambda m, b: loss(m, b).item()}, TypeError, "real tensor"),
    ({"loss_fn": lambda m, b: m(b[0])}, ValueError, "mean loss, got shape"),
    ({"loss_fn": lambda m, b: loss(m, b).detach()}, ValueError, "none of the parameters"),
    ({"loss_fn": lambda m, b: loss(m, b) * torch.nan}, ValueError, "NaN|not finite"),
    ({"loss_fn": lambda m, b: loss(m, b) * torch.rand((), generator=own)}, ValueError, "not deterministic"),
    ({"data": []}, ValueError, "no batches"),
    ({"data": (X, Y)}, TypeError, r"pass \[batch\]"),
    ({"data": TensorDataset(X, Y)}, TypeError, "DataLoader"),
    ({"data": 3}, TypeError, "iterable of batches"),
    ({"data": [DATA[0]] * 100_001}, ValueError, "max_batches"),
    ({"params": ["0.wieght"]}, ValueError, "did you mean '0.weight'"),
    ({"params": [torch.ones(2)]}, ValueError, "own parameters"),
    ({"max_batches": 0}, ValueError, "max_batches"),
    ({"weight": lambda _: -1}, ValueError, "weight"),
    ({"weight": 2}, TypeError, "weight"),
    ({"rng": -1}, ValueError, "rng"),
]


@pytest.mark.parametrize("name", ALL)
def test_bad_input_is_refused_with_its_cause(name):
    for change, error, cause in REFUSALS:
        with pytest.raises(error, match=cause):
            ALL[name](**{"model": mlp(), "loss_fn": loss, "data": DATA} | change)
    model = mlp()
    with torch.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        ALL[name](model, loss, DATA)


def test_too_much_data_is_refused_after_one_batch(monkeypatch):
    monkeypatch.setattr(_draw, "MOST_BYTES", 2000)
    dataset = Augmented()
    with pytest.raises(ValueError, match="max_batches"):
        ut.curvature(mlp(), loss, DataLoader(dataset, 2))
    assert len(dataset.served) == 2


@pytest.mark.parametrize("name", ["minimize", "escape"])
def test_half_precision_is_not_moved(name):
    with pytest.raises(TypeError, match=r"model\.float"):
        ALL[name](mlp().bfloat16(), loss, DATA)


def test_a_criterion_or_a_bare_pair_is_refused_with_the_remedy():
    model, pair = torch.nn.Linear(3, 1), (torch.ones(5, 3), torch.ones(5, 1))
    with pytest.raises(TypeError, match=r"MSELoss takes \(output, target\)"):
        ut.curvature(model, torch.nn.MSELoss(), [pair])
    with pytest.raises(TypeError, match=r"pass \[batch\]"):
        ut.curvature(model, lambda model, batch: model(batch[0]).sum(), pair)


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    x: Any


@pytest.mark.parametrize("source", [list, iter])
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: Record("a", x), lambda batch: batch.x),
        (lambda x: SimpleNamespace(x=x), lambda batch: batch.x),
        (lambda x: {"name": "a", "x": x.tolist()}, lambda batch: torch.tensor(batch["x"])),
        (lambda x: (x.tolist(), None), lambda batch: torch.tensor(batch[0])),
        (lambda x: Record("a", x.tolist()), lambda batch: torch.tensor(batch.x)),
    ],
)
def test_records_and_columns_of_lists_are_weighted_by_their_examples(pack, unpack, source):
    data = source([pack(torch.ones(9, 1)), pack(torch.full((1, 1), 4.0))])
    found = ends(nn.Linear(1, 1, bias=False), lambda model, batch: model(unpack(batch)).square().mean(), data)
    assert found[1] == pytest.approx(2 * (9 + 16) / 10)


def test_a_record_in_half_precision_is_widened_with_the_model():
    batch = Record("a", torch.full((2, 1), 3.0).half())
    found = ends(nn.Linear(1, 1, bias=False).half(), lambda model, batch: model(batch.x).square().mean(), [batch])
    assert found[1] == pytest.approx(18)
    assert batch.x.dtype == torch.float16


def test_a_complex_parameter_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"weight is complex.*view_as_complex"):
        ut.curvature(nn.Linear(4, 3, dtype=torch.complex64), loss, DATA)
