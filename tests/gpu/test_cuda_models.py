"""The model functions on CUDA, against dense float64 Hessians and the same calls on the CPU."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import unsaddle.torch as ut
from tests.torch.models import MODELS, Lambda, assert_ends, cross_entropy, dense_hessian, examples, loader, mlp
from tests.torch.test_diagnose import DATA, RUNS
from tests.torch.test_model_contract import ALL
from tests.torch.test_model_curvature import Checkpointed, bare
from unsaddle.torch import _source


def loss(model, batch):
    device = next(model.parameters()).device
    return cross_entropy(model, [part.to(device) for part in batch])


def penalized(model, batch):
    return loss(model, batch) + 0.01 * sum(parameter.square().sum() for parameter in model.parameters())


def recurrent(kind):
    return nn.Sequential(kind(2, 3, num_layers=2, batch_first=True), Lambda(lambda output: output[0][:, -1]))


def pooled(x):
    """Adds with atomic operations on CUDA, so that no two calls give the same last bits."""
    slots = torch.arange(x.shape[1] * 500, device=x.device) % 3
    shares = torch.linspace(0, 1e-3, len(slots), device=x.device, dtype=x.dtype)
    return x.new_zeros(len(x), 3).index_add(1, slots, x.repeat(1, 500) * shares)


def convolutional():
    """Wide enough for cuDNN to use the tensor cores."""
    layers = nn.Conv2d(8, 32, 3), nn.Tanh(), nn.Conv2d(32, 32, 3), nn.Tanh(), nn.Flatten(), nn.Linear(512, 3)
    return nn.Sequential(*layers)


CUDA_MODELS = MODELS | {
    "gru": (lambda: recurrent(nn.GRU), (3, 2)),
    "rnn": (lambda: recurrent(nn.RNN), (3, 2)),
    "atomic": (lambda: nn.Sequential(nn.Linear(4, 6), nn.Tanh(), Lambda(pooled)), (4,)),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", CUDA_MODELS)
def test_ends_agree_with_a_dense_hessian(cuda, name, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(_source, "RETAINED_BYTES", 0)
    make, shape = CUDA_MODELS[name]
    model, batch = make().to(cuda), [part.to(cuda) for part in examples(*shape)]
    found = ut.curvature(model, cross_entropy, loader(batch))
    assert_ends(found, dense_hessian(model, batch))
    assert not found.differenced
    assert {part.device for part in found.v_min.values()} == {cuda}


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["tanh", "lstm"])
@pytest.mark.filterwarnings("error")
def test_other_precisions_agree_with_a_dense_hessian(cuda, name, dtype):
    make, shape = MODELS[name]
    model, (x, y) = make().to(cuda, dtype), examples(*shape)
    batch = x.to(dtype), y
    with torch.autocast(cuda.type):
        found = ut.curvature(model, loss, loader(batch))
    assert_ends(found, dense_hessian(model, batch))
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("inside", [False, True])
def test_attention_under_a_fused_back_end(cuda, backend, inside):
    fused = getattr(SDPBackend, backend)

    def attend(x):
        # A model that insists on a back end without a double backward. Only this one takes float32.
        with sdpa_kernel([fused, SDPBackend.MATH] if inside and x.is_cuda else SDPBackend.MATH, set_priority=True):
            return plain(x)

    def plain(x):
        return F.scaled_dot_product_attention(*x[:, None].chunk(3, -1)).mean((1, 2))

    model = nn.Sequential(nn.Linear(2, 24), Lambda(attend if inside else plain), nn.Linear(8, 3)).to(cuda)
    batch = examples(5, 2)
    with sdpa_kernel(fused):
        found = ut.curvature(model, loss, loader(batch))
    assert_ends(found, dense_hessian(model, batch))
    assert inside or not found.differenced


def test_a_reentrant_checkpoint_gives_way_to_differences(cuda):
    model, batch = mlp(nn.ReLU).to(cuda), examples(4, count=400)
    found = ut.curvature(Checkpointed(model, True), loss, loader(batch, 150))
    assert_ends(found, dense_hessian(model, batch))
    assert found.differenced


def switches():
    backends = torch.backends
    return [each.fp32_precision for each in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)]


@contextmanager
def tf32(way):
    """Ask for TF32 by the old switch or the new one, or leave it to torch's default."""
    if way == "old":
        torch.set_float32_matmul_precision("high")
    elif way == "new":
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("way", ["default", "old", "new"])
def test_tf32_is_off_during_a_measurement_and_back_after_it(cuda, way):
    model, batch = convolutional(), examples(8, 8, 8, count=64)
    expected = ut.curvature(copy.deepcopy(model).double(), loss, [(batch[0].double(), batch[1])])
    with tf32(way):
        before = switches()
        found = ut.curvature(model.to(cuda), loss, [batch])
        assert switches() == before
    assert (found.lambda_min, found.lambda_max) == pytest.approx((expected.lambda_min, expected.lambda_max), rel=2e-3)
    assert not found.differenced


@pytest.mark.parametrize("size", [3000, 3_000_000])
def test_planted_ends_and_their_vectors_are_found(cuda, size):
    values = torch.cat([torch.tensor([-0.03]), torch.linspace(0, 1, size - 2), torch.tensor([2.0])]).to(cuda)
    found = ut.curvature(bare(0 * values), lambda model, _: (values * model.x**2).sum() / 2, [None])
    assert (found.lambda_min, found.lambda_max) == pytest.approx((-0.03, 2), rel=0.01)
    assert min(abs(found.v_min["x"][0]), abs(found.v_max["x"][-1])) > 0.99


@pytest.mark.parametrize("width", [6, 4000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("last", [nn.Identity(), Lambda(pooled)], ids=["plain", "atomic"])
def test_a_zero_network_is_a_saddle_and_is_minimized(cuda, last, dtype, width):
    model = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 3), last).to(cuda, dtype)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    labels = torch.arange(60) % 3
    data = [(3 * torch.eye(3, 4, dtype=dtype)[labels] + torch.randn(60, 4, dtype=dtype), labels)]
    assert ut.classify(model, penalized, data).kind == "saddle"
    result = ut.minimize(model, penalized, data)
    assert result.fun < 0.8
    assert result.fun == pytest.approx(penalized(model, data[0]).item(), rel=1e-5)
    # The wide network's minimum is nearly flat, and may stay undecided.
    assert result.success or width > 6, result
    if result.success:
        found = ut.curvature(model, penalized, data)
        assert found.lambda_min > -1e-3 * found.lambda_max


@pytest.mark.parametrize("name", ["zero adapter", "zero with ReLU", "three zero layers", "rate too low", "converged"])
def test_escape_names_the_stall_and_moves_only_from_a_saddle(cuda, name):
    kind, make = RUNS[name]
    model = make().to(cuda)
    before = np.mean([loss(model, batch).item() for batch in DATA])
    report = ut.escape(model, loss, DATA)
    assert (report.kind, report.moved) == (kind, kind == "saddle")
    assert np.mean([loss(model, batch).item() for batch in DATA]) <= before - report.moved * report.gain / 2


@pytest.mark.parametrize("width", [6, 4000])
def test_the_spectrum_and_the_plane_are_the_cpus(cuda, width):
    model, data = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 3)), [examples(4)]
    twin = copy.deepcopy(model).to(cuda)
    expected, found = (ut.spectrum(each, loss, data, probes=2) for each in (model, twin))
    assert found.eigenvalues[[0, -1]] == pytest.approx(expected.eigenvalues[[0, -1]], rel=0.02)
    found = ut.plane(twin, loss, data, span=0.5, points=3)
    expected = ut.plane(model, loss, data, directions=found.directions, span=0.5, points=3)
    assert found.values == pytest.approx(expected.values, rel=1e-4)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.filterwarnings("error")
def test_a_noisy_loss_is_one_function_and_everything_is_left_as_found(cuda, name):
    model, batch = recurrent(nn.LSTM).to(cuda), [part.to(cuda) for part in examples(3, 2, count=60)]

    def state():
        cudnn = torch.backends.cudnn
        flags = cudnn.enabled, cudnn.allow_tf32, torch.backends.cuda.flash_sdp_enabled(), model.training
        return flags, torch.cuda.get_rng_state().tolist(), [each.data_ptr() for each in model.parameters()]

    def noisy(model, batch):
        return penalized(model, (batch[0] + torch.randn_like(batch[0]), batch[1]))

    before = state()
    ALL[name](model, noisy, loader(batch, 5))
    assert state() == before
    loss(model, batch).backward()  # cuDNN warns if its weights are no longer in one block
