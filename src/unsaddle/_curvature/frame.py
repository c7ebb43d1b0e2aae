"""Coordinates in which Lanczos has less to do. A change of coordinates keeps the signs of the eigenvalues."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._descent import InverseHessian
from .._objective import Array, Operator, Vector

# Stretching a nearly flat direction further would magnify the error of the products with it.
_LONGEST_STRETCH = 30.0
# A long axis costs time in every product, and one that is stretched less than this saves none of them.
_SLIGHT_STRETCH, _EVERY_AXIS_UP_TO = 1.6, 400


class Frame(NamedTuple):
    """x = scale · R v, where R stretches the orthonormal rows of `axes` and leaves the rest alone."""

    scale: Vector = 1.0
    axes: Array | None = None
    stretches: Array = np.ones(1)  # rising
    final: bool = False  # no other scale is to be sought

    @property
    def is_plain(self) -> bool:
        return self.axes is None and isinstance(self.scale, float)


class Chart:
    """A frame on the directions that can move: those in the mask `movable` that `project` keeps."""

    def __init__(self, frame: Frame, movable: Vector | None, project: Operator | None) -> None:
        self.frame, self.project, self._movable = frame, project, movable
        self._growth: Vector = None if frame.axes is None else (frame.stretches - 1)[:, None] * frame.axes

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """Bounds on the squared length of a unit vector of these coordinates, in the user's."""
        scale, _, stretches, _ = self.frame
        low, high = (scale, scale) if isinstance(scale, float) else (float(scale.min()), float(scale.max()))
        return (low * min(1.0, stretches.item(0))) ** 2, (high * max(1.0, stretches.item(-1))) ** 2

    def restricted(self, v: Vector) -> Vector:
        v = v if self._movable is None else v * self._movable
        return self.project(v) if self.project else v

    def stretched(self, v: Vector) -> Vector:
        axes = self.frame.axes
        return v if axes is None else self.restricted(v + axes.dot(v).dot(self._growth))

    def scaled(self, v: Vector) -> Vector:
        return v if isinstance(self.frame.scale, float) else self.frame.scale * v

    def direction(self, v: Vector) -> Vector:
        """A vector of these coordinates, in the user's."""
        return self.scaled(self.stretched(v))

    def slopes(self, gradient: Vector) -> Vector:
        """A gradient of the user's coordinates, in these."""
        return self.stretched(self.restricted(self.scaled(gradient)))


def frame_of(metric: InverseHessian) -> Frame:
    """The square root of what a descent has learnt of the inverse Hessian, on the span of its last steps."""
    if metric.is_dense:
        return Frame()
    scale = 1.0 if metric.seed is None else metric.seed**0.5
    steps = metric.steps[: metric.count]
    count, size = steps.shape
    # A short descent has learnt little, and shows that the spectrum is easy as it is.
    if not isinstance(steps, np.ndarray) or count < 16 or metric.count < min(size / 3, 128):
        return Frame(scale)
    basis = np.eye(size) if count >= size else np.linalg.qr((np.asarray(steps, float) / scale).T)[0].T
    values, rotation = np.linalg.eigh(np.nan_to_num(metric.on(basis / scale), posinf=0.0, neginf=0.0))
    if not values[0] > 0:
        return Frame(scale)
    stretches = np.minimum(values**0.5, _LONGEST_STRETCH)
    kept = (abs(np.log(stretches)) > np.log(_SLIGHT_STRETCH)) | (size <= _EVERY_AXIS_UP_TO)
    return Frame(scale, rotation.T[kept] @ basis, stretches[kept]) if kept.any() else Frame(scale)
