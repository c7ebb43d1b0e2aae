"""The first-order methods, one step at a time, for one start or for the rows of a batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._objective import Vector
from .rules import Thresholds, count_since_kick, pgd_decision
from .steps import descend, dot, draw_in_ball, draw_noise, too_concave


class Terrain(Protocol):
    """What a walker may ask of the objective and its domain."""

    gradient: Callable[[Vector], Vector]  # tangent to the domain
    project: Callable[[Vector], Vector]
    array: Callable[[Any], Vector]
    rng: np.random.Generator
    precision: float

    def value(self, x: Vector) -> Any: ...

    def value_and_gradient(self, x: Vector) -> tuple[Any, Vector]: ...


@dataclass
class Tuning:
    """The numbers in force. Whoever drives the walker may change them between steps."""

    lr: float = math.nan
    noise: float = 0.0
    noise_shape: str = "gaussian"
    radius: float = 0.0
    thresholds: Thresholds = Thresholds(0.0, 1, -math.inf)  # noqa: RUF009
    momentum: float = 0.9
    exploit_step: float = 0.0


def _some(mask: Any) -> bool:
    return mask if type(mask) is bool else bool(mask.any())


def _pick(mask: Any, chosen: Any, other: Any) -> Any:
    """`chosen` for the starts in `mask`, and `other` for the rest."""
    if np.ndim(mask) == 0:
        return chosen if mask else other
    return np.where(mask[:, None] if np.ndim(chosen) == 2 else mask, chosen, other)


class Walker:
    """Gradient descent."""

    kicked: Any = False  # by the last step
    tested = False  # the last step began with a return test
    overwrites = False  # a step may use up its gradients, which keeps long vectors in the cache

    def __init__(self, terrain: Terrain, tuning: Tuning) -> None:
        self.terrain, self.tuning = terrain, tuning

    def step(self, x: Vector, gradient: Vector, square: Any) -> Vector:
        """The next iterate, from this one, its gradient and that gradient's squared length."""
        return self._descend(x, gradient)

    def _descend(self, x: Vector, gradient: Vector) -> Vector:
        return self.terrain.project(descend(x, gradient, self.tuning.lr, self.overwrites))

    def brake(self) -> None:
        """Forget any momentum."""

    def keep(self, rows: Any) -> None:
        """Go on with these rows of a batch only."""
        vars(self).update({name: state[rows] for name, state in vars(self).items() if isinstance(state, np.ndarray)})


class Noisy(Walker):
    """Isotropic noise on every gradient (Ge et al. 2015, Jin et al. 2021)."""

    def step(self, x: Vector, gradient: Vector, square: Any) -> Vector:
        terrain, tuning = self.terrain, self.tuning
        noisy = terrain.array(draw_noise(terrain.rng, x.shape, tuning.noise, tuning.noise_shape))
        noisy += gradient
        return terrain.project(descend(x, noisy, tuning.lr, overwrite=True))


class Perturbed(Walker):
    """A kick whenever the gradient is small and the last kick is long ago (Jin et al. 2017)."""

    def __init__(self, terrain: Terrain, tuning: Tuning) -> None:
        super().__init__(terrain, tuning)
        self.since_kick: Any = tuning.thresholds.t_thresh + 1
        self.anchor: Vector = None
        self.anchor_value: Any = math.nan
        self.returns: Any = False  # the return test says that the anchor is the answer

    def step(self, x: Vector, gradient: Vector, square: Any) -> Vector:
        terrain, thresholds, since_kick = self.terrain, self.tuning.thresholds, self.since_kick
        self.tested = thresholds.f_thresh > -math.inf and _some(since_kick == thresholds.t_thresh)
        value = terrain.value(x) if self.tested else math.nan
        self.kicked, self.returns = pgd_decision(square**0.5, value, self.anchor_value, since_kick, thresholds)
        self.since_kick = count_since_kick(since_kick, self.kicked, thresholds.t_thresh)
        if _some(self.kicked):
            if thresholds.f_thresh > -math.inf:
                self.anchor = _pick(self.kicked, x, x if self.anchor is None else self.anchor)
                self.anchor_value = _pick(self.kicked, terrain.value(x), self.anchor_value)
            kick = terrain.array(draw_in_ball(terrain.rng, x.shape, self.tuning.radius))
            x = _pick(self.kicked, terrain.project(x + kick), x)
            gradient = terrain.gradient(x)
        return self._move(x, gradient)

    def _move(self, x: Vector, gradient: Vector) -> Vector:
        return self._descend(x, gradient)


class Accelerated(Perturbed):
    """The same kicks with Nesterov's momentum, which is dropped where the objective curves down (Jin et al. 2018)."""

    velocity: Vector = None

    def brake(self) -> None:
        self.velocity = None

    def _move(self, x: Vector, gradient: Vector) -> Vector:
        terrain, tuning, velocity = self.terrain, self.tuning, self.velocity
        if velocity is None:
            moved = self._descend(x, gradient)
            self.velocity = moved - x
            return moved
        value, lead = terrain.value(x), tuning.momentum * velocity
        straight = x + lead
        ahead = terrain.project(straight)
        value_ahead, gradient = terrain.value_and_gradient(ahead)
        curvature = (1 - tuning.momentum) ** 2 / tuning.lr
        lead = lead if ahead is straight else ahead - x
        concave = too_concave(value, value_ahead, gradient, lead, curvature, terrain.precision)
        moved = self._descend(ahead, gradient)
        del lead  # its memory serves the velocity
        self.velocity = moved - x
        if not _some(concave):
            return moved
        self.velocity = _pick(concave, 0 * velocity, self.velocity)
        return _pick(concave, self._exploit(x, value, velocity, concave), moved)

    def _exploit(self, x: Vector, value: Any, velocity: Vector, concave: Any) -> Vector:
        """Where the velocity is short, the lower of the two points one `exploit_step` along it.

        If both lie higher the step was too long for the Hessian's smoothness, and `x` stays.
        """
        speed = dot(velocity, velocity) ** 0.5
        slow, best = concave & (speed > 0) & (speed < self.tuning.exploit_step), x
        if not _some(slow):
            return x
        stretch = self.tuning.exploit_step / _pick(slow, speed, math.inf)
        step = velocity * (stretch if x.ndim == 1 else stretch[:, None])
        for trial in map(self.terrain.project, (x + step, x - step)):
            reached = self.terrain.value(trial)
            lower = slow & (reached < value)
            best, value = _pick(lower, trial, best), _pick(lower, reached, value)
        return best
