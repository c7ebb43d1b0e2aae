"""Minimize a formula or a function to a certified local minimum.

    unsaddle minimize "x^4 - 2*x^2 + y^2" --x0 0,0
    unsaddle minimize "x*y" --x0 x=0,y=0 --bounds -1:1
    unsaddle minimize "x^2 + y^2 - 3*cos(3*x)" --starts 100 --bounds -4:4
    unsaddle minimize model.py:loss --x0 start.npy --out best.npy --json

The exit status is 0 at a certified minimum, 1 without one, and 2 on bad input.
"""

import argparse
import dataclasses
from typing import Any

import numpy as np

from .._inputs import count
from .._methods import METHODS
from .._minimize import minimize
from .._multistart import Runs, multistart
from .._multistart.starts import read_starts
from .._random import Streams
from .lists import read_setting
from .output import show, stdout_reserved, writable
from .task import Task, add_shared_arguments, blaming, read_task
lazy from . import picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser, "--x0", "the start", required=False)
    add = parser.add_argument
    add("--starts", type=float, metavar="N", help="run from N starts inside --bounds, of which --x0 is the first")
    add("--method", default="auto", help=f"{', '.join(METHODS)} (default: auto)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="an option of the method, such as lr=0.01")
    add("--maxiter", type=float, help="the most steps to take")
    add("--out", metavar="FILE.npy", help="save the point reached, certified or not")


def _from_many_starts(task: Task, arguments: argparse.Namespace, **keywords: Any) -> Runs:
    number = count(arguments.starts, "--starts", 0, positive=True)
    if not np.isfinite(task.keywords.get("bounds", np.inf)).all():
        raise ValueError(
            "--starts are drawn inside --bounds, so give each variable a finite range, as in --bounds -5:5"
        )
    with task.errors_reworded():
        starts = read_starts(number, task.keywords["bounds"], Streams(arguments.seed))[1].reshape(-1, *task.x.shape)
    if arguments.point:
        starts[0] = task.x
    return dataclasses.replace(task, x=starts).call(multistart, vectorized=bool(task.names), **keywords)


def run(arguments: argparse.Namespace) -> int:
    many = arguments.starts is not None
    if not (many or arguments.point):
        raise ValueError("a start is required: give --x0, or --starts and --bounds (see unsaddle minimize --help)")
    out = None if arguments.out is None else writable(arguments.out, "--out", [".npy"])
    with blaming("--set"):
        options = dict(map(read_setting, arguments.set))
    history_wanted = bool(options.get("record"))
    if arguments.plot is not None:
        picture_path = picture.checked_path(arguments.plot)
        if not many:
            options["record"] = True
    with stdout_reserved(arguments.json):
        task = read_task(arguments)
        keywords = {"method": arguments.method, "maxiter": arguments.maxiter, "options": options}
        outcome = _from_many_starts(task, arguments, **keywords) if many else task.call(minimize, **keywords)
    best = outcome.best if isinstance(outcome, Runs) else outcome
    if out and best is not None:  # before printing, which fails on a closed pipe
        with out.open("wb") as file:
            np.save(file, best.x)
    show(outcome, task, arguments.json, history=history_wanted)
    if arguments.plot is not None:
        with stdout_reserved(arguments.json):
            draw: Any = picture.draw_runs if many else picture.draw_run
            draw(outcome, task, picture_path)
    return 0 if best is not None and best.success else 1
