"""Captures the processes of a launched command that have no session of their own.

The launcher leaves the file `orders` in a folder: a `Request` without its pointer, a note for the API, NUL, and the
pattern. Each process appends to a file of its own there. An entry is a u32 tag, a u32 length and that many bytes.
"""

import functools
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

from profiling_spec.errors import ProfspecError
from profiling_spec.families import family_named
from profiling_spec.producer import CommandCapture, CommandContext, ProcessRecorder
from profiling_spec.records import RECORD_TYPES
from profspec.backends.device.library import Api, Explain, Request, pattern_of, request_for

_STRING, _TABLE, _BEGIN, _END, _LOSS, _UNMATCHED, _PROBLEM, _FAILURE, _API_ERROR = range(9)
_FIRST_ROW = 16
_ABSENT = -(1 << 63)
_MOST_ORDER_BYTES = 1 << 16


def prepare(
    api: Api, context: CommandContext, environment: Mapping[str, str], explain: Explain, note: str = ""
) -> CommandCapture:
    fixed = bytes(request_for(context.assignment))[: Request.pattern.offset]
    orders = fixed + os.fsencode(note) + b"\0" + (pattern_of(context.assignment) or b"")
    if len(orders) > _MOST_ORDER_BYTES:
        raise ValueError("the filter's pattern is too long")
    with open(os.path.join(context.folder, "orders"), "wb") as file:
        file.write(orders)
    return CommandCapture(
        functools.partial(_collect, api, context, explain),
        {**environment, f"_PROFSPEC_{api.name}": context.folder},
    )


def _collect(api: Api, context: CommandContext, explain: Explain) -> None:
    for name in sorted(set(os.listdir(context.folder)) - {"orders"}):
        with open(os.path.join(context.folder, name), "rb") as file:
            entries = _entries(file)
            if begin := next(entries, None):
                began, pid = struct.unpack_from("qq", begin[1])
                command = [os.fsdecode(word) for word in begin[1][16:].removesuffix(b"\0").split(b"\0")]
                _replay(entries, context.open_process(pid, command, began), api, explain)
        if name.endswith(".failed"):
            raise ProfspecError(
                "the program could not write to the temporary folder, which may be full; set TMPDIR"
            )


def _entries(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    while len(head := file.read(8)) == 8:
        tag, length = struct.unpack("II", head)
        if len(body := file.read(length)) == length:
            yield tag, body


def _replay(
    entries: Iterator[tuple[int, bytes]], recorder: ProcessRecorder, api: Api, explain: Explain
) -> None:
    strings = [""]
    tables: list[Callable[[bytes], Any]] = []
    for tag, body in entries:
        if tag >= _FIRST_ROW:
            recorder.write(tables[tag - _FIRST_ROW](body))
            continue
        text = body.decode(errors="replace")
        if tag == _STRING:
            strings.append(text)
        elif tag == _TABLE:
            tables.append(_row_reader(text, strings))
        elif tag == _LOSS:
            count, family, cause = text.split(" ", 2)
            recorder.count_loss(family_named(family), cause, int(count))
        elif tag == _UNMATCHED:
            recorder.report_unmatched(strings[struct.unpack("q", body)[0]])
        elif tag == _PROBLEM:
            recorder.report_problem(text)
        elif tag == _FAILURE:
            recorder.fail(text)
        elif tag == _API_ERROR:
            recorder.fail(f"{api.name.lower()}: {'; '.join(explain(*struct.unpack('q', body)))}")
        elif tag == _END:
            recorder.ended(*struct.unpack("q", body))
            return
    recorder.cut_off()


def _row_reader(definition: str, strings: list[str]) -> Callable[[bytes], Any]:
    kind, *columns = definition.split()
    record_class, unpack = RECORD_TYPES[kind], struct.Struct(f"{len(columns)}q").unpack
    names = [column.partition(":")[0] for column in columns]
    interned = [name for name, column in zip(names, columns, strict=True) if column.endswith(":s")]

    def read(body: bytes) -> Any:
        words = unpack(body)
        fields: dict[str, Any] = dict(zip(names, words, strict=True))
        if _ABSENT in words:
            fields = {name: word for name, word in fields.items() if word != _ABSENT}
        for name in interned:
            fields[name] = strings[fields[name]]
        return record_class(**fields)

    return read
