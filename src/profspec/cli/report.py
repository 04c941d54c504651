"""`profspec report`."""

import argparse
import sys

from profspec.cli._html import add_html_arguments, write_page


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE", help="several are added up")
    parser.add_argument("--run", metavar="NAME", help="only the runs of this name, and those nested in them")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    add_html_arguments(parser, "runs, timelines and flame graphs")
    parser.add_argument("--top", type=_positive, metavar="N", help="show up to N rows in each ranked table")


def execute(args: argparse.Namespace) -> int:
    from profspec.analysis.report import build_report
    from profspec.bundle.reader import BundleReader

    readers = [BundleReader(path) for path in args.bundles]
    if args.html is not None:
        from profspec.output.html.report import report_page

        write_page(args, args.bundles, lambda: report_page(readers, args.run))
        if not args.json:
            return 0
    report = build_report(readers, args.run)
    if args.json:
        import json

        print(json.dumps(report, indent=2))
    else:
        from profspec.output.terminal.render import print_report

        print_report(report, sys.stdout, args.top)
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
