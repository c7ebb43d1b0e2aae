"""Quasi-Newton descent from a chunk of starts together. A start that has arrived leaves the batch."""

import copy
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .._descent import InverseHessian
from .._descent.line_search import MOST_TRIALS, Trial, between, is_exhausted, is_far_enough, is_low_enough, longer
from .._domain import Domain
from .._methods.auto import Auto
from .._methods.run import Outcome, Run
from .._methods.stopping import CREEPING_STEPS, gains_little, gradient_goal, is_idle, makes_progress, moves_little
from .._objective import Array, Point
from .rows import RowObjective, largest, places, put, take

_PER_START = ("steps", "changes", "inverse_triangle", "curvatures", "factor", "last_curvature")


class Stop(IntEnum):
    CONVERGED = 0
    STALLED = 1
    OTHER = 2  # slow, creeping, running away or not finite: the single-start path knows what to do


class Standing(NamedTuple):
    """Where the starts numbered `starts` stand, and what the stopping tests remember of them."""

    starts: Array
    point: Any
    gradient: Array
    first_value: Array
    peak: Array
    mark_value: Array
    mark_gradient: Array
    idle: Array
    creeping: Array


class Bracket(NamedTuple):
    """The line searches that are still open."""

    rows: Array
    starts: Array
    x: Array
    f: Array
    gradient: Array
    direction: Array
    slope: Array
    reach: Array
    short: Trial
    long: Trial
    failures: Array


def _either(mask: Array, chosen: Trial, other: Trial) -> Trial:
    return Trial(*(np.where(mask, new, old) for new, old in zip(chosen, other, strict=True)))


def _memory(size: int) -> int:
    """Far shorter than for one start: here the arithmetic costs more than the calls."""
    return int(np.clip(size - 1, 4, 8))


class BatchDescent:
    """After `run`, each start has its `end`, the `stop` that it came to, its steps `nit` and its `peak` gradient."""

    def __init__(self, objective: RowObjective, domain: Domain, x0: Array, gtol: float | None) -> None:
        self.objective, self.domain, self.gtol, self.dot = objective, domain, gtol, objective.vectors.dot
        count, size = x0.shape
        starts = places(np.ones(count, bool))
        self.origin = objective.at(np.asfortranarray(domain.project(take(x0, starts))), starts)
        self.end = take(self.origin, starts)
        self.stop, self.nit, self.peak = np.full(count, Stop.OTHER), np.zeros(count, int), np.zeros(count)
        gradient, zeros = domain.tangent(self.origin.x, self.origin.g), np.zeros((len(starts), 1))
        unmarked = zeros + np.inf
        self.now = Standing(starts, self.origin, gradient, self.origin.f, zeros, unmarked, unmarked, zeros, zeros)
        self._unit_reach = domain.reach(np.ones(size))
        self._left: dict[int, tuple[Array, InverseHessian]] = {}  # by step: the starts that left, and their memory
        self._left_at = np.zeros(count, int)
        self.metric = metric = InverseHessian(objective.vectors, size, _memory(size), (len(starts),))
        metric.seed = None if isinstance(objective.scale, float) else objective.scale**2
        residual = domain.residual(self.origin.x, gradient)
        unit = metric.seeded(residual / largest(residual)) / objective.lengths(self.origin.x)
        metric.factor = np.nan_to_num(1 / (largest(residual) * objective.vectors.norm(unit)), nan=1.0)
        metric.last_curvature = zeros + 1

    def run(self, maxiter: float) -> None:
        try:
            self._advance(int(min(maxiter, 200 + 10 * self.objective.size)))  # a slower one needs the Hessian's help
        except BaseException:  # an interrupt keeps the way made so far
            put(self.end, self.now.starts, self.now.point)
            self.nit[self.now.starts] = self.metric.count
            raise

    def _advance(self, last: int) -> None:
        stuck = np.zeros((len(self.now.starts), 1), bool)
        for nit in range(last + 1):
            direction = self.domain.direction(self.now.point.x, self.now.gradient, self.metric)
            slope = self.dot(direction, self.now.gradient)
            converged, stalled, other = self._review(direction, slope, nit)
            leaving = converged | stalled | other | stuck | (nit == last)
            if leaving.any():
                stop = np.where(converged, Stop.CONVERGED.value, Stop.STALLED.value)
                stop[other | ~(converged | stalled | stuck)] = Stop.OTHER
                self._retire(np.flatnonzero(leaving), stop[:, 0], nit, stuck[:, 0])
                if not len(kept := places(~leaving)):
                    return
                self.now, self.metric = take(self.now, kept), self._metric_of(kept)
                direction, slope = take(direction, kept), take(slope, kept)
            stuck = self._step(direction, slope)

    def resume(self, start: int, run: Run, _: Mapping[str, Any]) -> Outcome:
        """Let the single-start method go on from where a start left the batch, with all that it had learnt."""
        starts, metric = self._left[self._left_at[start]]
        row, memory = int(np.argmax(starts == start)), metric.memory
        ring = [place % memory for place in range(max(0, metric.count - memory), metric.count)]
        pairs = [(metric.steps[row, place].copy(), metric.changes[row, place].copy()) for place in ring]
        x, f, g = (part[start].copy() for part in self.origin)
        run.nit, method = int(self.nit[start]), Auto(run)
        method.resume(Point(x, f.item(), g), self.peak[start].item(), pairs)
        return method.solve()

    def _metric_of(self, rows: Array) -> InverseHessian:
        metric = copy.copy(self.metric)
        vars(metric).update({name: take(getattr(metric, name), rows) for name in _PER_START})
        return metric

    def _retire(self, rows: Array, stop: Array, nit: int, stuck: Array) -> None:
        starts = self.now.starts[rows]
        put(self.end, starts, take(self.now.point, rows))
        self.stop[starts], self.nit[starts], self.peak[starts] = stop[rows], nit - stuck[rows], self.now.peak[rows, 0]
        self._left[nit], self._left_at[starts] = (starts, self._metric_of(rows)), nit

    def _review(self, direction: Array, slope: Array, nit: int) -> tuple[Array, Array, Array]:
        """Which starts have converged, which have stalled, and which need more than a descent."""
        now, objective, (x, f, _) = self.now, self.objective, self.now.point
        grad_norm, noise, drop = largest(self.domain.residual(x, now.gradient)), objective.noise(f), now.first_value - f
        peak, creeping = np.maximum(now.peak, grad_norm), now.creeping
        converged = grad_norm <= (gradient_goal(peak) if self.gtol is None else self.gtol)
        if self.gtol is None and converged.any():
            spent = converged & gains_little(-slope / 2, drop, noise)
            converged = spent & moves_little(largest(direction / objective.lengths(x)))
            creeping = creeping + (spent & ~converged)
        progress = makes_progress(now.mark_value - f, noise, drop, grad_norm, now.mark_gradient)
        idle = np.where(progress, 1, now.idle + 1)
        marks = (
            np.where(progress, f, now.mark_value),
            np.minimum(np.where(progress, grad_norm, np.inf), now.mark_gradient),
        )
        self.now = Standing(*now[:4], peak, *marks, idle, creeping)
        other = ~np.isfinite(f + slope) | (creeping > CREEPING_STEPS) | (largest(x) > 1e20) | (f < -1e30)
        return converged, is_idle(idle, nit) | (slope >= 0), other

    def _step(self, direction: Array, slope: Array) -> Array:
        """Move each start to a lower point, and return those for which none was found."""
        now, metric = self.now, self.metric
        point, moved = self._search(direction, slope)
        if not moved.all():
            stuck = np.flatnonzero(~moved)
            put(point, stuck, take(now.point, stuck))
        gradient, step = self.domain.tangent(point.x, point.g), point.x - now.point.x
        change = self.domain.secant(step, gradient - now.gradient, metric)
        curvature = self.dot(step, change)
        useful, factor = (curvature > 1e-300) & (curvature < np.inf), metric.factor
        if not useful.all():
            step, change = np.where(useful, step, 0.0), np.where(useful, change, 0.0)
        metric.update(step, change, np.where(useful, curvature, 1.0))
        metric.factor = np.where(useful, metric.factor, factor)
        self.now = now._replace(point=point, gradient=gradient)
        return ~moved

    def _search(self, direction: Array, slope: Array) -> tuple[Any, Array]:
        starts, (x, f, _), gradient = self.now[:3]
        zeros, reach = np.zeros_like(slope), self._unit_reach / largest(direction)
        ends = Trial(zeros, zeros, slope), Trial(zeros + np.inf, zeros, zeros)
        bracket = Bracket(np.arange(len(x)), starts, x, f, gradient, direction, slope, reach, *ends, zeros)
        length, moved = np.minimum(1.0, reach), np.zeros((len(x), 1), bool)
        best = None
        for _ in range(MOST_TRIALS):
            point, trial, low, done = self._try(bracket, length)
            if best is None:
                best = point
            elif len(rows := np.flatnonzero(low)):
                put(best, bracket.rows[rows], take(point, rows))
            fell = low & (trial.change < -self.objective.noise(bracket.f))
            moved[bracket.rows, 0] = np.where(low, done | fell, moved[bracket.rows])[:, 0]
            if not len(rows := places(~done)):
                break
            bracket, length, ended = self._narrowed(take(bracket, rows), take(trial, rows), low[rows])
            if ended.any():
                if not len(rows := places(~ended)):
                    break
                bracket, length = take(bracket, rows), length[rows]
        return best, moved

    def _try(self, bracket: Bracket, length: Array) -> tuple[Any, Trial, Array, Array]:
        """One trial of each search: its point and figures, whether it is low enough, and whether it ends the search."""
        domain, straight = self.domain, bracket.x + length * bracket.direction
        point: Any = self.objective.at(np.asfortranarray(domain.project(straight)), bracket.starts)
        chord, expected = bracket.direction, bracket.slope
        if not domain.straight:
            chord = (point.x - bracket.x) / length
            expected = np.minimum(self.dot(chord, bracket.gradient), 1e-8 * bracket.slope)
        trial = Trial(length, point.f - bracket.f, self.dot(chord, domain.tangent(point.x, point.g)))
        low = is_low_enough(trial, expected, self.objective.noise(bracket.f))
        stopped = np.reshape(domain.stopped(point.x, straight), (-1, 1))
        return point, trial, low, low & (is_far_enough(trial, expected) | (length >= bracket.reach) | stopped)

    def _narrowed(self, bracket: Bracket, trial: Trial, low: Array) -> tuple[Bracket, Array, Array]:
        """The brackets after `trial`, the next lengths, and the searches that have nothing left to try."""
        short, long = _either(low, trial, bracket.short), _either(low, bracket.long, trial)
        failures, closed = bracket.failures + ~low, long.length < np.inf
        length = np.where(
            closed, between(short, long, failures), np.minimum(longer(short, bracket.slope), bracket.reach)
        )
        ended = closed & is_exhausted(short, long, bracket.slope, self.objective.noise(bracket.f))
        if (length < 1e-6).any():
            ended |= (bracket.x + length * bracket.direction == bracket.x).all(-1, keepdims=True)
        return bracket._replace(short=short, long=long, failures=failures), length, ended
