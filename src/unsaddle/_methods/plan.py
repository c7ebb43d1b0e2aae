"""The first-order methods by name, and their options, checked."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._inputs import finite, flag, number, one_of, whole
from .steps import NOISE_SHAPES
from .walkers import Accelerated, Noisy, Perturbed, Walker

_SHRINK = 3.0  # from one stage to the next, where only their number is given


class Family(NamedTuple):
    walker: type[Walker]
    maxiter: int  # by default
    options: tuple[str, ...]

    @property
    def stochastic(self) -> bool:
        return "sample" in self.options


_PLAIN = ("lr", "stages", "stop")
_SAMPLED = (*_PLAIN, "sample", "batch_size")
_KICKED = ("lr", "stop", "radius", "g_thresh", "t_thresh", "f_thresh")
FAMILIES = {
    "gd": Family(Walker, 100_000, _PLAIN),
    "sgd": Family(Walker, 10_000, _SAMPLED),
    "noisy-sgd": Family(Noisy, 10_000, (*_SAMPLED, "noise", "radius", "noise_shape")),
    "pgd": Family(Perturbed, 100_000, _KICKED),
    "psgd": Family(Noisy, 10_000, (*_SAMPLED, "noise", "radius")),
    "pagd": Family(Accelerated, 100_000, (*_KICKED, "momentum", "exploit_step")),
}


class Stage(NamedTuple):
    factor: float  # of the base step size
    end: float  # the first step that is not part of it


def _function(value: Any, name: str) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a function (x, rng) -> stochastic gradient, got {value!r:.80}")
    return value


def _momentum(value: Any, name: str) -> float:
    if number(value, name) >= 1:
        raise ValueError(f"{name} must be below 1, got {value!r}")
    return float(value)


_READERS: dict[str, Callable[[Any, str], Any]] = {
    "lr": lambda value, name: value if callable(value) else finite(value, name, positive=True),
    "stop": flag,
    "sample": _function,
    "batch_size": whole,
    "noise": finite,
    "noise_shape": lambda value, name: one_of(value, NOISE_SHAPES, name),
    "radius": finite,
    "g_thresh": number,
    "t_thresh": whole,
    "f_thresh": number,
    "momentum": _momentum,
    "exploit_step": finite,
}


class Plan:
    """What the user asked of a first-order method. A `maxiter` of NaN means that none was given."""

    def __init__(self, name: str, options: Mapping[str, Any], maxiter: float) -> None:
        self.name, self.family = name, FAMILIES[name]
        self.given = given = {key: _READERS[key](value, key) for key, value in options.items() if key in _READERS}
        self.stop = given.get("stop", True)
        self.maxiter = self.family.maxiter if math.isnan(maxiter) else maxiter
        self.stages = [Stage(1.0, math.inf)]
        if "noise" in given and "radius" in given:
            raise ValueError("noise and radius both set the size of the noise: give one of them")
        if "stages" in options:
            self._read_stages(options["stages"], maxiter)
        if self.maxiter == math.inf and (not self.stop or self.family.stochastic):
            raise ValueError(f"maxiter must be finite: {name} with these options may never stop by itself")
        self.staged = "stages" in options

    def _read_stages(self, stages: Any, maxiter: float) -> None:
        if isinstance(stages, Real):
            if whole(stages, "stages") > 30:
                raise ValueError(f"stages must be at most 30, or a list of step sizes, got {stages!r}")
            stages = [_SHRINK**-k for k in range(whole(stages, "stages"))]
        elif not isinstance(stages, list | tuple | np.ndarray) or not len(stages):
            raise TypeError(f"stages must be a number, a list of step sizes or of (lr, steps) pairs, got {stages!r}")
        elif "lr" in self.given:
            raise ValueError("a list of stages holds the step sizes: leave lr out, or give the number of stages")
        else:
            self.given["lr"] = 1.0
        if all(isinstance(stage, Real) for stage in stages):
            if self.maxiter == math.inf:
                raise ValueError("stages share maxiter equally, so it must be finite")
            factors, ends = stages, [self.maxiter * (k + 1) // len(stages) for k in range(len(stages))]
        elif all(isinstance(stage, list | tuple | np.ndarray) and len(stage) == 2 for stage in stages):
            factors = [stage[0] for stage in stages]
            ends = list(accumulate(whole(stage[1], "a stage's number of steps") for stage in stages))
            self.maxiter = ends[-1] if math.isnan(maxiter) else maxiter
        else:
            raise TypeError(f"stages must be all step sizes or all (lr, steps) pairs, got {stages!r:.80}")
        factors = [finite(factor, "a stage's step size", positive=True) for factor in factors]
        self.stages = [Stage(*stage) for stage in zip(factors, [*ends[:-1], math.inf], strict=True)]

    def cool_down(self) -> None:
        """Shrink the step over the last 60 % of the run, which brings the noise floor down."""
        ends = [self.maxiter * tenths // 10 for tenths in range(4, 10)]
        self.stages = [Stage(_SHRINK**-k, end) for k, end in enumerate([*ends, math.inf])]

    def stage(self, step: int) -> Stage:
        return next(stage for stage in self.stages if step < stage.end)
