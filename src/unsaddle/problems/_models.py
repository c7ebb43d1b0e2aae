"""Statistical models whose parts are interchangeable, and so stay equal when they start equal."""

from typing import Any

import numpy as np

from .._inputs import finite
from .._random import Streams
from ._problem import Array, Problem, check_sizes, from_fused


def gaussian_mixture(components: int = 2, d: int = 1, *, samples: int = 500, rng: Any = 0) -> Problem:
    """The mean negative log-likelihood of a mixture of unit Gaussians with equal weights, from means that are all 0.

    x holds the components × d means. `constants` holds the ``data`` and the ``means`` that it was drawn from.
    """
    check_sizes(components=components, d=d, samples=samples)
    random = Streams(rng)["problem"]
    planted = random.standard_normal((components, d))
    planted[:, 0] += 4 * np.arange(components)
    data = planted[np.arange(samples) % components] + random.standard_normal((samples, d))
    constant = 0.5 * np.vdot(data, data) / samples + 0.5 * d * np.log(2 * np.pi) + np.log(components)

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        means = x.reshape(components, d)
        scores = means @ data.T - 0.5 * (means * means).sum(axis=1, keepdims=True)
        top = scores.max(axis=0)
        shares = np.exp(scores - top)
        total = shares.sum(axis=0)
        shares /= total
        gradient = shares.sum(axis=1, keepdims=True) * means - shares @ data
        return constant - (top + np.log(total)).sum() / samples, gradient.ravel() / samples

    return from_fused(
        f"Gaussian mixture {components}×{d}",
        value_and_grad,
        np.zeros(components * d),
        constants={"data": data, "means": planted},
    )


def _two_layers(name: str, inputs: Array, targets: Array, hidden: int, decay: float, weight: float) -> Problem:
    """Least squares for a tanh layer and a linear one. x holds each layer's weights, then its biases."""
    decay = finite(decay, "decay")
    (samples, width), outputs = inputs.shape, targets.shape[1]
    padded = np.column_stack([inputs, np.ones(samples)])
    first_size = (width + 1) * hidden

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        first, second = x[:first_size].reshape(-1, hidden), x[first_size:].reshape(-1, outputs)
        active = np.tanh(padded @ first)
        residual = active @ second[:-1] + second[-1] - targets
        back = (residual @ second[:-1].T) * (1 - active * active)
        gradient = np.concatenate([padded.T @ back, active.T @ residual, residual.sum(axis=0)], axis=None)
        return 0.5 * (np.vdot(residual, residual) / samples + decay * (x @ x)), gradient / samples + decay * x

    return from_fused(name, value_and_grad, np.full(first_size + (hidden + 1) * outputs, float(weight)))


def tanh_network(
    inputs: int = 4,
    hidden: int = 6,
    outputs: int = 2,
    *,
    samples: int = 200,
    decay: float = 1e-3,
    weight: float = 0.0,
    rng: Any = 0,
) -> Problem:
    """Fit a network with one tanh layer to the noisy outputs of a random one, by least squares with weight decay.

    Every parameter starts at `weight`. At 0 only the output biases have a gradient; at any other value the hidden units
    learn, but stay copies of one another.
    """
    check_sizes(inputs=inputs, hidden=hidden, outputs=outputs, samples=samples)
    random = Streams(rng)["problem"]
    data = random.standard_normal((samples, inputs))
    features = np.tanh(data @ random.standard_normal((inputs, hidden)) * (1.5 / np.sqrt(inputs)))
    targets = features @ random.standard_normal((hidden, outputs)) / np.sqrt(hidden)
    targets += 0.05 * random.standard_normal(targets.shape)
    return _two_layers(f"tanh network {inputs}-{hidden}-{outputs}", data, targets, hidden, decay, weight)


def autoencoder(width: int = 16, hidden: int = 3, *, samples: int = 200, decay: float = 1e-2, rng: Any = 0) -> Problem:
    """Reproduce data with a decaying spectrum through `hidden` tanh units, with weight decay, from zero weights."""
    check_sizes(width=width, hidden=hidden, samples=samples)
    random = Streams(rng)["problem"]
    rotation = np.linalg.qr(random.standard_normal((width, width))).Q
    data = (random.standard_normal((samples, width)) / np.arange(1, width + 1) ** 0.5) @ rotation
    return _two_layers(f"autoencoder {width}-{hidden}-{width}", data, data, hidden, decay, 0.0)
