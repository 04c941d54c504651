"""`profspec run`: profile a program."""

import argparse
import atexit
import contextlib
import gc
import os
import re
import sys
from typing import TYPE_CHECKING

from profiling_spec.errors import ProfspecError
from profiling_spec.options import ProfileOptions
from profiling_spec.switches import capture_disabled
from profspec.bundle.output_file import output_path
from profspec.capture.interpreter import why_no_capture
from profspec.capture.launch.program import CannotStartError, Program
from profspec.cli._parsing import parse_arguments
from profspec.cli._profile_arguments import add_profile_arguments, chosen_options
from profspec.output.text import printable

if TYPE_CHECKING:
    from profspec.capture.plan import Plan

_OWN_FAILURE = 125
"""Any lower status could be the program's."""
_TAKES_VALUE = re.compile(r"--profile-config|--set|--output|-[fq]*o")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | -- command) [args]"
    parser.epilog = "All that follows the script, module or command is the program's own."
    add_profile_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="the bundle (default: the profile's output.path)"
    )
    parser.add_argument("-f", "--force", action="store_true", help="replace an existing bundle")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no summary")


def parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """Split by hand, since argparse would take the program's `-q` or `--` for its own."""
    own = 0
    while own < len(arguments):
        word = arguments[own]
        if word in ("-", "--") or word.startswith("-m") or not word.startswith("-"):
            break
        own += 2 if _TAKES_VALUE.fullmatch(word) else 1
    try:
        args = parse_arguments(parser, arguments[:own])
        args.program = arguments[own:]
        if args.program in ([], ["-m"], ["--"]):
            parser.error("nothing to run: give script.py, -m module or -- command")
    except SystemExit as stop:
        raise SystemExit(_OWN_FAILURE if stop.code else 0) from None
    return args


def execute(args: argparse.Namespace) -> int:
    try:
        return _run(args)
    except (ProfspecError, OSError) as error:
        _say(f"error: {error}")
        return error.status if isinstance(error, CannotStartError) else _OWN_FAILURE


def _run(args: argparse.Namespace) -> int:
    program = _program(*args.program)
    if capture_disabled():
        return _run_uncaptured(program, "PROFSPEC_DISABLE is set", args.quiet)
    options = chosen_options(args)
    if options.selects_nothing:
        return _run_uncaptured(program, "the profile selects nothing", args.quiet)
    plan = _plan(options, program)

    # These need Linux, which planning has just made sure of.
    from profspec.capture.launch.launcher import launch
    from profspec.capture.launch.process import die_of

    output = output_path(options.output.path if args.output is None else args.output, program.name)
    atexit.register(gc.freeze)  # Collecting the launcher's garbage at exit would be a tenth of its time.
    outcome = launch(options, plan, program, output, args.force)
    if outcome.bundle and os.path.isfile(outcome.bundle) and not args.quiet:
        _summarise(outcome.bundle)
    if outcome.failure:
        _say(f"error: {outcome.failure}")
    if outcome.ending.signal:
        return die_of(outcome.ending.signal)
    return outcome.ending.exit_code or (_OWN_FAILURE if outcome.failure else 0)


def _plan(options: ProfileOptions, program: Program) -> "Plan | None":
    """Refuse what cannot be captured. None if that is left to the program's interpreter, which plans in any case.

    It is left there if that is this very Python, and the backends are the default ones, which prepare no command.
    """
    if program.is_this_python and not (options.backends_named or options.plugins or why_no_capture()):
        return None
    from profspec.capture.plan import make_plan

    return make_plan(options, program.command)


def _program(first: str, *rest: str) -> Program:
    if first == "--":
        return Program.of_command(rest)
    if first == "-m":
        return Program.of_module(rest[0], rest[1:])
    if first.startswith("-m"):
        return Program.of_module(first[2:], rest)
    return Program.of_script(first, rest)


def _run_uncaptured(program: Program, reason: str, quiet: bool) -> int:
    if not quiet:
        _say(f"profspec: {reason}, so no bundle is written")
    if sys.platform != "linux":
        import subprocess

        return subprocess.call(program.command)
    from profspec.capture.launch.process import become

    return become(program.command, program.environment)


def _summarise(bundle: str) -> None:
    """Whatever goes wrong here, the exit status stays the program's."""
    try:
        from profspec.output.summary import print_summary

        if sys.stderr:
            print_summary(bundle, sys.stderr)
    except KeyboardInterrupt:
        import shlex

        _say(f"profspec: see `profspec report {shlex.quote(bundle)}`")
    except Exception as error:
        _say(f"profspec: wrote {bundle}, but cannot summarise it: {error}")


def _say(text: str) -> None:
    if sys.stderr:
        with contextlib.suppress(OSError):
            print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)
