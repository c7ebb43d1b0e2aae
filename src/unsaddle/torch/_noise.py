"""Noise as a function of seed, step and position, on any device, and its way into a parameter of any type or layout."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import torch
from torch import Tensor

from unsaddle.torch import _cuda, _half
from unsaddle.torch._entries import flat, real, words
from unsaddle.torch._kernel import BLOCK, CHUNK, MULTIPLIERS, Stream, chunk_keys, fill_normal

_LOW_BITS = 0xFFFFFFFF


class Purpose(IntEnum):
    """Each use of noise has its own stream. The numbers are part of the checkpoint format."""

    GRADIENT = 0
    KICK = 2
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
        if vector.is_cpu:
            exact, vector = vector, torch.empty_like(vector, dtype=target.dtype)
            _half.round_at_random(words(vector), exact.numpy(), rounding, target.dtype == torch.float16)
        else:
            portable_round(vector, rounding, target.dtype)
    target.copy_(vector.view(target.shape))


def portable_round(vector: Tensor, source: Stream, dtype: torch.dtype) -> None:
    """Move each float32 entry to one of its two neighbours in a half-precision `dtype`, so that its mean stays.

    That type keeps one in `spacing` of float32's numbers: random low bits are added, and then all low bits are cut.
    Below `tiny` its numbers are as far apart as just above, so an entry is rounded up there. A hash serves two entries.
    """
    spacing, tiny = (2**13, _half.TINY) if dtype == torch.float16 else (2**16, 0.0)  # bfloat16 has float32's range
    for chunk, exact in enumerate(vector.split(CHUNK)):
        pairs = torch.arange(-(-len(exact) // BLOCK) * BLOCK // 2, device=exact.device).view(-1, BLOCK // 2)
        keys = [int(key) for key in chunk_keys(source, chunk)]
        words = _mix(_mix(pairs + keys[0]) ^ keys[3])
        chances = (torch.cat([words, words >> 16], dim=1).view(-1)[: len(exact)] & spacing - 1).int()
        lift = ((exact.abs() < tiny) * tiny).float().copysign(exact)
        bits = (exact + lift).view(torch.int32) + chances & -spacing
        exact.copy_(torch.where(exact.isnan(), exact, bits.view(torch.float32) - lift))


def kick(parameter: Tensor, deviation: float, seed: int, step: int, index: int) -> None:
    """Add Gaussian noise of this standard deviation to each entry, in place."""
    source = stream(seed, Purpose.KICK, step, index)
    with editing(parameter, source) as vector:
        for noise, piece in with_noise(source, vector):
            piece.add_(noise, alpha=deviation)
