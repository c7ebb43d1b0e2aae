"""Results as text or as JSON, and the files that a command writes."""

import copy
import ctypes
import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from .._curvature import Certificate
from .._multistart import Minimum, Runs
from .._multistart.minima import Minima
from .._result import Result
from .task import Task

type Outcome = Result | Certificate | Runs


def writable(name: str, option: str, suffixes: list[str]) -> Path:
    """The path of a file to write later, checked now so that no run is lost to a slip in its name."""
    path = Path(name.strip()).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{option}: the name {path} must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ValueError(f"{option}: there is no folder {path.parent}")
    check_access(path, option)
    return path


def check_access(path: Path, option: str) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"{option}: cannot write to {path}")


@contextmanager
def stdout_reserved(wanted: bool) -> Iterator[None]:
    """Send to standard error what the user's code prints, also from compiled code and child processes."""
    if not wanted:
        yield
        return
    original, saved = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        original.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)  # C's printf has a buffer of its own
        os.dup2(saved, 1)
        os.close(saved)


def jsonable(item: Any) -> Any:
    """Plain lists, dicts and numbers. JSON has no NaN or infinity, so they become null."""
    if isinstance(item, Certificate | Minimum):
        item = dataclasses.asdict(item)
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, Mapping):
        return {key: jsonable(value) for key, value in item.items()}
    if isinstance(item, list | tuple | Minima):
        return [jsonable(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def _as_json(outcome: Outcome, task: Task, history: bool) -> str:
    fields = jsonable(outcome) | ({"variables": task.names} if task.names else {})
    if not history:  # one may have been recorded for a picture
        fields.pop("history", None)
    return json.dumps(fields, allow_nan=False)


def _reworded(outcome: Any, task: Task) -> Any:
    if isinstance(outcome, Runs):
        runs = copy.copy(outcome)
        runs["best"] = runs.best and _reworded(runs.best, task)
        runs["message"] = [task.reworded(message) for message in runs.message]
        runs["failures"] = {task.reworded(cause): number for cause, number in runs.failures.items()}
        return runs
    message = task.reworded(outcome.message)
    if isinstance(outcome, Certificate):
        dominant = tuple((task.reworded(name), entry) for name, entry in outcome.dominant)
        return dataclasses.replace(outcome, message=message, dominant=dominant)
    reworded = copy.copy(outcome)
    reworded.update(message=message, certificate=_reworded(outcome.certificate, task))
    return reworded


def show(outcome: Outcome, task: Task, as_json: bool, *, history: bool = False) -> None:
    outcome = _reworded(outcome, task)
    if as_json:
        print(_as_json(outcome, task, history), flush=True)
        return
    best = outcome.best if isinstance(outcome, Runs) else outcome
    if task.names and isinstance(best, Result):
        best["x"] = ", ".join(f"{name}={value:.7g}" for name, value in zip(task.names, best.x, strict=True))
    print(repr(outcome), flush=True)
