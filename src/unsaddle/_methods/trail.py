"""Variables that still grew when the value had all but settled: the mark of a valley that may lead to infinity.

Such a valley can be so narrow and bent that no probe finds its floor. A whole descent from further out does.
"""

from collections.abc import Callable
from enum import Enum, auto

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
_PARABOLA = 1e-3  # the most that a third difference may be of a second one
_FURTHER = 0.5  # times the late growth
_BACK, _RIGHT_BACK = 0.15, 0.03  # of the way further out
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

    def _terms_cancel(self, spectrum: Spectrum) -> bool:
        """Whether a few long steps have made terms so large that they mostly cancel."""
        x, f, _ = spectrum.point
        if self._objective.offset or not spectrum.lost_in_error:
            return False
        apart = norm(x / spectrum.unit_scale) ** 2 / _CANCELLING
        return apart > self._origin.f - f and apart > abs(float(x @ spectrum.hessian(x)))

    def _has_no_tail(self, spectrum: Spectrum) -> bool:
        """Whether the objective is a parabola along the way back, or else only the direction of x counts.

        A quadratic attains its least value, and the verdict has looked along a symmetry of scale.
        """
        objective, (x, f, _), domain = self._objective, spectrum.point, spectrum.setting.domain
        back = self._origin.x - x
        back = back * (min(1.0, domain.reach(back)) / 4)
        near, middle, far = (objective.value(x + count * back) - f for count in (1, 2, 3))
        if abs(far - 3 * middle + 3 * near) < _PARABOLA * (middle - 2 * near):
            return True
        return domain.reach(x) > 1 and abs(objective.value(2 * x) - f) <= objective.noise(f)

    def _further_out(self, mark: Point, x: Vector) -> Vector:
        """Where the way from `mark` to `x` leads next. Along such valleys, variables are powers of each other."""
        xp, ratios = self._objective.vectors.xp, x / mark.x
        by_power = x * ratios.clip(0.25, 4.0) ** _FURTHER
        return xp.where((ratios > 0) & (ratios < xp.inf), by_power, x + _FURTHER * (x - mark.x))

    def _fate(self, spectrum: Spectrum, start: Vector, end: Point, gain: float | None, cancel: bool) -> Fate:
        """That of the descent from `start` to `end`, beside a point whose late growth had this `gain`, if any."""
        objective, (x, f, _), lengths = self._objective, spectrum.point, spectrum.hessian.lengths
        noise = max(objective.noise(f), objective.scatter(end.x, spectrum.setting.streams["noise"]))
        if (change := end.f - f) < -max(_LOWER * (gain or 0.0), 10 * noise):
            return Fate.LOWER
        out = (start - x) / lengths
        stayed = abs(float(out @ ((end.x - x) / lengths))) / norm(out) ** 2
        is_exact = abs(f) < _LATE_SHARE * (self._origin.f - f)
        if gain is None:
            # Terms also cancel in an exact fit and with collinear features, so the point has the benefit of any doubt.
            return Fate.UNCLEAR if stayed > 1 - _BACK and change < 10 * noise and not is_exact else Fate.HELD
        # The rounding of terms that cancel hides what the floor does, and can even lead a descent back.
        if cancel and not is_exact and (stayed > _RIGHT_BACK or RESOLVED * gain < 10 * noise):
            return Fate.UNCLEAR
        if stayed < _BACK and change < max(gain, 10 * noise):
            return Fate.HELD
        return Fate.LEVEL if change < max(RESOLVED * gain, 3 * noise) and gain > _CLEAR * noise else Fate.UNCLEAR

    def look_further(self, spectrum: Spectrum, scout: Scout, *, is_large: bool) -> tuple[Fate, Point | None]:
        """The fate and the end of a descent from beyond a flat minimum, if the way there calls for one."""
        point, domain = spectrum.point, spectrum.setting.domain
        if not self._growth(point, self._origin) > _WHOLE_GROWTH:
            return Fate.HELD, None
        late = self._late_mark(point)
        # Among many variables, any smooth field is a sum of terms that cancel.
        cancel = not is_large and self._terms_cancel(spectrum)
        if not (late or cancel) or self._has_no_tail(spectrum):
            return Fate.HELD, None
        mark = late or Point(point.x / _LATE_GROWTH, point.f + _CLEAR * self._objective.noise(point.f), None)
        start, gain = domain.project(straight := self._further_out(mark, point.x)), mark.f - point.f
        if not norm(start - straight) < norm(straight - point.x) / 2:  # no minimum lies at infinity past an edge
            return Fate.HELD, None
        if not domain.reach(start - point.x) > 1 or (end := scout(start, gain, point.f)) is None:
            return Fate.UNCLEAR if late else Fate.HELD, None
        return self._fate(spectrum, start, end, gain if late else None, cancel), end
