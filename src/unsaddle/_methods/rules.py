"""Step rules that `minimize`, a batch of starts, torch and optax share.

They are pure and use operators only, so each argument may be a Python scalar, a NumPy array with a batch axis or a
traced JAX value. The caller owns the vectors: it draws noise and copies the anchor only on a kick.
"""

import math
from typing import Any, NamedTuple


class Thresholds(NamedTuple):
    """The thresholds of perturbed gradient descent."""

    g_thresh: Any  # a gradient norm up to this is small
    t_thresh: Any  # steps, at least 1, from a kick to its return test
    f_thresh: Any  # the gain that a kick must bring; minus infinity switches the return test off


def pgd_decision(
    grad_norm: Any, value: Any, anchor_value: Any, since_kick: Any, thresholds: Thresholds
) -> tuple[Any, Any]:
    """Return `(kick, stop)` for one step of Algorithm 2 in Jin, Ge, Netrapalli, Kakade and Jordan (2017).

    On `kick`, the iterate becomes the anchor and is perturbed; the step then uses the gradient at the perturbed point.
    On `stop`, the last kick gained too little and the anchor is the answer. The two never hold together.
    `since_kick` starts at `t_thresh + 1` and is advanced by `count_since_kick`. Before the first kick `anchor_value`
    may be anything.
    """
    kick = (grad_norm <= thresholds.g_thresh) & (since_kick > thresholds.t_thresh)
    stop = (since_kick == thresholds.t_thresh) & (value - anchor_value > -thresholds.f_thresh)
    return kick, stop


def count_since_kick(since_kick: Any, kick: Any, t_thresh: Any) -> Any:
    """Return `since_kick` for the next step. It stays at `t_thresh + 1`, so a fixed-width counter cannot overflow."""
    return (since_kick + (since_kick <= t_thresh)) * (1 - kick) + kick


# The stall test, for runs whose gradient never gets small because it is noisy. It watches the parameters, which have
# summed the gradients for free and mean the same under any optimizer, loss scale or weight decay. Each window of steps
# is split into a long leg and a last quarter. Steady descent goes 3 times as far in the long leg, a random walk √3.
_RANDOM_WALK = 2.4
_FADED = 0.1  # the share of its top speed below which any run has stalled
_CRAWL = 0.3  # the same for a run at a steady speed, like a symmetric network without noise
_KICK_SHARE = 0.25  # of a tensor's own motion in the last quarter
_MAX_PATIENCE = 64  # windows
_LEAST_HINT = 1e-3  # of the usual size; zero layers then get about 1e-6 per entry


class Readings(NamedTuple):
    """What is known at the end of a window. Each field has one entry per tensor; lengths are Euclidean norms."""

    entries: Any
    is_layer: Any  # from `is_layer`
    usual_size: Any  # from `usual_size`
    epsilon: Any  # of the float type, at most float32's
    size: Any
    spread: Any  # of a layer, the distance from its mean entry; else the size
    gradient: Any
    drift: Any  # distance covered in the long leg
    motion: Any  # distance covered in the last quarter


class Memory(NamedTuple):
    """What the stall test keeps between windows. It starts as zeros."""

    largest: Any  # per tensor: the largest spread so far
    steepest: Any  # per tensor: the largest gradient so far
    asleep: Any  # per tensor: it got a waking kick at the last review
    fastest: Any  # the longest distance that the run covered per quarter
    patience: Any  # stalled windows to sit out after the next kick
    wait: Any  # stalled windows still to sit out


def stall_schedule(step: Any, window: Any) -> tuple[Any, Any]:
    """Return whether step number `step`, counted from 1, ends a long leg, and whether it calls for `review`."""
    return step % window == window - window // 4, (step % window == 0) | (step == 1)


def is_layer(shape: tuple[int, ...]) -> bool:
    """Tell weights, which need unequal entries to learn, from biases and gains."""
    return len(shape) >= 2 and math.prod(shape) >= 2


def usual_size(shape: tuple[int, ...]) -> float:
    """Return the norm of a usual random start of this shape: for weights, a gain of about 1 in either layout."""
    entries = math.prod(shape)
    if not is_layer(shape):
        return 0.01 * math.sqrt(entries)
    return math.sqrt(min(max(shape), entries / max(shape)))


def review(now: Readings, memory: Memory, first: Any, radius: Any = None) -> tuple[Any, Memory]:
    """Return the length of each tensor's kick, 0 for none, and the next memory.

    A strict saddle amplifies any kick exponentially, so a stalled run gets one that is lost in its own motion, and ever
    more rarely while it stays stalled. Only tensors that are asleep get more. At the `first` step nothing has moved
    yet, and only a gradient of exactly zero is a stall. A given `radius` replaces the total length.
    """
    xp = now.size.__array_namespace__()
    drift, motion = xp.linalg.vector_norm(now.drift), xp.linalg.vector_norm(now.motion)
    fastest = xp.fmax(memory.fastest, xp.fmax(drift / 3, motion))
    # A run that gathers speed also covers much of its way in the last quarter, but it sets a record there.
    aimless = (drift <= _RANDOM_WALK * motion) & (motion <= memory.fastest)
    steady = abs(drift - 3 * motion) <= 0.1 * motion
    slow = motion <= xp.where(steady, _CRAWL, _FADED) * fastest
    stalled = xp.where(first, xp.all(now.gradient == 0), aimless | slow)
    due = stalled & (memory.wait == 0)

    largest = xp.fmax(memory.largest, now.spread)
    steepest = xp.maximum(memory.steepest, xp.where(xp.isfinite(now.gradient), now.gradient, 0))
    waking = _waking_kicks(now, memory, steepest, stalled) * xp.where(first, stalled, True)
    asleep = waking > 0
    # Shorter kicks are rounded away before they can grow; these change the loss by about its own rounding.
    shortest = xp.sqrt(now.epsilon) * now.size + now.epsilon * largest
    lengths = xp.maximum(due * xp.maximum(_KICK_SHARE * now.motion, shortest), waking)
    lengths = xp.where(xp.isfinite(lengths), lengths, 0)
    if radius is not None:
        lengths = (due | xp.any(asleep)) * radius * xp.sqrt(now.entries / xp.sum(now.entries))

    patience = xp.where(due, xp.minimum(2 * memory.patience + 1, _MAX_PATIENCE), memory.patience // (2 - stalled))
    wait = xp.where(due, memory.patience, xp.minimum(memory.wait - stalled, patience))
    return lengths, Memory(largest, steepest, asleep, fastest, patience, wait)


def _waking_kicks(now: Readings, memory: Memory, steepest: Any, stalled: Any) -> Any:
    """Size the kicks of tensors too small or too uniform to learn: a chain of them is a saddle that amplifies nothing.

    They are kicked ten times harder at each review, until they move by themselves or look like a random start.
    """
    xp = now.size.__array_namespace__()
    full = xp.maximum(now.usual_size, 2 * xp.sqrt(xp.maximum(now.size**2 - now.spread**2, 0)))  # to outweigh the mean
    blank = (memory.largest == 0) & (now.size == 0) & (now.gradient == 0)
    unmoved = memory.asleep & (now.drift + now.motion <= 0.1 * now.spread) & (now.spread <= 0.5 * full)
    # Of two tiny factors, the larger moves ever less as it is grown, so both stop when one has woken.
    unmoved &= xp.all(unmoved == memory.asleep) | (now.spread > 2e-3 * full)
    # Size times gradient is a change of the loss, so it compares tensors whatever their units.
    slopes = xp.stack([steepest, now.gradient]) / xp.sqrt(now.entries)
    unfelt = xp.all(full * slopes < 0.01 * xp.max(now.size * slopes, axis=1, keepdims=True), axis=0)
    uniform = (now.is_layer > 0) & (now.spread <= 1.1 * memory.largest) & (memory.largest <= 0.15 * now.usual_size)
    asleep = blank | unmoved | (stalled & unfelt & uniform)
    # A layer's gradient is a product of the other layers: start where that is a hundredth of the usual.
    layers = xp.sum(asleep * now.is_layer)
    share = xp.minimum(0.01 ** (1 / xp.maximum(layers - 1, 1)), 0.5)
    # Two zero factors amplify any kick, but diverge from one far beyond their natural size. The others hint at that.
    hint = xp.clip(xp.max(xp.where(asleep, 0, now.size / now.usual_size)), _LEAST_HINT, 1)
    share = xp.where((blank | unmoved) & (layers > 0) & (layers <= 2), share * hint, share)
    return asleep * xp.clip(10 * now.spread, share * full, full)


def check_stall_settings(window: Any, radius: Any) -> None:
    """Refuse settings that the stall test cannot use. Traced values cannot be checked and pass."""
    if isinstance(window, float) or (isinstance(window, int) and window < 8):
        raise ValueError(f"window must be a whole number of steps, at least 8, got {window!r}")
    if isinstance(radius, int | float) and not 0 < radius < math.inf:
        raise ValueError(f"radius must be a positive, finite distance or None, got {radius!r}")
