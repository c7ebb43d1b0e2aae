"""Random streams that never replay the user's own."""

import zlib
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

# Users draw their data from default_rng(0), and a Lanczos start that equals their data certifies saddles.
_SALT = 0x756E7361646C65


def _sequence(entropy: int, purpose: str, index: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(entropy, spawn_key=(_SALT, zlib.crc32(purpose.encode()), index))


@lru_cache(maxsize=64)
def _words(key: tuple[int, str, int], count: int, dtype: Any) -> Any:
    return _sequence(*key).generate_state(count, dtype)


class _Seed(ISpawnableSeedSequence):
    """A seed sequence whose words are remembered: hashing them costs as much as a few steps on a small problem."""

    def __init__(self, key: tuple[int, str, int]) -> None:
        self._key = key

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return _words(self._key, n_words, dtype).copy()

    @cached_property
    def _parent(self) -> np.random.SeedSequence:
        return _sequence(*self._key)

    def spawn(self, n_children: int) -> Any:
        return self._parent.spawn(n_children)


class Streams:
    """Independent generators derived from `rng`, one per purpose, made on first use.

    `index` separates the streams of runs that share one `rng`.
    """

    def __init__(self, rng: Any = 0, index: int = 0) -> None:
        plain_seed = isinstance(rng, int) and rng >= 0
        try:
            self.entropy = rng if plain_seed else int(np.random.default_rng(rng).integers(2**63))
        except (TypeError, ValueError) as error:
            raise type(error)(f"rng must be a seed that numpy.random.default_rng takes, got {rng!r}") from None
        self._index = index
        self._generators: dict[str, np.random.Generator] = {}

    def __getitem__(self, purpose: str) -> np.random.Generator:
        if purpose not in self._generators:
            seed: Any = _Seed((self.entropy, purpose, self._index))
            self._generators[purpose] = np.random.Generator(np.random.PCG64(seed))
        return self._generators[purpose]
