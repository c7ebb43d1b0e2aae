"""The Triton kernels against the CPU's, which tests/torch/test_noise.py holds to the reference formula."""

import pytest
import torch

from unsaddle.torch import NoisySGD, _cuda
from unsaddle.torch._entries import sums
from unsaddle.torch._kernel import CHUNK
from unsaddle.torch._noise import Purpose, normal, portable_normal, stream

CPU = torch.device("cpu")
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


@pytest.fixture(params=["triton", "plain"])
def device(request, cuda, monkeypatch):
    if request.param == "plain":
        monkeypatch.setattr(_cuda, "kernels", lambda device: None)
    else:
        pytest.importorskip("triton")
        assert _cuda.kernels(cuda)
    return cuda


def assortment(dtype, device, seed):
    """Tensors of awkward sizes, alignments and layouts."""
    generator = torch.Generator().manual_seed(seed)

    def drawn(*shape):
        return torch.randn(shape, generator=generator).to(device, dtype)

    return [
        *(drawn(size) for size in (0, 1, 129, 2048, 4097, CHUNK + 5000)),
        drawn(),
        drawn(5001)[1:],
        drawn(50, 7, 3, 3).to(memory_format=torch.channels_last),
        drawn(4, 5, 2, 3, 30).to(memory_format=torch.channels_last_3d),
        drawn(70, 50).T,
        drawn(6000)[::2],
    ]


def stepped(dtype, device, steps, **settings):
    tensors = [tensor.requires_grad_() for tensor in assortment(dtype, device, 0)]
    optimizer = NoisySGD(
        [{"params": tensors[:3], "lr": 0.03}, {"params": tensors[3:]}], 0.1, seed=2**63 + 9, **settings
    )
    for step in range(steps):
        for tensor, gradient in zip(tensors, assortment(dtype, device, 1 + step), strict=True):
            tensor.grad = gradient
        optimizer.step()
    tensors += [state["momentum_buffer"] for state in optimizer.state.values()]
    return torch.cat([tensor.detach().cpu().ravel() for tensor in tensors])


@pytest.mark.parametrize(
    ("seed", "step", "tensor", "chunk"), [(0, 1, 0, 0), (2**64 - 1, 2**40, 9999, 5000), (2**63, 1, 1, 1)]
)
def test_the_noise_is_that_of_the_formula(device, seed, step, tensor, chunk):
    source = stream(seed, Purpose.KICK, step, tensor)
    expected = portable_normal(source, chunk, CHUNK, CPU)
    for count in (3, CHUNK):
        torch.testing.assert_close(normal(source, chunk, count, device).cpu(), expected[:count], rtol=0, atol=5e-6)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize(
    ("dtype", "noise", "error"), [(FLOATS[0], 0.5, 1e-5), (FLOATS[1], 0.5, 1e-5), (FLOATS[1], 0, 1e-14)]
)
def test_steps_are_those_of_the_cpu(device, dtype, noise, error, momentum):
    ours, expected = (stepped(dtype, on, 3, noise=noise, momentum=momentum, weight_decay=0.1) for on in (device, CPU))
    torch.testing.assert_close(ours, expected, rtol=0, atol=error)


@pytest.mark.parametrize("settings", [{"noise": 0.5}, {"noise": 0.5, "momentum": 0.9}, {"noise": 0}], ids=str)
@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_half_precision_is_rounded_as_on_the_cpu(device, dtype, settings):
    ours, expected = (stepped(dtype, on, 1, weight_decay=0.0123, **settings) for on in (device, CPU))
    # Float32's last bit can tip a choice between two neighbours.
    assert (ours != expected).float().mean() < 3e-3
    torch.testing.assert_close(ours, expected, rtol=torch.finfo(dtype).eps, atol=1e-5)


@pytest.mark.parametrize("start", [1.0, -3.0, 0.0])
@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_rounding_has_no_bias(device, dtype, start):
    x = torch.full((4_000_000,), start, dtype=dtype, device=device, requires_grad=True)
    x.grad, lr = torch.ones_like(x), 1e-4 if start else 1e-8
    NoisySGD([x], lr, noise=0.1, seed=0).step()
    assert (x.double() - start).mean().item() == pytest.approx(-lr, rel=0.02)


@pytest.mark.parametrize("dtype", FLOATS)
def test_nothing_beside_a_tensor_is_written(device, dtype):
    memory = torch.zeros(3, 10_000, dtype=dtype, device=device)
    x = memory[1, :4099].requires_grad_()
    x.grad = torch.ones_like(x)
    NoisySGD([x], 0.1, seed=0).step()
    assert x.all()
    assert memory.count_nonzero() == len(x)


def test_positions_go_beyond_32_bits(cuda):
    if torch.cuda.mem_get_info(cuda)[0] < 2**35:
        pytest.skip("needs 32 GiB")
    x = torch.zeros(2**32 + 3000, dtype=torch.float16, device=cuda, requires_grad=True)
    x.grad = torch.zeros_like(x)
    NoisySGD([x], lr=1, noise=1, seed=0).step()
    expected = normal(stream(0, Purpose.GRADIENT, 1, 0), 2**32 // CHUNK, 3000, CPU)
    torch.testing.assert_close(-x.detach()[2**32 :].float().cpu(), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64])
def test_sums_are_those_of_the_cpu(device, dtype):
    def found(on):
        scale = 1 if dtype == torch.float16 else 2.0**-90  # squares below float32's range
        tensors, origins = ([tensor.mul_(scale) for tensor in assortment(dtype, on, seed)] for seed in (0, 1))
        pairs = [*zip(tensors, origins, strict=True), *((tensor, None) for tensor in tensors)]
        pairs += [(tensor, origin.contiguous()) for tensor, origin in zip(tensors, origins, strict=True)]
        return torch.tensor(sums(pairs), dtype=torch.float64)

    torch.testing.assert_close(found(device), found(CPU), rtol=1e-9, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_step_of_many_tensors_is_one_launch_and_no_wait(cuda, dtype):
    pytest.importorskip("triton")
    tensors = [torch.ones(size, dtype=dtype, device=cuda, requires_grad=True) for size in range(1, 9000, 30)]
    optimizer = NoisySGD(tensors, 0.1, momentum=0.9)
    for tensor in tensors:
        tensor.grad = torch.ones_like(tensor)
    optimizer.step()
    tensors[0].grad = torch.ones_like(tensors[0])  # at a new address
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.cuda.set_sync_debug_mode("error")
        try:
            optimizer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
    names = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert [name for name in names if not name.startswith(("Memcpy", "Optimizer"))] == ["noisy_update"]


def test_a_triton_that_cannot_compile_gives_a_warning_and_no_kernels(cuda, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("unsaddle.torch._triton.fill_normal", None)
    with pytest.warns(UserWarning, match="Triton does not work"):
        assert _cuda.kernels.__wrapped__(cuda) is None
