"""Finite steps away from a point, which settle what its Hessian cannot."""

import math
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from .._descent import Descent, memory_for
from .._objective import Point, Vector, largest, norm
from .model import GAIN_MARGIN
from .setting import NEGLIGIBLE_STEP, Setting
from .spectrum import LOOSEST_TOLERANCE, Spectrum

# Distances are shares of the variables' size.
_NEAREST, FIRST_DISTANCE, _FARTHEST = 1e-9, 1e-2, 1e4
# A change this many times the noise may have stepped over an earlier one of the other sign.
_TOO_VISIBLE = 1e4
# An objective that rises by this many times the least visible change does not level off.
CLEAR_RISE = 1e6
_RELAXING_GRADIENTS = 30
_VALLEY_LENGTH, _LONGEST_VALLEY = 1e-3, 0.3
FEW_VARIABLES = 9


class Outcome(Enum):
    FALLS = auto()  # by more than noise and the gradient explain: a witness
    SLIDES = auto()  # as the gradient says it should
    RISES = auto()
    LEVEL = auto()  # as far as probed
    BLOCKED = auto()  # level, up to the edge of the domain


class Ray(NamedTuple):
    """The first visible change along a direction."""

    outcome: Outcome
    distance: float
    point: Point

    @property
    def goes_down(self) -> bool:
        return self.outcome in (Outcome.FALLS, Outcome.SLIDES)


def _seed_beside(spectrum: Spectrum, step: Vector, rise: float) -> tuple[Vector, float]:
    """The metric for a descent from a probe, a scaled `step` away, that does not simply undo the step.

    Variables that scaling has blown up are far stiffer out there than the spectrum says, and are held back alone.
    """
    length = norm(step) or math.inf
    floor, size = 8 * rise / length / length, spectrum.size
    seed, factor = spectrum.seed(floor=min(floor, size) or floor)
    if seed is None or not floor > size > 0:
        return seed, factor
    held = (1 + floor / size * (step / largest(step)) ** 2) ** -0.5
    return seed * held * (held if seed.ndim == 1 else held[:, None]), factor


class Prober:
    """Probes from `point`, whose remaining gradient is good for `gain`.

    A fall that the gradient explains is reported once it exceeds `slide`. If `hasty`, any fall will do, since the
    caller only wants a lower point; otherwise a fall counts only if nothing rises before it.
    """

    def __init__(self, setting: Setting, point: Point, gain: float, slide: float, hasty: bool) -> None:
        self.setting, self.point, self.objective, self.domain = setting, point, setting.objective, setting.domain
        self.gain, self._slide, self.hasty = gain, slide, hasty
        self.gradient = setting.gradient(point)
        self.lengths = self.objective.lengths(point.x)
        self.spectrum: Spectrum | None = None  # once known, it tells how rounding grows along a step
        self.rose_far_out = self.rose_nearby = False
        self.suspicious = False  # some ray behaved as no smooth function does

    @property
    def threshold(self) -> float:
        return self.objective.noise(self.point.f) + GAIN_MARGIN * self.gain

    @property
    def long_memory(self) -> int:
        """For a descent from a far probe."""
        return min(12, memory_for(self.objective.size))

    def unit(self, direction: Vector) -> tuple[Vector, float]:
        """The feasible part of `direction`, scaled so that distance 1 is the variables' size, and how far it may go."""
        direction = self.domain.feasible(self.point.x, direction)
        size = largest(direction / self.lengths)
        if not 0 < size < math.inf:
            return direction, 0.0
        direction = direction / size
        return direction, min(_FARTHEST, self.domain.reach(direction) / 2)

    def at(self, unit: Vector, distance: float) -> Point:
        return self.objective.evaluate(self.domain.project(self.point.x + distance * unit), below=-math.inf)

    def rise(self, step: Vector, share: float = 1.0) -> float:
        """How much higher the objective is at this `share` of a `step` away."""
        return self.at(step, share).f - self.point.f

    def descent_at(self, start: Point, memory: int = 6) -> Descent | None:
        """A descent from a probe; None if the objective is not finite there."""
        start = start if start.g is not None else self.objective.evaluate(start.x)
        return Descent(self.objective, self.domain, start, memory) if start.is_finite else None

    def descent_beside(self, start: Point, spectrum: Spectrum, memory: int = 6) -> Descent | None:
        """The same, with a metric that heads for the nearest low ground rather than back to the point."""
        if (descent := self.descent_at(start, memory)) is not None:
            step = start.x - self.point.x
            rise = max(start.f - self.point.f, self.threshold, float(descent.gradient @ step) / 2)
            descent.restart(*_seed_beside(spectrum, step / spectrum.scale, rise))
        return descent

    def differs_clearly(self, far: Point) -> bool:
        """Whether a value that a descent has found differs from the point's by more than the noise out there."""
        change = abs(far.f - self.point.f) - 3 * self.threshold
        if not 0 < change < _TOO_VISIBLE * self.threshold:
            return change > 0
        return change > 12 * self.objective.scatter(far.x, self.setting.streams["noise"])

    def advance(self, descent: Descent) -> bool:
        """A step of such a descent that stays within `max_step` of the point."""
        away = self.domain.step_length(descent.point.x - self.point.x)
        return descent.step(share=0.9 - away / self.domain.max_step)

    def _rounding(self, step: Vector) -> float:
        """What rounding adds to the value a `step` away, even if the value here is exactly zero."""
        if self.spectrum is None:
            return 0.0
        return 4 * self.objective.precision * self.spectrum.size * norm(step / self.spectrum.scale) ** 2

    def _read(self, probe: Point, distance: float, visible: float | None = None) -> tuple[Outcome, float]:
        """What a probe shows, and by how many times the least `visible` change."""
        change, step = probe.f - self.point.f, probe.x - self.point.x
        if visible is None:  # far out, rounding x is noisier than it is here
            visible = self.threshold + self.objective.noise(self.point.f) * distance + self._rounding(step)
        explained = 2 * float(self.gradient @ step)
        clarity = abs(change) / visible if visible else math.inf
        if -math.inf < change < min(explained, 0.0) - visible:
            return Outcome.FALLS, clarity
        if -math.inf < change < -max(visible, self._slide) and distance >= 10 * NEGLIGIBLE_STEP:
            return Outcome.SLIDES, 0.0
        if not -math.inf < change <= max(explained, 0.0) + visible:
            self.suspicious |= distance < 1e-6 and (change < -5 * explained or clarity > _TOO_VISIBLE)
            self.rose_far_out |= distance > 0.1
            self.rose_nearby |= distance <= 0.02
            return Outcome.RISES, clarity
        return Outcome.LEVEL, 0.0

    def ray(self, direction: Vector, distance: float = FIRST_DISTANCE, *, first_rise: bool = False) -> Ray:
        """Search along `direction` for the nearest visible change; with `first_rise`, any rise ends the search."""
        unit, reach = self.unit(direction)
        level, seen = Ray(Outcome.BLOCKED, 0.0, self.point), None
        distance = min(max(distance, _NEAREST), reach)
        while distance > level.distance:
            probe = self.at(unit, distance)
            outcome, clarity = self._read(probe, distance)
            if outcome is Outcome.FALLS and not self.hasty and level.point.f > self.point.f + 30 * self.threshold:
                return level._replace(outcome=Outcome.RISES)  # a rise that the gradient explains is a barrier too
            if outcome is not Outcome.LEVEL:
                seen = Ray(outcome, distance, probe)
                if clarity <= _TOO_VISIBLE or (self.hasty if seen.goes_down else first_rise):
                    return seen
            elif level.distance and not largest(probe.x - level.point.x) > 0 < largest(probe.x - self.point.x):
                return level._replace(outcome=Outcome.BLOCKED)
            else:
                level = Ray(outcome, distance, probe)
            if seen is None:
                # Far out only a plateau is searched step by step. A flat direction is merely followed to its end.
                plateau = self.spectrum is None or self.spectrum.all_flat
                distance = min(reach, 8 * distance if distance < 0.5 else 128 * distance if plateau else math.inf)
            elif seen.distance <= max(4 * level.distance, _NEAREST):
                break
            elif level.distance:
                distance = math.sqrt(level.distance * seen.distance)
            else:
                shrink = (100 / clarity) ** 0.25 if clarity < math.inf else 0.03
                distance = max(distance * max(shrink, 1e-3), _NEAREST)
        if seen is None and self._falls_steadily(unit, level):
            return level._replace(outcome=self._read(level.point, level.distance, self.threshold)[0])
        if seen is None and largest((level.point.x - self.point.x) / self.lengths) < 0.01 * level.distance:
            return level._replace(outcome=Outcome.BLOCKED)
        return seen or level

    def _falls_steadily(self, unit: Vector, end: Ray) -> bool:
        """Whether a fall that rounding could explain so far out grows with the distance, as no rounding does."""
        fall = self.point.f - end.point.f
        if not (end.distance > 1 and fall > 10 * self.threshold):
            return False
        falls = [-self.rise(unit, share * end.distance) for share in (0.61, 0.73, 0.86)]
        return all(0.4 * further < nearer < 0.95 * further for nearer, further in pairwise([*falls, fall]))

    def starts_here(self, fall: Ray) -> bool:
        """Whether slopes show a far fall to grow from the point as a power does, and not from the edge of a plateau."""
        if self.objective.differences:
            return False
        chord = fall.point.x - self.point.x
        near, far = (float(self.objective.gradient(self.point.x + share * chord) @ chord) for share in (0.01, 1.0))
        return near < 1e-11 * far < 0

    def relax(self, kick: Ray, spectrum: Spectrum) -> Ray:
        """Descend from a probe that rose. That follows a curved valley, and finds a narrow cone of descent.

        The outcome is LEVEL if it comes down to the point's own height well away from it: a valley of minima.
        A narrow valley is followed further, since its floor may slope too gently to show so near.
        """
        floor = self._relax_once(kick, spectrum)
        radius = self.objective.vectors.median(self.lengths / spectrum.scale)
        energy = spectrum.size * radius * radius
        # Far enough for even a slight cubic term to show.
        length = max(_VALLEY_LENGTH, (1e3 * self.threshold / (energy or math.inf)) ** (1 / 3))
        if self.objective.size <= FEW_VARIABLES:  # cheap here, so far enough for a slighter or a quartic one too
            length = max(30 * _VALLEY_LENGTH, 5 * length)
        length = min(length, _LONGEST_VALLEY)
        for _ in range(6):
            chord = floor.point.x - self.point.x
            if floor.outcome is not Outcome.LEVEL or floor.distance >= length or self.domain.reach(chord) < 16:
                break
            floor = self._relax_once(Ray(Outcome.RISES, 8 * floor.distance, self.at(chord, 8.0)), spectrum)
        return floor

    def _relax_once(self, kick: Ray, spectrum: Spectrum) -> Ray:
        x, f, _ = self.point
        if (descent := self.descent_beside(kick.point, spectrum)) is None:
            return kick
        start = descent.point
        length, rise = norm(start.x - x), max(start.f - f, self.threshold)
        level = self.threshold + self._rounding(start.x - x)
        steepness = float(descent.gradient @ (start.x - x))
        self.suspicious |= rise > 4 * self.threshold and steepness < 0.2 * rise
        found, last = kick, self.objective.njev + _RELAXING_GRADIENTS
        for step in range(_RELAXING_GRADIENTS):
            expected = -descent.aim()[1] / 2
            if self.objective.njev >= last or (step > 1 and 20 * expected < descent.point.f - f + self.threshold):
                break
            if not self.advance(descent):
                break
            distance = largest((descent.point.x - x) / self.lengths)
            found = Ray(self._read(descent.point, distance)[0], distance, descent.point)
            remaining = norm(descent.point.x - x)
            if remaining < length / 8 and not spectrum.has_flat:  # definite curvature has pulled it back
                break
            if remaining > 8 * length:  # it may have crossed a ridge
                return found if self.hasty and found.goes_down else kick
            # A descent picks the lowest of many values, so noise can fool it more easily than a ray.
            # And what it finds within a negligible step of a point with some slope may be the minimum itself.
            apart = self.hasty or distance > NEGLIGIBLE_STEP or not largest(self.gradient)
            if found.goes_down and descent.point.f < f - 3 * self.objective.noise(f) and apart:
                return found
            if abs(descent.point.f - f) < level / 2 and expected < 100 * level:
                break
        in_valley = descent.point.f - f <= 2 * level and norm(descent.point.x - x) > length / 2
        return found._replace(outcome=Outcome.LEVEL) if in_valley else kick

    def descend_from_rise(self, direction: Vector, spectrum: Spectrum) -> Ray | None:
        """Descend from where `direction` has clearly risen: a curved valley's fall may show only there."""
        (x, f, _), (unit, reach), noise = self.point, self.unit(direction), self.objective.noise(self.point.f)
        distance, clear = FIRST_DISTANCE, max(_TOO_VISIBLE * noise, 1e-6 * (self.objective.first_value - f))
        while distance < min(reach, 1.0) and self.rise(unit, distance) < clear:
            distance *= 2
        if (descent := self.descent_at(self.at(unit, min(distance, reach)))) is None:
            return None
        stiffest = float((spectrum.scale / self.lengths).min())
        descent.restart(spectrum.scale.clip(max=100 * stiffest * self.lengths) ** 2 * (direction != 0), 0.3)
        for _ in range(_RELAXING_GRADIENTS):
            if not self.advance(descent):
                break
            if descent.point.f < f - 3 * self.threshold:
                return Ray(Outcome.FALLS, largest((descent.point.x - x) / self.lengths), descent.point)
        return None

    def may_hide(self, rise: Ray) -> bool:
        """Whether the ray rose visibly only so far out that a well nearer in could be lost in the value's noise."""
        chord, noise = rise.point.x - self.point.x, self.objective.noise(self.point.f)
        height = rise.point.f - self.point.f
        quartic = height / largest(chord / self.lengths) ** 4
        faint = noise > (1e-5 if self.objective.differences else 0.01) * quartic
        if self.objective.differences and self.spectrum is not None and not (faint or self.spectrum.all_flat):
            # Under this quartic, a well as shallow as the noise would have that curvature, and no slope shows it.
            stiffest = self.spectrum.size * largest(self.lengths / self.spectrum.scale) ** 2
            faint = 4 * math.sqrt(max(quartic, 0.0) * noise) > LOOSEST_TOLERANCE * stiffest
            faint = faint and self.domain.reach(chord) > 2 and self.rise(chord, 2.0) > 8 * height
        if not (faint and noise > self.gain):
            return False
        if self.objective.differences:
            return True
        slopes = [self.objective.gradient(self.point.x + chord / 4**k) - self.point.g for k in range(1, 6)]
        return min(float(slope @ chord) for slope in slopes) < -4 * norm(self.objective.g_noise * chord) - 1e-6 * noise

    def slopes_show_well(self, end: Ray) -> bool:
        """Whether the gradients on the way to `end` show a fall that is too slight for the value, but real."""
        objective, (x, _, g) = self.objective, self.point
        if objective.differences or not objective.noise(self.point.f) > 30 * self.gain:
            return False
        for step in ((end.point.x - x) / 3**k for k in range(1, 7)):
            falls = (float((g - objective.gradient(x + share * step)) @ step) / 2 for share in (1.0, 0.99, 0.98))
            fall, noise = next(falls), 4 * norm(objective.g_noise * step)
            # The slope of an angle swings about, and adds up to no fall.
            if fall > 30 * self.gain + noise and all(abs(other - fall) < 0.15 * fall + noise for other in falls):
                return True
        return False

    def stride(self, start: Point) -> Point:
        """The lowest point found by going on, in growing steps, through the lower point `start`."""
        step, best = start.x - self.point.x, start
        factor, reach = 1.0, min(self.domain.reach(step), 1e3 * _FARTHEST / largest(step / self.lengths))
        while factor < reach:
            factor = min(4 * factor, reach)
            probe = self.at(step, factor)
            if not -math.inf < probe.f < best.f:
                break
            best = probe
        return best
