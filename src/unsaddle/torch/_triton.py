"""The kernels of `_kernel` for CUDA. One launch covers many tensors, a tile of one of them to each program.

`table` has a row of addresses and sizes for each tensor. `tiles` names each program's row, and its tile of that tensor.
"""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from unsaddle.torch import _kernel

TILE, SUMMED_TILE = 2048, 16384
OPTIONS = {"enable_fp_fusion": True}  # as in the CPU's kernels. Triton warns if it is left open
TYPES = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16, torch.float32: tl.float32, torch.float64: tl.float64}

_TILE, _SUMMED_TILE = tl.constexpr(TILE), tl.constexpr(SUMMED_TILE)
_CHUNK, _BLOCK, _PAIRS = tl.constexpr(_kernel.CHUNK), tl.constexpr(_kernel.BLOCK), tl.constexpr(_kernel.BLOCK // 2)
_FIRST, _SECOND = map(tl.constexpr, _kernel.MULTIPLIERS)
_ANGLE, _TO_SQUARE = tl.constexpr(math.pi / 2**32), tl.constexpr(-2 * math.log(2))


@triton.jit
def _split_mix(state: tl.tensor, word: tl.tensor) -> tl.tensor:
    state = (state.to(tl.uint64) ^ word) + 0x9E3779B97F4A7C15
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return state ^ (state >> 31)


@triton.jit
def _mix(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 16)) * _FIRST
    word = (word ^ (word >> 15)) * _SECOND
    return word ^ (word >> 15)


@triton.jit
def _grid(stride: tl.constexpr) -> tl.tensor:
    """An entry for each pair of numbers in a tile, a block to a row."""
    return tl.arange(0, _TILE // _BLOCK)[:, None] * stride + tl.arange(0, _PAIRS)[None, :]


@triton.jit
def _words(step_key: tl.tensor, number: tl.tensor, start: tl.tensor) -> tl.tensor:
    """The hashes for radius, angle and rounding of the tile that begins at position `start` of tensor `number`."""
    state = _split_mix(_split_mix(step_key, number.to(tl.uint64)), (start // _CHUNK).to(tl.uint64))
    further = _split_mix(state, 0)
    counter = _mix(state.to(tl.uint32) + (start % _CHUNK // 2).to(tl.uint32) + _grid(_PAIRS).to(tl.uint32))
    return (
        _mix(counter ^ (state >> 32).to(tl.uint32)),
        _mix(counter + further.to(tl.uint32)),
        _mix(counter ^ (further >> 32).to(tl.uint32)),
    )


@triton.jit
def _normal(words: tl.tensor) -> tl.tensor:
    """The cosines and the sines of a tile."""
    uniform, word = (words[0] | 1).to(tl.float32) * 2.0**-32, words[1]
    # The hardware's logarithm has an absolute error, which the root magnifies near 1. A series takes over there.
    rest = 1 - uniform
    series = rest * (2 + rest * (1 + rest * (2 / 3 + rest * 0.5)))
    radius = tl.sqrt(tl.where(rest < 1 / 32, series, _TO_SQUARE * libdevice.fast_log2f(uniform)))
    angle = word.to(tl.int32, bitcast=True).to(tl.float32) * _ANGLE
    radius = (radius.to(tl.uint32, bitcast=True) ^ (word << 31)).to(tl.float32, bitcast=True)
    # Within π/2 of zero, the hardware's approximations are good to float32's rounding.
    return radius * libdevice.fast_cosf(angle), radius * libdevice.fast_sinf(angle)


@triton.jit(do_not_specialize=["step_key", "number", "first"])
def fill_normal(out: tl.tensor, step_key: tl.int64, number: tl.int64, first: tl.int64) -> None:
    """Fill `out`, a whole number of tiles long, with the noise from position `first` on."""
    start = tl.program_id(0).to(tl.int64) * _TILE
    cosines, sines = _normal(_words(step_key, number, first + start))
    tl.store(out + start + _grid(_BLOCK), cosines)
    tl.store(out + start + _PAIRS + _grid(_BLOCK), sines)


@triton.jit
def _round_at_random(exact: tl.tensor, chance: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """`_noise.portable_round` has the method."""
    if dtype == tl.bfloat16:
        rounded = ((exact.to(tl.uint32, bitcast=True) + (chance & 0xFFFF)) >> 16 << 16).to(tl.float32, bitcast=True)
    else:
        lift = tl.where(tl.abs(exact) < 2.0**-14, tl.where(exact < 0, -(2.0**-14), 2.0**-14), 0.0)
        bits = (exact + lift).to(tl.uint32, bitcast=True) + (chance & 0x1FFF)
        rounded = (bits >> 13 << 13).to(tl.float32, bitcast=True) - lift
    return tl.where(exact == exact, rounded, exact)


@triton.jit
def _pointer(cell: tl.tensor, dtype: tl.constexpr, aligned: tl.constexpr) -> tl.tensor:
    pointer = tl.load(cell).to(tl.pointer_type(dtype))
    if aligned:
        pointer = tl.multiple_of(pointer, 16)
    return pointer


@triton.jit
def _read_half(
    row: tl.tensor,
    start: tl.tensor,
    settings: tl.tensor,
    dtype: tl.constexpr,
    moving: tl.constexpr,
    channels_last: tl.constexpr,
    whole: tl.constexpr,
) -> tl.tensor:
    """Where half of each block lies in memory, its weights, and its direction without the noise."""
    momentum, decay = settings[2], settings[3]
    places = start + _grid(_BLOCK)
    mask = tl.full(places.shape, True, tl.int1) if whole else places < tl.load(row + 3)
    if channels_last:
        channels, pixels = tl.load(row + 5).to(tl.uint32), tl.load(row + 6).to(tl.uint32)
        within = places.to(tl.uint32) % (channels * pixels)
        places += (within % pixels * channels + within // pixels).to(tl.int64) - within.to(tl.int64)
    weight = tl.load(_pointer(row, dtype, whole) + places, mask).to(decay.dtype)
    direction = tl.fma(decay, weight, tl.load(_pointer(row + 1, dtype, whole) + places, mask).to(decay.dtype))
    if moving:
        velocity = tl.load(_pointer(row + 2, dtype, whole) + places, mask).to(decay.dtype)
        direction = tl.fma(momentum, velocity, direction)
    return places, mask, weight, direction


@triton.jit
def _update_tile(
    row: tl.tensor,
    start: tl.tensor,
    step_key: tl.tensor,
    settings: tl.tensor,
    dtype: tl.constexpr,
    moving: tl.constexpr,
    rounds: tl.constexpr,
    channels_last: tl.constexpr,
    whole: tl.constexpr,
) -> None:
    lr, deviation = settings[0], settings[1]
    weights, velocity, number = _pointer(row, dtype, whole), _pointer(row + 2, dtype, whole), tl.load(row + 4)
    # All loads come before the first store, so that they are in flight while the noise is drawn.
    halves = (
        _read_half(row, start, settings, dtype, moving, channels_last, whole),
        _read_half(row, start + _PAIRS, settings, dtype, moving, channels_last, whole),
    )
    words = _words(step_key, number, start)
    noise = _normal(words)
    for half in tl.static_range(2):
        places, mask, weight, direction = halves[half]
        direction = tl.fma(deviation, noise[half].to(lr.dtype), direction)
        if moving:
            tl.store(velocity + places, direction.to(dtype), mask)
        weight = tl.fma(-lr, direction, weight)
        if rounds:
            weight = _round_at_random(weight, words[2] >> 16 * half, dtype)
        tl.store(weights + places, weight.to(dtype), mask)


@triton.jit
def _setting(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return bits.to(tl.float64, bitcast=True).to(tl.float64 if dtype == tl.float64 else tl.float32)


@triton.jit(do_not_specialize=["step_key", "lr", "noise", "momentum", "decay"])
def noisy_update(
    table: tl.tensor,
    tiles: tl.tensor,
    step_key: tl.int64,
    lr: tl.int64,
    noise: tl.int64,
    momentum: tl.int64,
    decay: tl.int64,
    dtype: tl.constexpr,
    moving: tl.constexpr,
    rounds: tl.constexpr,
    channels_last: tl.constexpr,
) -> None:
    """Take a step of noisy SGD. A row holds weights, gradient, velocity, size, number, channels and pixels.

    The settings come as the bits of a float64, since Triton passes a Python float as float32.
    """
    row = table + 7 * tl.load(tiles + 2 * tl.program_id(0))
    start = tl.load(tiles + 2 * tl.program_id(0) + 1) * _TILE
    settings = _setting(lr, dtype), _setting(noise, dtype), _setting(momentum, dtype), _setting(decay, dtype)
    aligned = (tl.load(row) | tl.load(row + 1) | tl.load(row + 2)) % 16 == 0
    if channels_last:
        _update_tile(row, start, step_key, settings, dtype, moving, rounds, True, False)
    elif aligned & (start + _TILE <= tl.load(row + 3)):  # 16 bytes at a time
        _update_tile(row, start, step_key, settings, dtype, moving, rounds, False, True)
    else:
        _update_tile(row, start, step_key, settings, dtype, moving, rounds, False, False)


@triton.jit
def sums(table: tl.tensor, tiles: tl.tensor, out: tl.tensor, dtype: tl.constexpr) -> None:
    """Store each tile's sum and sum of squares of `values - origin`. A row holds values, origin or 0, and size."""
    row = table + 3 * tl.load(tiles + 2 * tl.program_id(0))
    start = tl.load(tiles + 2 * tl.program_id(0) + 1) * _SUMMED_TILE
    values, origin, size = _pointer(row, dtype, False), _pointer(row + 1, dtype, False), tl.load(row + 2)
    wide: tl.constexpr = tl.float64 if dtype == tl.float64 else tl.float32
    total, squares = tl.zeros([_TILE], tl.float64), tl.zeros([_TILE], tl.float64)
    for first in range(0, _SUMMED_TILE, _TILE):
        places = start + first + tl.arange(0, _TILE)
        entries = tl.load(values + places, places < size, 0).to(wide)
        entries -= tl.load(origin + places, (places < size) & (tl.load(row + 1) != 0), 0).to(wide)
        total += entries.to(tl.float64)
        squares += entries.to(tl.float64) * entries.to(tl.float64)
    tl.store(out + 2 * tl.program_id(0), tl.sum(total))
    tl.store(out + 2 * tl.program_id(0) + 1, tl.sum(squares))
