import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from unsaddle.torch import NoisySGD
from unsaddle.torch._entries import portable_sums
from unsaddle.torch._kernel import BLOCK, CHUNK, _radius, sums
from unsaddle.torch._noise import Purpose, normal, portable_normal, stream
from unsaddle.torch._noisy_sgd import fused_update, portable_update

CPU = torch.device("cpu")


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
