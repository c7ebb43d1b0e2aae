"""What any torch optimizer owes its users, for each of ours."""

import copy
import doctest
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook

from unsaddle.torch import NoisySGD, Perturbed, PerturbedGD, _noisy_sgd, _perturbed, _perturbed_gd

FACTORIES = {
    "NoisySGD": lambda params, lr=0.05, **more: NoisySGD(params, lr, momentum=0.5, **more),
    "PerturbedGD": lambda params, lr=0.05, **more: PerturbedGD(params, lr, window=8, **more),
    "Perturbed": lambda params, lr=0.05, **more: Perturbed(torch.optim.Adam(params, lr, eps=1e-4), window=8, **more),
}
each = pytest.mark.parametrize("make", FACTORIES.values(), ids=FACTORIES)
each_and_fused = pytest.mark.parametrize(
    "make", [*FACTORIES.values(), lambda params, seed: Perturbed(torch.optim.Adam(params, fused=True), seed=seed)]
)


def zeros(*shape, **options):
    return torch.zeros(*shape, **options, requires_grad=True)


def ring(*tensors):
    return (sum((tensor * tensor.conj()).real.sum() for tensor in tensors) - 1) ** 2


def descend(optimizer, tensors, steps, closure=False):
    def evaluate():
        optimizer.zero_grad()
        loss = ring(*tensors)
        loss.backward()
        return loss

    for _ in range(steps):
        if closure:
            optimizer.step(evaluate)
        else:
            evaluate()
            optimizer.step()


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file)


@each
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.bfloat16, torch.float16])
def test_it_leaves_a_saddle_and_the_global_generator_alone(make, dtype):
    x, scalar, empty = zeros(3, dtype=dtype), zeros((), dtype=dtype), zeros(0, dtype=dtype)
    before = torch.get_rng_state()
    descend(make([x, scalar, empty], seed=0), [x, scalar, empty], 150)
    assert ring(x, scalar) < 1e-2
    assert torch.equal(torch.get_rng_state(), before)


@each
def test_the_default_seed_is_torchs(make):
    ends = []
    for global_seed, seed in [(1, None), (2, 1), (2, None)]:
        with torch.random.fork_rng():
            torch.manual_seed(global_seed)
            ends.append(zeros(3))
            descend(make([ends[-1]], seed=seed), ends[-1:], 3)
    assert torch.equal(ends[0], ends[1])
    assert not torch.equal(ends[0], ends[2])


@each
@pytest.mark.parametrize("closure", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("pause", [0, 1, 2, 7, 30])
def test_a_resume_is_exact(make, closure, dtype, pause):
    straight, paused = zeros(4, 3, dtype=dtype), zeros(4, 3, dtype=dtype)
    descend(make([straight], seed=2**63 + 5), [straight], 70, closure)
    optimizer = make([paused], seed=np.uint64(2**63 + 5))
    descend(optimizer, [paused], pause, closure)
    resumed = make([paused], seed=99)
    resumed.load_state_dict(saved(optimizer.state_dict()))
    descend(resumed, [paused], 70 - pause, closure)
    assert torch.equal(paused, straight)


@each
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))])
def test_a_copy_goes_on_like_the_original(make, duplicate):
    x = zeros(3)
    optimizer = make([x])
    descend(optimizer, [x], 5)
    twin, twin_optimizer = duplicate((x, optimizer))
    descend(optimizer, [x], 60)
    descend(twin_optimizer, [twin], 60)
    assert torch.equal(x, twin)


@each
def test_distributed_checkpoints_leave_no_trace_and_restore_everything(make):
    straight, first, second = (nn.ParameterList([zeros(3)]) for _ in range(3))
    descend(make(straight.parameters(), seed=1), straight, 70)
    optimizer = make(first.parameters(), seed=1)
    template = copy.deepcopy(get_optimizer_state_dict(first, optimizer))  # takes a step at lr=0
    assert not first[0].any()
    descend(optimizer, first, 10)
    state = get_optimizer_state_dict(first, optimizer)
    assert state["state"]["0"].keys() == template["state"]["0"].keys()
    second.load_state_dict(first.state_dict())
    resumed = make(second.parameters(), seed=2)
    set_optimizer_state_dict(second, resumed, saved(state))
    descend(resumed, second, 60)
    # Adam itself counts the step at lr=0, which changes its bias correction.
    if not isinstance(getattr(optimizer, "inner", None), torch.optim.Adam):
        assert torch.equal(second[0], straight[0])
    descend(optimizer, first, 60)
    assert torch.equal(second[0], first[0])


@pytest.mark.parametrize("name", FACTORIES)
@pytest.mark.parametrize("closure", [False, True])
def test_a_checkpoint_of_version_1_goes_on_as_it_did(name, closure):
    """The file holds the weights and the state after 7 steps, and the weights 33 steps later. Keep it."""
    checkpoint = torch.load(Path(__file__).with_name("version_1.pt"))[name, closure]
    x = checkpoint["weights"].requires_grad_()
    optimizer = FACTORIES[name]([x], seed=99)
    optimizer.load_state_dict(checkpoint["state"])
    descend(optimizer, [x], 33, closure)
    torch.testing.assert_close(x, checkpoint["end"], rtol=0, atol=1e-5)


@each
def test_a_later_format_is_refused_and_nothing_is_lost(make):
    x = zeros(3)
    optimizer = make([x])
    state = saved(optimizer.state_dict())
    (key,) = (key for key in state["param_groups"][0] if key.endswith("_version"))
    state["param_groups"][0].update({key: 2, "lr": 7.0})
    with pytest.raises(ValueError, match="format version 2"):
        optimizer.load_state_dict(state)
    assert optimizer.param_groups[0]["lr"] == 0.05


@each
def test_it_takes_over_the_checkpoint_of_a_stuck_plain_optimizer(make):
    x = zeros(3)
    optimizer = make([x])
    plain = (torch.optim.Adam if type(optimizer) is Perturbed else torch.optim.SGD)([x], lr=0.04)
    descend(plain, [x], 3)
    optimizer.load_state_dict(plain.state_dict())
    descend(optimizer, [x], 150)
    assert ring(x) < 1e-2
    assert optimizer.param_groups[0]["lr"] == 0.04


@each
@pytest.mark.parametrize("closure", [False, True])
def test_frozen_unused_and_zero_rate_parameters_stay(make, closure):
    free, still, unused, frozen, late = zeros(3), zeros(3), zeros(3), torch.zeros(3), zeros(3)
    optimizer = make([{"params": [free, unused, frozen]}, {"params": [still], "lr": 0.0}])
    descend(optimizer, [free, still, frozen], 20, closure)
    assert free.all()
    assert not torch.cat([still, unused, frozen]).any()
    assert unused not in optimizer.state
    optimizer.add_param_group({"params": [late]})
    descend(optimizer, [late], 150, closure)
    assert ring(late) < 1e-2


@each
@pytest.mark.parametrize("closure", [False, True])
def test_a_zero_rate_moves_nothing(make, closure):
    x = zeros(3)
    descend(make([x], lr=0), [x], 20, closure)
    assert not x.any()


@each
def test_tied_weights_move_once(make):
    tied = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    tied[1].weight = nn.init.zeros_(tied[0].weight)
    alone = zeros(2, 2)
    descend(make(tied.parameters(), seed=0), [tied[1].weight], 5)
    descend(make([alone], seed=0), [alone], 5)
    assert torch.equal(tied[0].weight, alone)


@each
@pytest.mark.parametrize(
    "arrange",
    [
        lambda tensor: tensor.to(memory_format=torch.channels_last),
        lambda tensor: tensor.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
        lambda tensor: tensor.repeat(1, 1, 1, 2)[..., ::2],
    ],
)
def test_the_memory_layout_changes_nothing(make, arrange):
    plain, arranged = zeros(2, 3, 4, 5), arrange(torch.zeros(2, 3, 4, 5)).requires_grad_()
    strides = arranged.stride()
    for tensor in (plain, arranged):
        descend(make([tensor], seed=0), [tensor], 1)
    assert plain.all()
    assert torch.equal(plain, arranged)
    assert arranged.stride() == strides


@each
def test_a_pending_backward_notices_the_step(make):
    x = zeros(3)
    optimizer, pending = make([x]), (x * x).sum()
    descend(optimizer, [x], 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()


@each
def test_the_closure_is_called_once_per_step_with_gradients_on(make):
    x, calls = zeros(3), []
    optimizer = make([x])

    def closure():
        optimizer.zero_grad()
        calls.append(ring(x))
        calls[-1].backward()
        return calls[-1]

    with torch.no_grad():
        assert all(optimizer.step(closure) is calls[-1] for _ in range(30))
    assert len(calls) == 30
    assert optimizer.step(None) is None


@each
@pytest.mark.parametrize("closure", [False, True])
def test_hooks_fire_once(make, closure):
    x, seen = zeros(3), []
    optimizer = make([x])
    optimizer.register_step_pre_hook(lambda stepped, *_: seen.append(stepped))
    optimizer.register_step_post_hook(lambda stepped, *_: seen.append(stepped))
    optimizer.register_state_dict_pre_hook(seen.append)
    optimizer.register_load_state_dict_post_hook(seen.append)
    with register_optimizer_step_post_hook(lambda *_: seen.append("global")):
        descend(optimizer, [x], 1, closure)
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == [optimizer, optimizer, "global", optimizer, optimizer]


@each
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=21),
        lambda optimizer: lr_scheduler.CyclicLR(optimizer, 0.01, 0.05, step_size_up=7),
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 20),
    ],
)
def test_schedulers_drive_it_even_after_loading(make, schedule):
    x = zeros(3)
    optimizer = make([x])
    scheduler = schedule(optimizer)
    optimizer.load_state_dict(optimizer.state_dict())
    for _ in range(20):
        descend(optimizer, [x], 1)
        scheduler.step()
    assert getattr(optimizer, "inner", optimizer).param_groups[0]["lr"] == scheduler.get_last_lr()[0] != 0.05


def check_overflow_under_grad_scaler(make, device):
    plain, scaled = zeros(3, device=device), zeros(3, device=device)
    descend(make([plain], seed=0), [plain], 10)
    optimizer, scaler = make([scaled], seed=0), torch.amp.GradScaler(device.type)
    for step in range(12):
        optimizer.zero_grad()
        scaler.scale(ring(scaled)).backward()
        if step in (0, 8):
            scaled.grad[0] = torch.inf
        scaler.step(optimizer)
        scaler.update()
    assert torch.equal(plain, scaled)


@each_and_fused
def test_an_overflow_under_grad_scaler_leaves_no_trace(make):
    check_overflow_under_grad_scaler(make, torch.device("cpu"))


@each
def test_a_compiled_step_is_the_same(make):
    plain, compiled = zeros(3), zeros(3)
    descend(make([plain], seed=0), [plain], 20)
    optimizer = make([compiled], seed=0)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    descend(optimizer, [compiled], 20)
    torch.testing.assert_close(compiled, plain)


@pytest.mark.parametrize(
    "make",
    [
        lambda params: NoisySGD(params, 0.05),
        lambda params: PerturbedGD(params, 0.05),
        lambda params: Perturbed(torch.optim.SparseAdam(params, 0.05)),
    ],
)
@pytest.mark.parametrize("closure", [False, True])
def test_sparse_gradients_work(make, closure):
    table = nn.Embedding.from_pretrained(torch.zeros(5, 2), freeze=False, sparse=True)
    optimizer, rows = make(list(table.parameters())), torch.tensor([1, 3, 3])

    def evaluate():
        optimizer.zero_grad()
        loss = ring(table(rows))
        loss.backward()
        return loss

    for _ in range(200):
        loss = optimizer.step(evaluate) if closure else (evaluate(), optimizer.step())[0]
    assert loss < 1e-2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_noise_and_small_steps_survive_half_precision(dtype):
    x = torch.ones(400_000, dtype=dtype, requires_grad=True)
    x.grad = torch.ones_like(x)
    NoisySGD([x], lr=1e-4, noise=0.1, seed=0).step()
    assert (x.double() - 1).mean().item() == pytest.approx(-1e-4, rel=0.04)
    for make in FACTORIES.values():
        x = torch.ones(10_000, dtype=dtype, requires_grad=True)
        x.grad = torch.zeros_like(x)
        make([x], lr=0.01, seed=0).step()
        assert (x != 1).float().mean() > 0.005
        assert (x - 1).abs().max() < 0.01


def test_noisy_sgd_can_be_wrapped_and_keeps_its_own_noise():
    bare, wrapped = (torch.full((3,), 0.1, requires_grad=True) for _ in range(2))
    descend(NoisySGD([bare], 0.01, seed=1), [bare], 30)
    descend(Perturbed(NoisySGD([wrapped], 0.01, seed=1), seed=2), [wrapped], 30)
    assert torch.equal(bare, wrapped)


def test_without_noise_it_is_sgd():
    ours, theirs = (torch.linspace(-1, 1, 300, dtype=torch.float64).div(10).requires_grad_() for _ in range(2))
    descend(NoisySGD([ours], 0.02, 0, 0.9, 0.1), [ours], 30)
    descend(torch.optim.SGD([theirs], 0.02, momentum=0.9, weight_decay=0.1), [theirs], 30)
    torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-14)


def test_groups_have_their_own_noise_and_complex_parts_the_full_variance():
    real, complex_ = zeros(50_000), zeros(50_000, dtype=torch.complex64)
    real.grad, complex_.grad = torch.zeros_like(real), torch.zeros_like(complex_)
    optimizer = NoisySGD([{"params": [real]}, {"params": [complex_], "noise": np.float32(3)}], np.float64(0.5), seed=0)
    optimizer.load_state_dict(saved(optimizer.state_dict()))
    optimizer.step()
    deviations = [part.std().item() for part in (real, complex_.real, complex_.imag)]
    assert deviations == pytest.approx([0.005, 1.5, 1.5], rel=0.02)


@each
def test_state_of_another_shape_is_refused_before_a_kernel_overruns_it(make):
    small, large = zeros(3), zeros(3000)
    first, second = (make([x]) for x in (small, large))
    descend(first, [small], 1)
    second.load_state_dict(first.state_dict())
    with pytest.raises((ValueError, RuntimeError), match=r"has shape|must match"):  # the second is Adam's own
        descend(second, [large], 8)


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda x: NoisySGD(x, -1), ValueError, "lr"),
        (lambda x: NoisySGD(x, "fast"), TypeError, "lr"),
        (lambda x: NoisySGD(x, 0.1, noise=float("nan")), ValueError, "noise"),
        (lambda x: NoisySGD([{"params": x, "momentum": -1}], 0.1), ValueError, "momentum"),
        (lambda x: NoisySGD(x, 0.1, seed=-1), ValueError, "seed"),
        (lambda x: NoisySGD(x, 0.1, seed=1.5), TypeError, "seed"),
        (lambda x: Perturbed(x), TypeError, "inner"),
        (lambda x: Perturbed(PerturbedGD(x, 0.1)), TypeError, "inner"),
        (lambda x: PerturbedGD(x, 0.1, window=3), ValueError, "window"),
        (lambda x: PerturbedGD(x, 0.1, radius=0), ValueError, "radius"),
        (lambda x: PerturbedGD(x, 0.1, t_thresh=0), ValueError, "t_thresh"),
        (lambda x: PerturbedGD([{"params": x, "lr": -1}], 0.1), ValueError, "lr"),
    ],
)
def test_bad_input_names_its_cause(build, error, cause):
    with pytest.raises(error, match=cause):
        build([zeros(3)])


@pytest.mark.parametrize("module", [_noisy_sgd, _perturbed, _perturbed_gd])
def test_the_docstrings_run(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted
    assert not outcome.failed


def test_noisy_sgd_goes_on_maximizing_after_a_checkpoint_that_did():
    x, y = (torch.zeros(3, requires_grad=True) for _ in range(2))
    plain, noisy = torch.optim.SGD([x], lr=0.1, momentum=0.5, maximize=True), NoisySGD([y], lr=0.1, noise=0)
    noisy.load_state_dict(plain.state_dict())
    for _ in range(3):
        x.grad, y.grad = torch.ones(3), torch.ones(3)
        plain.step()
        noisy.step()
    torch.testing.assert_close(y, x)


@pytest.mark.parametrize("steps_before", [None, 0, 2])  # of the checkpoint; None puts the settings in a group
@pytest.mark.parametrize("variant", [{"nesterov": True}, {"dampening": 0.25}, {"dampening": 0.25, "momentum": 0}])
def test_noisy_sgd_follows_the_momentum_variants_of_sgd(variant, steps_before):
    settings = {"lr": 0.1, "momentum": 0.5, "weight_decay": 0.1} | variant
    x = torch.ones(3, requires_grad=True)
    plain = torch.optim.SGD([x], **settings)
    for _ in range(steps_before or 0):
        x.grad = torch.ones(3)
        plain.step()
    y = x.detach().clone().requires_grad_()
    noisy = NoisySGD([{"params": [y]} | (settings if steps_before is None else {})], lr=0.3, noise=0)
    if steps_before is not None:
        noisy.load_state_dict(copy.deepcopy(plain.state_dict()))
    for _ in range(4):
        x.grad, y.grad = x.detach().sin(), y.detach().sin()
        plain.step()
        noisy.step()
    torch.testing.assert_close(y, x)


def test_nesterov_momentum_carries_the_same_noise():
    x, y = (torch.zeros(5, requires_grad=True) for _ in range(2))
    for parameter, nesterov in ((x, False), (y, True)):
        parameter.grad = torch.zeros(5)
        NoisySGD([{"params": [parameter], "nesterov": nesterov}], lr=1, noise=1, momentum=0.5, seed=0).step()
    assert x.all()
    torch.testing.assert_close(y, 1.5 * x)
