"""The CPU's kernels for bfloat16 and float16, which Numba sees as 16-bit words. `ieee` means float16.

`_noise.portable_round` explains the random rounding.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32

from unsaddle.torch._kernel import (
    BLOCK,
    CHUNK,
    Keys,
    Settings,
    Stream,
    chunk_keys,
    compiled,
    fill_block,
    mix,
    update_block,
)

TINY = 2.0**-14  # float16's smallest normal number
_REBIAS, _INFINITY, _NAN = (127 - 15) << 23, 0x7C00, 0x7FFF


@compiled
def _widen(values: Any, words: Any, ieee: bool) -> None:
    """Read the first block of `words`."""
    count = min(BLOCK, words.size)
    if not ieee:
        for place in range(count):
            values[place] = uint32(words[place] << 16).view(float32)
        return
    for place in range(count):
        size, sign = int32(words[place] & 0x7FFF), uint32(words[place] >> 15 << 31)
        normal = uint32((size << 13) + (2 * _REBIAS if size >= _INFINITY else _REBIAS))
        small = float32(float32(size) * float32(2.0**-24)).view(uint32)
        values[place] = uint32((small if size < 0x400 else normal) | sign).view(float32)


@compiled
def _narrow(words: Any, values: Any, ieee: bool, chances: Any) -> None:
    """Write the first block of `words`, rounded by these `chances`, or without them to the nearest even word."""
    count = min(BLOCK, words.size)
    if not ieee:
        for place in range(count):
            bits = float32(values[place]).view(uint32)
            added = 0x7FFF + (bits >> 16 & 1) if chances is None else chances[place] & 0xFFFF
            words[place] = uint32(bits + added) >> 16 if values[place] == values[place] else _NAN
        return
    for place in range(count):
        size, sign = float32(abs(values[place])), float32(values[place]).view(uint32) >> 31 << 15
        bits = uint32(size.view(uint32) - _REBIAS)
        if chances is None:  # beside 1/2, float32's numbers are as far apart as float16's smallest
            normal = uint32(bits + 0xFFF + (bits >> 13 & 1)) >> 13
            small = float32(size + float32(0.5)).view(uint32) & 0x7FF
        else:
            normal = uint32(bits + (chances[place] & 0x1FFF)) >> 13
            small = (
                uint32(float32(size + float32(TINY)).view(uint32) - (_REBIAS + 2**23) + (chances[place] & 0x1FFF)) >> 13
            )
        word = uint32(small) if size < float32(TINY) else min(uint32(normal), uint32(_INFINITY))
        words[place] = word | sign if size == size else _NAN


@compiled
def _draw(chances: Any, keys: Keys, start: int) -> None:
    first = uint32(keys[0] + uint32(start // 2))
    for pair in range(BLOCK // 2):
        word = mix(mix(first + uint32(pair)) ^ keys[3])
        chances[pair], chances[pair + BLOCK // 2] = word, word >> uint32(16)


@compiled
def round_at_random(words: Any, values: Any, stream: Stream, ieee: bool) -> None:
    """Store float32 `values` without bias."""
    chances = np.empty(BLOCK, uint32)
    for start in range(0, words.size, BLOCK):
        _draw(chances, chunk_keys(stream, start // CHUNK), start % CHUNK)
        _narrow(words[start:], values[start:], ieee, chances)


@compiled
def noisy_update(weights: Any, gradient: Any, velocity: Any, stream: Stream, settings: Settings, ieee: bool) -> None:
    """Take the step of `_kernel.noisy_update` in float32, a block at a time."""
    noise, point = np.zeros(BLOCK, float32), np.zeros(BLOCK, float32)
    slope, speed = np.zeros(BLOCK, float32), np.zeros(BLOCK, float32)
    chances, keys = np.empty(BLOCK, uint32), chunk_keys(stream, 0)
    for start in range(0, weights.size, BLOCK):
        if start % CHUNK == 0:
            keys = chunk_keys(stream, start // CHUNK)
        fill_block(noise, keys, start % CHUNK)
        _widen(point, weights[start:], ieee)
        _widen(slope, gradient[start:], ieee)
        if velocity is None:
            update_block(point, slope, None, noise, 0, settings)
        else:
            _widen(speed, velocity[start:], ieee)
            update_block(point, slope, speed, noise, 0, settings)
            _narrow(velocity[start:], speed, ieee, None)
        if settings[1]:
            _draw(chances, keys, start % CHUNK)
            _narrow(weights[start:], point, ieee, chances)
        else:
            _narrow(weights[start:], point, ieee, None)
