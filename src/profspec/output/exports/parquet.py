"""Every table of `profspec query` in one Parquet file. The column `kind` names a row's table."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow
import pyarrow.parquet

from profspec.analysis.scope import Scope
from profspec.output.exports._omissions import omissions
from profspec.output.tables import SCHEMAS, Tables

_SUFFIXES = {"int64": "integer", "double": "real", "string": "text", "bool": "flag"}


def _layout() -> tuple[pyarrow.Schema, dict[str, list[str]]]:
    """The file's columns, and each table's. A name that an earlier table gave another type gets a suffix."""
    types = {"kind": pyarrow.string()}
    columns: dict[str, list[str]] = {}
    for kind, schema in SCHEMAS.items():
        for field in schema:
            name = field.name
            if types.setdefault(name, field.type) != field.type:
                name = f"{name}_{_SUFFIXES.get(str(field.type), 'list')}"
                types[name] = field.type
            columns.setdefault(kind, []).append(name)
    return pyarrow.schema(types), columns


def export(scope: Scope, file: BinaryIO) -> Sequence[str]:
    schema, columns = _layout()
    tables = Tables(scope)
    with pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for kind, rows in tables.read(list(SCHEMAS)):
            own = dict(zip(columns[kind], rows.columns, strict=True), kind=pyarrow.repeat(kind, len(rows)))
            nulls = {type: pyarrow.nulls(len(rows), type) for type in set(schema.types)}
            writer.write_table(
                pyarrow.table([own.get(field.name, nulls[field.type]) for field in schema], schema=schema)
            )
    return [*omissions(scope, SCHEMAS), *tables.names.notes()]
