"""Run SciPy and unsaddle side by side on real problems.

Each problem starts where people start it: at zero, or with some symmetry. Everything shown is computed on the spot.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import scipy.optimize

from .._classify import classify
from .._curvature import Kind
from .._minimize import minimize
lazy from .. import problems

_SOLVERS: dict[str, Callable[..., Any]] = {
    "SciPy": partial(scipy.optimize.minimize, method="L-BFGS-B"),
    "unsaddle": minimize,
}
_ROW = "{:<27}{:<10}{:>12}  {:<9}{:<15}{:>11}{:>10}"
_LEGEND = """\
SciPy runs L-BFGS-B with its default settings. Both get the exact gradient with each value.
"claims" is the solver's own flag, and "ends on" is what unsaddle.classify finds at its end point.
unsaddle's evaluations and time include the further descent and its certificate.

Next: unsaddle minimize "x^4 - 2*x^2 + y^2" --x0 0,0"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo takes none."""


def cases() -> list[tuple[str, str, Any]]:
    """The name, the start in words, and the problem."""
    return [
        ("Lennard-Jones, 7 atoms", "a planar cluster", problems.lennard_jones(7)),
        ("Gaussian mixture, 3 parts", "equal means", problems.gaussian_mixture(3, 2)),
        ("12 charges on a sphere", "a ring", problems.thomson(12)),
        ("Quantum circuit, 5 qubits", "zero angles", problems.variational_circuit(5, 2)),
        ("Neural network, 4-6-2", "zero weights", problems.tanh_network(4, 6, 2)),
        ("Matrix completion, rank 3", "zero factors", problems.matrix_completion(200, 100, 3)),
        ("Double-well field, 100x100", "a zero field", problems.phi4((100, 100))),
    ]


def _measure(solve: Callable[..., Any], problem: Any) -> tuple[Any, int, float]:
    """The result, the calls of the objective, and the seconds. Calls are counted here, so alike for both solvers."""
    calls = 0

    def counted(x: Any) -> Any:
        nonlocal calls
        calls += 1
        return problem.value_and_grad(x)

    began = time.perf_counter()
    result = solve(counted, problem.x0, jac=True)
    return result, calls, time.perf_counter() - began


def run(arguments: argparse.Namespace) -> int:
    print(_ROW.format("problem", "solver", "value", "claims", "ends on", "evaluations", "time"))
    listed = cases()
    claims, minima = dict.fromkeys(_SOLVERS, 0), dict.fromkeys(_SOLVERS, 0)
    for name, start, problem in listed:
        print()
        for label, (solver, solve) in zip((name, f"  from {start}"), _SOLVERS.items(), strict=True):
            result, calls, seconds = _measure(solve, problem)
            kind = classify(problem.value_and_grad, result.x, jac=True).kind
            claims[solver] += bool(result.success)
            minima[solver] += kind == Kind.MINIMUM
            claim = "success" if result.success else "failure"
            row = _ROW.format(label, solver, f"{result.fun:.4f}", claim, kind, calls, f"{1e3 * seconds:.1f} ms")
            print(row, flush=True)
    print()
    for solver in _SOLVERS:
        print(f"{solver} claims success on {claims[solver]} of {len(listed)}, and ends on {minima[solver]} minima.")
    print(f"\n{_LEGEND}")
    return 0 if minima["unsaddle"] == len(listed) else 1
