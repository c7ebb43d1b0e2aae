"""Recompute the lecture's results, and set each claim beside what was measured.

    unsaddle reproduce all --out results
    unsaddle reproduce spiky --out results --set lr=0.01
    unsaddle reproduce all --out results --set rng=1 --set octopus.dimensions=2,3,4
    unsaddle reproduce --list

It writes NAME.png and NAME.json for each result, and index.html for all of them. It needs the plot extra.
The exit status is 0 if every result was computed, whether or not its claims hold, and 2 on bad input.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import Any

from .._inputs import one_of
from .lists import read_setting
from .output import check_access, jsonable
from .task import blaming
lazy from .. import experiments
lazy from ..experiments import Report
lazy from ..experiments._page import page, tally
lazy from ..experiments._report import checked_settings, defaults

_PAGE = "index.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="one or more results, or all")
    add("--out", metavar="DIR", help="the folder to write to, which is made if need be")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of each result that has it")
    add("--list", action="store_true", help="show the results and their settings, and compute nothing")


def _shared_out(assignments: list[str], known: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The settings given to each result. `NAME.KEY` is for that result alone, and wins over a plain `KEY`."""
    given: dict[str, dict[str, Any]] = {name: {} for name in known}
    for target, value in sorted(map(read_setting, assignments), key=lambda setting: "." in setting[0]):
        owner, _, key = target.rpartition(".")
        owners = [one_of(owner, known, "result")] if owner else known
        one_of(key, sorted({setting for name in owners for setting in known[name]}), "setting")
        for name in owners:
            if key in known[name]:
                given[name][key] = value
    return given


def _folder(name: str | None, results: list[str]) -> Path:
    """The folder to write to, checked now so that no run is lost."""
    if name is None or not name.strip():
        raise ValueError("say which folder to write to, as in --out results")
    folder = Path(name.strip()).expanduser()
    with blaming("--out"):
        folder.mkdir(parents=True, exist_ok=True)
    for file in (_PAGE, *(f"{result}.{suffix}" for result in results for suffix in ("png", "json"))):
        check_access(folder / file, "--out")
    return folder


def _save(report: Report, folder: Path) -> bytes:
    """Write the report's two files, and return its picture."""
    fields = {name: getattr(report, name) for name in ("name", "title", "setup", "settings", "holds")}
    fields |= {"claims": [dataclasses.asdict(claim) for claim in report.claims], "data": report.data}
    (folder / f"{report.name}.json").write_text(json.dumps(jsonable(fields), allow_nan=False) + "\n")
    report.figure().savefig(picture := folder / f"{report.name}.png", dpi=110)
    return picture.read_bytes()


def _compute(settings: dict[str, dict[str, Any]], folder: Path) -> None:
    pictures: dict[Report, bytes] = {}
    failures: dict[str, str] = {}
    for number, (name, own) in enumerate(settings.items(), 1):
        print(f"[{number}/{len(settings)}] {name} ...", file=sys.stderr, flush=True)
        try:
            report = getattr(experiments, name).run(**own)
            pictures[report] = _save(report, folder)
        except (ValueError, OverflowError, MemoryError) as error:  # settings that suit the others may not suit this one
            failures[name] = str(error)
        else:
            print(f"{report}\n", flush=True)
        (folder / _PAGE).write_text(page(pictures, failures), encoding="utf-8")  # each time, so Ctrl-C loses little
    print(f"{tally(list(pictures))}. See {folder / _PAGE}")
    if failures:
        raise ValueError("; ".join(f"{name} was not computed: {why}" for name, why in failures.items()))


def run(arguments: argparse.Namespace) -> int:
    asked = [one_of(name.replace("-", "_"), ("all", *experiments.NAMES), "result") for name in arguments.names]
    if not (asked or arguments.list):
        raise ValueError(f"name a result, or all; the known ones are {', '.join(experiments.NAMES)}")
    chosen = asked if asked and "all" not in asked else experiments.NAMES
    runs = {name: getattr(experiments, name).run for name in chosen}
    with blaming("--set"):
        given = _shared_out(arguments.set, {name: defaults(function) for name, function in runs.items()})
    settings = {}
    for name, function in runs.items():
        with blaming(f"--set for {name}"):
            settings[name] = checked_settings(function, given[name])
    if not arguments.list:
        _compute(settings, _folder(arguments.out, list(runs)))
        return 0
    for name, function in runs.items():
        words = (f"{key}={str(value).strip('()').replace(' ', '')}" for key, value in settings[name].items())
        print(name, function.__doc__.partition("\n")[0], " ".join(words), sep="\n    ")
    return 0
