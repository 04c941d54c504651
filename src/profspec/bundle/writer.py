"""Writes a bundle from Python records, for importers and tests. Live capture uses the native recorder."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from profiling_spec.records import Frame, Function, FunctionId, StackId
from profspec.bundle import columns, format, limits
from profspec.bundle.schema import Field, fields_of


class BundleWriter:
    """Writes one stream. For a further stream in the same file, make another writer with `header=False`."""

    def __init__(self, write: Callable[[bytes], object], *, header: bool = True) -> None:
        self.stream = int.from_bytes(os.urandom(8), "little") or 1
        self._write = write
        self._header = format.file_header() if header else b""
        self._sequence = 0
        self._strings: dict[str, int] = {"": 0}
        self._functions: dict[tuple[str, str, int], FunctionId] = {}
        self._frames: dict[tuple[int, int, int], StackId] = {}
        self._new_strings: list[str] = []
        self._definitions: dict[type, list[Any]] = {Function: [], Frame: []}
        self._last_definitions: list[list[bytes]] = [[], [], []]
        self._records: dict[type, list[Any]] = {}
        self._pending = 0

    def begin(self, info: Mapping[str, Any]) -> None:
        self._emit(format.json_chunk(format.BEGIN, self.stream, self._sequence, info))

    def function(self, name: str, file: str = "", line: int = 0) -> FunctionId:
        id = self._functions.get((name, file, line))
        if id is None:
            id = self._functions[name, file, line] = FunctionId(len(self._functions) + 1)
            self._definitions[Function].append(Function(id, name, file, line))
        return id

    def stack(self, frames: Iterable[tuple[int, int]]) -> StackId:
        """The id of a stack, given each frame's function id and line, outermost first."""
        parent = StackId(0)
        for function, line in frames:
            id = self._frames.get((parent, function, line))
            if id is None:
                id = self._frames[parent, function, line] = StackId(len(self._frames) + 1)
                self._definitions[Frame].append(Frame(id, parent, FunctionId(function), line))
            parent = id
        return parent

    def add(self, record: Any) -> None:
        self._records.setdefault(type(record), []).append(record)
        self._pending += 1
        if self._pending >= format.MAX_ROWS:
            self.flush()

    def flush(self) -> None:
        records = [table for cls, rows in self._records.items() for table in self._tables(cls, rows)]
        functions = self._tables(Function, self._definitions[Function])
        frames = self._tables(Frame, self._definitions[Frame])
        definitions = [self._string_tables(), functions, frames]  # Strings last: encoding the rest adds some.
        if not records and not any(definitions):
            return
        tables = [t for old, new in zip(self._last_definitions, definitions, strict=True) for t in old + new]
        self._emit(format.chunk(format.TABLES, self.stream, self._sequence, b"".join(tables + records)))
        self._last_definitions = definitions
        self._records, self._pending, self._new_strings = {}, 0, []
        self._definitions = {Function: [], Frame: []}

    def end(self, info: Mapping[str, Any]) -> None:
        self.flush()
        self._emit(format.json_chunk(format.END, self.stream, self._sequence, info))

    def _emit(self, chunk: bytes) -> None:
        self._write(self._header + chunk)
        self._header = b""
        self._sequence += 1

    def _string_tables(self) -> list[bytes]:
        tables = []
        for texts in _slices(self._new_strings):
            ids = columns.encode_integers([self._strings[text] for text in texts])
            encoded = [("id", "i", ids), ("text", "t", columns.encode_texts(texts))]
            tables.append(columns.encode_table("string", len(texts), encoded))
        return tables

    def _tables(self, cls: Any, records: list[Any]) -> list[bytes]:
        tables = []
        for rows in _slices(records):
            encoded = [
                (name, field.type_char, self._encode(field, list(map(attrgetter(name), rows))))
                for name, field in fields_of(cls).items()
            ]
            tables.append(columns.encode_table(cls.kind, len(rows), encoded))
        return tables

    def _encode(self, field: Field, values: list[Any]) -> bytes:
        if field.is_json:
            values = ["" if value is None else json.dumps(dict(value), default=repr) for value in values]
        if field.type_char == "t":
            return columns.encode_texts(values)
        if field.type_char == "s":
            for text in dict.fromkeys(values):
                if text not in self._strings:
                    limits.check_name(text)
                    limits.check_definitions("string", len(self._strings))
                    self._strings[text] = len(self._strings)
                    self._new_strings.append(text)
            return columns.encode_integers(list(map(self._strings.__getitem__, values)))
        stored = columns.bits_from_doubles([v or 0.0 for v in values]) if field.type_char == "d" else values
        if field.optional:
            stored = [columns.ABSENT if v is None else bits for v, bits in zip(values, stored, strict=True)]
        return columns.encode_integers(stored)


def _slices(rows: Sequence[Any]) -> list[Sequence[Any]]:
    return [rows[start : start + format.MAX_ROWS] for start in range(0, len(rows), format.MAX_ROWS)]
