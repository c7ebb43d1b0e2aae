"""Variables that still grew when the value had all but settled: the mark of a valley that may lead to infinity.

Such a valley can be so narrow and bent that no probe finds its floor. A whole descent from further out does.
"""

from collections.abc import Callable
from enum import Enum, auto

from .._curvature.dense import RESOLUTION
from .._curvature.spectrum import Spectrum
from .._objective import Objective, Point, Vector, norm

# Factors by which some variable has grown: between two marks, since a late one, and since the start.
_SPACING, _LATE_GROWTH, _WHOLE_GROWTH = 1.5, 1.3, 3.0
# Growth is late if it gains the first share of the whole drop, or the second where that is near the noise.
_LATE_SHARE, _NOISY_SHARE = 1e-6, 0.01
_CLEAR = 300.0  # times the noise
# On its way to an exact fit a descent gains far more than this many times the value that is left.
_TAIL_GAIN = 1e4
# Terms cancel if the variables' own curvatures give this many times what is left of them together.
_CANCELLING = 2e3
_FURTHER = 0.5  # times the late growth
_BACK = 0.15  # of the way further out
_LOWER, RESOLVED = 0.01, 1e-4  # shares of the late gain: a fall that counts, and how far a scout converges

# Descends from a start, until it has resolved a small share of a gain above a value. None if it cannot begin there.
Scout = Callable[[Vector, float, float], Point | None]


class Fate(Enum):
    """What became of a descent from further out."""

    HELD = auto()  # it came back to the point, or none was called for
    LEVEL = auto()  # it found the same value elsewhere, as on a symmetry
    LOWER = auto()
    UNCLEAR = auto()


class Trail:
    """The last two points of a run at which some variable had grown by half."""

    def __init__(self, objective: Objective, origin: Point) -> None:
        self._objective, self._origin, self._marks = objective, origin, [origin]

    def _growth(self, point: Point, since: Point) -> float:
        return 1 + float(((abs(point.x) - abs(since.x)) / self._objective.lengths(since.x)).max())

    def note(self, point: Point) -> None:
        if self._growth(point, self._marks[-1]) > _SPACING:
            self._marks = [self._marks[-1], Point(point.x, point.f, None)]

    def _late_mark(self, point: Point) -> Point | None:
        """A point of the way from which variables have grown to `point` for hardly any gain."""
        mark = next((mark for mark in self._marks[::-1] if self._growth(point, mark) > _LATE_GROWTH), self._origin)
        noise, drop = self._objective.noise(point.f), self._origin.f - point.f
        slight = max(min(_LATE_SHARE * drop, _TAIL_GAIN * abs(point.f)), 10 * _CLEAR * noise)
        return mark if mark.f - point.f < min(slight, _NOISY_SHARE * drop) else None

    def _cancelling_mark(self, spectrum: Spectrum) -> Point | None:
        """A stand-in for that, where a few long steps have made terms so large that they mostly cancel."""
        objective, (x, f, _) = self._objective, spectrum.point
        if objective.offset or not spectrum.lowest < RESOLUTION * spectrum.error:
            return None
        apart = norm(x / spectrum.unit_scale) ** 2 / _CANCELLING
        if not (apart > self._origin.f - f and apart > abs(float(x @ spectrum.hessian(x)))):
            return None
        return Point(x / _LATE_GROWTH, f + _CLEAR / 2 * objective.noise(f), None)

    def _is_scale_free(self, spectrum: Spectrum) -> bool:
        """Whether only the direction of x counts. A descent then lets it grow, and the verdict has looked along it."""
        objective, (x, f, _) = self._objective, spectrum.point
        return spectrum.setting.domain.reach(x) > 1 and abs(objective.value(2 * x) - f) <= objective.noise(f)

    def _further_out(self, mark: Point, x: Vector) -> Vector:
        """Where the way from `mark` to `x` leads next. Along such valleys, variables are powers of each other."""
        xp, ratios = self._objective.vectors.xp, x / mark.x
        by_power = x * ratios.clip(0.25, 4.0) ** _FURTHER
        return xp.where((ratios > 0) & (ratios < xp.inf), by_power, x + _FURTHER * (x - mark.x))

    def _fate(self, gain: float, point: Point, start: Vector, end: Point) -> Fate:
        """That of the descent from `start` to `end`, beside a `point` whose late growth had this `gain`."""
        lengths, noise, change = self._objective.lengths(point.x), self._objective.noise(point.f), end.f - point.f
        if change < -max(_LOWER * gain, 10 * noise):
            return Fate.LOWER
        out, left = (start - point.x) / lengths, (end.x - point.x) / lengths
        if abs(float(out @ left)) < _BACK * norm(out) ** 2 and change < max(gain, 10 * noise):
            return Fate.HELD
        return Fate.LEVEL if change < max(RESOLVED * gain, 3 * noise) and gain > _CLEAR * noise else Fate.UNCLEAR

    def look_further(self, spectrum: Spectrum, scout: Scout, *, is_large: bool) -> tuple[Fate, Point | None]:
        """The fate and the end of a descent from beyond a flat minimum, if the way there calls for one."""
        point, domain = spectrum.point, spectrum.setting.domain
        if not self._growth(point, self._origin) > _WHOLE_GROWTH:
            return Fate.HELD, None
        # Among many variables, any smooth field is a sum of terms that cancel.
        if (mark := self._late_mark(point) or (None if is_large else self._cancelling_mark(spectrum))) is None:
            return Fate.HELD, None
        if self._is_scale_free(spectrum):
            return Fate.HELD, None
        start, gain = domain.project(straight := self._further_out(mark, point.x)), mark.f - point.f
        if not norm(start - straight) < norm(straight - point.x) / 2:  # no minimum lies at infinity past an edge
            return Fate.HELD, None
        end = scout(start, gain, point.f) if domain.reach(start - point.x) > 1 else None
        return Fate.UNCLEAR if end is None else self._fate(gain, point, start, end), end
