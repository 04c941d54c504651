"""Every record as one line of JSON, as schemas/records.schema.json describes them."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import attrs

from profiling_spec.records import RECORD_TYPES
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream
from profspec.bundle.schema import Field
from profspec.output.exports._omissions import omissions

_encode = json.JSONEncoder(separators=(",", ":")).encode


def export(scope: Scope, file: BinaryIO) -> Sequence[str]:
    def write(kind: str, fields: dict[str, Any]) -> None:
        file.write(f"{_encode({'kind': kind, **fields})}\n".encode())

    for stream in scope.streams:
        write("begin", {"stream": _stream_id(stream), **stream.begin})
    for batch in scope.batches(*RECORD_TYPES):
        file.write("".join(_lines(batch)).encode())
    for stream in scope.streams:
        if stream.end is not None:
            write("end", {"stream": _stream_id(stream), **stream.end})
    for reader in scope.readers:
        for ending in reader.exits:
            write("exit", ending)
        for damage in reader.damage:
            write("damage", attrs.asdict(damage))
    return omissions(scope, RECORD_TYPES)


def _stream_id(stream: Stream) -> str:
    """As text, since many JSON readers round a 64-bit number."""
    return f"{stream.id:016x}"


def _lines(batch: Batch) -> Iterable[str]:
    slots = "".join(f',"{name}":%s' for name in batch.fields)
    template = f'{{"kind":"{batch.kind}","stream":"{_stream_id(batch.stream)}"{slots}}}\n'
    columns = [_encoded(field, batch[name]) for name, field in batch.fields.items()]
    return map(template.__mod__, zip(*columns, strict=True))


def _encoded(field: Field, values: list[Any]) -> Iterable[object]:
    if field.type_char == "d":
        return (repr(value) if value is not None and math.isfinite(value) else "null" for value in values)
    if field.is_json:
        return ("null" if value is None else _encode(value) for value in values)
    if field.type_char in "st" or field.optional or field.annotation is bool:
        return map({value: _encode(value) for value in set(values)}.__getitem__, values)
    return values
