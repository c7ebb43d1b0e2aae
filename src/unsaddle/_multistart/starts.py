"""The starts as users give them, read into the rows of one array."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.optimize import Bounds
lazy from scipy.stats import qmc

from .._domain import read_bounds
from .._inputs import count
from .._objective import Array, Layout
from .._objective.layout import to_numpy
from .._random import Streams

_MOST_DRAWN = 2**30  # the length of SciPy's Sobol sequence


def read_starts(starts: Any, bounds: Any, streams: Streams) -> tuple[Layout, Array]:
    """The layout of one start, and a flat float64 row for each."""
    if isinstance(starts, Real):
        return _drawn(count(starts, "the number of starts", 0, positive=True), bounds, streams)
    if isinstance(starts, str | None):
        raise TypeError(f"starts must be an array with one start in each row, or a count, got {starts!r:.80}")
    whole = Layout(starts, "starts")
    if isinstance(whole.structure, list | tuple):  # of arrays or dicts: one item for each start
        layout = Layout(starts[0], "starts[0]")
        return layout, np.array([layout.flatten(start, f"starts[{index}]") for index, start in enumerate(starts)])
    if len(lengths := {shape[:1] for shape in whole.shapes}) > 1 or lengths == {()}:
        raise ValueError(f"starts must have a leading axis with one entry for each start, got shapes {whole.shapes}")
    layout = Layout(whole.build(leaf[0, ...] for leaf in whole.leaves), "starts")
    return layout, np.concatenate([to_numpy(leaf).reshape(len(leaf), -1) for leaf in whole.leaves], 1, dtype=float)


def _example(bounds: Any) -> Any:
    """A point with the structure, shape and framework that `bounds` describe."""
    if isinstance(bounds, Mapping):
        return {key: _example(part) for key, part in bounds.items()}
    if isinstance(bounds, Bounds):
        return np.zeros(np.broadcast_shapes(bounds.lb.shape, bounds.ub.shape))
    if isinstance(bounds, tuple) and len(bounds) == 2 and getattr(bounds[0], "shape", ()) not in ((), (2,)):
        return bounds[0]
    pairs = bounds if hasattr(bounds, "shape") else np.array(bounds, dtype=object)
    if pairs.shape[-1:] != (2,):
        raise ValueError(f"bounds must be scipy.optimize.Bounds or (lower, upper) pairs, got {bounds!r:.80}")
    return pairs[..., 0] if pairs is bounds else np.zeros(pairs.shape[:-1])


def _drawn(number: float, bounds: Any, streams: Streams) -> tuple[Layout, Array]:
    if not isinstance(number, Integral) or number > _MOST_DRAWN:
        raise ValueError(f"the number of starts must be at most 2**30, got {number}")
    if bounds is None:
        raise ValueError("a count of starts needs bounds to draw them from: give bounds, or an array of starts")
    layout = Layout(_example(bounds), "bounds")
    if layout.bare and layout.shapes == [()]:
        raise ValueError("to draw starts, bounds must show how many variables there are: give a pair for each")
    lower, upper = read_bounds(bounds, layout)
    if not (finite := np.isfinite(upper - lower)).all():
        raise ValueError(
            f"to draw starts the bounds must be finite, but those of {layout.name(int(finite.argmin()))} are not"
        )
    sobol = qmc.Sobol(layout.size, rng=streams["starts"])
    # In two draws, since SciPy warns of a first one that is no power of two. Any number of its points is spread well.
    shares = np.concatenate([sobol.random(1), sobol.random(int(number) - 1)])
    return layout, (lower + shares * (upper - lower)).clip(lower, upper)
