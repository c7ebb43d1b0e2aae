"""The inverse Hessian at a minimum, and which of its directions are truly flat.

Where every direction clearly curves up, a cheap matrix will do if it passes a check. Otherwise the Hessian is measured
to as many digits as can be had.

A tiny eigenvalue may belong to a badly conditioned fit or to a flat direction. It is real if it stands clear of its
own error, and if it stays the same while Newton steps take away what is left of the gradient.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, qr, solve_triangular

from .._objective import Array, Point
from .dense import DenseSpectrum
from .hessian import Hessian, Scheme
from .second_differences import cross_bends
from .setting import HTOL

_LEVELS, _RATIO, _ORDER = 16, 2.5, 4  # of the extrapolation
_ENOUGH = 1e-9
_UNRESOLVED_SHARE = 0.05  # of a variance
_NEWTON_STEPS = 6
# A cheap matrix must predict this many random products to this share of each direction's own curvature.
_CHECKS, _CHECK_TOLERANCE = 2, 1e-6
_FEW = 12  # from values alone, the check of so few variables costs as much as it saves
_BALANCED_LEVEL = 4  # the steps of this level leave about as much rounding as truncation
# Shares of the variables' size.
_LONGEST_DIFFERENCE, _LONGEST_NEWTON, _LONGEST_DOUBT, _CHECK_STEP = 0.05, 1e-2, 1e-4, 1e-3


class Measured(NamedTuple):
    value: Array
    error: Array


class Modes(NamedTuple):
    """Directions, as rows, that make a matrix diagonal; their curvatures; and the errors of that diagonal form."""

    rows: Array
    curvatures: Array
    errors: Array

    @property
    def flat(self) -> Array:
        return abs(self.curvatures) <= 3 * self.errors.diagonal()

    def spread(self, errors: Array) -> Array:
        """Independent `errors` of the matrix's entries, as errors of the diagonal form."""
        return np.sqrt(self.rows**2 @ errors**2 @ self.rows.T**2)


def _modes(matrix: Measured) -> Modes:
    # In this scale the soft directions are resolved to their own errors, not to those of the stiff ones.
    sizes = abs(matrix.value.diagonal()) + matrix.error.diagonal()
    scale = np.where(sizes > 0, sizes, 1.0) ** -0.5
    curvatures, vectors = np.linalg.eigh(matrix.value * scale * scale[:, None])
    modes = Modes(vectors.T * scale, curvatures, matrix.error)
    return modes._replace(errors=modes.spread(matrix.error) + 1e-15 * abs(curvatures).max())


class Information:
    """Measures along the eigenvectors of a dense `spectrum`, so that each gets a step that suits its curvature."""

    def __init__(self, spectrum: DenseSpectrum) -> None:
        self.spectrum, self.setting, self.objective = spectrum, spectrum.setting, spectrum.objective
        self.vectors = vectors = spectrum.vectors
        self.scale = vectors.host(spectrum.scale)
        self.axes = np.zeros((spectrum.dimension, self.objective.size))
        self.axes[:, spectrum.indices] = spectrum.basis.T * self.scale[spectrum.indices]
        self.lengths = vectors.host(spectrum.hessian.lengths)

    def invert(self, degenerate: bool) -> tuple[Array, Array]:
        """The inverse Hessian, and the mask of the variables for which it is void since a flat direction moves them."""
        spectrum = self.spectrum
        weak = degenerate or spectrum.lowest <= HTOL * spectrum.size
        if not weak and spectrum.lowest > 4 * spectrum.resolution and (rows := self._cheap_root()) is not None:
            return rows.T @ rows, np.zeros(self.objective.size, bool)
        matrix, modes = self._settle(_NEWTON_STEPS if weak else 0)
        flat = modes.flat
        if (modes.curvatures[~flat] < 0).any():
            raise ValueError("no covariance: x has slight negative curvature, so it is a saddle or beside one")
        # A variable's part in a flat direction must be larger than errors could have mixed into it.
        parts = abs(modes.rows @ self.axes / self.scale)
        mixed = (modes.errors[np.ix_(flat, ~flat)] / modes.curvatures[~flat]) @ parts[~flat]
        peaks = parts[flat].max(-1, keepdims=True)
        void = (parts[flat] > np.clip(10 * mixed, 1e-6 * peaks, 0.01 * peaks)).any(0)
        # Even at the most curvature that its error allows, a flat direction adds this to each variance.
        clear = (parts[flat] - 3 * mixed).clip(min=0) * self.scale
        unresolved = (1 / (abs(modes.curvatures) + 3 * modes.errors.diagonal()))[flat] @ clear**2
        # Holding one axis still for each flat direction leaves the other variables' covariance as it is.
        kept = qr(modes.rows[flat], mode="r", pivoting=True)[1][flat.sum() :] if flat.any() else np.arange(len(flat))
        if not len(kept):
            return np.zeros((len(void), len(void))), void
        if flat.any():
            modes = _modes(Measured(*(part[np.ix_(kept, kept)] for part in matrix)))
        rows = modes.rows @ self.axes[kept] / np.sqrt(modes.curvatures)[:, None]
        return rows.T @ rows, void | (unresolved > _UNRESOLVED_SHARE * (rows * rows).sum(0))

    def _cheap_root(self) -> Array | None:
        """A square root of the inverse: from the verdict's matrix, or else from one round of differences.

        None if neither passes the check, or it is not worth making.
        """
        spectrum, point, roots = self.spectrum, self.spectrum.point, np.sqrt(self.spectrum.values)
        rows = self.axes / roots[:, None]  # along these the Hessian should be the identity
        if spectrum.hessian.exact:
            return rows
        if self.objective.differences and len(rows) <= _FEW:
            return None
        signs = np.array([self.vectors.host(self.setting.signs())[: len(rows)] for _ in range(_CHECKS)])
        products = np.array([rows @ self._product(direction) for direction in signs @ rows])
        if abs(products - signs).max() <= _CHECK_TOLERANCE:
            return rows
        raw = self._quotients(point, self._first_steps(point) / _RATIO**_BALANCED_LEVEL).value[: len(rows)]
        matrix = (raw + raw.T) / (2 * np.outer(roots, roots))
        # Only beside the identity is the tolerance a share of the curvature, and the matrix surely definite.
        if (
            abs(products - signs @ matrix).max() <= _CHECK_TOLERANCE
            and np.linalg.norm(matrix - np.eye(len(rows))) < 0.5
        ):
            return solve_triangular(cholesky(matrix, lower=True), rows, lower=True)
        return None

    def _product(self, direction: Array) -> Array:
        """The Hessian times `direction`, from differences of fourth order whose steps no matrix has used."""
        hessian = Hessian(self.setting, self.spectrum.point, Scheme(exact=False, share=_CHECK_STEP))
        u = self.vectors.array(direction)
        product = (4 * hessian.difference(u, 0.5, central=True) - hessian.difference(u, central=True)) / 3
        return self.vectors.host(product if hessian.bending is None else product + hessian.bending * u)

    def _settle(self, newton_steps: int) -> tuple[Measured, Modes]:
        """The Hessian along the axes. Its error includes any drift that Newton steps do not bring to an end."""
        point = self.spectrum.point
        slopes, matrix = self._measure(point)
        modes, changes = _modes(matrix), [0 * matrix.value]
        for count in range(newton_steps):
            point = self.objective.evaluate(self._moved(point, self._newton_step(modes, slopes, (-1) ** count)))
            if point.g is None or not np.isfinite(point.f):
                break
            before, (slopes, matrix) = matrix.value, self._measure(point)
            modes = _modes(matrix)
            changes.append(abs(matrix.value - before))
            moved, sizes, errors = modes.spread(changes[-1]).diagonal(), abs(modes.curvatures), modes.errors.diagonal()
            # Curvature barely above its error may stay the same by chance. In float32 that is most real curvature too.
            clear = self.objective.single | (sizes > 6 * errors)
            if (modes.flat | ((moved <= 1e-4 * sizes + 3 * errors) & clear)).all():
                return matrix, modes
        if len(changes) == 1:
            return matrix, modes
        matrix = Measured(matrix.value, matrix.error + np.max(changes[-2:], axis=0))
        return matrix, _modes(matrix)

    def _newton_step(self, modes: Modes, slopes: Measured, side: int) -> Array:
        """It also goes to one `side` as far as the slopes are in doubt: curvature must last over that distance too."""
        rows, sizes = modes.rows[~modes.flat], abs(modes.curvatures[~modes.flat])
        directions = rows @ self.axes
        extents = abs(directions / self.lengths).max(-1)
        step, doubt = -(rows @ slopes.value) / sizes, np.sqrt(rows**2 @ slopes.error**2) / sizes
        step = np.where(abs(step) * extents <= _LONGEST_NEWTON, step, 0.0)
        step = (step + side * np.minimum(doubt / 4, _LONGEST_DOUBT / extents)) @ directions
        return step * min(1.0, self.setting.domain.reach(self.vectors.array(step)))

    def _moved(self, point: Point, step: Array) -> Array:
        return self.setting.domain.project(point.x + self.vectors.array(step))

    def _measure(self, point: Point) -> tuple[Measured, Measured]:
        """The slopes and the Hessian along the axes."""
        spectrum = self.spectrum
        gradient = self.vectors.host(self.setting.gradient(point))
        slopes = Measured(self.axes @ gradient, np.full(spectrum.dimension, spectrum.slope_noise()))
        first = Measured(np.diag(spectrum.values), np.full((spectrum.dimension,) * 2, 4 * spectrum.error))
        if spectrum.hessian.exact:
            if point is spectrum.point:
                return slopes, first
            axes = self.axes[:, spectrum.indices]
            raw = axes @ Hessian(self.setting, point, spectrum.hessian.scheme).matrix(spectrum.indices) @ axes.T
            return slopes, first._replace(value=(raw + raw.T) / 2)
        value, error = self._extrapolate(point)
        if self.objective.differences:
            slopes = _better(Measured(value[-1], error[-1]), slopes)
            value, error = value[:-1], error[:-1]
        value = np.where(error < error.T, value, np.where(error == error.T, (value + value.T) / 2, value.T))
        return slopes, _better(Measured(value, np.minimum(error, error.T)), first)

    def _first_steps(self, point: Point, stretch: float = 1.0) -> Array:
        """Steps along the axes that are on the long side, yet stay in the domain when two are added."""
        spectrum, objective, x = self.spectrum, self.objective, self.vectors.host(point.x)
        room = _LONGEST_DIFFERENCE * np.minimum(stretch * self.lengths, np.maximum(abs(x), self.lengths))
        if objective.limits is not None:
            lower, upper = map(self.vectors.host, objective.limits)
            room = np.minimum(room, np.minimum(x - lower, upper - x) / 2).clip(min=1e-30)
        rise = max(
            1e11 * objective.noise(point.f), (1e-3 * np.median((self.lengths / self.scale)[spectrum.indices])) ** 2
        )
        rise = max(rise, (1e6 * spectrum.slope_noise()) ** 2)
        reach = [self.setting.domain.reach(self.vectors.array(axis)) / 2 for axis in self.axes]
        by_curvature = np.sqrt(rise / (abs(spectrum.values) + spectrum.error))
        return np.minimum(np.minimum(by_curvature, reach), 1 / abs(self.axes / room).max(-1))

    def _extrapolate(self, point: Point) -> Measured:
        """Central differences over ever shorter steps, extrapolated to zero (Ridders), each entry on its own."""
        objective, extra = self.objective, 0
        if objective.offset and objective.single:  # coarse rounding can pass for detail, so longer steps are tried too
            shortening = (np.maximum(abs(self.vectors.host(point.x)), self.lengths) / self.lengths).max()
            extra = round(math.log(shortening, _RATIO))
        steps = self._first_steps(point, _RATIO**extra)
        longer = [self._quotients(point, steps).value]
        best = Measured(np.zeros_like(longer[0]), np.full_like(longer[0], np.inf))
        for level in range(1, _LEVELS + extra):
            value, noise = self._quotients(point, steps / _RATIO**level)
            row, open_ = [value], (noise < best.error) | (level <= extra + 1)
            for order, previous in enumerate(longer[:_ORDER], 1):
                row.append(row[-1] + (row[-1] - previous) / (_RATIO ** (2 * order) - 1))
                error = abs(row[-1] - previous) + noise
                # Steps that are far too long agree with each other about nothing, so in a conflict the shorter wins.
                wins = open_ & ((error < best.error) | (abs(row[-1] - best.value) > 3 * (error + best.error)))
                best = Measured(np.where(wins, row[-1], best.value), np.where(wins, error, best.error))
            longer, sizes = row, np.sqrt(abs(best.value.diagonal()))
            done = (best.error <= _RATIO * noise)[: len(steps)] | (
                best.error[: len(steps)] <= _ENOUGH * np.outer(sizes, sizes)
            )
            if done.all() and level > extra:
                break
        return best

    def _quotients(self, point: Point, steps: Array) -> Measured:
        return (self._from_values if self.objective.differences else self._from_gradients)(point, steps)

    def _from_gradients(self, point: Point, steps: Array) -> Measured:
        def gradient(step: Array) -> Array:
            x = self._moved(point, step)
            return self.vectors.host(self.setting.domain.tangent(x, self.objective.gradient(x)))

        changes = np.array([gradient(step) - gradient(-step) for step in steps[:, None] * self.axes]) @ self.axes.T
        noise = self.spectrum.slope_noise() + 4 * self.objective.precision * abs(changes).max(-1, keepdims=True)
        return Measured(changes / (2 * steps[:, None]), noise / steps[:, None] + 0 * changes)

    def _from_values(self, point: Point, steps: Array) -> Measured:
        """The Hessian, with the slopes as one more row."""
        objective, spectrum = self.objective, self.spectrum

        def change(step: Array) -> float:
            return objective.value(self._moved(point, step)) - point.f

        moves = steps[:, None] * self.axes
        ahead, behind = np.transpose([(change(move), change(-move)) for move in moves])
        bends = ahead + behind
        matrix = cross_bends(lambda move: change(move) + change(-move), moves, bends)
        # Off the minimum, the rounding of x shows in the value too.
        rounding = objective.precision * np.linalg.norm(point.x / self.scale) * np.sqrt(spectrum.size * abs(bends))
        noise = objective.noise(point.f) + rounding + 4 * objective.precision * abs(bends)
        areas = np.outer(steps, steps)
        return Measured(
            np.vstack([matrix / areas, (ahead - behind) / (2 * steps)]),
            np.vstack([np.maximum.outer(noise, noise) / areas, noise / (2 * steps)]),
        )


def _better(first: Measured, second: Measured) -> Measured:
    """Each entry from the measurement with the smaller error. In a conflict the first is believed."""
    kept = (first.error < second.error) | (abs(first.value - second.value) > 3 * (first.error + second.error))
    return Measured(np.where(kept, first.value, second.value), np.where(kept, first.error, second.error))
