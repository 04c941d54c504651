"""The records as Arrow tables, with ids resolved: what SQL and Parquet hold. It serves any kind of record."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow

from profiling_spec.records import RECORD_TYPES
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream
from profspec.bundle.schema import Field, fields_of
from profspec.output.names import Names, unicode_only

_INTEGER, _TEXT = pyarrow.int64(), pyarrow.string()
_TEXTS = pyarrow.list_(_TEXT)
_ORIGIN = {"bundle": _TEXT, "stream": _TEXT, "pid": _INTEGER}
_SESSION = {
    **_ORIGIN,
    "host": _TEXT,
    "command": _TEXTS,
    "python": _TEXT,
    "families": _TEXTS,
    "began": _INTEGER,
    "began_unix_ns": _INTEGER,
    "ended": _INTEGER,
    "status": _TEXT,
}
_GROUP_ROWS = 32_768
_GROUP_BYTES = 16 << 20
_STACK_NAMES_AT_ONCE = 500_000


def _has_stack(field: Field) -> bool:
    return field.type_char == "k" and field.name == "stack"


def _schema(record_class: type) -> pyarrow.Schema:
    fields = fields_of(record_class)
    types: dict[str, pyarrow.DataType] = {}
    for name, field in fields.items():
        beside = {}
        if _has_stack(field):
            types |= {"stack_id": _INTEGER, "stack": _TEXTS}
            beside = {"function": _TEXT, "file": _TEXT, "line": _INTEGER}
        elif field.type_char == "f":
            types |= {f"{name}_id": _INTEGER, name: _TEXT}
            beside = {"file": _TEXT} if name == "function" else {}
        elif field.annotation is bool:
            types[name] = pyarrow.bool_()
        else:
            types[name] = {"s": _TEXT, "t": _TEXT, "d": pyarrow.float64()}.get(field.type_char, _INTEGER)
            beside = {"run_name": _TEXT} if name == "run" else {}
        types |= {key: type for key, type in beside.items() if key not in fields}
    return pyarrow.schema(types | {key: type for key, type in _ORIGIN.items() if key not in fields})


SCHEMAS = {"session": pyarrow.schema(_SESSION)} | {kind: _schema(cls) for kind, cls in RECORD_TYPES.items()}


class Tables:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.names = Names(unicode_only)
        self._origins = {
            stream: {
                "bundle": self.names[reader.label],
                "stream": f"{stream.id:016x}",
                "pid": _integer(begin_field(stream, "pid")),
            }
            for reader in scope.readers
            for stream in reader.streams
        }

    def read(self, tables: Sequence[str]) -> Iterator[tuple[str, pyarrow.Table]]:
        """Pieces of these tables, each large enough to be a row group, where the table has as many rows."""
        if "session" in tables:
            rows = list(map(self._session, self._scope.streams))
            yield "session", pyarrow.Table.from_pylist(rows, SCHEMAS["session"])
        kinds = [name for name in tables if name != "session"]
        pending: dict[str, list[pyarrow.RecordBatch]] = defaultdict(list)
        row_counts, sizes = Counter[str](), Counter[str]()
        for batch in self._scope.batches(*kinds) if kinds else ():
            kind = batch.kind
            for piece in map(self._convert, _pieces(batch)):
                pending[kind].append(piece)
                row_counts[kind] += piece.num_rows
                sizes[kind] += piece.nbytes
                if row_counts[kind] >= _GROUP_ROWS or sizes[kind] >= _GROUP_BYTES:
                    row_counts[kind] = sizes[kind] = 0
                    yield kind, pyarrow.Table.from_batches(pending.pop(kind))
        yield from ((kind, pyarrow.Table.from_batches(pieces)) for kind, pieces in pending.items())

    def _session(self, stream: Stream) -> dict[str, Any]:
        def text(value: object) -> str | None:
            return None if value is None else self.names[str(value)]

        def texts(values: object) -> list[str | None] | None:
            return list(map(text, values)) if isinstance(values, list) else None

        return {
            **self._origins[stream],
            **{key: text(begin_field(stream, key)) for key in ("host", "python")},
            **{key: _integer(begin_field(stream, key)) for key in ("began", "began_unix_ns")},
            "command": texts(begin_field(stream, "command")),
            "families": texts(begin_field(stream, "plan", "families")),
            "ended": _integer((stream.end or {}).get("time")),
            "status": "cut_off" if stream.end is None else text(stream.end.get("status", "ok")),
        }

    def _convert(self, batch: Batch) -> pyarrow.RecordBatch:
        schema, stream = SCHEMAS[batch.kind], batch.stream
        own: dict[str, Any] = {}
        beside = {
            key: pyarrow.repeat(pyarrow.scalar(value, _ORIGIN[key]), len(batch))
            for key, value in self._origins[stream].items()
        }
        for name, field in batch.fields.items():
            values = batch[name]
            if _has_stack(field):
                own["stack_id"] = values
                resolved = _resolved(values, self._stack, stream, (_TEXTS, _TEXT, _TEXT, _INTEGER))
                own["stack"], beside["function"], beside["file"], beside["line"] = resolved
            elif field.type_char == "f":
                own[f"{name}_id"] = values
                own[name], beside["file"] = _resolved(values, self._function, stream, (_TEXT, _TEXT))
            elif field.is_json:
                own[name] = [None if value is None else _json(value) for value in values]
            elif field.type_char in "st":
                own[name] = list(map(self.names.__getitem__, values))
            else:
                own[name] = values
                if name == "run":
                    (beside["run_name"],) = _resolved(values, self._run, stream, (_TEXT,))
        return pyarrow.RecordBatch.from_pydict(beside | own, schema)

    def _stack(self, stream: Stream, id: int) -> tuple[object, ...]:
        frames = stream.stack(id)
        names = [self.names[function.name] for function, _ in frames]
        return (names, names[-1], self.names[frames[-1][0].file], frames[-1][1]) if id else ([], *[None] * 3)

    def _function(self, stream: Stream, id: int) -> tuple[object, ...]:
        function = stream.function(id)
        return (self.names[function.name], self.names[function.file]) if id else (None, None)

    def _run(self, stream: Stream, id: int) -> tuple[object, ...]:
        state = self._scope.runs[stream].state(id)
        return (self.names[state.name] if state else None,)


def _pieces(batch: Batch) -> Iterator[Batch]:
    """A batch of deep stacks would take gigabytes once every row spells out its own."""
    rows = len(batch)
    if any(map(_has_stack, batch.fields.values())):
        deepest = max(len(batch.stream.stack(id)) for id in set(batch["stack"]))
        rows = max(1, _STACK_NAMES_AT_ONCE // (deepest + 1))
    for start in range(0, len(batch), rows):
        end = min(start + rows, len(batch))
        yield batch.where([False] * start + [True] * (end - start) + [False] * (len(batch) - end))


def _resolved(ids: list[int], resolve: Any, stream: Stream, types: Sequence[Any]) -> list[pyarrow.Array]:
    """A column for each value that `resolve` gives for an id. Each id is resolved once."""
    places = {id: place for place, id in enumerate(dict.fromkeys(ids))}
    indices = pyarrow.array(map(places.__getitem__, ids), pyarrow.int32(), size=len(ids))
    columns = zip(*(resolve(stream, id) for id in places), strict=True)
    return [pyarrow.array(values, type).take(indices) for values, type in zip(columns, types, strict=True)]


def _integer(value: object) -> int | None:
    return value if type(value) is int and abs(value) < 1 << 63 else None


def _json(attributes: object) -> str:
    """DuckDB fails the whole query on the JSON escape of a lone surrogate, so that is written as plain text."""
    text = json.dumps(attributes, ensure_ascii=False)
    return re.sub("[\ud800-\udfff]", lambda found: "\\" + unicode_only(found[0]), text)
