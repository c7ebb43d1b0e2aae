"""Why a training run has stalled: a saddle, a slope that is not yet used up, or the noise between batches."""

import math
from typing import Any, NamedTuple

import numpy as np

from unsaddle._curvature import Setting
from unsaddle._objective import Array, BudgetSpent, Point, Vector, norm
from unsaddle.torch._diagnosis import Stall
from unsaddle.torch._ends import PARAMETERS, End, find_ends
from unsaddle.torch._held_out import Gain, Judge, best_step
from unsaddle.torch._source import ModelSource

# A direction is judged by what it gains, so its eigenvalue can be rough.
_ACCURACY, _FLOOR, _RUNNERS_UP = 0.25, 1e-4, 2
# Negative curvature is everywhere in a network. It is the cause of a stall only if it clearly outdoes the gradient.
_OUTDOES = 5.0
# A gain this many times what the slope predicts is not the slope's. An ordinary LoRA start has about 25.
_MOST_AMPLIFIED = 300.0
_SETTLING_STEPS, _WAKING_STEPS = 5, 10
# In units of the height at which noise can hold SGD.
_MOST_BOUNCE, _LEAST_DESCENT = 8.0, 0.25
_LONGEST = 1e3  # times the parameters' size
_DROWNING = 100.0  # the mean variance of the gradient's entries over the median one


class Moments(NamedTuple):
    """One pass over some batches."""

    losses: Array
    mean: Vector  # of their gradients
    scatter: Vector  # the sum of each gradient's squared deviation from the mean, times its batch's weight
    silent: Vector  # the entries that are zero in all of them


class SlopeTest(NamedTuple):
    """What a step along a gradient gains, beside the noise of training."""

    gain: Gain
    bounce: float  # the part of the gain that only undoes the noise
    hovering: float  # the most that is gained without descent

    @property
    def descends(self) -> bool:
        return self.gain.real and self.gain.mean > self.hovering

    def figures(self) -> dict[str, float]:
        return {"gradient_gain": self.gain.mean, "gradient_gain_error": self.gain.error, "hovering": self.hovering}


def _moments(source: ModelSource, x: Vector, setting: Setting) -> Moments:
    setting.objective.spend()
    losses, mean, scatter, seen, silent = [], 0 * x, 0 * x, 0.0, x == 0
    for batch, (_, loss, gradient) in zip(source.batches, source.gradients(x), strict=True):
        if not math.isfinite(loss + norm(gradient)):
            raise ValueError(
                f"a batch's loss or gradient is not finite at {PARAMETERS}: check the data and the weights"
            )
        losses.append(loss)
        change, share = gradient - mean, batch.weight / (seen + batch.weight)
        mean, scatter = mean + share * change, scatter + seen * share * change * change
        seen, silent = seen + batch.weight, silent & (gradient == 0)
    return Moments(np.array(losses), mean, scatter, silent)


class Examination:
    """The measurements in order. `figures` holds those made so far, in case the budget runs out."""

    def __init__(self, seen: ModelSource, unseen: ModelSource, batch_weight: float, setting: Setting) -> None:
        self.seen, self.unseen, self.batch_weight, self.setting = seen, unseen, batch_weight, setting
        self.objective, self.x = setting.objective, seen.start()
        self.figures: dict[str, Any] = {}

    def run(self) -> tuple[Stall, Vector | None]:
        """The answer, and for a saddle the step that leaves it."""
        found = self._measure_gradient()
        lowest, highest, converged, _, others = find_ends(self.setting, self.x, _ACCURACY, _FLOOR, _RUNNERS_UP)
        if not converged:
            raise BudgetSpent
        self.figures |= {"lambda_min": lowest.value, "lambda_max": highest.value}
        size = max(highest.value, -lowest.value)
        descending, lasting = self._follow_gradient(found.mean, size)
        to_beat = lasting * (_OUTDOES if descending else 1.0)
        # The lowest direction may be a quirk of its batches, with the real one just behind it.
        for end in (lowest, *(end for end in others if end.value < min(lowest.value / 4, 0.0))):
            step = self._follow_curvature(end)
            curvature = self.judge.curvature(step / 4)
            if curvature < 0 or end is lowest:
                gain = self.judge.gain(step)
                leaves = curvature < 0 and self._leaves(gain, to_beat)
                if leaves or end is lowest:
                    self._note(gain, curvature)
                if leaves:
                    return Stall.SADDLE, gain.step
        woken = self._wake(found.silent)
        if woken is not None and self._leaves(woken, to_beat):
            self._note(woken, self.judge.curvature(woken.step / 4))
            return Stall.SADDLE, woken.step
        descending = descending or self._descends_quietly(found, size)
        return Stall.STILL_DESCENDING if descending else Stall.NOISE_FLOOR, None

    def _measure_gradient(self) -> Moments:
        sources = self.seen, self.unseen
        found, held = (_moments(source, self.x, self.setting) for source in sources)
        self.value, self.held_gradient = float(self.seen.shares @ found.losses), held.mean
        self.held_scatter = float(held.scatter.sum())
        self.judge = Judge(self.unseen, self.x, held.losses, self.objective)
        first, second = (sum(batch.weight for batch in source.batches) for source in sources)
        # The scatter within each part, so that a holdout from elsewhere adds none by being different.
        variance = float(found.scatter.sum() + held.scatter.sum()) / (len(found.losses) + len(held.losses) - 2)
        self.figures |= {
            "loss": float(self.unseen.shares @ held.losses),
            "grad_norm": norm(first * found.mean + second * held.mean) / (first + second),
            "grad_noise": math.sqrt(variance / self.batch_weight),
        }
        return found

    def _follow_gradient(self, gradient: Vector, size: float) -> tuple[bool, float]:
        """Whether the run is descending, and what its slope gains beyond undoing the noise of training.

        Noise keeps a run bouncing across its stiffest directions. That makes a large gradient that leads nowhere, and
        hides a gentle one that leads far. So a few short steps settle the bounce, and a long one follows.
        """
        point = Point(self.x, self.value, gradient)
        for _ in range(_SETTLING_STEPS if size else 0):
            following = self.objective.evaluate(point.x - point.g / size)
            if not following.f < point.f:
                break
            point = following
        settling = onward = point.x - self.x
        if (slope := norm(point.g)) > 0:
            # Where a softmax is saturated there is next to no curvature, and no end to the Newton step.
            length = min(slope / (size or slope), _LONGEST * max(norm(self.x), 1.0))
            onward = settling + best_step(self.objective, point, -point.g / slope, length)
        gain = self.judge.gain(onward)
        # What the short steps gain is a bounce only as far as they also used the gradient up.
        used_up = 2 * (norm(gradient) ** 2 - slope**2) / size if size else 0.0
        slope_test = self._test_slope(gain, size, min(self.judge.mean_gain(settling), used_up))
        self.figures |= slope_test.figures()
        # Beside a saddle even a vanishing gradient points the way out, and then the gain is the curvature's.
        from_slope = min(gain.mean, _MOST_AMPLIFIED * self._first_order(gain.step))
        return slope_test.descends, max(from_slope - slope_test.bounce, 0.0)

    def _descends_quietly(self, found: Moments, size: float) -> bool:
        """Whether the gradient gains once its noisiest entries are damped. An unscaled feature drowns all others."""
        usual = self.objective.vectors.median(found.scatter)
        if not (size and float(found.scatter.mean()) > _DROWNING * usual > 0):
            return False
        damped = found.mean * (usual / found.scatter.clip(min=usual))
        start, length = Point(self.x, self.value, None), max(norm(self.x), 1.0) / 10
        gain = self.judge.gain(best_step(self.objective, start, -damped / norm(damped), length))
        slope_test = self._test_slope(gain, size, math.inf)  # no steps have measured the bounce
        if slope_test.descends:
            self.figures |= slope_test.figures()
        return slope_test.descends

    def _test_slope(self, gain: Gain, size: float, most_bounce: float) -> SlopeTest:
        """Set a gain beside what the noise sustains, where the Hessian's norm is `size`."""
        if gain.real:  # a slope that is used up so soon meets this much curvature, even if there is none here
            size = max(size, (self._first_order(gain.step) / norm(gain.step)) ** 2 / (2 * gain.mean))

        def beside(noise: float) -> SlopeTest:
            # SGD at the highest stable rate hovers about this far above a minimum.
            unit = noise**2 / (2 * size) if size else 0.0
            bounce = max(min(most_bounce, _MOST_BOUNCE * unit), 0.0)
            return SlopeTest(gain, bounce, bounce + _LEAST_DESCENT * unit)

        test = beside(noise := self.figures["grad_noise"])
        if test.descends or not gain.real:
            return test
        # Noise that falls with the loss, as that of an untrained classifier does, holds a run only at its lower level.
        lower = _moments(self.unseen, self.x + gain.step, self.setting)
        return beside(noise * min(1.0, math.sqrt(float(lower.scatter.sum()) / (self.held_scatter or 1.0))))

    def _first_order(self, step: Vector) -> float:
        """The held-out gain that the slope alone predicts."""
        return -float(self.held_gradient @ step)

    def _follow_curvature(self, lowest: End) -> Vector:
        start, length = Point(self.x, self.value, None), max(norm(self.x), 1.0) / 10
        if lowest.value < 0 and self.value:  # the step that should gain 1 %
            length = min(length, math.sqrt(0.02 * abs(self.value / lowest.value)))
        steps = (best_step(self.objective, start, side * lowest.vector, length) for side in (1, -1))
        return min(steps, key=lambda step: self.objective.value(self.x + step))

    def _leaves(self, gain: Gain, to_beat: float) -> bool:
        """Whether a step gains on the held-out batches, and not mainly because their loss slopes that way."""
        return gain.real and gain.mean > max(to_beat, 2 * self._first_order(gain.step))

    def _note(self, gain: Gain, curvature: float) -> None:
        length = norm(gain.step)
        self.figures |= {
            "gain": gain.mean,
            "gain_error": gain.error,
            "holdout_curvature": curvature,
            "step": length,
            "direction": self.seen.unflatten(gain.step / length),
        }

    def _wake(self, silent: Vector) -> Gain | None:
        """The gain from the parameters that are zero and have no gradient, if there are any.

        Three zero layers in a row have no curvature either. So they get values of the usual size, and a short descent.
        """
        if not bool(silent.any()):
            return None
        layout, kick = self.objective.layout, self.setting.signs() * silent
        for part, shape in zip(layout.slices, layout.shapes, strict=True):
            kick[part] /= math.sqrt(max(math.prod(shape[1:] or shape), 1))
        x, length = self.x + kick, norm(kick) / 10
        for _ in range(_WAKING_STEPS):
            point = self.objective.evaluate(x)
            if not 0 < (slope := norm(point.g * silent)) < math.inf:
                break
            step = best_step(self.objective, point, point.g * silent / -slope, length)
            x, length = x + step, norm(step)
        return self.judge.gain(x - self.x)
