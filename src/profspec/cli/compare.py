"""`profspec compare`."""

import argparse
import math
import sys

from profspec.cli._html import add_html_arguments, write_page

_STATUS = {"no_regression": 0, "regression": 1, "inconclusive": 4}


def configure(parser: argparse.ArgumentParser) -> None:
    for flag, when in (("--base", "before"), ("--new", "after")):
        parser.add_argument(
            flag,
            nargs="+",
            action="extend",
            required=True,
            metavar="BUNDLE",
            help=f"from {when} the change, each from a process of its own",
        )
    parser.add_argument(
        "--fail-over",
        type=_percentage,
        default=0.05,
        metavar="PERCENT",
        help="the slowdown above which a change is a regression (default: 5%%)",
    )
    parser.add_argument("--json", action="store_true", help="print the comparison as JSON")
    add_html_arguments(parser, "a differential flame graph")
    parser.epilog = "Exits 0 for no regression, 1 for a regression, and 4 if it is inconclusive."


def execute(args: argparse.Namespace) -> int:
    from profspec.analysis.compare import compare
    from profspec.bundle.reader import BundleReader

    base, new = ([BundleReader(path) for path in side] for side in (args.base, args.new))
    comparison = compare(base, new, args.fail_over)
    if args.html is not None:
        from profspec.output.html.comparison import comparison_page

        write_page(args, [*args.base, *args.new], lambda: comparison_page(comparison, base, new))
    if args.json:
        import json

        print(json.dumps(comparison, indent=2))
    elif args.html != "-":
        from profspec.output.terminal.comparison import print_comparison

        print_comparison(comparison, sys.stdout)
    return _STATUS[comparison["verdict"]]


def _percentage(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage of 0 or more, such as 5%")
    if 0 < value < 1 and not text.endswith("%"):
        raise argparse.ArgumentTypeError(f"{text!r} is ambiguous; write {text}% or {value * 100:g}%")
    return value / 100
