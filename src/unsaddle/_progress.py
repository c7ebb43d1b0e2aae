"""A live count of an objective's evaluations."""

from collections.abc import Iterator
from contextlib import contextmanager

lazy from tqdm.auto import tqdm

from ._curvature import Setting


@contextmanager
def shown(setting: Setting, progress: bool, unit: str) -> Iterator[None]:
    """Count the evaluations on standard error, if asked to."""
    if not progress:
        yield
        return
    with tqdm(desc="unsaddle", unit=f" {unit}") as setting.objective.bar:
        yield
