"""The default method: quasi-Newton descent, a search for negative curvature, an escape, until a verdict."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._curvature import Course, Examiner, Finding, Kind
from .._curvature.escape import leap, retreat
from .._curvature.finding import LEVELS_OFF, RAN_AWAY
from .._curvature.invariance import require_invariance
from .._curvature.offset import is_outsize
from .._curvature.probes import Prober
from .._curvature.scaling import spread
from .._curvature.setting import HTOL, NEGLIGIBLE_STEP
from .._curvature.spectrum import Newton, Spectrum
from .._curvature.tails import levels_off
from .._descent import Descent, memory_for
from .._objective import Point, Vector, largest, ratio
from .._result import Status
from .leg import Legs, Pause
from .run import Ending, Outcome, Run
from .stopping import ALLOWED_GAIN, GAIN_SHARE
from .trail import RESOLVED, Fate
from .unbounded import unbounded

_MOST_STALLS, _MOST_REFUSALS, _MOST_SLIDES, _MOST_VALLEYS, _MOST_PATIENCE = 40, 12, 60, 3, 200
_LOOK_PRODUCTS, _SYMMETRY_PRODUCTS = 6, 8
_FIRST_SCALE_STEPS, _MILD_SCALE_STEPS = 25, 60
_NEARLY_OVER = 1e-7  # the expected gain, as a share of the drop so far
_DAMPING = 0.3
_MOST_OUTINGS, _SCOUT_STEPS = 2, 1000
_HIGHEST_WALL = 1e9  # times the value
_DEEPEST_VALLEY = 1e-18  # as a share of the whole drop
_ENDLESS_VALLEY = (
    "the objective keeps falling, ever so slightly, along a flat valley, so its minimum may lie at infinity. "
    "Start elsewhere, or add a penalty or bounds"
)


class Stall(NamedTuple):
    value: float = math.inf
    grad_norm: float = math.inf
    remedies: int = 0  # tried so far


class Auto:
    """Decides what to do each time the descent pauses."""

    def __init__(self, run: Run) -> None:
        self.run, self.setting, self.objective = run, run.setting, run.setting.objective
        run.begin()
        require_invariance(run.setting, run.point, share=0.03)  # a gross slip shows before any long work
        self.examiner = Examiner(run.setting, doubt=0.3 * NEGLIGIBLE_STEP)
        self.descent = Descent(self.objective, self.setting.domain, run.point, memory_for(self.objective.size))
        scale = self.objective.scale
        self.descent.restart(None if isinstance(scale, float) else scale * scale)
        self.legs = Legs(run, self.descent)
        self.legs.next_look = self._look_period()
        self.legs.maybe_symmetric = self.examiner.size > 3 and not self.objective.source.has_matrix
        if self.examiner.goes_dense(0):  # a few variables converge so fast that another digit is nearly free
            self.legs.finesse = 100.0
        self.stalls = self.refusals = self.slides = self.valleys = self.outings = 0
        self.valley_value = math.inf  # where the last valley was entered
        self.stall = Stall()
        self._use_cheap_gradients()

    def resume(self, origin: Point, peak: float, pairs: list[tuple[Vector, Vector]]) -> None:
        """Go on with a descent that a batch began at `origin`, given its `peak` gradient and its L-BFGS `pairs`."""
        self.objective.first_value, self.legs.maybe_symmetric = origin.f, False
        self.legs.begin_at(origin, peak)
        for step, change in pairs:
            if (curvature := float(step @ change)) > 0:
                self.descent.metric.update(step, change, curvature)

    def solve(self) -> Outcome:
        if not self.run.nit and self.examiner.size and (self._finds_offset() or self._has_outsize_slopes()):
            self._learn_units()
        while True:
            pause, spent = self._settle(), self.objective.evaluations
            stalled = pause is Pause.STALLED or self.refusals > _MOST_REFUSALS
            finding = self._examine(pause, stalled)
            if finding is not None and not self._goes_on(finding, stalled):
                return self.run.conclude(finding, spent)
            del finding  # and with it its Lanczos basis

    def _settle(self) -> Pause:
        """Descend until nothing is left to try but a verdict."""
        while True:
            pause = self.legs.descend()
            if pause is Pause.SYMMETRIC:
                self._break_symmetry()
            elif pause is Pause.SLOW:
                self._speed_up()
            elif self._worth_a_verdict(pause):
                return pause

    def _use_cheap_gradients(self) -> None:
        if self.objective.differences:
            self.objective.differences.central = False

    def _refine(self) -> None:
        self.run.point = self.setting.refine(self.descent.point)
        self.descent.move_to(self.run.point)

    def _finds_offset(self) -> bool:
        """A first step as long as a date or a map coordinate would pass over all that the objective has to show."""
        descent, objective, (x, f, _) = self.descent, self.objective, self.descent.point
        found = is_outsize(objective, f, largest(descent.gradient * x)) and self.examiner.finds_offset(descent.point)
        if found:
            descent.restart(objective.lengths(x) ** 2)
        return found

    def _has_outsize_slopes(self) -> bool:
        gradient = self.descent.gradient
        below, above = spread(gradient * gradient, self.objective.vectors)
        return self.descent.metric.seed is None and (above > 30 or (len(gradient) < 4 and below > 1e3))

    def _learn_units(self) -> None:
        """Without a scale the first steps would move the stiffest variables alone, and often into another basin."""
        if self.objective.differences:
            self._refine()
        scale = self.examiner.first_scale(self.descent.point)
        if scale is not None and self._note_units(scale):
            self.descent.restart(scale * scale, 0.5)
            if not self.examiner.goes_dense(_FIRST_SCALE_STEPS):  # it may be the start's alone, as near a zero factor
                self.legs.next_look = min(self.legs.next_look, _FIRST_SCALE_STEPS)
        self._use_cheap_gradients()

    def _look_period(self) -> int:
        if self.objective.source.has_matrix and self.examiner.goes_dense(0):
            return 4
        return _MILD_SCALE_STEPS if self.examiner.is_large else max(50, min(4 * self.examiner.size, 150))

    def _speed_up(self) -> None:
        """A slow descent gets the cheap remedy if that is enough, and none if it is nearly over."""
        descent, legs = self.descent, self.legs
        ordinary = legs.least_strictness == 1 and not (self.stall.remedies or self.objective.differences)
        if ordinary and descent.metric.count and self.examiner.is_large and not self.examiner.goes_dense(legs.steps):
            legs.next_look = self.run.nit + max(2 * legs.steps, 100)
            if legs.steps <= _MILD_SCALE_STEPS and -descent.aim()[1] < _NEARLY_OVER * legs.drop:
                return
            if (scale := self.examiner.mild_scale(descent.point)) is not None:
                descent.rescale(scale)
                return
        self._look()

    def _look(self) -> None:
        """Renew the metric from the Hessian itself, or at least from the scale of its rows."""
        if self.objective.differences:
            self._refine()
        dense = self.examiner.goes_dense(self.legs.steps)
        seed = self.descent.metric.seed
        # A few products that meet negative curvature would not find a small unit again.
        scale = seed**0.5 if seed is not None and seed.ndim == 1 and self.legs.least_strictness > 1 else 1.0
        spectrum = self.examiner.look(self.descent.point, dense, _LOOK_PRODUCTS, scale).spectrum
        self.legs.next_look = self.run.nit + (self._look_period() if dense else max(self.legs.steps, 100))
        # An old scale that the curvature no longer calls for must go too.
        if dense or spectrum.rescaled or self.stall.remedies or self.descent.metric.seed is not None:
            self._reseed(spectrum)

    def _break_symmetry(self) -> None:
        """Descent keeps a symmetry, and so heads for a saddle. A few products find the way out before it gets there."""
        descent, self.legs.maybe_symmetric = self.descent, False
        sizes = np.sort(abs(self.objective.vectors.host(descent.point.x[:4096])).astype("f4"))
        # A zero, planar or tied point has many entries of one size.
        if np.count_nonzero(sizes[1:] == sizes[:-1]) < 0.1 * len(sizes):
            return
        if self.objective.differences:
            self._refine()
        _, face, spectrum = self.examiner.look(descent.point, False, _SYMMETRY_PRODUCTS)
        if spectrum.finite and spectrum.negative:
            found = leap(spectrum, face, -descent.aim()[1] / 2 if self.run.nit else 0.0)
            if found is not None:
                self._escape(found)

    def _reseed(self, spectrum: Spectrum | None) -> None:
        descent = self.descent
        if spectrum is None or not spectrum.finite or not spectrum.size:
            descent.restart(None)
            return
        # Damped as Levenberg would: far from a minimum, slight curvature is no reason for a long step.
        slope = largest(spectrum.residual * spectrum.scale)
        radius = self.objective.vectors.median(spectrum.hessian.lengths / spectrum.scale)
        seed, factor = spectrum.seed(floor=_DAMPING * slope / (radius or math.inf))
        if seed is not None and seed.ndim == 1:  # on a straight slope a variable has no curvature, whatever its unit
            seed = seed / (1 + factor * seed * abs(spectrum.residual) / spectrum.hessian.lengths)
        descent.restart(seed, factor)
        self._note_units(spectrum.scale)
        length = largest(descent.aim()[0] / self.objective.lengths(descent.point.x))
        if length > 10:
            descent.restart(descent.metric.seed, descent.metric.factor * 10 / length)

    def _note_units(self, scale: Vector) -> bool:
        """Whether the variables' units differ widely. An absolute gradient then says little, so converge further."""
        legs = self.legs
        uneven = not isinstance(scale, float) and ratio(scale) > 300
        if uneven and self.setting.gtol is None:
            legs.least_strictness = 1e4
            legs.strictness = max(legs.strictness, legs.least_strictness)
        return uneven

    def _worth_a_verdict(self, pause: Pause) -> bool:
        """False if there is a cheaper thing to try first, which has now been set up."""
        if pause is Pause.STALLED:
            return not self._remedies_stall()
        if self.objective.differences and self.objective.measured_at is not self.descent.point.x:
            self._refine()
            return pause is Pause.CREEPING
        return True

    def _remedies_stall(self) -> bool:
        """Try the next of: measuring the noise, a metric from the Hessian, and none at all."""
        descent, objective, (f, grad_norm, remedies) = self.descent, self.objective, self.stall
        # Beside the drop from a start high on a wall, every later fall would be nothing.
        fall, drop = f - descent.point.f, min(self.legs.drop, _HIGHEST_WALL * abs(f))
        if fall > 10 * objective.noise(f) + 0.01 * GAIN_SHARE * drop or descent.grad_norm < grad_norm / 4:
            self.stalls, remedies = self.stalls + 1, 0
        self.stall = Stall(descent.point.f, descent.grad_norm, remedies + 1)
        residual = self.setting.domain.residual(descent.point.x, descent.gradient)
        only_noise = remedies and not objective.differences and bool((abs(residual) <= 4 * objective.g_noise).all())
        if remedies >= 3 or self.stalls > _MOST_STALLS or only_noise:
            return False
        if remedies == 0:
            self._refine()
        elif remedies == 1:
            self._look()
        else:
            descent.restart(None)
        return True

    def _examine(self, pause: Pause, stalled: bool) -> Finding | None:
        """The verdict; None if a creeping descent should simply go on."""
        descent, legs, point = self.descent, self.legs, self.descent.point
        direction, slope = descent.aim()
        if pause is Pause.CREEPING:
            prober = Prober(self.setting, point, -slope / 2, 0.0, hasty=True)
            for travel in (point.x - legs.origin.x, direction / (2 * largest(direction / prober.lengths)), point.x):
                if levels_off(prober, travel):
                    return Finding(Kind.UNDECIDED, LEVELS_OFF, point, direction=travel)
            if legs.patience < _MOST_PATIENCE and not self.examiner.goes_dense(legs.steps):
                legs.patience *= 4  # a soft problem, on which a verdict costs as much as the descent
                return None
        if stalled and self.objective.saw_minus_infinity:
            raise unbounded(-math.inf)
        informed = pause is Pause.CONVERGED and descent.metric.count > 0  # the first step's length is a mere guess
        estimate = Newton(direction, -slope / 2) if informed and math.isfinite(slope) else None
        may_polish = not stalled and legs.strictness < 1e5 * legs.least_strictness
        allowed_gain = ALLOWED_GAIN * legs.drop
        course = Course(legs.origin.x, legs.drift, descent.metric, allowed_gain, estimate, stalled, may_polish)
        return self.examiner.examine(point, course, self.examiner.goes_dense(legs.steps))

    def _goes_on(self, finding: Finding, stalled: bool) -> bool:
        if finding.may_be_stranded:
            finding.lower = retreat(self.setting, finding, self.legs.origin.x, ALLOWED_GAIN * self.legs.drop)
        if finding.lower is not None:
            self._escape(finding)
            self.slides = self.slides + 1 if finding.kind is not Kind.SADDLE or finding.degenerate else 0
            if self.slides > _MOST_SLIDES:
                raise Ending(Status.UNDECIDED, _ENDLESS_VALLEY)
            return True
        if finding.kind is not Kind.NOT_STATIONARY:
            return self._follows_valley(finding) or self._lies_further_out(finding)
        if stalled:
            finding.message += ", but no step makes progress. The objective may be too noisy or too badly conditioned"
            return False
        self.refusals += 1
        self.legs.strictness = min(1e3 * self.legs.strictness, 1e6 * self.legs.least_strictness)
        self.descent.move_to(finding.point)
        self._reseed(finding.spectrum)
        self.run.require_step()
        if self.descent.step():
            self.run.advance(self.descent.point)
        elif self.refusals > 2:
            self.legs.until_stalled = True
        return True

    def _follows_valley(self, finding: Finding) -> bool:
        """A valley whose floor slopes is a badly conditioned fit, however little is left beside the drop so far."""
        if finding.kind is not Kind.MINIMUM or self.setting.gtol is not None or self.valleys >= _MOST_VALLEYS:
            return False
        spectrum = finding.spectrum
        if self.objective.differences and not self.examiner.goes_dense(0):  # each further verdict would cost n² values
            return False
        gained = finding.point.f < self.valley_value - 100 * self.objective.noise(finding.point.f)
        if not (finding.degenerate and spectrum and gained):
            return False
        # Differences of values are too coarse to show the slope, but a value this near zero leaves room for one.
        near_zero = 0 < abs(finding.point.f) < ALLOWED_GAIN * self.legs.drop and spectrum.lowest < HTOL * spectrum.size
        if not (spectrum.slopes_along_flat() or (near_zero and self.objective.differences and not self.valleys)):
            return False
        # Without a floor, a minimum such as that of x⁴ would be chased to the end of the float range.
        self.legs.reference = finding.point.f + _DEEPEST_VALLEY * (self.legs.origin.f - finding.point.f)
        self.valleys, self.valley_value, self.stall = self.valleys + 1, finding.point.f, Stall()
        self.descent.move_to(finding.point)
        return not self.legs.is_at_rest  # the same point would only get the same verdict

    def _lies_further_out(self, finding: Finding) -> bool:
        """Go on if the ground beyond a flat minimum is lower. The run is undecided if that cannot be told."""
        if not (finding.kind is Kind.MINIMUM and finding.degenerate and finding.spectrum):
            return False
        fate, end = self.legs.trail.look_further(finding.spectrum, self._scout, is_large=self.examiner.is_large)
        if fate is Fate.UNCLEAR or (fate is Fate.LEVEL and self.outings):  # a floor that has fallen is no symmetry
            raise Ending(Status.UNDECIDED, RAN_AWAY)
        if fate is not Fate.LOWER:
            return False
        finding.lower, self.outings = end, self.outings + 1
        self._escape(finding)
        if self.outings > _MOST_OUTINGS:
            raise Ending(Status.UNDECIDED, _ENDLESS_VALLEY)
        return True

    def _scout(self, start: Vector, gain: float, value: float) -> Point | None:
        """The end of a descent that is no part of the run, and resolves a small share of a `gain` above `value`."""
        first_value, point = self.objective.first_value, self.objective.evaluate(start)
        if not point.is_finite:
            return None
        run = Run(replace(self.setting, gtol=None), point, _SCOUT_STEPS)
        with suppress(Ending):
            scout = Auto(run)
            self.objective.first_value, scout.legs.maybe_symmetric = first_value, False
            scout.legs.reference = value + RESOLVED * gain / GAIN_SHARE
            scout._look()
            while scout._settle() is Pause.CREEPING:
                pass
        return run.point

    def _escape(self, finding: Finding) -> None:
        run, legs, descent, lower, spectrum = self.run, self.legs, self.descent, finding.lower, finding.spectrum
        assert lower is not None
        run.require_step()
        if self.objective.differences:
            lower = self.setting.refine(lower)
        elif lower.g is None:
            lower = lower._replace(g=self.objective.gradient(lower.x))
        if finding.kind is Kind.SADDLE:
            run.note_escape(descent.point.f, finding.curvature)
            legs.saddle_value, legs.saddle_step, legs.maybe_symmetric = descent.point.f, run.nit, False
            legs.next_look, legs.strictness, self.refusals = run.nit + self._look_period(), legs.least_strictness, 0
            legs.until_stalled, legs.arrival = False, None
        descent.move_to(lower)
        if spectrum is None or finding.kind is Kind.UNDECIDED:
            descent.restart(None)
            legs.next_look = run.nit
        elif spectrum.size <= 9 * spectrum.error:
            descent.restart(None)
        elif self._note_units(spectrum.scale):
            descent.restart(spectrum.unit_scale**2, 1.0)
            legs.next_look = run.nit  # a variable that a symmetry kept flat has no scale until the symmetry is broken
        else:
            # A step sized for the stiffest direction would crawl; the line search mends one that is too long.
            descent.restart(None, 5 * self.objective.vectors.median(spectrum.unit_scale**2))
        self._use_cheap_gradients()
        run.advance(lower, kicked=finding.kind is Kind.SADDLE)
