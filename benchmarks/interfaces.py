"""Every function and command, through each interface, beside the fastest peer or a bare loop. It needs Linux.

Each size of each row runs in a process of its own, and every call gets a new start and new data. `training` and
`curvature` time the optimizers and the model functions of `unsaddle.torch`.
"""

import argparse
import ctypes
import math
import multiprocessing
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from . import interface_solvers, interface_tools
from .harness import best_time, duration, print_table
from .interface_problem import Contest

CONTESTS = {contest.name: contest for contest in (*interface_solvers.CONTESTS, *interface_tools.CONTESTS)}
LATER_CALLS, SECONDS = 7, 0.5


class Figures(NamedTuple):
    first: float
    later: float
    peak: float  # MiB


def _mebibytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) / 1024


def _first_call(job: Callable[[], Any]) -> tuple[float, float]:
    """Its time, and the most memory that it added to the process."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _mebibytes("VmRSS:")
    return best_time(job, 1)[0], _mebibytes("VmHWM:") - before


def _measure(name: str, size: int) -> tuple[list[Figures], bool]:
    """The figures of unsaddle and of its peer, and whether they always gave the same answer."""
    contest, agree, rounds = CONTESTS[name], True, []
    with threadpool_limits(1):
        firsts = [_first_call(job) for job in contest.jobs(size, np.random.default_rng(0))]
        while len(rounds) < LATER_CALLS and np.sum(rounds) < SECONDS:
            jobs = contest.jobs(size, np.random.default_rng(1 + len(rounds)))
            seconds, answers = zip(*(best_time(job, 1) for job in jobs), strict=True)
            rounds.append(seconds)
            if contest.tolerance is not None:
                agree &= math.isclose(*map(float, answers), rel_tol=contest.tolerance)
    laters = np.median(rounds, axis=0)
    return [Figures(first, later, peak) for (first, peak), later in zip(firsts, laters, strict=True)], agree


def _in_a_process(contest: Contest, size: int) -> tuple[list[Figures], bool]:
    # A fork has the frameworks imported, and has compiled and cached nothing.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure, contest.name, size).result()


def _rows(contest: Contest) -> Iterator[list[str]]:
    measured = {size: _in_a_process(contest, size) for size in contest.sizes}
    for size in dict.fromkeys((contest.sizes[0], contest.sizes[-1])):
        sides, agree = measured[size]
        ratio = f"{sides[1].later / sides[0].later:.2f}" + " (answers differ)" * (not agree) if contest.peer else ""
        row = [contest.name, f"{size:,}" * (len(measured) > 1), contest.peer]
        row += [" / ".join(duration(getattr(side, call)) for side in sides) for call in ("first", "later")]
        peak = growth = ""
        if size // 10 in measured and size == contest.sizes[-1]:
            peak = " / ".join(f"{side.peak:.0f}" for side in sides)
            pairs = zip(sides, measured[size // 10][0], strict=True)
            growth = " / ".join(f"{large.later / small.later:.1f}" for large, small in pairs)
        yield [*row, ratio, peak, growth]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="run the rows whose names match")
    chosen = [contest for name, contest in CONTESTS.items() if re.search(parser.parse_args().only, name)]
    print(
        "Each pair is unsaddle / the peer. The ratio is of later calls, and above 1 is a win. Growth is the time as a "
        "multiple of that at a tenth of the size. The peers of minimize, multistart and ase certify nothing.\n"
    )
    header = ["function", "size", "peer", "first call", "later calls", "ratio", "peak MiB", "growth"]
    print_table(header, (row for contest in chosen for row in _rows(contest)))
