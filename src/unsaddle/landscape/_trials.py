"""Many runs of a first-order method from near one saddle, as one batch."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._curvature import Setting
from .._domain import make_domain
from .._methods.ground import Ground
from .._methods.pace import Pace
from .._methods.plan import Plan
from .._methods.steps import dot
from .._methods.walkers import Perturbed
from .._objective import Array, Vector, Vectors, norm
from .._objective.batched import Batch
from ._site import chunks, find_ends, hessian_of, shaped


class Trials:
    """A `Terrain` of rows, and a method whose estimates are made once, at the saddle."""

    def __init__(
        self, batch: Batch, setting: Setting, manifold: Any, method: str, options: Mapping[str, Any], maxiter: float
    ) -> None:
        self.batch, self.setting, self.plan = batch, setting, Plan(method, {**options, "stop": False}, maxiter)
        objective = setting.objective
        self.domain = make_domain(batch.source, manifold=manifold)
        self.domain.vectors = Vectors()  # the rows are on the host, wherever a single point would be
        self.project: Callable[[Vector], Vector] = self.domain.project
        self.array: Callable[[Any], Vector] = np.asarray
        self.gradient: Callable[[Vector], Vector] = self._gradient
        self.rng, self.precision = setting.streams["kicks"], objective.precision
        self._valued: tuple[Vector, Vector, Vector] = (None, None, None)  # the last x, its values and gradients
        self._hessian = hessian = hessian_of(setting, batch.source.start())
        self.saddle, self.level = objective.vectors.host(hessian.point.x), hessian.point.f
        self.length = norm(objective.lengths(hessian.point.x)) / math.sqrt(objective.size)
        self._samples_at_once = batch.vectorized and batch.layout.framework == "numpy"
        self.chosen: dict[str, float] = {}
        self.plan.staged = True  # no default cooling: the step stays as it is at the saddle
        self.pace = Pace(self.plan, Ground(setting, self._single_options()), self.chosen)
        self.pace.start(hessian.point.x)
        if "g_thresh" in self.plan.family.options:
            self.pace.set_thresholds(self.pace.tuning.radius / self.pace.tuning.lr, self.level)

    def _single_options(self) -> Mapping[str, Any]:
        given, batch = self.plan.given, self.batch
        if "sample" not in given or not self._samples_at_once:
            return given
        return given | {"sample": lambda x, rng: shaped(batch, self._draw(batch.layout.flatten(x, "x")[None])[0])}

    def way_out(self) -> tuple[float, Array]:
        """The lowest curvature at the saddle, and its direction."""
        curvatures, directions = find_ends(self._hessian)
        return curvatures[0], self.setting.objective.vectors.host(directions[0])

    def fall_within(self, direction: Array, distance: float, name: str) -> float:
        """How far the objective falls along `direction` within `distance`, on the side where that is less."""
        reaches = distance * 0.5 ** np.arange(24.0)
        reaches, values = np.concatenate([reaches, -reaches]), np.empty(2 * len(reaches))
        for part in chunks(len(reaches), len(direction)):
            values[part] = self.value(self.project(self.saddle + reaches[part, None] * direction))
        deepest = np.fmax.reduce(self.level - values.reshape(2, -1), axis=1)
        falls = [fall for fall in deepest if self.setting.objective.noise(self.level) < fall < math.inf]
        if not falls:
            raise ValueError(
                f"the objective does not fall along its lowest curvature. Is this a saddle? Or give {name}"
            )
        return float(min(falls))

    def value(self, x: Array) -> Array:
        if x is not self._valued[0]:
            fused = self.batch.source.fused
            self._valued = (x, *self.batch.values_and_gradients(x)) if fused else (x, self.batch.values(x), None)
        return self._valued[1]

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        return self.value(x), self._gradient(x)

    def _gradient(self, x: Array) -> Array:
        draws = self.plan.given.get("batch_size", 1)
        gradient = self._draw(x) if draws == 1 else sum(self._draw(x) for _ in range(draws)) / draws
        return self.domain.tangent(x, gradient)

    def _draw(self, x: Array) -> Any:
        batch, sample, rng = self.batch, self.plan.given.get("sample"), self.setting.streams["sample"]
        if sample is None:
            known, self._valued = self._valued, (*self._valued[:2], None)
            return known[2] if x is known[0] and known[2] is not None else batch.gradients(x)
        if self._samples_at_once:
            return batch.flatten(sample(shaped(batch, x.copy()), rng), len(x), "the gradient from sample")
        source = batch.source
        drawn = (sample(source.unflatten(source.vectors.array(row)), rng) for row in x)
        return np.array([batch.layout.flatten(gradient, "the gradient from sample") for gradient in drawn])

    def fallen_by(self, drop: float) -> Callable[[Array], Array]:
        return lambda x: self.value(x) <= self.level - drop

    def run(self, x: Array, escaped: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The step at which each row has `escaped`, infinite if never and NaN if it diverged, and where it ended."""
        walker, x = self.plan.family.walker(self, self.pace.tuning), self.project(x)
        steps, ends, alive = np.full(len(x), math.inf), np.empty_like(x), np.arange(len(x))
        kicks = isinstance(walker, Perturbed)
        for step in range(int(self.plan.maxiter) + 1):
            over = out = escaped(x)
            if step % 16 == 0 or step == self.plan.maxiter:  # a row that is not finite stays so
                over = out | ~np.isfinite(dot(x, x))
            if over.any():
                steps[alive[over]], ends[alive[over]] = np.where(out[over], step, math.nan), x[over]
                kept = np.flatnonzero(~over)
                x, alive = x.take(kept, axis=0), alive[kept]
                walker.keep(kept)
            if not len(x) or step == self.plan.maxiter:
                break
            self.pace.set_step(step)
            gradient = self._gradient(x)
            x = walker.step(x, gradient, dot(gradient, gradient) if kicks else None)
        ends[alive] = x
        return steps, ends
