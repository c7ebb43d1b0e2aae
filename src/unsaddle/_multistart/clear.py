"""Certifies, in one batch, the points whose dense Hessian leaves no doubt.

It can only say "minimum", and only where each test of the single-start verdict passes at the first try. Every other
point goes to that verdict.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._curvature import Setting
from .._curvature.dense import ROUNDINGS, TRUNCATION, balanced
from .._curvature.face import face_at
from .._curvature.hessian import DIFFERENCE_STEP
from .._curvature.model import (
    GAIN_MARGIN,
    NOISE_MARGIN,
    curvature_holds,
    is_negligible,
    may_level_off,
    newton_step,
    shortest_trial,
    slope_noise,
    trial_step,
    values_agree,
)
from .._curvature.probes import CLEAR_RISE
from .._curvature.scaling import UNIT_MISMATCH
from .._curvature.setting import CLOSE_STEP, HTOL, NEGLIGIBLE_STEP, STIFF
from .._curvature.spectrum import RESOLUTION
from .._curvature.tails import STRAIGHT
from .._methods.stopping import ALLOWED_GAIN
from .._objective import Array
from .rows import RowObjective, largest, places, take

# What makes a case clear, beyond the single-start verdict's own tests. A point that fails only costs such a verdict.
_CLEAR_CURVATURE = 10 * RESOLUTION  # times the Hessian's error, so that no sharper Hessian could change its sign
_LEAST_RATIO = 1e-10  # of the lowest to the highest eigenvalue in the user's units; below it the lowest is rounding
# The energy of a difference's step, as a share of the whole descent. A larger one may have passed over detail, as under
# an offset. From values alone its truncation would also shift the point.
_MOST_STEP_ENERGY, _MOST_STEP_ENERGY_FROM_VALUES = 0.05, 1e-5
_GUARD_GAP = 1e-4  # a bound this near a whole number, such as 1e-12, guards a singularity that differences would feel
_STALL_ROUNDINGS = 1e3  # of x: a Newton step within them is too short for a line search, which explains a stall
_LONGEST_TRIAL = 0.1  # of the variables' size; a model that holds only over a longer step says little of the point
_CORNER_MISMATCH = 0.02  # of the rise that the slope predicts: in a corner, no change of slope sets the tolerance


class Figures(NamedTuple):
    """The certificates' entries, one for each point. They mean something only where it is `certified`."""

    certified: Array
    grad_norm: Array
    lambda_min: Array
    lambda_max: Array
    lower_bound: Array


class ClearCases:
    """The verdict on `point`, where descents from `origin` have converged or, where `stalled`, can go no further."""

    def __init__(
        self, objective: RowObjective, setting: Setting, starts: Array, point: Any, origin: Any, stalled: Array
    ) -> None:
        self.objective, self.vectors = objective, objective.vectors
        self.domain, self.gtol = setting.domain, setting.gtol
        self.starts, self.point, self.origin, self.stalled = starts, point, origin, stalled
        self.signs = setting.signs()
        self.lengths, self.noise = objective.lengths(point.x), objective.noise(point.f)
        self.gradient = self.domain.tangent(point.x, point.g)
        self.grad_norm = largest(self.domain.residual(point.x, self.gradient))
        self.allowed_gain = ALLOWED_GAIN * (origin.f - point.f)
        objective.g_noise = 0.0
        if objective.differences:
            objective.g_noise = self.noise / (objective.batch.difference_share * self.lengths)
        self._survey()

    def figures(self) -> Figures:
        certified = self._curves_up() & self._is_stationary()
        # Curvature may hold on one side only, as that of y·|y| does at zero.
        for needed, side in ((True, 1.0), (self.dimension > 0, -1.0)):
            if (wanted := certified & needed).any():
                certified &= ~wanted | self._model_holds(wanted, side)
        certified &= self._rises_ahead(certified)
        lowest, highest = self._in_user_units(certified)
        certified &= lowest >= _LEAST_RATIO * highest
        bound = lowest * np.where(self.dimension > 0, 1 - np.maximum(self.resolution, TRUNCATION) / self.lowest, 1.0)
        return Figures(*(column[:, 0] for column in (certified, self.grad_norm, lowest, highest, bound)))

    def inverse(self, row: int) -> Array | None:
        """The inverse Hessian of one point, if nothing constrains it."""
        if self.dimension[row] < self.objective.size:
            return None
        basis = self.basis[row] * self.scale[row, :, None]
        return (basis / self.values[row]) @ basis.T

    def _by_differences(self, share: float) -> Array:
        x, _, g = self.point
        steps = (x + self.objective.inward(x, share * self.lengths)) - x
        raw = self.vectors.zeros((*x.shape, x.shape[1]))
        for index in np.flatnonzero(steps.any(0)):
            moved = x.copy(order="F")
            moved[:, index] += steps[:, index]
            beside = self.objective.at(self.objective.inside(moved), self.starts, values=False)
            raw[:, :, index] = (beside.g - g) / steps[:, index, None]
        return raw * steps.any(0)[:, None]

    def _hessians(self) -> tuple[Array, float]:
        """The Hessians, not made symmetric, and the share of their error that asymmetry does not show."""
        objective, (x, _, g) = self.objective, self.point
        # Differences need no further compilation, but in single precision they resolve little.
        raw = objective.hessians(x, self.starts) if objective.single else None
        unseen = ROUNDINGS * objective.precision * math.sqrt(objective.size)
        if raw is None:
            unseen = objective.batch.difference_share / 2 if objective.differences else math.sqrt(objective.precision)
            raw = self._by_differences(DIFFERENCE_STEP * unseen)
        if (bending := self.domain.bending(x, g)) is not None:
            np.einsum("bii->bi", raw)[:] += bending
        return raw, unseen

    def _survey(self) -> None:
        objective, size = self.objective, self.objective.size
        raw, unseen = self._hessians()
        self.finite = np.isfinite(raw).all((1, 2)).reshape(-1, 1)
        raw[~self.finite[:, 0]] = 0.0
        self.matrix, scale, error, _ = balanced(raw)
        # From values alone, their rounding spoils both halves of the matrix alike.
        rounding = largest(objective.g_noise * scale) * largest(scale / self.lengths) / (2 * DIFFERENCE_STEP * unseen)
        self.scale, self.error = scale, error[:, None] + unseen + rounding
        self.resolution = RESOLUTION * self.error
        self.step_energy = (DIFFERENCE_STEP * unseen * largest(self.lengths / scale)) ** 2
        self.face = face_at(objective, self.point, self.gradient, lambda: scale)
        self.movable = 1.0 if self.face.movable is None else self.face.movable
        restricted, self.dimension = self._restricted(self.matrix * scale[:, None] * scale[..., None], scale)
        values, basis = np.linalg.eigh(restricted)
        self.real = np.asfortranarray(np.arange(size) < self.dimension)
        self.values, self.basis = np.asfortranarray(values), np.asfortranarray(basis)
        self.lowest = self.values[:, :1]
        self.size = np.where(self.real, self.values, self.lowest).max(-1, keepdims=True)
        self.weak = self.values <= HTOL * self.size
        noises = self.vectors.norm(objective.g_noise * scale)
        self.slope_noise = slope_noise(
            objective.precision, self.size, self.vectors.norm(self.point.x / scale), noises, size
        )

    def _restricted(self, matrix: Array, scale: Array) -> tuple[Array, Array]:
        """The matrix on the directions that can move, and how many those are. The others get eigenvalues on top."""
        x, eye = self.point.x, np.eye(self.objective.size)
        project = self.domain.projector(x[:, None], scale[:, None], None)
        if project is not None:
            projector = project(eye + 0 * matrix)
            matrix = project(project(matrix).swapaxes(1, 2))
        elif self.face.movable is not None:
            movable = self.movable + 0 * x
            projector, matrix = movable[..., None] * eye, matrix * movable[..., None] * movable[:, None]
        else:
            return matrix, np.full((len(x), 1), len(eye))
        top = 2 * abs(np.einsum("bii->bi", matrix)).sum(-1)[:, None, None]
        dimension = np.einsum("bii->b", projector).round().astype(int)[:, None]
        return np.nan_to_num(matrix + np.where(top > 0, top, 1.0) * (eye - projector)), dimension

    def _slopes(self, gradient: Array) -> Array:
        return self.vectors.vecmat(self.scale * gradient * self.movable, self.basis) * self.real

    def _direction(self, coordinates: Array) -> Array:
        return self.scale * self.vectors.matvec(self.basis, coordinates * self.real) * self.movable

    def _curves_up(self) -> Array:
        """Positive definite far beyond the error, with no variable undecided on a bound or in odd units."""
        sizes = self.scale / self.lengths
        clear = self.finite & (self.lowest > _CLEAR_CURVATURE * self.error) & ~self.weak[:, :1]
        clear &= sizes.max(-1, keepdims=True) < UNIT_MISMATCH * sizes.min(-1, keepdims=True)
        from_values = self.objective.differences and not self.objective.single
        share = _MOST_STEP_ENERGY_FROM_VALUES if from_values else _MOST_STEP_ENERGY
        clear &= (self.step_energy < share * (self.origin.f - self.point.f)) | (self.dimension == 0)
        if self.objective.differences and self.face.movable is not None:
            beside_round = abs(self.point.x - self.point.x.round())
            clear &= ~((self.movable == 0) & (beside_round > 0) & (beside_round < _GUARD_GAP)).any(-1, keepdims=True)
        if self.face.inward is not None:
            clear &= ~self.face.inward.any(-1, keepdims=True)
        return clear & (self.face.gain <= self.noise)

    def _is_stationary(self) -> Array:
        slopes = self._slopes(self.gradient)
        self.newton, gain = newton_step(self.values, slopes, self.weak, self.resolution, self.slope_noise)
        self.gain = gain[:, None] + self.face.gain
        share = largest((self._direction(self.newton) + self.face.step) / self.lengths)
        if self.gtol is not None:
            return (self.grad_norm <= self.gtol) & (share <= CLOSE_STEP) & (self.lowest > STIFF * self.size)
        # A stall ends a run only where rounding explains it, in the value or in x.
        explained = ~self.stalled | (share < _STALL_ROUNDINGS * self.objective.precision)
        allowed = np.maximum(self.noise, self.allowed_gain * explained)
        return is_negligible(share, self.gain, self.grad_norm, self.noise) & (self.gain <= allowed)

    def _probe(self, step: Array, wanted: Array, *, gradients: bool) -> Any:
        """The points one `step` away, evaluated only where `wanted`."""
        x = np.asfortranarray(np.where(wanted, self.domain.project(self.point.x + step), np.nan))
        return self.objective.at(x, self.starts, gradients=gradients)

    def _model_holds(self, wanted: Array, side: float) -> Array:
        """One step past the Newton point checks the gradient, the Hessian, and that the curvature lasts."""
        objective, vectors, (x, f, _) = self.objective, self.vectors, self.point
        radii = self.lengths / self.scale
        smoothed = objective.batch.difference_share * largest(radii) if objective.differences else 0.0
        shortest = shortest_trial(vectors.median(radii), self.noise, self.slope_noise, self.size, smoothed)
        values = np.where(self.real, self.values, self.size)
        planned = side * trial_step(self.newton, values, shortest, self.slope_noise, self.signs) * self.real
        step, cornered = self._direction(planned), self.dimension == 0
        if cornered.any():  # only the slopes hold such a point, so a step inward checks them
            inward = np.sign(self.gradient) * abs(self.signs) * self.lengths
            step = np.where(cornered, objective.precision ** (1 / 3) * inward, step)
        near = largest(step / self.lengths) < _LONGEST_TRIAL
        trial = self._probe(objective.inward(x, step), wanted & near, gradients=True)
        step, gradient = trial.x - x, self.domain.tangent(trial.x, trial.g)
        taken, change = vectors.vecmat(step / self.scale, self.basis), self._slopes(gradient - self.gradient)
        holds = curvature_holds(self.values, planned, taken, change, self.slope_noise) | ~self.real
        first, last = vectors.dot(self.gradient, step), vectors.dot(gradient, step)
        from_gradient = NOISE_MARGIN * vectors.norm(objective.g_noise * step)
        noise = objective.noise(np.maximum(abs(f), abs(trial.f))) + from_gradient
        agree = values_agree(trial.f - f, first, last, noise + _CORNER_MISMATCH * first * cornered)
        return holds.all(-1, keepdims=True) & agree & (~cornered | (trial.f - f > noise))

    def _rises_ahead(self, wanted: Array) -> Array:
        """Slight curvature may be the tail of a slope that levels off. A clear rise further on rules that out."""
        (x, f, _), scale, rises = self.point, self.scale, wanted
        travel = x - self.origin.x
        for way in (travel, x, travel * (scale / scale.max(-1, keepdims=True)) ** 2):
            slight = may_level_off(
                self.lowest, self.vectors.dot(way / scale, way / scale), self.noise, self.allowed_gain
            )
            way = self.domain.feasible(x, way)
            doubtful = rises & slight & (self.dimension > 0) & (largest(way / self.lengths) > NEGLIGIBLE_STEP)
            doubtful &= largest(self.domain.project(x + way) - x - way) <= STRAIGHT * largest(way)
            if doubtful.any():
                rise = self._probe(way, doubtful, gradients=False).f - f
                rises = rises & (~doubtful | (rise > CLEAR_RISE * (self.noise + GAIN_MARGIN * self.gain)))
        return rises

    def _in_user_units(self, wanted: Array) -> tuple[Array, Array]:
        """The lowest and highest eigenvalues; infinite where no variable can move."""
        lowest, highest = np.full((2, len(wanted), 1), np.inf)
        rows = places(wanted & (self.dimension > 0))
        values = np.linalg.eigvalsh(take(self._restricted(self.matrix, 1 + 0 * self.scale)[0], rows))
        lowest[rows], highest[rows] = values[:, :1], np.take_along_axis(values, self.dimension[rows] - 1, -1)
        return lowest, highest
