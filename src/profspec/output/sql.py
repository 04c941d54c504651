"""Runs SQL over bundles. The tables that it names go to scratch Parquet files, which DuckDB reads as it needs them."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import duckdb
import pyarrow.parquet

from profiling_spec.errors import ProfspecError
from profspec.analysis.scope import Scope
from profspec.output.tables import SCHEMAS, Tables
from profspec.output.text import printable

_ROWS_AT_ONCE = 2048
_COMPUTED_NAMES = {"query", "query_table"}
"""With these functions, a query can read a table whose name it never spells."""


class QueryError(ProfspecError):
    """The SQL is wrong."""


class Answer(NamedTuple):
    columns: Sequence[str]
    rows: Iterator[Sequence[Any]]


@contextlib.contextmanager
def ask(scope: Scope, sql: str) -> Iterator[Answer]:
    """The result of the last statement, for as long as the block lasts."""
    if re.search("[\ud800-\udfff]", sql):
        raise QueryError("the SQL is not valid UTF-8")
    with tempfile.TemporaryDirectory(prefix="profspec-") as scratch:
        settings: dict[str, Any] = {"temp_directory": scratch, "autoinstall_known_extensions": False}
        try:
            with contextlib.ExitStack() as cleanup:
                database = cleanup.enter_context(duckdb.connect(config=settings))
                # A thread that waits inside DuckDB may not hear Ctrl-C, so this one waits outside.
                worker = cleanup.enter_context(ThreadPoolExecutor(1))
                cleanup.callback(database.interrupt)
                # Its own bar goes to standard output, and a misspelt table must not find a variable of ours.
                database.execute("SET enable_progress_bar = false; SET python_enable_replacements = false")
                if not database.extract_statements(sql):
                    raise QueryError("the SQL is empty; try 'SHOW TABLES'")
                for name, path in _write_tables(scope, sql, scratch).items():
                    database.read_parquet(path).create_view(name)
                worker.submit(database.execute, sql).result()
                pages = iter(lambda: worker.submit(database.fetchmany, _ROWS_AT_ONCE).result(), [])
                columns = [column[0] for column in database.description or ()]
                yield Answer(columns, (row for page in pages for row in page))
        except duckdb.Error as error:
            # The message may quote a name from the bundle.
            raise QueryError("\n".join(map(printable, str(error).strip().split("\n")))) from None
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # How DuckDB reports one that it does hear.
                raise KeyboardInterrupt from None
            raise


def _write_tables(scope: Scope, sql: str, folder: str) -> dict[str, str]:
    """Every table gets a file, so that all can be listed. Those that the SQL cannot read stay empty."""
    words = set(re.findall(r"\w+", sql.lower()))
    wanted = [name for name in SCHEMAS if name in words or words & _COMPUTED_NAMES]
    paths = {name: os.path.join(folder, f"{name}.parquet") for name in SCHEMAS}
    with contextlib.ExitStack() as stack:
        writers = {
            name: stack.enter_context(pyarrow.parquet.ParquetWriter(paths[name], schema))
            for name, schema in SCHEMAS.items()
        }
        for name, rows in Tables(scope).read(wanted):
            writers[name].write_table(rows)
    return paths
