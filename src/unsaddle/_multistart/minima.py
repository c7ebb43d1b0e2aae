"""Groups the certified runs by the minimum that they reached: the same value and the same curvature."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._curvature.setting import HTOL
from .._objective import Array, Layout
from .._objective.batched import unflatten_rows
from .._result import Status
from .table import Table

_SAME_CURVATURE, _SAME_PLACE = 1e-2, 1e-3
_SHOWN = ("x", "fun", "degenerate", "lambda_min", "lambda_max")
_COMPARED = (*_SHOWN, "first_value", "noise", "grad_norm", "lower_bound", "dense")


@dataclass(frozen=True, eq=False)
class Minimum:
    """One minimum, described by the lowest of the runs that reached it.

    Attributes
    ----------
    fun, x
        The value, and one point at which it is attained.
    count, indices
        How many runs reached it, and their places in `starts`, the lowest run first.
    active
        Shaped like `x`: -1 on a lower bound, 1 on an upper bound, else 0.
    degenerate, lambda_min, lambda_max
        As in a `Certificate`.
    """

    fun: float
    count: int
    x: Any
    active: Any = field(repr=False)
    degenerate: bool
    lambda_min: float
    lambda_max: float
    indices: Array = field(repr=False)


def _refined(groups: Array, values: Array, slack: Array) -> Array:
    """`groups`, split wherever a run's value lies more than its `slack` above the next lower one of its group."""
    order = np.lexsort((values, groups))
    values, refined = values[order], np.zeros_like(groups)
    refined[order[1:]] = np.cumsum((np.diff(groups[order]) != 0) | (values[1:] - slack[order[1:]] > values[:-1]))
    return refined


def _value_slack(runs: dict[str, Array], precision: float) -> Array:
    """How far above its minimum a run may have ended, through its remaining gradient and through rounding."""
    size, slope, flat = np.maximum(abs(runs["x"]).max(-1), 1.0), runs["grad_norm"], runs["degenerate"]
    drop = abs(runs["first_value"] - runs["fun"])
    drop = np.maximum(drop, np.median(drop))  # a start may lie low by chance
    gain = np.fmin(np.where(flat, np.inf, slope / abs(runs["lambda_min"])), 1e-2 * size) * slope * runs["x"].shape[1]
    # A value near zero may be the difference of large terms, whose size shows in the drop and in the curvature.
    cancelled = 8 * precision * np.fmin(drop, abs(runs["lambda_max"]) * size**2)
    return gain + 4 * runs["noise"] + cancelled


def _by_curvature(levels: Array, runs: dict[str, Array]) -> Array:
    """Split runs of one value by their curvature, where that is known well and belongs to the minimum."""
    # Lanczos stops long before its eigenvalues are exact, so its runs borrow those of the first run of their level.
    order = np.lexsort((~runs["dense"], levels))
    leaders = order[np.searchsorted(levels[order], levels)]
    source = np.where(runs["dense"], np.arange(len(levels)), leaders)
    flat = runs["degenerate"][source]
    lowest, highest, bound = (
        np.nan_to_num(runs[name][source], posinf=0.0, neginf=0.0)
        for name in ("lambda_min", "lambda_max", "lower_bound")
    )
    # The remaining gradient can lend a valley a slight curvature.
    flat = flat | ((np.bincount(levels, flat) > 0)[levels] & (lowest < HTOL * highest))
    error = np.minimum(lowest - bound, lowest).clip(min=0.0)
    groups = _refined(levels, highest, _SAME_CURVATURE * abs(highest) + error * ~flat)
    flat = (np.bincount(groups, flat) > 0)[groups]  # under noise, one run may resolve what another finds flat
    groups = _refined(groups, np.where(flat, 0.0, lowest), _SAME_CURVATURE * abs(lowest) + error * ~flat)
    # Along a valley the curvature may vary, as for (xy − 1)². It then scatters, and forms no tight groups.
    least, most = np.full(groups.max() + 1, np.inf), np.full(groups.max() + 1, -np.inf)
    np.minimum.at(least, groups, highest)
    np.maximum.at(most, groups, highest)
    scattered = (np.bincount(groups) == 1) | (most - least > _SAME_CURVATURE * abs(most))
    varies = np.bincount(levels, flat & scattered[groups]) > 0.25 * np.bincount(levels, flat)
    groups = np.where(varies[levels] & flat, levels + len(least), groups)
    # At one place curvatures differ only by how they were measured, as on the floor of x⁴ or on a seam.
    x = runs["x"]
    return np.where(abs(x - x[leaders]).max(-1) <= _SAME_PLACE * abs(x).max(-1).clip(min=1.0), groups[leaders], groups)


class Minima(Sequence[Minimum]):
    """The distinct minima, best first. `fun` and `counts` hold their values and counts as arrays."""

    def __init__(self, table: Table, layout: Layout, limits: tuple[Array, Array] | None, precision: float) -> None:
        self._columns, self._layout, self._limits = {name: table[name] for name in _SHOWN}, layout, limits
        certified = np.flatnonzero(table["status"] == Status.MINIMUM)
        certified = certified[np.argsort(table["fun"][certified], kind="stable")]
        groups = np.zeros(len(certified), int)
        if len(certified):
            runs = {name: table[name][certified] for name in _COMPARED}
            with np.errstate(all="ignore"):
                groups = _by_curvature(_refined(groups, runs["fun"], _value_slack(runs, precision)), runs)
        _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
        self._members = certified[np.argsort(firsts[groups], kind="stable")]
        self.counts = np.bincount(groups)[np.argsort(firsts)]
        self._ends = np.cumsum(self.counts)
        self.fun = table["fun"][self._members[self._ends - self.counts]]

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[index] for index in range(len(self))[place]]
        indices = self._members[self._ends[place] - self.counts[place] : self._ends[place]]
        entries = {name: column[indices[0]].item() for name, column in self._columns.items() if name != "x"}
        x, layout = self._columns["x"][indices[0]], self._layout
        lower, upper = self._limits or (-np.inf, np.inf)
        active = layout.build(layout.split(np.where(x <= lower, -1, x >= upper)))
        return Minimum(count=len(indices), x=unflatten_rows(layout, x), active=active, indices=indices, **entries)

    def __repr__(self) -> str:
        more = [f"... and {len(self) - 10} more"] * (len(self) > 10)
        return "[" + ",\n ".join([*map(repr, self[:10]), *more]) + "]"
