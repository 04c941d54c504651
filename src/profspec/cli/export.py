"""`profspec export`."""

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING

from profiling_spec.errors import OutputError, ProfspecError
from profspec.output.exports import FORMATS, exporter
from profspec.output.layout.weights import WEIGHTS

if TYPE_CHECKING:
    from profspec.analysis.scope import Scope


def configure(parser: argparse.ArgumentParser) -> None:
    formats = "; ".join(f"{name}: {format.summary}" for name, format in FORMATS.items())
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE")
    parser.add_argument("--format", required=True, choices=list(FORMATS), metavar="F", help=formats)
    parser.add_argument(
        "-o", "--output", default="-", metavar="FILE", help="the default, -, is standard output"
    )
    parser.add_argument("-f", "--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument("--run", metavar="NAME", help="only the runs of this name, and those nested in them")
    weights = "; ".join(f"{name}: {weight.summary}" for name, weight in WEIGHTS.items())
    parser.add_argument(
        "--weight",
        choices=list(WEIGHTS),
        metavar="W",
        help=f"what a stack weighs, by default the first that was captured. {weights}",
    )


def execute(args: argparse.Namespace) -> int:
    from profspec.bundle.progress import watched_by
    from profspec.output.destination import whole_file
    from profspec.output.text import printable

    format = FORMATS[args.format]
    if args.weight and args.weight not in format.weights:
        able = ", ".join(name for name, other in FORMATS.items() if args.weight in other.weights)
        raise ProfspecError(f"{args.format} cannot be weighed by {args.weight}; these formats can: {able}")
    to_terminal = args.output == "-" and sys.stdout.isatty()
    if to_terminal and format.binary:
        raise OutputError(f"{args.format} is binary, and would garble the terminal; name a file with -o")
    chosen = exporter(args.format)
    scope = open_scope(args.bundles, args.run)
    with (
        watched_by(None) if to_terminal else contextlib.nullcontext(),
        whole_file(args.output, args.force, args.bundles) as file,
    ):
        notes = chosen.export(scope, file, **({"weight": args.weight} if args.weight else {}))
        file.flush()  # A closed pipe ends the command here, before it has said anything.
    warn_of_losses(scope)
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    return 0


def open_scope(paths: list[str], run: str | None) -> "Scope":
    from profspec.analysis.scope import Scope
    from profspec.bundle.progress import tracked
    from profspec.bundle.reader import BundleReader

    return Scope([BundleReader(path) for path in tracked(paths, "Opening", len(paths))], run)


def warn_of_losses(scope: "Scope") -> None:
    from profspec.analysis.report import fill_sections
    from profspec.analysis.sections.health import Health
    from profspec.output.terminal.health import troubles
    from profspec.output.text import printable

    health = fill_sections(scope, [Health])["health"]
    for word, texts in (("warning", troubles(health)), ("note", health["notes"])):
        for text in texts:
            print(f"{word}: {printable(text)}", file=sys.stderr)
