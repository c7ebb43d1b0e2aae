"""Fields on a grid, each from a uniform state that is stationary but unstable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inputs import finite
from .._random import Streams
from ._problem import Array, Problem, check_sizes, from_fused


def phi4(shape: Sequence[int] = (16, 16), *, stiffness: float = 1.0) -> Problem:
    """The double-well field Σ ½·stiffness·(∇φ)² + ¼(φ² − 1)² on a grid that is held at 0 outside, from φ = 0.

    `shape` may have any number of axes. A stiffer field has wider domain walls, which slide more freely.
    """
    shape = tuple(shape)
    check_sizes(axes=len(shape), **{f"shape[{axis}]": side for axis, side in enumerate(shape)})
    linear = 2 * len(shape) * finite(stiffness, "stiffness") - 1

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        square = x * x
        gradient = (square + linear) * x
        coupled, grid = stiffness * x.reshape(shape), gradient.reshape(shape)
        for axis in range(len(shape)):
            target, source = grid.swapaxes(0, axis), coupled.swapaxes(0, axis)
            target[1:] -= source[:-1]
            target[:-1] -= source[1:]
        # x·gradient holds twice the quadratic terms and four times the quartic one.
        return 0.5 * (x @ gradient) + 0.25 * (x.size - square @ square), gradient

    return from_fused(f"phi⁴ {'×'.join(map(str, shape))}", value_and_grad, np.zeros(shape).ravel())


def buckling_beam(segments: int = 20, *, load: float = 3.0) -> Problem:
    """A column of unit length, clamped at its foot and pressed at its tip, from the straight position.

    x holds the angle of each segment. `load` is a multiple of the critical load: above 1 the straight column is a
    saddle. Refining the beam worsens the conditioning as ``segments**2``.
    """
    check_sizes(segments=segments)
    force = finite(load, "load") * segments * (2 * np.sin(np.pi / (4 * segments + 2))) ** 2

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        bend = x.copy()
        bend[1:] -= x[:-1]
        gradient = segments * bend - force * np.sin(x)
        gradient[:-1] -= segments * bend[1:]
        return 0.5 * segments * (bend @ bend) + force * np.cos(x).sum(), gradient

    return from_fused(f"buckling beam {segments}", value_and_grad, np.zeros(segments))


def xy_model(side: int = 8, *, frustration: float = 0.2, rng: Any = 0) -> Problem:
    """Planar spins on a periodic square lattice, −Σ Jᵢⱼ cos(θᵢ − θⱼ), from all spins aligned.

    A share `frustration` of the bonds, drawn at random, has J = −1, and the rest have J = 1.
    """
    check_sizes(2, side=side)
    if finite(frustration, "frustration") > 1:
        raise ValueError(f"frustration is a share of the bonds, so at most 1, got {frustration}")
    bonds = np.where(Streams(rng)["problem"].random((2, side, side)) < frustration, -1.0, 1.0)

    def value_and_grad(x: Array) -> tuple[Any, Array]:
        angles = x.reshape(side, side)
        value, gradient = 0.0, np.zeros((side, side))
        for axis, coupling in enumerate(bonds):
            twist = angles - np.roll(angles, 1, axis)
            torque = coupling * np.sin(twist)
            value -= np.vdot(coupling, np.cos(twist))
            gradient += torque - np.roll(torque, -1, axis)
        return value, gradient.ravel()

    return from_fused(f"XY model {side}×{side}", value_and_grad, np.zeros(side * side))
