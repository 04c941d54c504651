"""`profspec query`."""

import argparse
import sys

from profspec.cli.export import open_scope, warn_of_losses


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE", help="their rows share one set of tables")
    parser.add_argument(
        "--sql",
        required=True,
        metavar="TEXT",
        help="DuckDB's SQL, or - to read it from standard input; start with 'SHOW TABLES' and 'DESCRIBE op'",
    )
    parser.add_argument("--run", metavar="NAME", help="only the runs of this name, and those nested in them")
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print a JSON array, one object a row")
    forms.add_argument("--csv", action="store_true", help="print CSV")


def execute(args: argparse.Namespace) -> int:
    from profspec.output.extra import need_export_extra

    need_export_extra("`profspec query`", "duckdb", "pyarrow.parquet")
    from profspec.output import answers
    from profspec.output.sql import ask

    show = answers.print_json if args.json else answers.print_csv if args.csv else answers.print_table
    text = sys.stdin.read() if args.sql == "-" else args.sql
    scope = open_scope(args.bundles, args.run)
    with ask(scope, text) as answer:
        show(answer.columns, answer.rows, sys.stdout)
    sys.stdout.flush()
    warn_of_losses(scope)
    return 0
