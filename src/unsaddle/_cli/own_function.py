"""The user's own objective, named as `model.py:loss`. Unlike a formula, this is code, and it is run."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

_MODULE = "_unsaddle_objective"


def _guarded(function: Callable[[Any], Any], path: Path) -> Callable[[Any], Any]:
    """`function`, with any failure put in one line that says where in the user's file it happened."""

    def call(argument: Any) -> Any:
        try:
            return function(argument)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if Path(frame.filename) == path]
            hint = "; the function gets one NumPy array" if len(frames) == 1 else ""
            raise ValueError(f"{path.name}{''.join(lines[-1:])}: {type(error).__name__}: {error}{hint}") from error

    return call


def load(file: str, name: str | None) -> Callable[[Any], Any]:
    path = Path(file).expanduser().resolve()
    if not name:
        raise ValueError(f"name the function in the file too, as in {file}:loss")
    loader: Any = SourceFileLoader(_MODULE, str(path))
    spec = importlib.util.spec_from_loader(_MODULE, loader)
    if not path.is_file() or spec is None:
        raise ValueError(f"there is no Python file {file}")
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # as for a script, so that it finds the modules beside it
    _guarded(loader.exec_module, path)(module)
    if not callable(getattr(module, name, None)):
        own = [key for key, item in vars(module).items() if getattr(item, "__module__", None) == _MODULE]
        raise ValueError(f"{file} has no function {name}" + f"; it has {', '.join(own)}" * bool(own))
    return _guarded(getattr(module, name), path)
