"""The torch optimizers on CUDA, against the same runs on the CPU."""

import warnings
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.torch import test_optimizers
from tests.torch.test_optimizers import FACTORIES, descend, each, ring, saved, zeros
from tests.torch.test_stalls import digits, network
from unsaddle.torch import NoisySGD, Perturbed, PerturbedGD


@each
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.bfloat16, torch.float16])
def test_it_leaves_a_saddle_and_the_global_generator_alone(cuda, make, dtype):
    x, scalar, empty = (zeros(shape, dtype=dtype, device=cuda) for shape in (3, (), 0))
    before = torch.cuda.get_rng_state()
    descend(make([x, scalar, empty], seed=0), [x, scalar, empty], 150)
    assert ring(x, scalar) < 1e-2
    assert torch.equal(torch.cuda.get_rng_state(), before)


@each
@pytest.mark.parametrize("closure", [False, True])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_run_follows_the_cpus(cuda, make, closure, order):
    ends = []
    for devices in (["cpu", "cpu"], [cuda, cuda], [cuda, "cpu"], ["cpu", cuda]):
        x, y = (torch.zeros(2, 3, 4, 5, device=on).to(memory_format=order).requires_grad_() for on in devices)
        optimizer = make([x, y], seed=0)

        def evaluate(x=x, y=y, optimizer=optimizer):
            optimizer.zero_grad()
            loss = ring(x.cpu(), y.cpu())
            loss.backward()
            return loss

        for _ in range(40):
            optimizer.step(evaluate) if closure else (evaluate(), optimizer.step())
        assert x.is_contiguous(memory_format=order)
        ends.append(torch.cat([x.cpu(), y.cpu()]))
    assert ends[0].all()
    torch.testing.assert_close(ends[1:], ends[:1] * 3, rtol=0, atol=2e-4)


@each
@pytest.mark.parametrize("closure", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("pause", [1, 7, 30])
def test_a_resume_is_exact(cuda, make, closure, dtype, pause):
    straight, paused = (zeros(40, 60, dtype=dtype, device=cuda) for _ in range(2))
    descend(make([straight], seed=5), [straight], 70, closure)
    optimizer = make([paused], seed=5)
    descend(optimizer, [paused], pause, closure)
    resumed = make([paused], seed=99)
    resumed.load_state_dict(saved(optimizer.state_dict()))
    descend(resumed, [paused], 70 - pause, closure)
    assert straight.any()
    assert torch.equal(paused, straight)


@pytest.mark.parametrize("name", FACTORIES)
@pytest.mark.parametrize("closure", [False, True])
def test_a_cpu_checkpoint_of_version_1_goes_on_as_it_did(cuda, name, closure):
    checkpoint = torch.load(Path(test_optimizers.__file__).with_name("version_1.pt"))[name, closure]
    x = checkpoint["weights"].detach().to(cuda).requires_grad_()
    optimizer = FACTORIES[name]([x], seed=99)
    optimizer.load_state_dict(checkpoint["state"])
    descend(optimizer, [x], 33, closure)
    torch.testing.assert_close(x.cpu(), checkpoint["end"], rtol=0, atol=1e-5)


@test_optimizers.each_and_fused
def test_an_overflow_under_grad_scaler_leaves_no_trace(cuda, make):
    test_optimizers.check_overflow_under_grad_scaler(make, cuda)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
@pytest.mark.parametrize(
    "make", [lambda p: NoisySGD(p, 0.1), lambda p: PerturbedGD(p, 0.1), lambda p: Perturbed(torch.optim.Adam(p, 3e-3))]
)
def test_the_zero_network_learns(cuda, make, precision):
    mixed, dtype = precision == "autocast", torch.bfloat16 if precision == "bfloat16" else torch.float32
    model, images, labels = network().to(cuda, dtype), digits()[0].to(cuda, dtype), digits()[1].to(cuda)
    optimizer, scaler = make(model.parameters()), torch.amp.GradScaler(cuda.type, enabled=mixed)
    for rows in torch.randint(1400, (1500, 64)).to(cuda):
        optimizer.zero_grad()
        with torch.autocast(cuda.type, torch.float16, enabled=mixed):
            loss = F.cross_entropy(model(images[rows]), labels[rows])
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (model(images[1400:]).argmax(1) == labels[1400:]).float().mean() > 0.88


@each
def test_a_pending_backward_notices_the_step(cuda, make):
    x = zeros(3, device=cuda)
    optimizer, pending = make([x]), (x * x).sum()
    descend(optimizer, [x], 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()


@each
def test_state_of_another_shape_is_refused_before_a_kernel_overruns_it(cuda, make):
    small, large = zeros(3, device=cuda), zeros(3000, device=cuda)
    first, second = (make([x]) for x in (small, large))
    descend(first, [small], 1)
    second.load_state_dict(first.state_dict())
    with pytest.raises((ValueError, RuntimeError), match=r"has shape|must match"):  # the second is Adam's own
        descend(second, [large], 8)


@pytest.mark.parametrize("make", [NoisySGD, PerturbedGD])
def test_sparse_gradients_work(cuda, make):
    table = nn.Embedding.from_pretrained(torch.zeros(5, 2, device=cuda), freeze=False, sparse=True)
    optimizer, rows = make(table.parameters(), 0.05), torch.tensor([1, 3, 3], device=cuda)
    for _ in range(200):
        optimizer.zero_grad()
        ring(table(rows)).backward()
        optimizer.step()
    assert ring(table(rows)) < 1e-2


@each
def test_a_compiled_step_and_one_on_another_stream_are_the_same(cuda, make):
    plain, compiled, aside = (zeros(3, device=cuda) for _ in range(3))
    descend(make([plain], seed=0), [plain], 20)
    optimizer = make([compiled], seed=0)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    descend(optimizer, [compiled], 20)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        descend(make([aside], seed=0), [aside], 20)
    torch.cuda.synchronize()
    torch.testing.assert_close(compiled, plain)
    assert torch.equal(aside, plain)


@each
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_capture_in_a_cuda_graph_is_refused(cuda, make):
    x = zeros(3, device=cuda)
    optimizer = make([x])
    descend(optimizer, [x], 2)
    with pytest.raises(RuntimeError, match="after each replay"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        optimizer.step()


def test_perturbed_waits_for_the_card_twice_a_window_however_many_tensors(cuda):
    tensors = [torch.ones(5, 5, device=cuda, requires_grad=True) for _ in range(50)]
    for tensor in tensors:
        tensor.grad = torch.randn_like(tensor)
    optimizer = Perturbed(torch.optim.Adam(tensors))
    optimizer.step()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            for _ in range(64):
                optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 2


@each
def test_a_model_under_nccl_takes_the_steps_of_a_lone_one(cuda, make, tmp_path):
    def trained(wrap):
        model = network((4, 5, 3)).to(cuda)
        wrapped, optimizer = wrap(model), make(model.parameters(), seed=3)
        for _ in range(30):
            optimizer.zero_grad()
            F.cross_entropy(wrapped(torch.eye(3, 4, device=cuda)), torch.arange(3, device=cuda)).backward()
            optimizer.step()
        return list(model.parameters())

    alone = trained(lambda model: model)
    torch.distributed.init_process_group("nccl", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        # Gradients that are views of one bucket are not aligned.
        replica = trained(lambda model: nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True))
    finally:
        torch.distributed.destroy_process_group()
    assert alone[0].all()
    torch.testing.assert_close(replica, alone)
