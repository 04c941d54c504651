"""`profspec export`."""

import argparse
import sys

from profspec.output.exports import FORMATS, exporter


def configure(parser: argparse.ArgumentParser) -> None:
    formats = "; ".join(f"{name}: {summary}" for name, (_, summary) in FORMATS.items())
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE")
    parser.add_argument("--format", required=True, choices=FORMATS, metavar="F", help=formats)
    parser.add_argument(
        "-o", "--output", default="-", metavar="FILE", help="the default, -, is standard output"
    )
    parser.add_argument("-f", "--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument("--run", metavar="NAME", help="only the runs of this name, and those nested in them")


def execute(args: argparse.Namespace) -> int:
    from profspec.analysis.report import fill_sections
    from profspec.analysis.scope import Scope
    from profspec.analysis.sections.health import Health
    from profspec.bundle.reader import BundleReader
    from profspec.output.destination import whole_file
    from profspec.output.terminal.health import troubles
    from profspec.output.text import printable

    chosen = exporter(args.format)
    scope = Scope([BundleReader(path) for path in args.bundles], args.run)
    health = fill_sections(scope, [Health])["health"]
    with whole_file(args.output, args.force, args.bundles) as file:
        notes = chosen.export(scope, file)
    for trouble in troubles(health):
        print(f"warning: {printable(trouble)}", file=sys.stderr)
    for note in notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    return 0
