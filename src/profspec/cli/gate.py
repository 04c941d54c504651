"""`profspec gate`."""

import argparse
import os
import sys

from profiling_spec.errors import ProfspecError
from profiling_spec.loading import load
from profiling_spec.switches import PROFILE_CONFIG
from profspec.cli._profile_arguments import add_profile_arguments, chosen_options

_STATUS = {"passed": 0, "broken": 1, "unknown": 4}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE", help="several are taken together")
    add_profile_arguments(parser, otherwise="the profile in the bundles")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.epilog = "Exits 0 if every budget passed, 1 if one is broken, and 4 if one lacks data."


def execute(args: argparse.Namespace) -> int:
    from profspec.analysis.budgets import check_budgets, recorded_budgets
    from profspec.bundle.reader import BundleReader

    options = chosen_options(args)
    readers = [BundleReader(path) for path in args.bundles]
    named = args.profile_config or os.environ.get(PROFILE_CONFIG)
    if not options.budgets and not named:
        options = load({"budgets": recorded_budgets(readers)}, env=False)
    if not options.budgets:
        where = repr(named) if named else "the profile in the bundles"
        raise ProfspecError(
            f"{where} has no budgets, so there is nothing to check; give --profile-config one that has"
        )
    result = check_budgets(readers, options)
    if args.json:
        import json

        print(json.dumps(result, indent=2))
    else:
        from profspec.output.terminal.budgets import print_budgets

        print_budgets(result, sys.stdout)
    return _STATUS[result["verdict"]]
