"""Say whether a point is a minimum, a saddle or a maximum.

    unsaddle classify "x*y" --at 0,0
    unsaddle classify "x^4 - x^2" --at 0.7071 --gtol 1e-3
    unsaddle classify model.py:loss --at fitted.npy --json

The exit status is 0 at a certified minimum, 1 at any other point, and 2 on bad input.
"""

import argparse

from .._classify import classify
from .._curvature import Kind
from .output import show, stdout_reserved
from .task import add_shared_arguments, read_task
lazy from . import picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser, "--at", "the point")


def run(arguments: argparse.Namespace) -> int:
    if arguments.plot is not None:
        picture_path = picture.checked_path(arguments.plot)
    with stdout_reserved(arguments.json):
        task = read_task(arguments)
        certificate = task.call(classify)
    show(certificate, task, arguments.json)
    if arguments.plot is not None:
        with stdout_reserved(arguments.json):
            picture.draw_point(certificate, task, picture_path)
    return 0 if certificate.kind == Kind.MINIMUM else 1
