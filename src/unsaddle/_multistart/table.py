"""What is kept of each run: a row of numbers, not a `Result`, so that a million runs fit in memory."""

import sys
from typing import Any

import numpy as np

from .._objective import Array, Layout
from .._result import Result, Status

UNFINISHED = "not finished"
FIGURES = ("grad_norm", "lambda_min", "lambda_max", "lower_bound")
COUNTS = ("nit", "nfev", "njev", "nhev")
_KINDS = {
    **dict.fromkeys(("fun", "first_value", "noise", *FIGURES), float),
    **dict.fromkeys(("finished", "raised", "degenerate", "dense"), bool),
    **dict.fromkeys((*COUNTS, "escapes"), int),
    **dict.fromkeys(("message", "history"), object),
    "status": np.int8,
}


def cause_of(error: BaseException) -> str:
    return sys.intern(f"{type(error).__name__}: {error}")


class Table:
    """The runs from `starts`, the first of which is number `first`. Only the best is kept whole."""

    def __init__(self, starts: Array, first: int = 0) -> None:
        self.first, self.best_rank = first, (True, np.inf, np.inf)
        self.best: Result | None = None
        self.columns: dict[str, Array] = {name: np.zeros(len(starts), kind) for name, kind in _KINDS.items()}
        self.columns["x"] = starts.copy()
        blank = dict.fromkeys(("fun", *FIGURES), np.nan)
        self.write(slice(None), **blank, status=Status.UNDECIDED, message=UNFINISHED, history=None)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def write(self, rows: Any, **entries: Any) -> None:
        for name, entry in entries.items():
            self.columns[name][rows] = entry

    def offer(self, row: int, result: Result) -> None:
        """Keep `result` if it is the best so far: certified, then lowest, then first."""
        rank = (not result.success, result.fun, self.first + row)
        if rank < self.best_rank:
            self.best_rank, self.best = rank, result

    def enter(self, row: int, result: Result, layout: Layout, first_value: float, noise: float) -> None:
        certificate = result.certificate
        self.write(
            row,
            x=layout.flatten(result.x, "x"),
            fun=result.fun,
            first_value=first_value,
            noise=noise,
            status=result.status,
            message=sys.intern(result.message),
            history=result.get("history"),
            escapes=len(result.escapes),
            degenerate=certificate.degenerate,
            dense=certificate.index is not None,
            **{name: result[name] for name in COUNTS},
            **{name: getattr(certificate, name) for name in FIGURES},
            finished=True,
        )
        self.offer(row, result)

    def fail(self, rows: Any, error: BaseException) -> None:
        self.write(rows, status=Status.UNDECIDED, message=cause_of(error), raised=True, finished=True)

    def merge(self, part: Table) -> None:
        first = part.first - self.first
        self.write(slice(first, first + len(part["x"])), **part.columns)
        if part.best_rank < self.best_rank:
            self.best_rank, self.best = part.best_rank, part.best
