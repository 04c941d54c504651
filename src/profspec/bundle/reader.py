"""Reads a bundle. Opening checks every chunk and loads the definitions; records are decoded only when asked for."""

import difflib
import io
import itertools
import os
import stat
from array import array
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from profiling_spec.errors import BundleError
from profiling_spec.records import RECORD_TYPES, Function
from profspec.bundle import columns, format, limits, words
from profspec.bundle.json_fields import json_object, remove_misfits
from profspec.bundle.progress import tracked
from profspec.bundle.scan import Chunk, Damage, read_chunk, scan
from profspec.bundle.schema import Field, fields_of
from profspec.bundle.words import Words

LOST = "<lost>"
"""What an id reads as when its definition was in a damaged chunk."""

_NO_FUNCTION = Function(0, "", "", 0)
_LOST_FRAME = 0, -1, 0
_REPEATED_KINDS = ("function", "frame")
_INTERCHANGEABLE_TYPES = {"i": "ifk", "f": "ifk", "k": "ifk", "d": "d", "s": "st", "t": "st"}


class _Strings(dict[int, str]):
    def __missing__(self, key: int) -> str:
        return LOST


class Stream:
    """One session in one process. `begin` is empty if its chunk was lost."""

    def __init__(self, id: int) -> None:
        self.id = id
        self.begin: dict[str, Any] = {}
        self.end: dict[str, Any] | None = None
        self.exit: dict[str, Any] | None = None
        self.resumed: dict[str, int] = {}
        """If its earlier pieces are not here, the totals of `Progress` at the point where it starts."""
        self._first_sequence = 0
        self.kinds: set[str] = set()
        """The tables in which it has rows."""
        self._strings = _Strings({0: ""})
        self._functions = {0: _NO_FUNCTION}
        self._frames: dict[int, tuple[int, int, int]] = {}

    def __repr__(self) -> str:
        return f"<Stream {self.id:#x} of pid {self.begin.get('pid')}>"

    @property
    def is_continued(self) -> bool:
        """Whether it goes on in a later piece, which is not here."""
        return self.end is not None and self.end.get("status") == "continued"

    def _begin(self, begin: dict[str, Any], sequence: int) -> None:
        self.end = None
        if self.begin:
            return
        self.begin, resumed = begin, begin.get("resumed")
        times = [begin.get(key) for key in ("began", "began_unix_ns")]
        if isinstance(resumed, dict) and all(type(each) is int for each in (*times, *resumed.values())):
            self.resumed, self._first_sequence = resumed, sequence
            begin["began_unix_ns"] += resumed.get("time", 0) - begin["began"]
            begin["began"] = resumed.get("time", 0)

    def string(self, id: int) -> str:
        return self._strings[id]

    def function(self, id: int) -> Function:
        return self._functions.get(id) or Function(id, LOST, "", 0)

    def frame(self, id: int) -> tuple[int, int, int]:
        """A frame's parent, function id and line. A lost frame has no parent, and the function `<lost>`."""
        return self._frames.get(id, _LOST_FRAME)

    def new_frames(self, id: int, known: Container[int]) -> Iterable[tuple[int, tuple[int, int, int]]]:
        """The id and the `frame` of each frame of a stack below the innermost that is known, outermost first."""
        found: dict[int, tuple[int, int, int]] = {}
        while id not in known:
            if id in found:
                raise BundleError("the bundle is malformed: a stack is its own parent")
            found[id] = frame = self._frames.get(id, _LOST_FRAME)
            id = frame[0]
        return reversed(found.items())

    def stack(self, id: int) -> tuple[tuple[Function, int], ...]:
        """Each frame's function and line, outermost first."""
        return tuple((self.function(function), line) for _, (_, function, line) in self.new_frames(id, (0,)))

    def _define(self, table: columns.Table) -> None:
        if table.name == "string":
            found = columns.split_columns(table)
            if not {"id", "text"} <= found.keys():
                raise columns.MalformedError("the table of strings lacks a column")
            ids = columns.decode_integers(found["id"].data, table.rows)
            texts = columns.decode_texts(found["text"].data, table.rows)
            limits.check_name(max(texts, key=len))
            self._strings.update(zip(ids, texts, strict=True))
            limits.check_definitions("string", len(self._strings) - 1)
        elif table.name == "function":
            batch = Batch(self, table)
            limits.check_name(max(batch["name"] + batch["file"], key=len))
            self._functions.update((function.id, function) for function in batch.records())
            limits.check_definitions("function", len(self._functions) - 1)
        elif table.name == "frame":
            batch = Batch(self, table)
            self._frames.update(zip(batch["id"], batch.rows("parent", "function", "line"), strict=True))
            limits.check_definitions("frame", len(self._frames))

    def _check_depth(self) -> None:
        """A report's cost grows with the square of a stack's depth."""
        depths = {0: 0}
        for id, (parent, _, _) in self._frames.items() if len(self._frames) > limits.MAX_DEPTH else ():
            if parent in depths:  # As capture writes them.
                depths[id] = depths[parent] + 1
                continue
            path = []
            while id not in depths:
                path.append(id)
                limits.check_depth(len(path))
                id = self.frame(id)[0]
            depths.update(zip(reversed(path), itertools.count(depths[id] + 1)))
        limits.check_depth(max(depths.values()))


class Batch:
    """Up to 65,536 rows of one table. A column is decoded on first use, and shared: do not change its list."""

    def __init__(self, stream: Stream, table: columns.Table) -> None:
        self.kind = table.name
        self.stream = stream
        self.fields = fields_of(RECORD_TYPES[table.name])
        self._table = table
        self._length = table.rows
        self._columns = columns.split_columns(table)
        self._values: dict[str, list[Any]] = {}
        self._selection: tuple[Batch, Sequence[object]] | None = None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, column: str) -> list[Any]:
        """The values as the record class has them: strings resolved, and the default for a missing column."""
        if column not in self._values:
            if self._selection:
                whole, mask = self._selection
                self._values[column] = list(compress(whole[column], mask))
            else:
                try:
                    self._values[column] = self._decode(self.fields[column])
                except columns.MalformedError as error:
                    raise self._malformed(column, error) from None
        return self._values[column]

    def words(self, column: str) -> Words:
        """A column of integers, flags or ids that is never absent, without an object for each value."""
        if self._selection:
            whole, mask = self._selection
            return array("q", compress(whole.words(column), mask))
        field = self.fields[column]
        if column not in self._columns:
            return array("q", [field.default]) * self._length
        try:
            return words.decode(self._stored(field).data, self._length)
        except columns.MalformedError as error:
            raise self._malformed(column, error) from None

    def rows(self, *names: str) -> Iterator[tuple[Any, ...]]:
        """The named columns, row by row."""
        return zip(*map(self.__getitem__, names), strict=True)

    def records(self) -> Iterator[Any]:
        return map(RECORD_TYPES[self.kind], *map(self.__getitem__, self.fields))

    def where(self, mask: Sequence[object]) -> "Batch":
        """The rows at which `mask` is true."""
        length = sum(map(bool, mask))
        if length == self._length:
            return self
        selected = Batch(self.stream, self._table)
        selected._length, selected._selection = length, (self, mask)
        return selected

    def where_each(self, column: str, test: Callable[[Any], object]) -> "Batch":
        """The rows whose value in this column passes the test, which each distinct value takes once."""
        verdicts = {value: test(value) for value in set(self[column])}
        return self.where(list(map(verdicts.__getitem__, self[column])))

    def _malformed(self, column: str, error: Exception) -> BundleError:
        return BundleError(f"the bundle is malformed: in the column {self.kind}.{column}, {error}")

    def _stored(self, field: Field) -> columns.Column:
        column = self._columns[field.name]
        if column.type_char not in _INTERCHANGEABLE_TYPES[field.type_char]:
            raise columns.MalformedError(f"the type is {column.type_char!r}, not {field.type_char!r}")
        return column

    def _decode(self, field: Field) -> list[Any]:
        if field.name not in self._columns:
            return [field.default] * self._length
        type_char, data = self._stored(field)
        if type_char in "st":
            if type_char == "t":
                texts = columns.decode_texts(data, self._length)
            else:
                ids = words.decode(data, self._length)
                texts = list(map(self.stream._strings.__getitem__, ids))
                if field.is_json:  # Parsed for each row, one long string would fill the memory.
                    parsed = {text: _attributes(text) for text in set(texts) if text}
                    return list(map(parsed.get, texts))
            return [_attributes(text) if text else None for text in texts] if field.is_json else texts
        stored = words.decode(data, self._length).tolist()
        values: list[Any] = stored
        if type_char == "d":
            values = columns.doubles_from_bits(stored)
        elif field.annotation is bool:
            values = list(map(bool, stored))
        if field.optional and columns.ABSENT in stored:
            return [None if bits == columns.ABSENT else v for bits, v in zip(stored, values, strict=True)]
        return values


def _attributes(text: str) -> dict[str, Any]:
    value = json_object(text)
    return {"<unreadable>": text} if value is None else value


class _Place(NamedTuple):
    offset: int
    stream: Stream
    kinds: frozenset[str]


class BundleReader:
    """A bundle as it was when opened. No file is held open between reads."""

    def __init__(self, source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> None:
        self.path: Path | None = None
        self.streams: list[Stream] = []
        self.damage: list[Damage] = []
        self.exits: list[dict[str, Any]] = []
        """Every exit chunk, also of a launched command that has no stream of its own, such as a shell."""
        self._places: list[_Place] = []
        self._data: bytes | None = None
        if isinstance(source, bytes | bytearray | memoryview):
            self._data, self.label = bytes(source), "the data"
        else:
            self.path, self.label = Path(source).absolute(), os.fspath(source)
        with self.open_file() as file:
            self.size = file.seek(0, os.SEEK_END)
            self._rows_left = limits.FREE_ROWS + limits.ROWS_PER_BYTE * self.size
            try:
                self._index(file)
            except limits.LimitError as error:
                raise BundleError(f"cannot read {self.label}: {error}") from None

    def batches(self, *kinds: str) -> Iterator[Batch]:
        """The rows of these tables, or of all, in the order of the file."""
        for kind in kinds:
            if kind not in RECORD_TYPES:
                nearest = difflib.get_close_matches(str(kind).lower(), RECORD_TYPES, n=1)
                hint = f"did you mean {nearest[0]!r}? " if nearest else ""
                known = ", ".join(sorted(RECORD_TYPES))
                raise BundleError(f"there is no kind of record named {kind!r}; {hint}the kinds are {known}")
        return self._batches(frozenset(kinds or RECORD_TYPES))

    def records(self, kind: str | None = None) -> Iterator[Any]:
        batches = self.batches() if kind is None else self.batches(kind)
        return (record for batch in batches for record in batch.records())

    def open_file(self) -> BinaryIO:
        if self._data is None:
            assert self.path is not None
            try:
                file = self.path.open("rb")
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    return file
                with file:  # A pipe can be read only once, and /dev/zero has no end.
                    start = file.read(len(format.FILE_MAGIC))
                    self._data = start + file.read() if start == format.FILE_MAGIC else start
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                raise BundleError(f"cannot read {self.label}: {reason}") from None
        return io.BytesIO(self._data)

    def _index(self, file: BinaryIO) -> None:
        streams: dict[int, Stream] = {}
        sequences: dict[int, set[int]] = {}
        shared_kinds: dict[frozenset[str], frozenset[str]] = {}
        for found in tracked(scan(file, self.size, self.label), "Opening", self.size, lambda _: file.tell()):
            if isinstance(found, Damage):
                self.damage.append(found)
            elif found.kind == format.EXIT:
                if (ending := self._object(found)) is not None:
                    self.exits.append(ending)
            elif found.stream in streams or found.kind in (format.BEGIN, format.TABLES, format.END):
                if found.stream not in streams:
                    streams[found.stream], sequences[found.stream] = Stream(found.stream), set()
                stream, seen = streams[found.stream], sequences[found.stream]
                if found.sequence in seen:  # The same chunk twice must not count twice.
                    continue
                seen.add(found.sequence)
                if found.kind == format.BEGIN:
                    stream._begin(self._object(found) or {}, found.sequence)
                elif found.kind == format.END:
                    stream.end = self._object(found)
                elif found.kind == format.STANDING and found.sequence != stream._first_sequence + 1:
                    # An earlier piece has these rows; only the definitions count.
                    self._load_tables(stream, found)
                elif found.kind in (format.TABLES, format.STANDING):
                    kinds = self._load_tables(stream, found)
                    self._places.append(_Place(found.offset, stream, shared_kinds.setdefault(kinds, kinds)))
        self.streams = list(streams.values())
        first_exits = {ending.get("pid"): ending for ending in reversed(self.exits)}
        for stream in self.streams:
            stream._check_depth()
            pid = stream.begin.get("pid")
            stream.exit = None if pid is None else first_exits.get(pid)
            seen = sequences[stream.id]
            expected = max(seen) + 1 - min(stream._first_sequence, *seen)
            if missing := expected - len(seen):
                owner = "a process" if pid is None else f"process {pid}"
                message = f"{missing} of the {expected} chunks of {owner} cannot be read"
                self.damage.append(Damage(message, lost_chunks=missing))

    def _object(self, chunk: Chunk) -> dict[str, Any] | None:
        value = json_object(chunk.payload)
        if value is None:
            self._skip(chunk, "it holds no JSON object")
        elif misfits := remove_misfits(chunk.kind, value):
            where = f"in the chunk at offset {chunk.offset}"
            self.damage.append(Damage(f"{where}, these have the wrong type: {', '.join(misfits)}"))
        return value

    def _load_tables(self, stream: Stream, chunk: Chunk) -> frozenset[str]:
        try:
            tables = [table for table in columns.split_tables(chunk.payload) if table.rows]
            self._rows_left -= sum(table.rows for table in tables)
            if self._rows_left < 0:
                rate = limits.ROWS_PER_BYTE
                raise limits.LimitError(
                    f"it claims more than {rate} rows for each of its bytes, which is the limit"
                )
            for table in tables:
                stream._define(table)
        except (columns.MalformedError, BundleError) as error:
            self._skip(chunk, str(error))
            return frozenset()
        kinds = frozenset(table.name for table in tables)
        stream.kinds |= kinds
        return kinds

    def _skip(self, chunk: Chunk, reason: str) -> None:
        message = f"the chunk at offset {chunk.offset} was skipped: {reason}"
        self.damage.append(Damage(message, format.CHUNK_HEADER_SIZE + len(chunk.payload), 1))

    def _batches(self, wanted: frozenset[str]) -> Iterator[Batch]:
        defined: dict[tuple[int, str], set[int]] = {}
        places = [place for place in self._places if not wanted.isdisjoint(place.kinds)]
        with self.open_file() as file:
            for offset, stream, _ in tracked(places, "Reading", len(places)):
                chunk = read_chunk(file, offset, self.size)
                if chunk is None or chunk.stream != stream.id:
                    raise BundleError(f"{self.label} was overwritten after it was opened")
                for table in columns.split_tables(chunk.payload):
                    if table.name not in wanted or not table.rows:
                        continue
                    try:
                        batch = Batch(stream, table)
                    except columns.MalformedError as error:
                        raise BundleError(f"{self.label} is malformed: in {table.name}, {error}") from None
                    if table.name in _REPEATED_KINDS:
                        batch = _first_definitions(batch, defined.setdefault((stream.id, table.name), set()))
                    if len(batch):
                        yield batch


def _first_definitions(batch: Batch, seen: set[int]) -> Batch:
    """Definitions are written twice, against damage, and are read once."""
    mask = []
    for id in batch["id"]:
        mask.append(id not in seen)
        seen.add(id)
    return batch.where(mask)
