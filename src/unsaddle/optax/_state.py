"""The key and the format version that each state holds."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_FORMAT_VERSION = 1


def key_words(key: Any) -> Any:
    """Return the 32-bit words of any kind of key: the same for `n`, `key(n)` and `PRNGKey(n)`."""
    if isinstance(key, int | np.integer):
        if not 0 <= key < 2**64:
            raise ValueError(f"an integer key must be in [0, 2**64), got {key}")
        return np.array(divmod(int(key), 2**32), np.uint32)
    if hasattr(key, "dtype") and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    if not hasattr(key, "dtype") or not jnp.issubdtype(key.dtype, jnp.integer) or key.ndim > 1:
        raise TypeError(f"key must be an integer, one jax.random.key or one PRNGKey, got {key!r}")
    return key if key.ndim else jax.random.key_data(jax.random.key(key, impl="threefry2x32"))


def own_key(words: Any) -> jax.Array:
    """Hash the user's key, so that the noise never replays what they drew from it."""
    key = jax.random.key(0x756E7361, impl="threefry2x32")
    for word in words:
        key = jax.random.fold_in(key, word)
    return jax.random.key_data(key)


def current_version() -> jax.Array:
    """The version is the array's length as well as its value, since under `jit` only the length can be seen."""
    return jnp.full(_FORMAT_VERSION, _FORMAT_VERSION, jnp.int32)


def check_state(state: Any, remedy: str) -> None:
    """Refuse the state of another optimizer, or of a format that this release does not know."""
    if not hasattr(state, "version"):
        raise TypeError(f"state is a {type(state).__name__}, not the state of this optimizer: {remedy}")
    version = state.version
    found = np.size(version)
    if found == _FORMAT_VERSION and not isinstance(version, jax.core.Tracer):
        found = int(np.max(np.asarray(version)))
    if found != _FORMAT_VERSION:
        raise ValueError(
            f"this optimizer state has format version {found}, but this release of unsaddle reads only version "
            f"{_FORMAT_VERSION}: upgrade unsaddle"
        )
