"""The curvature from Lanczos, without a matrix, with a bound that fails only with a stated probability."""

import math
import weakref
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._objective import Array, Vector, largest, norm, ratio
from .dense import DenseHessian
from .frame import Chart, Frame
from .hessian import Hessian
from .krylov_trial import KrylovTrial
from .lanczos import Lanczos, overlap_quantile
from .model import newton_step
from .scaling import SCALING_FAILED, UNEVEN, UNIT_MISMATCH, balance, spread
from .setting import HTOL, NEGLIGIBLE_STEP
from .spectrum import Newton, Spectrum, Trial

# A run that is not over after this many products is worth the few that a better scale, and their error, cost.
_FIRST_STEPS = 8
_ROW_SAMPLES = 6
_SEED_MATRIX_UP_TO = 400


class KrylovHessian:
    """The products at a point, and a scale for the variables once one is needed.

    With a finite `budget` of Lanczos steps its spectra prove nothing, and use up no failure probability.
    """

    def __init__(self, hessian: Hessian, movable: Vector | None, budget: float, frame: Frame) -> None:
        self.hessian, self.budget, self.frame, self._movable = hessian, budget, frame, movable

    @cached_property
    def balanced(self) -> tuple[Vector, bool]:
        return balance(self.hessian, self._movable, self.frame.scale)

    @property
    def scale(self) -> Vector:
        return self.balanced[0]

    def spectrum(self, movable: Vector | None) -> Spectrum:
        if movable is not None and float(movable.sum()) <= 2:  # too few for Lanczos
            indices = np.flatnonzero(self.hessian.objective.vectors.host(movable))
            return DenseHessian(self.hessian, indices if len(indices) else np.zeros(1, int)).spectrum(movable)
        return KrylovSpectrum(self, movable)


class KrylovSpectrum(Spectrum):
    """A few steps of Lanczos. `confirm` goes on until they find negative curvature or give the bound."""

    def __init__(self, source: KrylovHessian, movable: Vector | None) -> None:
        super().__init__(source.hessian, movable)
        self._source, self._steps = source, source.hessian.steps
        self.dimension = self.objective.size if movable is None else round(float(movable.sum()))
        self.error, self._error_known = 0.0, False
        self._found: list[float] = []  # curvatures met, in the user's units
        self._user_size = 0.0
        self._begin(source.frame)
        answered = self._run(min(source.budget, _FIRST_STEPS), stop_at_flat=True)
        if not source.frame.final and self._rows_look_uneven(answered) and source.balanced[1]:
            self._begin_balanced()
        self._run(min(source.budget, _FIRST_STEPS))

    def _rows_look_uneven(self, answered: bool) -> bool:
        """Whether the first products call for the few more that would show a scale for the variables."""
        below, above = spread(self._rows / self._weights, self.vectors)
        noisy = self.hessian.noisy  # then scaling a small row up would scale its noise up too
        # Even with an answer, rows this large mean that the steps were too long for their variables.
        self.hides_units = above > 3 * UNIT_MISMATCH and isinstance(self.scale, float)
        if above > 3 * UNIT_MISMATCH or (self.hessian.careful and not noisy) or not self.finite:
            return True
        return not answered and max(below * (not noisy), above) > UNEVEN

    def _begin_balanced(self) -> None:
        if not self.rescaled and self.finite:
            self._found += [self.lowest, self._lanczos.ritz(-1).value]
        self._begin(Frame(self._source.scale))
        self._run(min(self._source.budget, 2))
        if not (self.finite and self.size < SCALING_FAILED):
            self.hessian.steps = self._steps
            self._begin(Frame())
        else:
            self.hides_units = False

    def _begin(self, frame: Frame) -> None:
        self._chart = Chart(frame, self.movable, self.setting.domain.projector(self.point.x, frame.scale, self.movable))
        self.scale, self.rescaled = frame.scale, not frame.is_plain
        self.may_be_inflated = self.rescaled and not frame.final
        self.finite, self.size, self.lowest = True, 0.0, math.inf
        self._flat, self._negative, self._settled = False, False, False
        self._proven = -math.inf  # the level below which no eigenvalue lies, once Lanczos has shown that
        self._vector: Vector = None
        # The sums of the squares of the first products, and of their vectors, which soon gather on a few variables.
        # Without a floor, an entry that is small by chance would make its row look large.
        self._rows: Vector = 0.0
        self._weights: Vector = 0.1 / self.dimension
        if not isinstance(self.scale, float):  # each variable's difference step follows its scale
            self.hessian.steps = self.scale * self.vectors.median(self._steps / self.scale)
        self._lanczos = self._fresh_run()
        share = self.setting.next_failure_share() if math.isinf(self._source.budget) else 0.0
        self._overlap = overlap_quantile(share, self.dimension) or 1e-300

    def _fresh_run(self) -> Lanczos:
        return self._lanczos_from(self.vectors.normal(self.setting.streams["lanczos"], self.objective.size))

    def _lanczos_from(self, start: Vector) -> Lanczos:
        start, costly = self._chart.restricted(start), self.objective.source.costly
        # Held weakly: a cycle would keep the basis of an earlier point alive until the next garbage collection.
        product = partial(KrylovSpectrum._product, weakref.proxy(self))
        return Lanczos(product, start, self.vectors, self._chart.project, self.dimension, costly=costly)

    def _product(self, v: Vector) -> Vector:
        chart, steps = self._chart, self._lanczos.steps
        stretched = chart.stretched(v)
        product = self.hessian(chart.scaled(stretched))
        if not steps:
            self._first_product = product
        product = chart.restricted(chart.scaled(product))
        if steps < _ROW_SAMPLES:
            self._rows, self._weights = self._rows + product * product, self._weights + stretched * stretched
        return chart.stretched(product)

    def _curvature_along(self, direction: Vector) -> tuple[float, float]:
        """The curvature, and the length of the product, along a direction in the user's units."""
        direction = self._chart.scaled(self._chart.restricted(direction / self.scale))
        if not norm(direction) > 0:
            return 0.0, 0.0
        direction = direction / norm(direction)
        product = self.setting.domain.tangent(self.point.x, self.hessian(direction))
        return float(direction @ product), norm(product if self.movable is None else product * self.movable)

    def _measure_in_user_units(self) -> None:
        """Other coordinates hide the ends of the user's own spectrum, so take a product near each."""
        frame, product = self._chart.frame, self._first_product
        stiff, soft = product / (norm(product) or 1.0), self._lanczos.start
        if frame.axes is not None:
            stiff, soft = stiff + 2 * frame.axes[0] * math.copysign(1.0, frame.axes[0] @ stiff), frame.axes[-1]
        if not isinstance(self.scale, float):
            soft = soft * (self.scale / self.scale.max()) ** 16
        curvature, length = self._curvature_along(stiff)
        self._found += [length if curvature > 0.5 * length else curvature, self._curvature_along(soft)[0]]
        self._user_size = max(length, *map(abs, self._found))

    @property
    def _allowance(self) -> float:
        """How far below zero the scaled curvature may lie, so that the tolerance holds in the user's units too."""
        if not self._user_size:
            return self.tolerance * self.size
        return self.tolerance * min(self.size, self._user_size * self._chart.extremes[0])

    def _run(self, most_steps: float, stop_at_flat: bool = False) -> bool:
        """Go on until the question is answered (True), or until `most_steps` or a flat direction stops the run."""
        lanczos, needed = self._lanczos, -math.log(self._overlap)
        most_steps = min(most_steps, 100 + 3 * needed / math.sqrt(max(self.tolerance, 1e-8)))
        while True:
            k = lanczos.steps
            if k:
                if not lanczos.finite:
                    self.finite, self.size, self.lowest = False, 0.0, 0.0
                    return True
                if k & (k - 1) == 0 or lanczos.exhausted:
                    self._read_ends()
                    if self._needs_better_products:
                        most_steps = k
                if self._answered(needed) or k >= most_steps or (stop_at_flat and self._flat):
                    self._read_ends()
                    return self._negative or (self._settled and not (stop_at_flat and self._flat))
            lanczos.step()

    @property
    def _needs_better_products(self) -> bool:
        return self.blurred and self.hessian.can_sharpen

    def _read_ends(self) -> None:
        self.lowest = self._lanczos.ritz(0).value
        self.size = max(-self.lowest, self._lanczos.ritz(-1).value)

    @property
    def _margin(self) -> float:
        return 3 * max(self.error, 16 * self.objective.precision * self.size)

    def _answered(self, needed: float) -> bool:
        """A definite Hessian is held to a bound above zero; one with a flat direction to the tolerance below it."""
        lanczos, margin = self._lanczos, self._margin
        self._flat = self._flat or lanczos.evidence(max(HTOL * self.size, 2 * margin)) == -math.inf
        if self._flat and self.size <= 3 * margin:  # nothing but error: there is no curvature to bound
            self._settled = True
            return True
        level = margin - self._allowance if self._flat else margin
        evidence = lanczos.evidence(level)
        self._settled = evidence >= needed
        self._proven = level if self._settled else -math.inf
        if evidence == -math.inf:  # errors may rule out a bound, and yet leave a way down to be found
            evidence = lanczos.evidence(min(level, -min(margin / 3, HTOL * self.size)))
        self._negative = evidence == -math.inf
        return self._negative or evidence >= needed

    @property
    def negative(self) -> bool:
        return self._negative

    @property
    def has_flat(self) -> bool:
        return self._flat

    @property
    def all_flat(self) -> bool:
        return self.size <= 9 * self.error or not self.curves_up()

    def _sharpen_vector(self, residual: float, extra_steps: int) -> bool:
        """Go on until the lowest Ritz pair's residual is this share of its value; False if the steps ran out."""
        lanczos, last = self._lanczos, self._lanczos.steps + extra_steps
        while lanczos.finite:
            ritz = lanczos.ritz(0)
            self.lowest, sharp = ritz.value, ritz.residual <= residual * abs(ritz.value)
            if sharp or lanczos.steps >= last:
                return sharp
            for _ in range(1 + lanczos.steps // 10):
                if not lanczos.exhausted:
                    lanczos.step()
            self._vector = None
        return True

    def _ritz_vector(self) -> Vector:
        if self._vector is None:
            vector = self._lanczos.combine(self._lanczos.ritz(0).coefficients)
            self._vector = vector / norm(vector)
        return self._vector

    def _lowest_so_far(self) -> tuple[Vector, float]:
        direction = self._chart.direction(self._ritz_vector())
        length = norm(direction)
        return direction / length, self.lowest / length**2

    def lowest_direction(self) -> tuple[Vector, float]:
        if self._negative:
            self._sharpen_vector(0.03, extra_steps=100)
        return self._lowest_so_far()

    def escape_direction(self) -> tuple[Vector, float]:
        if not self._sharpen_vector(0.1, extra_steps=1) and self._chart.project is None:
            # Where neighbours pull each other along, as in a field, the lowest mode has one sign (Perron) and a
            # rough vector has domains, whose walls take a descent long to remove.
            direction, curvature = self._lowest_so_far()
            aligned = abs(direction)
            if (lower := self._curvature_along(aligned)[0]) < curvature:
                return aligned, lower
        # A rough vector mixes the negative directions, and so breaks every symmetry at once.
        self._sharpen_vector(3.0, extra_steps=40)
        return self._lowest_so_far()

    def row_sizes(self) -> Vector:
        return self._rows**0.5 / self.scale

    def row_energies(self) -> Vector:
        return self.size * (self._rows / (largest(self._rows) or 1.0)) ** 0.5 * (self.hessian.lengths / self.scale) ** 2

    def flat_directions(self) -> Iterator[Vector]:
        yield self._chart.direction(self._ritz_vector())
        if self.lowest > max(1e-6 * self.size, 3 * self.error):  # merely weak: no eigenspace to explore
            return
        for _ in range(6 if self._lanczos.steps < 10 else 2):
            other = self._fresh_run()
            while other.steps < self._lanczos.steps and not other.exhausted:
                other.step()
            if other.finite:
                yield self._chart.direction(other.combine(other.ritz(0).coefficients))

    def flat_part(self, direction: Vector, valley: Vector | None) -> Vector:
        if self.all_flat:
            return direction
        unit = self._lowest_so_far()[0] if valley is None else valley / norm(valley)
        return unit * float(unit @ direction)

    def whole_flat_part(self, direction: Vector) -> Vector:
        known = self.flat_part(direction, None)
        if self.all_flat or self._chart.frame.axes is not None or not norm(known) > 1e-3 * norm(direction):
            return known
        start = self._chart.restricted(direction / self.scale)
        run, values, basis = self._krylov_model(start, 0.0, self._lanczos.steps)
        return self._chart.direction(run.combine(basis @ (basis[0] * norm(start) * (values <= HTOL * self.size))))

    def apply(self, v: Vector) -> Vector:
        return self._product(self._chart.restricted(v))

    def _krylov_model(self, v: Vector, accuracy: float, most_steps: int) -> tuple[Lanczos, Array, Array]:
        """Lanczos from `v` until a solve is accurate: the run, its Ritz values and its Ritz coefficients."""
        run = self._lanczos_from(v)
        while True:
            for _ in range(2 + run.steps // 4):
                if not run.exhausted:
                    run.step()
            values, basis = run.ritz_pairs()
            residual = run.beta.item(-1) * abs(basis[-1] @ (basis[0] / self._sizes(values)))
            if not residual > accuracy or run.steps >= most_steps:
                return run, values, basis

    def _sizes(self, values: Array) -> Array:
        return np.maximum(abs(values), max(3 * self.error, 1e-7 * self.size) or 1.0)

    def solve(self, v: Vector, accuracy: float = 1e-5, most_steps: int = 500) -> Vector:
        v = self._chart.restricted(v)
        if not norm(v) > 0:
            return v
        run, values, basis = self._krylov_model(v, accuracy, most_steps)
        return run.combine(basis @ (basis[0] * norm(v) / self._sizes(values)))

    def _descent_knew_scale(self) -> bool:
        ratios = self.scale / self._source.frame.scale
        return isinstance(ratios, float) or ratio(ratios) < 10

    def newton(self, estimate: Newton | None) -> Newton:
        slopes = self._chart.slopes(self.residual)
        slope, noise = norm(slopes), self.slope_noise()
        if slope <= noise * math.sqrt(self.dimension) or self.size <= 9 * self.error:
            return Newton(0 * slopes, 0.0)
        if estimate is not None and self._descent_knew_scale():
            if not self._flat and self._lanczos.all_kept:
                direction, curvature = self._lowest_so_far()
                along = -float(direction @ self.residual) / curvature
                if abs(along) * largest(direction / self.hessian.lengths) > 7 * NEGLIGIBLE_STEP:
                    return Newton(along * direction, curvature * along**2 / 2)
            # No Newton step gains less than this one. It shows a variable that the descent has not felt.
            least = slope**2 / (2 * self.size)
            return Newton(self._chart.direction(slopes / -self.size), least) if least > estimate.gain else estimate
        run, values, basis = self._krylov_model(slopes, 1e-3, max(20, self._lanczos.steps))
        resolution = max(3 * self.error, (1e-12 if self.hessian.exact else 1e-7) * self.size)
        step, gain = newton_step(values, slope * basis[0], abs(values) <= HTOL * self.size, resolution, noise)
        return Newton(self._chart.direction(run.combine(basis @ step)), float(gain))

    def confirm(self) -> bool:
        if not self._error_known:
            hessian, lanczos = self.hessian, self._lanczos
            unchecked = hessian.exact and not hessian.checked
            self.error = norm(
                self._chart.slopes(hessian.error(self._chart.direction(lanczos.start), self._first_product))
            )
            if unchecked:
                if not hessian.accepts_exact(self.error, norm(self._chart.slopes(self._first_product))):
                    return False
                self.error = 0.0
            self._error_known = True
            if self.rescaled:
                self._measure_in_user_units()
            if not math.isfinite(self.error):
                self.finite, self.error = False, 0.0
            elif not self._needs_better_products and not self._negative:
                self._run(math.inf)
        return self.finite

    def try_model(self, newton: Vector) -> Trial:
        if self.size <= 9 * self.error:
            return Trial(True, True)
        lanczos = self._lanczos
        at_hand = not self._flat and (lanczos.all_kept or self._vector is not None)
        softest = self._lowest_so_far() if at_hand else None
        if self._flat:
            self._ritz_vector()  # which the probes will need
        lanczos.make_room()  # for the trial's solves and the probes' descents
        trial = KrylovTrial(self, self._chart, self.solve).run(newton, softest, lanczos.steps)
        if softest and softest[1] < HTOL * self._user_size:  # it may be flat, and scaled up to look ordinary
            return trial._replace(weak=[*trial.weak, softest[0]])
        return trial

    def curves_up(self) -> bool:
        lanczos, level = self._lanczos, max(HTOL * self.size, 3 * self.error)
        needed = -math.log(self._overlap)
        while -math.inf < (evidence := lanczos.evidence(level, side=-1)) < needed and lanczos.steps < 2000:
            lanczos.step()
        return evidence < needed

    def unsettled_near_maximum(self) -> list[Vector]:
        highest = self._lanczos.ritz(-1)
        if highest.value < -max(HTOL * self.size, 3 * self.error):
            return []
        return [self._chart.direction(self._lanczos.combine(highest.coefficients))]

    def within_tolerance(self) -> bool:
        return self._settled

    def seed(self, floor: float = 0.0) -> tuple[Vector | None, float]:
        size, (scale, axes, stretches, _) = self.size or 1.0, self._chart.frame
        if axes is None or self.objective.size > _SEED_MATRIX_UP_TO:
            return (None if isinstance(scale, float) else scale**2), 1 / size
        squares = np.minimum(stretches**2, max(size / (floor or 1e-300), 1.0))
        return (np.eye(axes.shape[1]) + (axes.T * (squares - 1)) @ axes) * np.outer(scale, scale), 1 / size

    def figures(self) -> dict[str, Any]:
        lanczos = self._lanczos
        if not (self.finite and lanczos.finite):
            return {}
        bound = lanczos.lower_bound(self._overlap, self._proven) - self._margin
        found = [lanczos.ritz(0).value, lanczos.ritz(-1).value]
        if self.rescaled:
            shortest, longest = self._chart.extremes
            bound /= shortest if bound < 0 else longest
            found = self._found.copy()
            if self._vector is not None:
                found.append(self._lowest_so_far()[1])
        if not found:
            return {}
        return {
            "lambda_min": min(found),
            "lambda_max": max(found),
            "lower_bound": min(bound, *found),
            "failure_probability": self.setting.failure_probability,
        }
