"""The curvature from a dense Hessian, resolved down to its noise."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from .._objective import Array, Vector, norm, ratio
from .hessian import Hessian
from .model import curvature_holds, newton_step, trial_step
from .setting import HTOL
from .spectrum import FEW_GENERIC, RESOLUTION, Newton, Spectrum, Trial

# An entry counts as this many times its error, so that scaling cannot blow a row of noise up to curvature.
_DISTRUST = 1e5
_MOST_SINGLE_PROBES = 12
_MUCH_SOFTER, _FAR_SOFTER = 8.0, 100.0
_OVERSHADOWING, _MOST_OVERSHADOWED = 300.0, 3
_UNFELT = 1e-18
# The margin of a bound from differences, for the truncation error of the diagonal, which nothing measures.
TRUNCATION = 1e-5
ROUNDINGS = 8  # the error of an exact Hessian's entry, in units of the precision


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    try:
        return np.linalg.eigh(matrix)
    except np.linalg.LinAlgError:  # divide and conquer fails on the odd matrix with many equal eigenvalues
        return scipy.linalg.eigh(matrix, driver="ev")


def equilibrate(matrix: Array, errors: Array) -> Array:
    """The scale of each variable that brings the largest entry of each row near one. A batch axis may lead."""
    sizes = abs(matrix) + _DISTRUST * errors
    diagonal = sizes.diagonal(0, -2, -1)
    full = np.count_nonzero(diagonal) == diagonal.size  # then no row is empty
    scale = (diagonal if full else np.where((diagonal > 0).all(-1, keepdims=True), diagonal, 1.0)) ** -0.5
    for _ in range(30):
        rows = (sizes * scale[..., None, :]).max(-1) * scale
        if not full:
            rows[empty := rows == 0] = 1.0
        uneven = abs(rows - 1.25) > 0.75
        if not np.count_nonzero(uneven):
            break
        scale = np.where(uneven.any(-1, keepdims=True), scale / np.sqrt(rows), scale)
    if not full and empty.any():  # a variable without curvature gets the scale of the softest one that has some
        softest = np.where(empty, 0.0, scale).max(-1, keepdims=True)
        scale = np.where(empty & (softest > 0), softest, scale)
    return scale


def balanced(raw: Array, noise: Any = 0.0) -> tuple[Array, Array, Any, Any]:
    """The symmetric part of `raw`, the scale that makes its largest entry one, the error that its asymmetry shows in
    that scale, and whether some row is noisy. A batch axis may lead. Errors below the known `noise` of each entry are
    chance, and do not sway the scale.
    """
    matrix = (raw + raw.swapaxes(-1, -2)) / 2
    errors = abs(raw - matrix)
    scale = equilibrate(matrix, np.maximum(errors, noise))
    rows = (abs(matrix) * scale[..., None, :]).max(-1) * scale
    errors = errors * scale[..., None, :] * scale[..., None]
    row_errors, peak = np.sqrt((errors * errors).sum(-1)), rows.max(-1, keepdims=True)
    peak[peak == 0] = 1.0
    return matrix, scale / np.sqrt(peak), 2 * row_errors.max(-1) / peak[..., 0], (row_errors > 1e-3 * rows).any(-1)


class DenseHessian:
    """The symmetric block of the variables `indices`, its scale, and the error of the scaled block."""

    def __init__(self, hessian: Hessian, indices: Array) -> None:
        self.hessian, self.indices = hessian, indices
        raw = hessian.matrix(indices)
        noise: Any = hessian.entry_noise(indices) if hessian.noisy else 0.0
        if not hessian.exact and hessian.own_errors is not None:
            noise = np.diag(hessian.objective.vectors.host(hessian.own_errors)[indices])
        self.finite = np.count_nonzero(np.isfinite(raw + noise)) == raw.size
        if not self.finite:
            raw, noise = np.zeros_like(raw), 0.0
        objective, f = hessian.objective, hessian.point.f
        lengths = objective.vectors.host(hessian.lengths)[indices]
        if (energy := min(abs(f), objective.first_value - f)) > 0:
            # Curvature that no step of any sensible length would feel is a plateau's, and must not be scaled up.
            raw[abs(raw) * lengths * lengths[:, None] < _UNFELT * energy] = 0.0
        self.matrix, scale, asymmetry, self.has_noisy_row = balanced(raw, noise)
        self._cap: Any = math.inf
        if len(idle := self._idle_variables(scale, lengths)):
            self._cap = np.full(len(indices), math.inf)
            self._cap[idle] = lengths[idle] * np.delete(scale / lengths, idle).max()
            scale = np.minimum(scale, self._cap)
        # Asymmetry shows nothing of the diagonal's error.
        unseen = ROUNDINGS * objective.precision * math.sqrt(len(indices))
        if not hessian.exact:
            measured = hessian.noisy and hessian.relative_error > 0
            unseen = hessian.relative_error if measured else math.sqrt(objective.precision)
            if hessian.own_errors is not None and self.finite:
                unseen += float((np.diagonal(noise) * scale**2).max())
        self.error = float(asymmetry) + unseen * bool(np.count_nonzero(self.matrix))
        self.host_scale = scale
        if len(indices) < objective.size:
            self.host_scale = np.full(objective.size, scale.max())
            self.host_scale[indices] = scale
        self.scale = hessian.objective.vectors.array(self.host_scale)

    def _idle_variables(self, scale: Array, lengths: Array) -> list[int]:
        """The places of variables whose slight curvature does not last, as that of a weight between equal parts.

        Scaled by it they would dominate every direction. A variable in tiny units is as soft, but its slope goes on
        growing over a long step.
        """
        if ratio(scale) < _FAR_SOFTER:
            return []
        f = self.hessian.point.f
        energy, softness = max(abs(f), self.hessian.objective.first_value - f), scale / lengths
        slight = (softness > _FAR_SOFTER * softness.min()) & (softness**2 * energy > 1e5)
        places = np.flatnonzero(slight).tolist()
        return [place for place in places if self._slope_fades(place, scale[place], lengths[place], energy)]

    def _slope_fades(self, place: int, scale: float, size: float, energy: float) -> bool:
        objective, (x, _, g) = self.hessian.objective, self.hessian.point
        index, curvature = self.indices[place], abs(self.matrix[place, place])
        unit = objective.vectors.array(np.arange(objective.size) == index) * math.copysign(size, x[index])
        # An angle's slope swings about, and only a second, longer step shows that it does not grow.
        for distance in (8.0, min(1e5, 0.1 * (scale / size) * math.sqrt(energy))):
            step = objective.inward(x, distance * unit)
            change, length = abs(float(objective.gradient(x + step)[index] - g[index])), abs(float(step[index]))
            if change < max(0.03 / scale**2, 0.3 * curvature) * length:
                return True
            if abs(change - curvature * length) < 0.01 * change:
                break
        return False

    def face_value_scale(self) -> Vector:
        """The scale without distrust, under which a noisy row does not look stiff."""
        full = self.host_scale.copy()
        full[self.indices] = np.minimum(equilibrate(self.matrix, 0 * self.matrix), self._cap)
        return self.hessian.objective.vectors.array(full)

    def slope_scale(self) -> Vector:
        """The scale in which a slope on a bound is judged. Differences across a very narrow box are mostly noise, and
        distrust of them must not make a clear slope look like none.
        """
        objective = self.hessian.objective
        if objective.limits is None:
            return self.scale
        lower, upper = objective.limits
        narrow = (lower < upper) & (upper - lower < 1e-3 * self.hessian.lengths)
        return objective.vectors.xp.where(narrow, self.face_value_scale(), self.scale) if narrow.any() else self.scale

    def spectrum(self, movable: Vector | None) -> DenseSpectrum:
        return DenseSpectrum(self, movable)


class DenseSpectrum(Spectrum):
    def __init__(self, dense: DenseHessian, movable: Vector | None) -> None:
        super().__init__(dense.hessian, movable)
        self._dense, self.scale, self.error, self.finite = dense, dense.scale, dense.error, dense.finite
        self.indices, self.matrix = dense.indices, dense.matrix
        if movable is not None:
            kept = self.vectors.host(movable)[dense.indices] > 0
            self.indices, self.matrix = dense.indices[kept], dense.matrix[np.ix_(kept, kept)]
        self._scale = dense.host_scale[self.indices]
        scaled = self.matrix * self._scale * self._scale[:, None]
        if not math.isfinite(scaled.sum()):  # entries near the end of the float range
            scaled, self.finite = np.zeros_like(scaled), False
        self._tangents = self._tangent_basis(self.scale)
        if self._tangents is None:
            self.values, self.basis = _eigenpairs(scaled)
        else:
            self.values, rotation = _eigenpairs(self._tangents.T @ scaled @ self._tangents)
            self.basis = self._tangents @ rotation
        self.dimension = len(self.values)
        self.lowest = float(self.values[0]) if self.dimension else math.inf
        self.size = max(-self.lowest, float(self.values[-1])) if self.dimension else 0.0
        self.resolution = RESOLUTION * self.error
        # Random errors mostly cancel along one direction, so under noise fainter curvature is worth a witness.
        self._least_negative = -self.error / 4 if self.hessian.noisy else -self.resolution
        self.flat = self.weak = self.values <= max(HTOL * self.size, self.resolution)

    def _tangent_basis(self, scale: Vector) -> Array | None:
        project = self.setting.domain.projector(self.point.x, scale, self.movable)
        if project is None or not len(self.indices):
            return None
        rows = [self._take(project(self._put(unit))) for unit in np.eye(len(self.indices))]
        values, basis = _eigenpairs(np.array(rows))
        return basis[:, values > 0.5]

    def _take(self, v: Vector) -> Array:
        host = self.vectors.host(v)
        return host if len(self.indices) == len(host) else host[self.indices]

    def _put(self, entries: Array) -> Vector:
        if len(entries) < self.objective.size:
            full = np.zeros(self.objective.size)
            full[self.indices] = entries
            entries = full
        return self.vectors.array(entries)

    def _direction(self, coordinates: Array) -> Vector:
        return self._put(self._scale * (self.basis @ coordinates))

    def _slopes(self, gradient: Vector) -> Array:
        return (self._scale * self._take(gradient)) @ self.basis

    def _coordinates(self, step: Vector) -> Array:
        return (self._take(step) / self._scale) @ self.basis

    def _unit(self, coordinates: Array) -> tuple[Vector, float]:
        direction = self._direction(coordinates)
        length = norm(direction)
        return direction / length, float(self.values @ coordinates**2) / length**2

    @property
    def negative(self) -> bool:
        return self.lowest < self._least_negative

    @property
    def has_flat(self) -> bool:
        return bool(np.count_nonzero(self.flat))

    @property
    def all_flat(self) -> bool:
        return np.count_nonzero(self.flat) == self.dimension

    @property
    def blurred(self) -> bool:
        return super().blurred or (self._dense.has_noisy_row and self.has_flat)

    @property
    def own_scale(self) -> Vector:
        scale = self._dense.host_scale.copy()
        scale[self.indices] = np.maximum(self._scale, (abs(self.matrix.diagonal()) + 1e-300) ** -0.5)
        return self.vectors.array(scale)

    def lowest_direction(self) -> tuple[Vector, float]:
        first = 0 if self.negative or not self.has_flat else int(self.flat.argmax())
        return self._unit(1.0 * (np.arange(self.dimension) == first))

    def escape_direction(self) -> tuple[Vector, float]:
        # A mixture of the negative directions breaks every symmetry at once; the lowest alone often leads to
        # the next saddle.
        weights = np.maximum(self.values / self.lowest, 0.0) * (self.values < self._least_negative)
        return self._unit(weights * self.vectors.host(self.setting.signs())[: self.dimension])

    def row_sizes(self) -> Vector:
        return self._put(abs(self.matrix) @ self._take(self.hessian.lengths))

    def flat_directions(self) -> Iterator[Vector]:
        rng, places = self.setting.streams["probes"], np.flatnonzero(self.flat)
        mixtures = 1 if len(places) == 1 else 1 + min(2 * len(places), _MOST_SINGLE_PROBES)
        for count in range(1, 1 + mixtures):
            yield self._direction(self.flat * rng.standard_normal(self.dimension))
            if count == FEW_GENERIC:
                for place in places[:_MOST_SINGLE_PROBES]:
                    yield self._direction(1.0 * (np.arange(self.dimension) == place))

    def overshadowed(self) -> list[Vector]:
        lengths = self._take(self.hessian.lengths)
        reaches = self._scale / lengths
        kept = reaches < _OVERSHADOWING * reaches.min(initial=math.inf)
        if kept.all() or self._tangents is not None:
            return []
        scale = self._scale * kept
        values, basis = _eigenpairs((self.matrix * scale * scale[:, None])[np.ix_(kept, kept)])
        weak = basis.T[values <= max(HTOL * abs(values).max(), self.resolution)][:_MOST_OVERSHADOWED]
        rows = np.zeros((len(weak), len(kept)))
        rows[:, kept] = weak
        return [self._put(scale * row) for row in rows]

    def flat_part(self, direction: Vector, valley: Vector | None) -> Vector:
        return self._direction(self.flat * self._coordinates(direction))

    def apply(self, v: Vector) -> Vector:
        return self._put(self.basis @ (self.values * (self._take(v) @ self.basis)))

    def _sizes(self, floor: float) -> Array:
        return np.maximum(abs(self.values), max(floor, self.resolution) or 1.0)

    def solve(self, v: Vector) -> Vector:
        return self._put(self.basis @ (self._take(v) @ self.basis / self._sizes(0.0)))

    def newton(self, estimate: Newton | None) -> Newton:
        slopes = self._slopes(self.residual)
        weak = abs(self.values) <= HTOL * self.size
        step, gain = newton_step(self.values, slopes, weak, self.resolution, self.slope_noise())
        return Newton(self._direction(step), float(gain))

    def confirm(self) -> bool:
        hessian = self.hessian
        if not hessian.exact or hessian.checked or not self.dimension:
            return True
        probe = self._scale * self._take(self.setting.signs())
        product = self.matrix @ probe
        mismatch = self._take(hessian.error(self._put(probe), self._put(product)))
        return hessian.accepts_exact(norm(self._scale * mismatch), norm(self._scale * product))

    def try_model(self, newton: Vector) -> Trial:
        if self.all_flat and not self.lowest > self.resolution:
            return Trial(True, True)
        target, shortest, noise = self._coordinates(newton), self.shortest_trial(), self.slope_noise()
        if self.lowest > self.resolution and target.any():  # by-product or not, each weak step must be passed too
            target = np.where(self.weak, -self._slopes(self.residual) / self.values, target)
        signs = self.vectors.host(self.setting.signs())[: self.dimension]
        extents = abs(self.basis.T * (self._scale / self._take(self.hessian.lengths))).max(-1)

        def attempt(tried: Array, side: Any = 1.0) -> tuple[Array, bool]:
            planned = side * tried * trial_step(target * tried, self.values, shortest, noise, signs)
            near = abs(planned) * extents < 10  # curvature that shows only further out is no curvature
            step, change, agree = self.take(self._direction(planned * near))
            holds = curvature_holds(self.values, planned, self._coordinates(step), self._slopes(change), noise)
            return ~tried | (holds & near), agree

        if self.lowest > self.resolution:
            holds, agree = attempt(np.ones(self.dimension, bool))
            if holds.all() and self.lowest < 0.01 * self.size:
                # Soft curvature may hold by chance: a step off a curved valley's floor lends some. So try it alone.
                softest = self.values == self.lowest
                holds = ~softest | attempt(np.ones(self.dimension, bool), -2.0 * softest)[0]
            if holds.all() and not self._take(self.residual).all():  # exactly on a seam, each side has its own
                holds = attempt(np.ones(self.dimension, bool), -1.0)[0]
            if holds.all() or not self.weak.any():
                self.flat = ~holds
                return Trial(bool(holds.all()), agree, self._try_variables(2 * shortest) if holds.all() else None)
        holds, agree = attempt(~self.weak)
        self.flat = self.weak | ~holds
        return Trial(bool(holds.all()), agree)

    def _try_variables(self, amplitude: float) -> Vector | None:
        """Where eigenvalues are alike their directions mix, and a trial along them may hardly move some variable."""
        if ratio(self._scale) < _MUCH_SOFTER:
            return None
        step = self._direction(self._take(amplitude * self.setting.signs()) @ self.basis)
        step, change, _ = self.take(step)
        expected = self.apply(step / self.scale)
        return self.missed_rows(step, self._put(self.basis @ self._slopes(change)) - expected, expected, amplitude)

    def slopes_along_flat(self) -> bool:
        slopes = self._slopes(self.residual)
        step = np.where(self.flat, 0.0, slopes / self.values)
        share = float(abs(self._direction(step) / self.hessian.lengths).max())
        explained = self.error * norm(step) + share * norm(slopes) + self.slope_noise()
        return not self.all_flat and norm(slopes * self.flat) > 10 * explained

    def curves_up(self) -> bool:
        return bool((self.values > max(HTOL * self.size, self.resolution)).any())

    def unsettled_near_maximum(self) -> list[Vector]:
        unsettled = self.values >= -max(HTOL * self.size, self.resolution)
        draws = self.setting.streams["probes"].standard_normal((min(4 * int(unsettled.sum()) ** 2, 48), self.dimension))
        return [self._direction(unsettled * draw) for draw in draws]

    @cached_property
    def _in_user_units(self) -> tuple[float, float, float]:
        """The lowest and highest eigenvalue, and a bound below the lowest."""
        if not self.dimension:
            return math.inf, math.inf, math.inf
        tangents = None if self._tangents is None else self._tangent_basis(1.0)
        values = np.linalg.eigvalsh(self.matrix if tangents is None else tangents.T @ self.matrix @ tangents)
        lowest, highest = float(values[0]), float(values[-1])
        error = self.resolution if self.hessian.exact else max(self.resolution, TRUNCATION)
        if self.lowest > self.resolution and lowest < 1e-8 * highest:  # lost in rounding, but not in the inverse
            lowest = 1 / float(np.linalg.eigvalsh(self._inverse(self.values))[-1])
        if self.lowest > error:
            return lowest, highest, lowest * (1 - error / self.lowest)
        margin = float(error / self._scale.min() ** 2)
        if self.negative and lowest > -1e-12 * highest:
            lowest = self.lowest_direction()[1]
        return lowest, highest, lowest - margin

    def within_tolerance(self) -> bool:
        lowest, highest, _ = self._in_user_units
        if self.setting.htol is None and not self.negative:
            # Lost in the error, which may excuse a Hessian that vanishes, but not a good part of one that does not.
            return self.all_flat or lowest >= -max(self.tolerance, 0.05) * highest
        return lowest >= -self.tolerance * max(-lowest, highest)

    def _inverse(self, sizes: Array) -> Array:
        basis = self.basis * self._scale[:, None]
        return (basis / sizes) @ basis.T

    def seed(self, floor: float = 0.0) -> tuple[Vector, float]:
        size = self.objective.size
        if len(self.indices) == size:
            return self._inverse(self._sizes(floor)), 1.0
        if size > 4 * len(self._dense.indices) + 100:
            return self.scale**2, 1.0
        seed = np.diag(self._dense.host_scale**2)
        seed[np.ix_(self.indices, self.indices)] = self._inverse(self._sizes(floor))
        return seed, 1.0

    def figures(self) -> dict[str, Any]:
        lowest, highest, bound = self._in_user_units
        if self.objective.differences and self.has_flat:  # long differences take a quartic wall for curvature
            bound = min(bound, -self.tolerance * highest)
        index = int((self.values < -self.resolution).sum())
        return {"lambda_min": lowest, "lambda_max": highest, "lower_bound": bound, "index": index}

    def inverse(self) -> Array | None:
        return self._inverse(self.values) if self.dimension == self.objective.size else None
