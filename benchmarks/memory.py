"""Peak memory, in vectors of length n beyond what the objective uses, and the cost of the import."""

import argparse
import compileall
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import unsaddle
from unsaddle import problems

from .harness import duration, print_table
from .peers import baseline
from .saddle_starts import ours
from .suite import MILLION


def _peak_bytes(function: Callable, *arguments: Any) -> int:
    """NumPy reports its arrays to tracemalloc, and SciPy's solvers keep their work space in such arrays."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _memory_rows() -> Iterator[list]:
    for problem in (problems.phi4((50, 50, 40)), problems.phi4((100, 100, 100)), MILLION[0].problem):
        objective, x0 = problem.value_and_grad, problem.x0
        own = _peak_bytes(objective, x0)
        vectors = [(_peak_bytes(solver, objective, x0) - own) / x0.nbytes for solver in (ours, baseline)]
        yield [problem.name, f"{x0.size:,}", *(f"{count:.1f}" for count in vectors)]


def _import_seconds(module: str) -> float:
    script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_table(["peak vectors", "n", "unsaddle", "baseline"], _memory_rows())
    compileall.compile_dir(unsaddle.__path__[0], quiet=1)  # as pip has done for SciPy
    # The two alternate, so that a busy spell of the machine slows both.
    rounds = [(_import_seconds("unsaddle"), _import_seconds("scipy.optimize")) for _ in range(9)]
    mine, theirs = map(min, zip(*rounds, strict=True))
    print_table(
        ["import unsaddle", "import scipy.optimize", "extra cost"],
        [[duration(mine), duration(theirs), f"{mine / theirs - 1:+.0%}"]],
    )
