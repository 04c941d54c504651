"""`profspec explain`."""

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "bundles", nargs="+", metavar="BUNDLE", help="the slowest run in any of them is taken"
    )
    parser.add_argument("--run", metavar="NAME", help="explain the slowest run of this name")
    parser.add_argument("--json", action="store_true", help="print the explanation as JSON")


def execute(args: argparse.Namespace) -> int:
    from profspec.analysis.explain import explain
    from profspec.bundle.reader import BundleReader

    explanation = explain([BundleReader(path) for path in args.bundles], args.run)
    if args.json:
        import json

        print(json.dumps(explanation, indent=2))
    else:
        from profspec.output.terminal.explanation import print_explanation

        print_explanation(explanation, sys.stdout)
    return 0
