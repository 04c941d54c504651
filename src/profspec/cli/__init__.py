"""The `profspec` command. Each subcommand is a module with `configure(parser)` and `execute(args) -> int`."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from profiling_spec.errors import ProfspecError, UnsupportedSelectionError
from profspec import __version__
from profspec.cli._parsing import parse_arguments
from profspec.output.extra import MissingExtraError

# name: (module, summary). Only the chosen one is imported.
_COMMANDS = {
    "run": ("run", "profile a program"),
    "check": ("check", "resolve and plan a profile without running anything"),
    "list": ("listing", "show what this machine can capture, and why not"),
    "init": ("init", "print a commented profile to start from"),
    "report": ("report", "show a bundle's health, then where time and memory went"),
    "explain": ("explain", "say why the slowest run was slow"),
    "compare": ("compare", "say what changed between two groups of bundles, with confidence"),
    "gate": ("gate", "check bundles against the budgets of a profile"),
    "export": ("export", "write a bundle in another tool's format"),
    "import": ("importing", "make a bundle of other profilers' traces"),
    "query": ("query", "run SQL over bundles"),
    "completion": ("completion", "print a script that completes profspec's commands in a shell"),
}

_YOUNG_OBJECTS = 50_000
_INVALID, _UNSUPPORTED = 2, 3
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if argv is None:  # The process is ours, and most of what a command makes lasts until it ends.
        gc.set_threshold(_YOUNG_OBJECTS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        if sys.stdout:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again on its way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return _PIPE_CLOSED
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return _INVALID
    return status


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The main parser, and each command's, which its module has yet to configure."""
    parser = argparse.ArgumentParser(
        prog="profspec",
        description="A declarative profiler for Python services and ML programs.",
        epilog="`profspec COMMAND --help` describes a command.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    parsers = {
        name: commands.add_parser(name, help=summary, **_settings_of(name))
        for name, (_, summary) in _COMMANDS.items()
    }
    return parser, parsers


def _settings_of(name: str) -> dict[str, Any]:
    return {"description": _COMMANDS[name][1], "allow_abbrev": False, "formatter_class": _Formatter}


class _Formatter(argparse.HelpFormatter):
    """argparse makes one for every argument, and would import shutil just to learn the terminal's width."""

    def __init__(self, prog: str, **settings: Any) -> None:
        columns = os.environ.get("COLUMNS", "")
        width = int(columns) if columns.isdecimal() else 0
        with contextlib.suppress(OSError):
            width = width or os.get_terminal_size(1).columns
        super().__init__(prog, width=(width or 80) - 2, **settings)


def _command(name: str) -> ModuleType:
    return import_module(f"{__name__}.{_COMMANDS[name][0]}")


def _dispatch(arguments: list[str]) -> int:
    try:
        if not arguments or arguments[0] not in _COMMANDS:
            return _without_command(_parsers()[0], arguments)
        name, *rest = arguments
        command = _command(name)
        parser = argparse.ArgumentParser(prog=f"profspec {name}", **_settings_of(name))
        command.configure(parser)
        parse = getattr(command, "parse", parse_arguments)
        args = parse(parser, rest)
        if name == "run":  # The terminal is the program's.
            return int(command.execute(args))
        from profspec.bundle.limits import refusing_overflow
        from profspec.output.progress_bar import progress_on_terminal

        with progress_on_terminal(), refusing_overflow():
            return int(command.execute(args))
    except SystemExit as stop:
        if isinstance(stop.code, str):
            raise
        return stop.code or 0
    except ProfspecError as error:
        print(f"error: {error}", file=sys.stderr)
        return _UNSUPPORTED if isinstance(error, UnsupportedSelectionError | MissingExtraError) else _INVALID


def _without_command(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    if arguments and not arguments[0].startswith("-"):
        from profiling_spec.suggest import did_you_mean

        word = arguments[0]
        remedy = (
            "to profile a script, use `profspec run`"
            if word.endswith(".py")
            else did_you_mean(word, _COMMANDS)
        )
        parser.error(f"{word!r} is not a command; {remedy}")
    if parser.parse_args(arguments).version:
        print(f"profspec {__version__}")
        return 0
    parser.print_help(sys.stderr)
    return _INVALID
