"""What every part of a run shares: the objective, its domain, the tolerances and the random streams."""

from dataclasses import dataclass

from .._domain import Domain
from .._objective import Objective, Point, Vector, largest
from .._random import Streams

GTOL = 1e-5
HTOL = 1e-4
# A Newton step below this share of each variable's size is negligible.
NEGLIGIBLE_STEP = 1e-4
# Under a given `gtol`, a Newton step longer than this needs a probe of its own.
CLOSE_STEP = 10 * NEGLIGIBLE_STEP
# What a loose `gtol` leaves of the gradient bends directions that are softer than this share of the highest curvature.
STIFF = 10 * HTOL
# Whatever `gtol` allows, the curvature here says little about a minimum that is further off than this.
LONG_STEP = 0.05


@dataclass
class Setting:
    objective: Objective
    domain: Domain
    streams: Streams
    gtol: float | None = None
    htol: float | None = None
    failure_probability: float = 1e-3
    attempts: int = 0

    def next_failure_share(self) -> float:
        """The failure probability of one more Lanczos attempt. The shares of all attempts add up to the whole."""
        self.attempts += 1
        return self.failure_probability / (self.attempts * (self.attempts + 1))

    def signs(self) -> Vector:
        return self.objective.vectors.signs(self.streams["probes"], self.objective.size)

    def refine(self, point: Point) -> Point:
        return self.objective.refine(point, self.streams["noise"])

    def gradient(self, point: Point) -> Vector:
        return self.domain.tangent(point.x, point.g)

    def grad_norm(self, point: Point) -> float:
        return largest(self.domain.residual(point.x, self.gradient(point)))
