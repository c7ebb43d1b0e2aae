"""What the dense and the matrix-free path both tell about the curvature at a point."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._objective import Array, Vector, largest, norm
from .hessian import Hessian
from .model import NOISE_MARGIN, shortest_trial, slope_noise, values_agree
from .setting import HTOL

# Error above this share of the Hessian's norm is worth a search for better steps.
SHARP = 2e-5
# The tolerance follows the error of the products, but no further than this.
LOOSEST_TOLERANCE = 1e-2
# Among few variables, this many random flat directions missed no more planted saddles than trying all did.
FEW_GENERIC = 4
RESOLUTION = 3  # curvature below this many times the Hessian's error is unknown


class Newton(NamedTuple):
    step: Vector
    gain: float


class Trial(NamedTuple):
    """How the quadratic model fared over one finite step."""

    curvature_holds: bool
    values_agree: bool
    suspect: Vector | None = None  # variables whose curvature did not last, where only some directions were tried
    weak: Sequence[Vector] = ()  # directions that are definite, but so soft that they are worth a probe
    bent: Vector | None = None  # a soft direction whose curvature, tried on its own, did not last


class Spectrum(ABC):
    """The curvature along the `movable` variables, in coordinates x / `scale` that give each about the same.

    Directions come and go in the user's units; eigenvalues, `size` and `error` are those of the scaled Hessian.
    """

    scale: Vector
    size: float  # the norm
    error: float
    lowest: float
    dimension: int
    finite = True
    rescaled = False  # Lanczos runs in other coordinates than the user's
    may_be_inflated = False  # and they may have blown up curvature that the remaining gradient explains
    hides_units = False  # the rows differ as widely as units do, and no scale has been found for them

    def __init__(self, hessian: Hessian, movable: Vector | None) -> None:
        self.hessian, self.movable = hessian, movable
        self.setting, self.point, self.objective = hessian.setting, hessian.point, hessian.objective
        self.vectors = self.objective.vectors
        self.gradient = self.setting.gradient(self.point)
        self.residual = self.setting.domain.residual(self.point.x, self.gradient)

    @property
    def tolerance(self) -> float:
        """The most negative curvature allowed, as a share of the norm."""
        if self.setting.htol is not None:
            return self.setting.htol
        widest = math.inf if any(self.objective.declared) else LOOSEST_TOLERANCE
        return max(HTOL, min(5 * self.error / self.size, widest)) if self.size else HTOL

    @property
    def unit_scale(self) -> Vector:
        """The scale, as a vector, with which the Hessian's norm is one."""
        return (0 * self.point.x + self.scale) / math.sqrt(self.size or 1.0)

    @property
    def own_scale(self) -> Vector:
        """The scale as each variable's own curvature gives it, however slight that is."""
        return self.scale

    @property
    def blurred(self) -> bool:
        """Whether better products could change the picture."""
        return self.error > SHARP * self.size and self.lowest < 30 * self.error

    @property
    def lost_in_error(self) -> bool:
        """Whether the lowest curvature is too low to be told from none."""
        return self.lowest < RESOLUTION * self.error

    def slope_noise(self) -> float:
        """What noise, and the rounding of x itself, may add to the slope along a unit vector."""
        objective, x, in_gradient = self.objective, self.point.x, 0.0
        if not isinstance(objective.g_noise, float) or objective.g_noise:
            in_gradient = norm(objective.g_noise * self.scale * (0 * x + 1 if self.movable is None else self.movable))
        extent = norm(x) / self.scale if isinstance(self.scale, float) else norm(x / self.scale)
        return slope_noise(objective.precision, self.size, extent, in_gradient, objective.size)

    def shortest_trial(self) -> float:
        """The shortest step whose effect stands well clear of noise."""
        radius = self.vectors.median(self.hessian.lengths / self.scale)
        # Differences of values smooth over whatever is shorter than their steps.
        smoothed = largest(self.objective.differences.smoothing / self.scale) if self.objective.differences else 0.0
        # A real gradient shows the curvature over far shorter steps than the value does.
        noise = self.objective.noise(self.point.f) / self.dimension if self.objective.differences else 0.0
        return float(shortest_trial(radius, noise, self.slope_noise(), self.size, smoothed))

    def values_agree_further_out(self) -> bool:
        """Check the gradient against the value over a longer step, if the trial's was lost in the value's noise."""
        if self.size <= 9 * self.error:
            return True
        amplitude = math.sqrt(1e3 * self.objective.noise(self.point.f) / (self.size * self.dimension or math.inf))
        if amplitude < 2 * self.shortest_trial():
            return True
        step = amplitude * self.scale * self.setting.signs() * (1.0 if self.movable is None else self.movable)
        return self.take(step * min(1.0, 0.1 / largest(step / self.hessian.lengths)))[2]

    def take(self, step: Vector) -> tuple[Vector, Vector, bool]:
        """Try `step`: the step as taken, the change in gradient, and whether the value changed to match."""
        objective, (x, f, _) = self.objective, self.point
        step = objective.inward(x, step * min(1.0, self.setting.domain.reach(step) / 2))
        trial = objective.evaluate(self.setting.domain.project(x + step))
        step = trial.x - x
        if trial.g is None:
            return step, step * math.nan, False
        gradient = self.setting.gradient(trial)
        noise = objective.noise(max(abs(f), abs(trial.f))) + NOISE_MARGIN * norm(objective.g_noise * step)
        agree = values_agree(trial.f - f, float(self.gradient @ step), float(gradient @ step), noise)
        return step, gradient - self.gradient, bool(agree)

    def missed_rows(self, step: Vector, miss: Vector, expected: Vector, amplitude: float) -> Vector | None:
        """The part of `step` whose scaled slopes changed otherwise than `expected`, by `miss`; None if none did.

        This shows a flat variable that scaling has made to look ordinary.
        """
        missed = abs(miss) > 0.3 * abs(expected) + 0.03 * self.size * amplitude + 4 * self.slope_noise()
        return step * missed if bool(missed.any()) else None

    @property
    @abstractmethod
    def negative(self) -> bool:
        """Whether the lowest curvature is negative beyond doubt."""

    @property
    @abstractmethod
    def has_flat(self) -> bool:
        """Whether the Hessian leaves some direction unsettled."""

    @property
    @abstractmethod
    def all_flat(self) -> bool: ...

    @abstractmethod
    def lowest_direction(self) -> tuple[Vector, float]:
        """A unit vector of lowest scaled curvature, and its curvature in the user's units."""

    def overshadowed(self) -> list[Vector]:
        """Weak directions that the flat probes miss, because variables without curvature dominate them."""
        return []

    def escape_direction(self) -> tuple[Vector, float]:
        """The same for a direction chosen to leave a saddle quickly."""
        return self.lowest_direction()

    @abstractmethod
    def row_sizes(self) -> Vector:
        """About how large each row of the Hessian is, in the user's units, up to a common factor."""

    def row_energies(self) -> Vector:
        """About how much the curvature changes the value when each variable moves by its size."""
        return self.row_sizes() * self.hessian.lengths

    @abstractmethod
    def flat_directions(self) -> Iterator[Vector]:
        """Directions to probe, `FEW_GENERIC` random ones first, if there are that many."""

    @abstractmethod
    def flat_part(self, direction: Vector, valley: Vector | None) -> Vector:
        """The part of `direction` along the flat ones. `valley` is one of them, found by a descent."""

    def whole_flat_part(self, direction: Vector) -> Vector:
        """The same for all flat directions, even if that costs products."""
        return self.flat_part(direction, None)

    @abstractmethod
    def apply(self, v: Vector) -> Vector:
        """The scaled Hessian times `v`."""

    @abstractmethod
    def solve(self, v: Vector) -> Vector:
        """The inverse of the scaled Hessian, its eigenvalues made positive, times `v`."""

    @abstractmethod
    def newton(self, estimate: Newton | None) -> Newton:
        """The Newton step. `estimate` is a descent's own, which saves a solve where that is costly."""

    @abstractmethod
    def confirm(self) -> bool:
        """Finish what a verdict of "minimum" needs. False if the products cannot be trusted as they are."""

    @abstractmethod
    def try_model(self, newton: Vector) -> Trial:
        """Test the model past the Newton step. Directions in which it fails count as flat from then on."""

    @abstractmethod
    def curves_up(self) -> bool:
        """Whether some direction has positive curvature."""

    @abstractmethod
    def unsettled_near_maximum(self) -> list[Vector]:
        """Where no curvature is positive: directions in which it is not clearly negative either."""

    @abstractmethod
    def within_tolerance(self) -> bool:
        """Whether the lower bound, in the user's units, is as high as the tolerance asks."""

    @abstractmethod
    def seed(self, floor: float = 0.0) -> tuple[Vector, float]:
        """An inverse Hessian for a descent, and its factor, with no scaled curvature counted below `floor`."""

    @abstractmethod
    def figures(self) -> dict[str, Any]:
        """The certificate's fields that concern the curvature."""

    def slopes_along_flat(self) -> bool:
        """Whether the flat directions are known to have more slope than errors and the other slopes explain."""
        return False

    def inverse(self) -> Array | None:
        """The inverse Hessian, where a dense one is at hand."""
        return None
