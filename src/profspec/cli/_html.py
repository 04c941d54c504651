"""The flags of the commands that can write a page."""

import argparse
import sys
from collections.abc import Callable, Iterable

from profiling_spec.errors import OutputError


def add_html_arguments(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--html", metavar="FILE", help=f"write one page that works offline, with {what}")
    parser.add_argument("-f", "--force", action="store_true", help="replace FILE if it exists")


def write_page(args: argparse.Namespace, bundles: Iterable[str], page: Callable[[], bytes]) -> None:
    """The page is made only once its file is known to be writable."""
    from profspec.output.destination import whole_file
    from profspec.output.text import printable

    if not args.html:
        raise OutputError("--html needs the name of a file")
    if args.html == "-" and args.json:
        raise OutputError("--html - and --json would both write to standard output; name a file for --html")
    with whole_file(args.html, args.force, bundles) as file:
        file.write(page())
        file.flush()
    if args.html != "-":
        print(f"wrote {printable(args.html)}", file=sys.stderr)
