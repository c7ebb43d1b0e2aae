"""What `minimize` and `classify` share: their arguments, read into an objective, a point and keywords."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._objective import Array
from . import own_function
from .lists import read_bounds, read_point
from .parsing import CONSTANTS, parse


@dataclass(frozen=True)
class Task:
    fun: Callable[[Array], Any]
    x: Array
    names: tuple[str, ...]  # empty for the user's own function
    keywords: dict[str, Any]

    def reworded(self, text: str) -> str:
        """The library's text with the formula's names in place of x[0], x[1], ..."""
        return re.sub(r"\bx\[(\d+)\]", lambda match: self.names[int(match[1])], text) if self.names else text

    def call(self, function: Callable[..., Any], **keywords: Any) -> Any:
        with self.errors_reworded():
            return function(self.fun, self.x, **self.keywords, **keywords, progress=sys.stderr.isatty())

    @contextmanager
    def errors_reworded(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            # The library calls the whole point x, and a formula may have a variable of that name.
            raise ValueError(self.reworded(re.sub(r"(?:^|(?<= at ))x(?=[ :,])", "the point", str(error)))) from error


def add_shared_arguments(
    parser: argparse.ArgumentParser, point_option: str, point_help: str, *, required: bool = True
) -> None:
    add = parser.add_argument
    add("objective", nargs="+", metavar="OBJECTIVE", help='a formula such as "x^4 - 2*x^2 + y^2", or model.py:loss')
    forms = "0,1 in the alphabetical order of the variables, x=0,y=1 by name, or FILE.npy"
    add(point_option, dest="point", action="append", required=required, help=f"{point_help}: {forms}")
    forms = "0:1 for every variable, 0:1,-2: for each in turn, or x=0:1,y=-2: by name; an empty side is open"
    add("--bounds", action="append", help=forms)
    add("--gtol", type=float, help="the largest gradient entry that counts as zero (default: a test free of units)")
    add("--seed", type=int, default=0, help="of every random choice (default: 0)")
    add("--plot", metavar="FILE.png", help="write a picture; also .svg, .pdf or .jpg")
    add("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    parser.set_defaults(point_option=point_option)


@contextmanager
def blaming(option: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"{option}: {error}") from error


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + ", ..." * (len(names) > 10)


def _about_variables(text: str, names: Sequence[str]) -> str:
    """The formula's variables, and the likely reason why they are not the ones that the user had in mind."""
    hints = [f"the formula has {len(names)} variable{'s' * (len(names) != 1)} ({_listed(names)})"]
    products = [name for name in names if len(name) > 1 and name.isalpha() and (len(name) < 3 or set(name) <= {*names})]
    if products:
        hints.append(f"{products[0]} is one name: for a product, write {'*'.join(products[0])}")
    if "e" in set(parse(text, CONSTANTS).names) - set(names):
        hints.append("e is Euler's number unless you give it a value by name, as in e=1")
    return "; ".join(hints)


def _in_order(point: Array | dict[str, float], text: str, names: Sequence[str]) -> Array:
    if isinstance(point, dict):
        if unknown := [name for name in point if name not in names]:
            raise ValueError(f"there is no variable {_listed(unknown)}: {_about_variables(text, names)}")
        if missing := [name for name in names if name not in point]:
            raise ValueError(f"no value for {_listed(missing)}: {_about_variables(text, names)}")
        return np.array([point[name] for name in names])
    if point.size != len(names):
        raise ValueError(f"got {point.size} value{'s' * (point.size != 1)}, but {_about_variables(text, names)}")
    if point.dtype.kind not in "fiub":
        raise ValueError(f"the values must be real numbers, not {point.dtype}")
    return point.astype(float).ravel()


def read_task(arguments: argparse.Namespace) -> Task:
    """Where no point is given, a formula gets zeros in its place."""
    if arguments.seed < 0:
        raise ValueError(f"--seed must be zero or more, got {arguments.seed}")
    keywords = {"gtol": arguments.gtol, "rng": arguments.seed}
    text = " ".join(word.strip() for word in arguments.objective)
    with blaming(arguments.point_option):
        point = read_point(",".join(arguments.point)) if arguments.point else None
    names: tuple[str, ...] = ()
    if own := re.fullmatch(r"(.+\.py)(?:::?(\w*))?", text, re.IGNORECASE):
        if point is None:
            raise ValueError(f"{arguments.point_option} is needed to show the shape of the function's argument")
        if isinstance(point, dict):
            raise ValueError(f"{arguments.point_option}: the function gets one array, so give the values without names")
        fun = own_function.load(own[1], own[2])
    else:
        formula = parse(text, point if isinstance(point, dict) else ())
        if not (names := formula.names):
            raise ValueError("the formula has no variables")
        with blaming(arguments.point_option):
            point = np.zeros(len(names)) if point is None else _in_order(point, text, names)
        # The chain rule gives 0·∞ at points such as the origin of sqrt(x^2 + y^2); differences still have an answer.
        keywords["jac"] = not arguments.point or bool(np.isfinite(formula.value_and_gradient(point)[1]).all())
        fun = formula.value_and_gradient if keywords["jac"] else formula.value
    if arguments.bounds:
        with blaming("--bounds"):
            keywords["bounds"] = read_bounds(",".join(arguments.bounds), names, point.size)
    return Task(fun, point, names, keywords)
