"""The command `unsaddle`.

A subcommand is a module of this package, named in `COMMANDS`. Its docstring is its help. It has
`add_arguments(parser)` and `run(arguments)`, which returns the exit status and imports whatever is slow to import.
It reports bad input by raising one of `BAD_INPUT`.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from .words import prepared

COMMANDS = ("demo", "minimize", "classify", "reproduce")
BAD_INPUT = (ValueError, TypeError, OSError, ModuleNotFoundError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="unsaddle", description="Minimize without stopping at saddle points.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name,
            help=(module.__doc__ or "").partition("\n")[0],
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 on success, 1 if no minimum was certified, 2 on bad input, 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows a pipe or a file gets no Greek letters
    try:
        arguments = _parser().parse_args(prepared(sys.argv[1:] if words is None else words))
        return arguments.run(arguments)
    except BAD_INPUT as error:
        print("unsaddle: error:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("unsaddle: interrupted", file=sys.stderr)
        return 130
