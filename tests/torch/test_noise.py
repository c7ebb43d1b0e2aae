import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from unsaddle.torch import NoisySGD
from unsaddle.torch._entries import portable_sums
from unsaddle.torch._kernel import BLOCK, CHUNK, _radius, sums
from unsaddle.torch._noise import Purpose, editing, normal, portable_normal, portable_round, stream
from unsaddle.torch._noisy_sgd import fused_update, portable_update

CPU = torch.device("cpu")
HALVES = [torch.bfloat16, torch.float16]


def drawn(sizes, seed=0, steps=1):
    """The noise that users get: one array per step and tensor."""
    tensors = [torch.zeros(size, requires_grad=True) for size in sizes]
    optimizer, draws = NoisySGD(tensors, lr=1, noise=1, seed=seed), []
    for tensor in tensors:
        tensor.grad = torch.zeros_like(tensor)
    for _ in range(steps):
        optimizer.step()
        draws += [-tensor.detach().double().numpy() for tensor in tensors]
        for tensor in tensors:
            tensor.detach().zero_()
    return draws


def test_the_distribution_is_gaussian():
    (noise,) = drawn([2_000_000])
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96), (6, 15, 10170)]:
        assert abs(np.mean(noise**power) - moment) < 4 * np.sqrt(variance / noise.size)


def test_both_tails_are_gaussian():
    chunks, levels = 200, np.array([3.5, 4, 4.5, 5, 5.5])
    far = []
    for chunk in range(chunks):
        noise = normal(stream(0, Purpose.GRADIENT, 1, 0), chunk, CHUNK, CPU).numpy()
        far.append(noise[np.abs(noise) > 3.5])
    for side in (np.concatenate(far), -np.concatenate(far)):
        low, high = stats.poisson.interval(0.9999, chunks * CHUNK * stats.norm.sf(levels))
        counts = (side[:, None] > levels).sum(0)
        assert np.all((low <= counts) & (counts <= high))


def test_the_extreme_words_give_finite_radii():
    assert _radius(np.uint32(0)) == pytest.approx(np.sqrt(64 * np.log(2)))
    assert _radius(np.uint32(2**32 - 1)) == 0


@pytest.mark.parametrize("transform", [lambda noise: noise, lambda noise: (noise**2 - 1) / np.sqrt(2)])
def test_positions_are_independent_at_every_lag(transform):
    noise = transform(drawn([2 * CHUNK])[0])
    correlation = np.fft.irfft(np.abs(np.fft.rfft(noise)) ** 2)[1:CHUNK] / noise.size
    assert np.abs(correlation).max() < 6 / np.sqrt(noise.size)
    assert abs(noise[:CHUNK] @ noise[CHUNK:]) < 4 * np.sqrt(CHUNK)


def test_the_two_numbers_of_a_pair_are_independent():
    pairs = stats.norm.cdf(drawn([CHUNK])[0]).reshape(-1, 2, BLOCK // 2)
    counts, *_ = np.histogram2d(pairs[:, 0].ravel(), pairs[:, 1].ravel(), 32, [[0, 1], [0, 1]])
    assert stats.chisquare(counts.ravel()).pvalue > 1e-3


def test_tensors_steps_and_seeds_are_independent():
    size, seeds = 20_000, [0, 1, 2, 2**32, 2**32 + 1, 2**64 - 1]
    draws = np.array([noise for seed in seeds for noise in drawn([size] * 4, seed, steps=5)])
    for sample in (draws, draws**2):
        assert np.abs(np.corrcoef(sample) - np.eye(len(draws))).max() < 5 / np.sqrt(size)
    assert np.intersect1d(draws[0], draws[1]).size < 50  # nor is one a shifted or shuffled other


def test_one_position_is_gaussian_and_white_over_steps():
    noise = np.concatenate(drawn([1], steps=5000))
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    assert abs(noise[1:] @ noise[:-1]) < 4 * np.sqrt(noise.size)


def test_noise_does_not_depend_on_the_tensors_length():
    np.testing.assert_array_equal(drawn([1000])[0][:259], drawn([259])[0])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 2**64 - 1), st.integers(0, 2**40), st.integers(0, 10_000), st.integers(0, 5000))
def test_plain_torch_computes_the_kernels_noise(seed, step, tensor, chunk):
    source = stream(seed, Purpose.KICK, step, tensor)
    expected = portable_normal(source, chunk, 16 * BLOCK, CPU)
    torch.testing.assert_close(normal(source, chunk, 16 * BLOCK, CPU), expected, rtol=0, atol=3e-6)


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_plain_torch_computes_the_kernels_step(momentum):
    start = torch.randn(3, CHUNK + 77, generator=torch.Generator().manual_seed(0))
    fused, portable = start.clone(), start.clone()
    for update, (weights, gradient, velocity) in ((fused_update, fused), (portable_update, portable)):
        source = stream(1, Purpose.GRADIENT, 2, 3)
        update(weights, gradient, velocity if momentum else None, source, (0.1, 0.5, momentum, 0.01))
    torch.testing.assert_close(fused, portable)


def rounded(values, dtype, step=1):
    tensor = torch.zeros_like(values, dtype=dtype)
    with editing(tensor, stream(1, Purpose.GRADIENT, step, 3)) as vector:
        vector.copy_(values)
    return tensor.float()


@pytest.mark.parametrize("dtype", HALVES)
def test_any_float_is_rounded_to_a_neighbour_as_in_plain_torch(dtype):
    exact = torch.from_numpy(np.random.default_rng(1).integers(2**32, size=CHUNK + 77, dtype=np.uint32).view("f"))
    exact[:4] = torch.tensor([0, np.inf, -np.inf, np.nan])
    exact.view(torch.int32)[4] = 2**31 - 1  # CUDA's NaN, whose low bits would carry into the sign
    ours, portable = rounded(exact, dtype), exact.clone()
    portable_round(portable, stream(1, Purpose.GRADIENT, 1, 3), dtype)
    torch.testing.assert_close(ours, portable.to(dtype).float(), rtol=0, atol=0, equal_nan=True)
    nearest = exact.to(dtype)
    other = torch.nextafter(nearest, torch.where(exact > nearest, np.inf, -np.inf).to(dtype))
    assert torch.equal(ours.isnan(), exact.isnan())
    assert ((ours.to(dtype) == nearest) | (ours.to(dtype) == other) | exact.isnan()).all()


@pytest.mark.parametrize("dtype", HALVES)
def test_rounding_keeps_every_number_of_the_type(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).float()
    torch.testing.assert_close(rounded(every, dtype), every, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("share", [0.001, 0.3, 0.999])
@pytest.mark.parametrize("start", [1.0, -3.0, 0.0, 2.0**-14, -3e-6, 6e4])
@pytest.mark.parametrize("dtype", HALVES)
def test_rounding_has_no_bias(dtype, start, share):
    high = torch.tensor(start, dtype=dtype)
    high, low = high.double(), torch.nextafter(high, torch.tensor(-np.inf, dtype=dtype)).double()
    exact = (low + share * (high - low)).float()
    share, count = float((exact - low) / (high - low)), 1_000_000
    least, most = stats.binom.interval(0.99999, count, share)
    slack = 2**-14 * count  # below float16's smallest normal number, 13 bits are left for the share
    assert least - slack <= (rounded(exact.repeat(count), dtype) == high).sum() <= most + slack


@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("dtype", HALVES)
def test_the_fused_half_precision_step_is_the_one_through_float32(dtype, momentum, noise):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).repeat(17)[5:]
    gradient = every[torch.randperm(len(every), generator=torch.Generator().manual_seed(0))]
    ends = []
    for x in (every.clone(), every.repeat_interleave(2)[::2]):  # the kernel takes no strides
        x.requires_grad_().grad = gradient
        optimizer = NoisySGD([x], 0.1, noise, momentum, weight_decay=0.01, seed=0)
        optimizer.step()
        optimizer.step()
        ends.append(torch.cat([x.detach(), *optimizer.state[x].values()]))
    torch.testing.assert_close(*ends, rtol=0, atol=0, equal_nan=True)


def test_roundings_are_independent_between_positions_and_steps():
    halfway = torch.full((2 * CHUNK,), 1 + 2.0**-8)
    first, second = (np.sign((rounded(halfway, torch.bfloat16, step) - halfway).double().numpy()) for step in (1, 2))
    correlation = np.fft.irfft(np.abs(np.fft.rfft(first)) ** 2)[1 : CHUNK + 1] / first.size
    assert max(np.abs(correlation).max(), abs(first @ second) / first.size) < 6 / np.sqrt(first.size)


def test_the_rounding_is_independent_of_its_streams_noise():
    halfway = torch.full((CHUNK,), 1 + 2.0**-8)
    up = rounded(halfway, torch.bfloat16) > halfway
    shares = stats.norm.cdf(normal(stream(1, Purpose.GRADIENT, 1, 3), 0, CHUNK, CPU))
    assert stats.ks_2samp(shares[up], shares[~up]).pvalue > 1e-3


def test_plain_torch_computes_the_kernels_sums():
    values, origin = 1e-30 * torch.randn(2, 1001, generator=torch.Generator().manual_seed(0))
    assert sums(values.numpy(), None) == pytest.approx(portable_sums(values, None).tolist(), rel=1e-10, abs=0)
    assert sums(values.numpy(), origin.numpy()) == pytest.approx(
        portable_sums(values, origin).tolist(), rel=1e-10, abs=0
    )


def test_a_step_on_another_device_needs_nothing_of_the_cpu():
    # The meta device refuses NumPy views and mixing with CPU tensors, as an accelerator does.
    weights = torch.zeros(5, 3, device="meta", dtype=torch.bfloat16, requires_grad=True)
    weights.grad = torch.zeros_like(weights)
    optimizer = NoisySGD([weights], lr=0.1, momentum=0.9)
    optimizer.step()
    assert weights._version > 0
    assert optimizer.state[weights]["momentum_buffer"].is_meta
