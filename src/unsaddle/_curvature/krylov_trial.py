"""The quadratic model against the real objective, where no matrix tells its directions apart."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._objective import Vector, largest, norm
from .frame import Chart
from .model import curvature_holds
from .setting import HTOL
from .spectrum import Spectrum, Trial

# Below this condition number a descent's own Newton step is good enough in every direction.
_CROWDED = 20.0
_LONGEST_STEP = 0.01  # as a share of the variables' size
_SOLVING_STEPS = 12


class Correction(NamedTuple):
    """Newton's correction for what the model missed over a step. If it is long, the model fails (Kantorovich)."""

    unit: Vector
    curvature: float
    share: float  # of that step
    covered: float  # how far that step went along it


def _lengthened(step: Vector, unit: Vector, least: float, side: float) -> Vector:
    """`step`, with its part along `unit` at least this long and of the sign of `side`."""
    so_far = float(unit @ step)
    return step + unit * (math.copysign(max(least, abs(so_far)), side) - so_far)


class KrylovTrial:
    """`solve(v, accuracy, most_steps)` applies the inverse of the Hessian in the coordinates of `chart`."""

    def __init__(self, spectrum: Spectrum, chart: Chart, solve: Callable[[Vector, float, int], Vector]) -> None:
        self.spectrum, self.chart, self.solve, self.scale = spectrum, chart, solve, spectrum.scale
        self.noise, self.shortest = spectrum.slope_noise(), spectrum.shortest_trial()

    def run(self, newton: Vector, softest: tuple[Vector, float] | None, most_steps: int) -> Trial:
        """Step past the Newton point, in every variable and along the `softest` direction, given with its curvature."""
        spectrum, chart, flat = self.spectrum, self.chart, self.spectrum.has_flat
        # No Newton step is given where a loose gtol leaves it too long for any model to hold.
        close = largest(newton) > 0
        amplitude = max(self.shortest, 0.5 * largest(newton / self.scale))
        step = chart.scaled(chart.restricted(amplitude * spectrum.setting.signs())) + 16 * newton
        if softest:
            along = -float(softest[0] @ spectrum.residual) / softest[1] * close
            clear = (spectrum.size / spectrum.lowest) ** 0.25 * amplitude / largest(softest[0] / self.scale)
            step = _lengthened(step, softest[0], max(8 * abs(along), clear), along)
        step, miss, expected, agree = self._take(step)
        suspect = spectrum.missed_rows(step, miss, expected, amplitude)
        if suspect is not None and (flat or not math.isfinite(largest(suspect) + largest(miss))):
            return Trial(True, agree, suspect)
        correction = self._correction(step, miss, 0.03, accuracy=0.1, most_steps=0 if flat else most_steps)
        weak = [correction.unit] if correction and correction.share > 0.25 else []
        if softest and not self._holds(*softest, step, miss / self.scale):
            weak.append(softest[0])
        bent = None
        if close and spectrum.lowest > max(0.1 * HTOL * spectrum.size, 9 * spectrum.error):
            bent = None if flat else self._if_bent(correction)
            bent = self._if_bent(self._past_soft_directions()) if bent is None else bent
        return Trial(True, agree, suspect, weak, bent)

    def _take(self, step: Vector) -> tuple[Vector, Vector, Vector, bool]:
        """The step as taken, by how much the scaled slopes missed their expected change, that change, and whether
        the value matched.
        """
        spectrum, chart = self.spectrum, self.chart
        step, change, agree = spectrum.take(step)
        expected = spectrum.setting.domain.tangent(spectrum.point.x, spectrum.hessian(step))
        return step, chart.restricted(chart.scaled(change - expected)), chart.scaled(expected), agree

    def _holds(self, unit: Vector, curvature: float, step: Vector, miss: Vector) -> bool:
        noise = self.noise * norm(unit / self.scale)
        return bool(curvature_holds(curvature, float(unit @ step), 0.0, float(unit @ miss), noise))

    def _correction(
        self, step: Vector, miss: Vector, least_share: float, accuracy: float, most_steps: int
    ) -> Correction | None:
        """The correction for `miss`, if it is more than this share of `step`. With no steps to spend, its shortest."""
        spectrum, chart, length = self.spectrum, self.chart, largest(step / self.scale)
        slopes = chart.stretched(miss * (abs(miss) > 4 * self.noise))
        solution = slopes / (spectrum.lowest if most_steps else spectrum.size)
        if most_steps and largest(chart.stretched(solution)) > least_share * length:  # that was its longest
            solution = self.solve(slopes, accuracy, most_steps)
        if not (longest := largest(chart.stretched(solution))) > least_share * length:
            return None
        direction = chart.direction(solution)
        size = norm(direction)
        unit = direction / size
        return Correction(unit, float(solution @ slopes) / size**2, longest / length, abs(float(unit @ step)))

    def _past_soft_directions(self) -> Correction | None:
        """Among many soft directions a descent's own Newton step falls far short, and no Ritz vector picks one out.

        But a gradient step that suits the lowest curvature passes the Newton point in all of them.
        """
        spectrum, chart = self.spectrum, self.chart
        if spectrum.size < _CROWDED * spectrum.lowest and not spectrum.rescaled:
            return None
        step = chart.direction(chart.slopes(spectrum.residual)) * (-8 / spectrum.lowest)
        step, miss, _, _ = self._take(step / max(1.0, largest(step / spectrum.hessian.lengths) / _LONGEST_STEP))
        return self._correction(step, miss, 0.003, accuracy=0.02, most_steps=_SOLVING_STEPS)

    def _if_bent(self, correction: Correction | None) -> Vector | None:
        """The correction's direction, if its curvature gives out before its slope does, as beside an inflection.

        In a mixed step the other directions dilute that. This one goes uphill, where a cubic term adds to the wall of
        a curved valley and cannot cancel it.
        """
        if correction is None:
            return None
        unit, curvature, _, covered = correction
        along, least = 24 * float(unit @ self.spectrum.residual) / curvature, self.shortest / largest(unit / self.scale)
        step, change, _ = self.spectrum.take(unit * math.copysign(max(abs(along), least, covered / 2), along))
        # What is left of stiffer directions inflates this curvature, so only half of it counts.
        return None if self._holds(unit, curvature / 2, step, change - curvature * step) else unit
