"""What an experiment returns, and the check of its settings."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._inputs import finite, one_of, whole
from .._random import Streams
from ._style import Figure

Data = dict[str, Any]

_LARGEST_COUNT = 1_000_000


@dataclass(frozen=True)
class Claim:
    """A `statement`, the `test` that decides it, what was `measured`, and whether it `holds`."""

    statement: str
    test: str
    measured: str
    holds: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "holds", bool(self.holds))

    def __str__(self) -> str:
        return f"{self.verdict:<13}  {self.statement}\n{'':<15}{self.measured}"

    @property
    def verdict(self) -> str:
        return "holds" if self.holds else "does not hold"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """One reproduced result. It prints as its claims.

    Attributes
    ----------
    name, title, setup : str
        The experiment's module, its subject, and what it does.
    settings : dict
        Every setting in force.
    claims : list of Claim
    data : dict
        The numbers behind the claims and the picture.
    """

    name: str
    title: str
    setup: str
    settings: dict[str, Any]
    claims: list[Claim]
    data: Data
    _draw: Callable[[Figure, Data], None] = field(repr=False)

    @property
    def holds(self) -> bool:
        """Whether every claim does."""
        return all(claim.holds for claim in self.claims)

    def figure(self) -> Figure:
        """The picture, on a new matplotlib figure that is not shown."""
        figure = Figure(figsize=(11, 4), layout="constrained")
        with np.errstate(all="ignore"):
            self._draw(figure, self.data)
        return figure

    def __repr__(self) -> str:
        return "\n".join([f"{self.name}: {self.title}", *map(str, self.claims)])


def defaults(run: Callable[..., Report]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(run).parameters.items()}


def _like(default: Any, value: Any, name: str) -> Any:
    """`value` as a setting of the same kind as its default."""
    if isinstance(default, tuple):
        entries = sorted({_like(default[0], entry, f"each of {name}") for entry in np.ravel(value).tolist()})
        if len(entries) < 2:
            raise ValueError(f"{name} must be a list of two or more different numbers, got {value!r}")
        return tuple(entries)
    if isinstance(default, float):
        return finite(value, name, positive=True)
    if whole(value, name) > _LARGEST_COUNT:
        raise ValueError(f"{name} must be at most {_LARGEST_COUNT:,}, got {value!r}")
    return whole(value, name)


def checked_settings(run: Callable[..., Report], given: Mapping[str, Any]) -> dict[str, Any]:
    """All settings of `run`. `rng` becomes a plain seed, with which the run can be repeated."""
    settings = defaults(run)
    for name, value in given.items():
        one_of(name, settings, "setting")
        settings[name] = Streams(value).entropy if name == "rng" else _like(settings[name], value, name)
    return settings


def experiment(draw: Callable[[Figure, Data], None]) -> Callable[[Callable[..., Any]], Callable[..., Report]]:
    """Make `run` from a function that returns claims and data. Its module's docstring is the title and the set-up."""

    def decorate(measure: Callable[..., Any]) -> Callable[..., Report]:
        title, _, setup = (sys.modules[measure.__module__].__doc__ or "").partition("\n")

        @functools.wraps(measure)
        def run(**given: Any) -> Report:
            settings = checked_settings(run, given)
            with np.errstate(all="ignore"):  # a run that diverges gives NaN, and its claim does not hold
                claims, data = measure(**settings)
            name = measure.__module__.rpartition(".")[2]
            return Report(name, title.rstrip("."), " ".join(setup.split()), settings, claims, data, draw)

        return run

    return decorate


def listed(values: Any, form: str = ".3g") -> str:
    return ", ".join(format(value, form) for value in values)
