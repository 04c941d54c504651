"""`%%profspec`, for IPython and Jupyter. `%load_ext profspec` registers it."""

import argparse
import ast
import contextlib
import shlex
import sys
from typing import Any, NoReturn

from IPython.core.error import UsageError

from profiling_spec.errors import ProfspecError, SessionFailedError
from profiling_spec.loading import load, parse_settings
from profspec.bundle.reader import BundleReader
from profspec.bundle.sinks import MemorySink
from profspec.capture.session import Session


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage()}")


def _parser() -> _Parser:
    parser = _Parser(
        prog="%%profspec",
        description="Profile a cell, and show its report.",
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("--profile-config", metavar="PROFILE", help="a YAML file or a ready profile's name")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override one value")
    parser.add_argument("-o", "--output", metavar="FILE", help="keep the bundle in this file")
    parser.add_argument("-f", "--force", action="store_true", help="replace the file if it exists")
    return parser


def register(shell: Any) -> None:
    def profspec(line: str, cell: str) -> object:
        return _profile_cell(shell, line, cell)

    profspec.__doc__ = _parser().format_help()
    shell.register_magic_function(profspec, "cell")


def _profile_cell(shell: Any, line: str, cell: str) -> object:
    """The cell runs here and not through the shell, so that its exception stops a notebook as any other does."""
    statements, result = _compile(shell, cell)
    sink = MemorySink()
    try:
        args = _parser().parse_args(shlex.split(line))
        options = load(args.profile_config, overrides=parse_settings(args.set))
        session = Session(
            options, output=args.output, sink=None if args.output else sink, overwrite=args.force
        )
        session.begin()
    except (ProfspecError, ValueError) as error:
        raise UsageError(str(error)) from None
    try:
        exec(statements, shell.user_global_ns, shell.user_ns)
        return eval(result, shell.user_global_ns, shell.user_ns)
    finally:
        with contextlib.suppress(SessionFailedError):  # The report begins with the cause.
            session.end()
        _show(session.path or sink.data)


def _compile(shell: Any, cell: str) -> tuple[Any, Any]:
    """The cell's statements, and the expression at its end, whose value the shell displays."""
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    shows = tree.body and isinstance(tree.body[-1], ast.Expr) and not cell.rstrip().endswith(";")
    result = ast.Expression(tree.body.pop().value) if shows else ast.parse("None", mode="eval")
    return shell.compile(tree, name, "exec"), shell.compile(result, name, "eval")


def _show(source: Any) -> None:
    from profspec.analysis.report import build_report
    from profspec.output.terminal.render import print_report

    if source:
        print_report(build_report([BundleReader(source)]), sys.stdout)
    else:
        print("profspec: nothing was captured: the profile selects nothing, or PROFSPEC_DISABLE is set")
