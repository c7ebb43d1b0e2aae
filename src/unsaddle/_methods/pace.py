"""Step sizes and thresholds: those given, and estimates for the rest."""

import math
from collections.abc import Callable

from .._inputs import finite
from .._objective import Operator, Point, Vector, largest, norm
from .ground import Ground
from .local import extremes, hessian_at, run_lanczos
from .plan import Plan
from .rules import Thresholds
from .walkers import Accelerated, Noisy, Perturbed, Tuning, Walker

# Kicks and noise move x by this share of a variable's size. A strict saddle amplifies any kick, so it can be small.
KICK_SHARE = 1e-3
_PRODUCTS = 8
_MOST_GROWTH = 8.0  # of the step size from one estimate to the next
_FIRST_WAIT = 50


class Pace:
    """Keeps a `Tuning` up to date. `chosen` holds what was not given."""

    def __init__(self, plan: Plan, ground: Ground, chosen: dict[str, float]) -> None:
        self.plan, self.ground, self.chosen, self.given = plan, ground, chosen, plan.given
        self.setting, self.objective = ground.setting, ground.objective
        self.tuning = Tuning(noise_shape=self.given.get("noise_shape", "gaussian"))
        self.adapts = "lr" not in self.given
        self.schedule: Callable[[int], float] | None = self.given["lr"] if callable(self.given.get("lr")) else None
        self.base = math.inf if self.adapts or self.schedule else self.given["lr"]
        self.smoothness = 0.0  # ℓ, the Lipschitz constant of the gradient near the iterate
        self.extent = 1.0  # the norm of the variables' sizes
        self.wait = self.given.get("t_thresh", _FIRST_WAIT)
        self.kick_share = KICK_SHARE
        self._lowest = 0.0
        self._guesses_noise = plan.family.walker is Noisy and not {"noise", "radius"} & self.given.keys()
        cools = self.adapts and not plan.staged and (ground.noisy or plan.family.walker is Noisy)
        # Where all the noise is of our own choosing it is the noise that shrinks, and the steps keep their speed.
        self._cools_noise = cools and self._guesses_noise and not ground.noisy
        if cools:
            plan.cool_down()

    def _set(self, name: str, estimate: float) -> float:
        if name in self.given:
            return self.given[name]
        self.chosen[name] = estimate
        return estimate

    def set_step(self, step: int) -> None:
        """Put the step size of step number `step` in force."""
        if self.schedule:
            self.base = finite(float(self.schedule(step)), f"lr({step})")
        self.tuning.lr = self.base * (1.0 if self._cools_noise else self.plan.stage(step).factor)

    def start(self, x: Vector) -> None:
        """The first estimates, at the start."""
        walker = self.plan.family.walker
        self.review(x, 0, measure=self._guesses_noise or (walker is Accelerated and "momentum" not in self.given))
        if walker is Noisy and "radius" in self.given:
            self.tuning.noise = self.given["radius"] / (max(self.tuning.lr, 1e-300) * math.sqrt(len(x)))

    def review(self, x: Vector, step: int, measure: bool = False) -> None:
        """Bring the estimates up to date at `x`."""
        walker, tuning = self.plan.family.walker, self.tuning
        self.extent = norm(self.objective.lengths(x))
        if self.adapts or measure:
            self.smoothness = max(self._measure(x), self.smoothness / (2 if self.ground.noisy else _MOST_GROWTH))
        if self.adapts:
            # A full 1/ℓ would cancel the stiffest coordinate exactly, which is a way onto saddles.
            share = 0.9 if walker in (Walker, Perturbed) and not self.ground.noisy else 0.5
            self.base = self._set("lr", share / self.smoothness)
        self.set_step(step)
        radius = self.kick_share * self.extent / math.sqrt(len(x))
        if walker is Noisy and "radius" not in self.given:
            cooled = self.plan.stage(step).factor if self._cools_noise else 1.0
            tuning.noise = self._set("noise", cooled * radius * self.smoothness / math.sqrt(len(x)))
        if issubclass(walker, Perturbed):
            # In single precision a kick must outlast the rounding of each entry.
            tuning.radius = self._set("radius", max(radius, 100 * self.objective.precision * self.extent))
        if walker is Accelerated:
            friction = min(max(math.sqrt(tuning.lr * abs(self._lowest)), 0.005), 0.3)
            tuning.momentum = self._set("momentum", 1 - friction)
            # γ/(4ρ), for a Hessian that changes by its own size over the size of a variable.
            tuning.exploit_step = self._set("exploit_step", (1 - tuning.momentum) ** 2 * radius / self.kick_share / 2)

    def set_thresholds(self, goal: float, value: float) -> None:
        """Kick below the gradient norm `goal`, and ask a kick to gain more than noise and that gradient explain."""
        g_thresh, wait = self._set("g_thresh", goal), self._set("t_thresh", self.wait)
        reach = self.tuning.lr * wait / (1 - self.tuning.momentum if self.plan.family.walker is Accelerated else 1)
        explained = 10 * self.objective.noise(value) + min(2 * reach * g_thresh, self.tuning.radius) * g_thresh
        f_thresh = self._set("f_thresh", explained) if self.plan.stop else -math.inf
        self.tuning.thresholds = Thresholds(g_thresh, wait, f_thresh)

    def back_off(self, step: int, kicked: bool) -> None:
        """Halve an estimated step size, after a step that was too long."""
        self.smoothness *= 2
        self.base = self._set("lr", self.base / 2)
        self.set_step(step)
        if kicked:
            self.kick_share /= 2
            self.tuning.radius = self._set("radius", self.tuning.radius / 2)

    def _measure(self, x: Vector) -> float:
        """ℓ near `x`. It is never so small that a step would be longer than `x` is large."""
        ground, setting = self.ground, self.setting
        gradient = ground.raw_gradient(x)
        if ground.noisy:
            operator = self._secants(x, gradient, 0.1)
        else:
            operator = hessian_at(setting, Point(x, ground.value(x), gradient))
        self._lowest, highest = extremes(run_lanczos(setting, x, operator, _PRODUCTS))
        found = [-self._lowest, highest, norm(setting.domain.tangent(x, gradient)) / self.extent]
        if not (self.smoothness or ground.noisy):  # the Hessian may vanish at the start and nowhere else
            direction = setting.domain.tangent(x, setting.signs())
            found.append(norm(self._secants(x, gradient, KICK_SHARE)(direction)) / norm(direction))
        return max((size for size in found if 0 < size < math.inf), default=self.smoothness or 1.0)

    def _secants(self, x: Vector, gradient: Vector, share: float) -> Operator:
        """Hessian products from gradients a finite step apart, of one and the same sample where `rng` picks it."""
        ground, lengths = self.ground, self.objective.lengths(x)
        bending = self.setting.domain.bending(x, gradient)

        def product(v: Vector) -> Vector:
            length = share / largest(v / lengths)
            state = ground.sample_rng.bit_generator.state
            here = ground.raw_gradient(x)
            ground.sample_rng.bit_generator.state = state
            change = (ground.raw_gradient(x + length * v) - here) / length
            return change if bending is None else change + bending * v

        return product
