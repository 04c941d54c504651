"""`profspec report`."""

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE", help="several are added up")
    parser.add_argument("--run", metavar="NAME", help="only the runs of this name, and those nested in them")
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    parser.add_argument("--top", type=_positive, metavar="N", help="show up to N rows in each ranked table")


def execute(args: argparse.Namespace) -> int:
    from profspec.analysis.report import build_report
    from profspec.bundle.reader import BundleReader

    report = build_report([BundleReader(path) for path in args.bundles], args.run)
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
