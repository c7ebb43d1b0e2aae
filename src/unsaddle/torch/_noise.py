"""Noise as a function of seed, step and position, on any device, and its way into a parameter of any type or layout."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import torch
from torch import Tensor

from unsaddle.torch import _cuda
from unsaddle.torch._entries import flat, real
from unsaddle.torch._kernel import BLOCK, CHUNK, MULTIPLIERS, Stream, chunk_keys, fill_normal

_LOW_BITS = 0xFFFFFFFF


class Purpose(IntEnum):
    """Each use of noise has its own stream. The numbers are part of the checkpoint format."""

    GRADIENT = 0
    GRADIENT_ROUNDING = 1
    KICK = 2
    KICK_ROUNDING = 3
    BALL = 4


def stream(seed: int, purpose: Purpose, step: int, tensor: int) -> Stream:
    """Name the noise of one tensor at one step, in signed 64-bit words."""
    return seed - 2**63, int(purpose), step, tensor


def normal(source: Stream, chunk: int, count: int, device: torch.device) -> Tensor:
    """Return the first `count` standard normal numbers of a chunk, as float32."""
    if _cuda.kernels(device):
        return _cuda.normal(source, chunk, count, device)
    padded = -(-count // BLOCK) * BLOCK
    if device.type != "cpu":
        return portable_normal(source, chunk, padded, device)[:count]
    out = torch.empty(padded, dtype=torch.float32, device=device)
    fill_normal(out.numpy(), source, chunk)
    return out[:count]


def portable_normal(source: Stream, chunk: int, count: int, device: torch.device) -> Tensor:
    """Compute what the kernel does, for a whole number of blocks, in operations that any device has."""
    keys = [int(key) for key in chunk_keys(source, chunk)]
    counter = _mix(torch.arange(count // 2, device=device).view(-1, BLOCK // 2) + keys[0])
    radius = ((_mix(counter ^ keys[1]) | 1).float() * 2.0**-32).log().mul(-2).sqrt()
    word = _mix(counter + keys[2])
    angle = (word - (word >> 31 << 32)).float() * (math.pi / 2**32)
    radius *= 1 - 2 * (word & 1)
    return torch.cat([radius * angle.cos(), radius * angle.sin()], dim=1).view(-1)


def _mix(word: Tensor) -> Tensor:
    word = word & _LOW_BITS
    word = (word ^ (word >> 16)) * MULTIPLIERS[0] & _LOW_BITS
    word = (word ^ (word >> 15)) * MULTIPLIERS[1] & _LOW_BITS
    return word ^ (word >> 15)


def with_noise(source: Stream, *vectors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield each chunk of noise beside the same chunk of each vector, so that temporaries stay small."""
    for chunk, pieces in enumerate(zip(*(vector.split(CHUNK) for vector in vectors), strict=True)):
        yield normal(source, chunk, len(pieces[0]), pieces[0].device), *pieces


@contextmanager
def editing(tensor: Tensor, rounding: Stream | None = None) -> Iterator[Tensor]:
    """Lend `flat(tensor)` for writing. With `rounding`, a half-precision tensor takes it back without bias."""
    vector, target = flat(tensor), real(tensor.detach())
    yield vector
    if vector.data_ptr() == target.data_ptr():
        torch.autograd.graph.increment_version(tensor)  # autograd does not see writes through NumPy
        return
    if rounding is not None and vector.dtype != target.dtype:
        for noise, piece in with_noise(rounding, vector):
            piece.copy_(_round_at_random(piece, target.dtype, torch.special.ndtr(noise)))
    target.copy_(vector.view(target.shape))


def _round_at_random(exact: Tensor, dtype: torch.dtype, uniform: Tensor) -> Tensor:
    """Pick one of the two neighbours in `dtype` so that the mean is `exact`."""
    nearest = exact.to(dtype)
    error = exact - nearest
    other = torch.nextafter(nearest, torch.full_like(nearest, math.inf).copysign(error).to(dtype))
    return torch.where(uniform * (other - nearest).abs() < error.abs(), other, nearest)


def kick(parameter: Tensor, deviation: float, seed: int, step: int, index: int) -> None:
    """Add Gaussian noise of this standard deviation to each entry, in place."""
    with editing(parameter, stream(seed, Purpose.KICK_ROUNDING, step, index)) as vector:
        for noise, piece in with_noise(stream(seed, Purpose.KICK, step, index), vector):
            piece.add_(noise, alpha=deviation)
