"""Counter-based Gaussian noise, fused with the SGD update in one pass over memory.

Two hashes of a counter feed the Box-Muller transform. Its logarithm, sine and cosine are polynomials, because LLVM
vectorises only a loop without calls and branches. `_noise.portable_normal` is the same formula in plain torch.
The kernels are serial: Numba's threads would override torch's thread count and kill forked children.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy import float32, int32, int64, uint32, uint64

Stream = tuple[int, int, int, int]  # seed, purpose, step and tensor
Keys = tuple[Any, Any, Any, Any]  # of the counter, the radius, the angle and the random rounding
Settings = tuple[float, ...]  # learning rate, noise, momentum and weight decay

CHUNK = 1 << 20  # positions that share their keys
BLOCK = 256  # positions drawn at once: first the cosines, then the sines
MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)  # of a 32-bit mixer found by Wellons's hash prospector


def compiled(function: Callable[..., Any], reorder: bool = False) -> Any:
    liberties = {"contract", "reassoc"} if reorder else {"contract"}
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": liberties}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**options)(function)


@compiled
def _split_mix(state: Any, word: Any) -> Any:
    state = (state ^ uint64(word)) + uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@compiled
def step_key(stream: Stream) -> Any:
    """Hash what all the tensors' streams of one step share to a signed 64-bit word."""
    state = uint64(0)
    for word in stream[:3]:
        state = _split_mix(state, word)
    return int64(state)


@compiled
def chunk_keys(stream: Stream, chunk: int) -> Keys:
    """Hash a stream and the number of a chunk to 32-bit keys."""
    state = _split_mix(_split_mix(uint64(step_key(stream)), stream[3]), chunk)
    further = _split_mix(state, 0)
    return uint32(state), uint32(state >> uint64(32)), uint32(further), uint32(further >> uint64(32))


def _type_mix(_typing_context: Any, word: Any) -> Any:
    """Mix 32 bits. Written as LLVM instructions, because Numba widens integers to 64 bits and halves the lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (word,) = arguments
        for shift, multiplier in zip((16, 15), MULTIPLIERS, strict=True):
            word = builder.mul(builder.xor(word, builder.lshr(word, word.type(shift))), word.type(multiplier))
        return builder.xor(word, builder.lshr(word, word.type(15)))

    return numba.uint32(numba.uint32), generate


mix: Any = intrinsic(_type_mix)


@compiled
def _radius(word: Any) -> Any:
    """Return sqrt(-2 log u), where u in (0, 1] is the word over 2³². It reaches 6.66."""
    bits = float32(float32(uint32(word | uint32(1))) * float32(2.0**-32)).view(int32)
    exponent = int32(int32(bits - int32(0x3F3504F3)) >> int32(23))  # leaves a mantissa within √2 of 1
    mantissa = int32(bits - int32(exponent << int32(23))).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    square = ratio * ratio
    series = float32(-4) + square * (float32(-4 / 3) + square * (float32(-4 / 5) + square * float32(-4 / 7)))
    return np.sqrt(ratio * series + float32(exponent) * float32(-2 * np.log(2)))


@compiled
def fill_block(block: Any, keys: Keys, start: int) -> None:
    """Draw the block that begins at position `start` of its chunk."""
    first = uint32(keys[0] + uint32(start // 2))
    # Three short loops overlap their iterations in the processor, where one long chain of operations cannot.
    for pair in range(BLOCK // 2):
        counter = mix(first + uint32(pair))
        block[pair] = uint32(mix(counter ^ keys[1])).view(float32)
        block[pair + BLOCK // 2] = uint32(mix(counter + keys[2])).view(float32)
    for pair in range(BLOCK // 2):
        block[pair] = _radius(float32(block[pair]).view(uint32))
    for pair in range(BLOCK // 2):
        radius, word = block[pair], float32(block[pair + BLOCK // 2]).view(uint32)
        # The word gives an angle within π/2 of zero; its last bit turns that by π.
        angle = float32(int32(word)) * float32(np.pi / 2**32)
        radius = uint32(float32(radius).view(uint32) ^ uint32(word << uint32(31))).view(float32)
        square = angle * angle  # Chebyshev fits, good to float32's rounding
        cosine = float32(-0.00138536669) + square * float32(2.31531742e-05)
        cosine = float32(0.999999953) + square * (
            float32(-0.499999051) + square * (float32(0.0416635789) + square * cosine)
        )
        sine = float32(-0.000198090464) + square * float32(2.60516628e-06)
        sine = float32(0.999999996) + square * (
            float32(-0.16666658) + square * (float32(0.00833305062) + square * sine)
        )
        block[pair] = radius * cosine
        block[pair + BLOCK // 2] = radius * angle * sine


@compiled
def fill_normal(out: Any, stream: Stream, chunk: int) -> None:
    """Fill `out`, a whole number of blocks long, with the beginning of a chunk."""
    keys = chunk_keys(stream, chunk)
    for start in range(0, out.size, BLOCK):
        fill_block(out[start : start + BLOCK], keys, start)


@compiled
def update_block(weights: Any, gradient: Any, velocity: Any, block: Any, start: int, settings: Settings) -> None:
    """Take the step of the entries from `start` on that a `block` of noise covers."""
    number = weights.dtype.type
    lr, noise, momentum, decay = number(settings[0]), number(settings[1]), number(settings[2]), number(settings[3])
    for offset in range(min(BLOCK, weights.size - start)):
        position = uint64(start + offset)  # unsigned, or Numba checks for a negative index
        direction = gradient[position] + decay * weights[position] + noise * block[offset]
        if velocity is not None:
            direction += momentum * velocity[position]
            velocity[position] = direction
        weights[position] -= lr * direction


@compiled
def noisy_update(weights: Any, gradient: Any, velocity: Any, stream: Stream, settings: Settings) -> None:
    """Take a step of noisy SGD on flat arrays of one float type. Without momentum, `velocity` is None."""
    block = np.empty(BLOCK, float32)
    keys = chunk_keys(stream, 0)
    for start in range(0, weights.size, BLOCK):
        if start % CHUNK == 0:
            keys = chunk_keys(stream, start // CHUNK)
        fill_block(block, keys, start % CHUNK)
        update_block(weights, gradient, velocity, block, start, settings)


@partial(compiled, reorder=True)
def sums(values: Any, origin: Any) -> tuple[float, float]:
    """Return the sum and the sum of squares of `values - origin` in float64, in one pass. `origin` may be None."""
    total, squares = 0.0, 0.0
    for position in range(values.size):
        entry = np.float64(values[position] if origin is None else values[position] - origin[position])
        total += entry
        squares += entry * entry
    return total, squares
