"""Perfetto's own trace format: track events. Field numbers are those of its `perfetto_trace.proto`."""

import functools
import itertools
import json
from collections.abc import Hashable, Sequence
from typing import Any, BinaryIO

from profspec.analysis.scope import Scope
from profspec.output.exports._omissions import omissions
from profspec.output.exports._protobuf import double, fixed64, integer, message, string
from profspec.output.layout.lanes import VIEWER_DEPTH, Lane, edges
from profspec.output.layout.processes import Process
from profspec.output.layout.series import SERIES_KINDS, Series, points
from profspec.output.layout.spans import SPAN_KINDS, Span, Spans
from profspec.output.names import Names, c_string

_BEGIN, _END, _INSTANT, _COUNTER = (integer(9, type) for type in (1, 2, 3, 4))
_REALTIME, _MONOTONIC, _BOOTTIME = 1, 3, 6
_SEQUENCE = integer(10, 1)
_STATE_CLEARED, _NEEDS_STATE = integer(13, 1), integer(13, 2)
_UNITS = {"ns": 1, "count": 2, "bytes": 3}
_DEEPEST_DETAIL = 8


def export(scope: Scope, file: BinaryIO) -> Sequence[str]:
    spans = Spans(scope)
    trace = _Trace(file, spans)
    for opens, span, lane in edges(spans, VIEWER_DEPTH):
        if opens:
            trace.open(span, lane)
        elif span.end > span.start:
            trace.close(span, lane)
    for series, time, value in points(scope, spans.processes):
        trace.count(series, time, value)
    return [*omissions(scope, SPAN_KINDS + SERIES_KINDS), *spans.processes.notes(), *trace.names.notes()]


class _Trace:
    def __init__(self, file: BinaryIO, spans: Spans) -> None:
        self.names = Names(c_string)
        self._write, self._spans = file.write, spans
        self._uuids: dict[Hashable, int] = {}
        self._new_uuids = itertools.count(1)
        self._text = functools.lru_cache(1 << 16)(lambda field, text: string(field, self.names[text]))
        clocks = {_MONOTONIC: 0, _BOOTTIME: 0}
        if (spans.processes.boot_unix_ns or 0) > 0:
            clocks[_REALTIME] = spans.processes.boot_unix_ns or 0
        readings = (message(1, integer(1, clock), integer(2, time)) for clock, time in clocks.items())
        self._packet(message(6, *readings, integer(2, _MONOTONIC)))
        self._packet(_STATE_CLEARED, message(59, integer(58, _MONOTONIC)))
        for process in spans.processes.values():
            self._process(process)

    def open(self, span: Span, lane: Lane) -> None:
        parts = [self._text(23, span.name), self._text(22, span.category)]
        if span.flow:
            parts.append(fixed64(47 if span.flow > 0 else 48, abs(span.flow)))
        if span.details:
            parts += [self._detail(4, key, value) for key, value in span.details.items()]
        self._event(span.start, _BEGIN if span.end > span.start else _INSTANT, self._lane(lane), *parts)

    def close(self, span: Span, lane: Lane) -> None:
        self._event(span.end, _END, self._uuids[lane])

    def count(self, series: Series, time: int, value: float) -> None:
        if series not in self._uuids:
            unit = integer(3, _UNITS[series.unit]) if series.unit in _UNITS else self._text(6, series.unit)
            self._child(series, self._process(series.process), series.name, message(8, unit))
        reading = integer(30, value) if isinstance(value, int) else double(44, value)
        self._event(time, _COUNTER, self._uuids[series], reading)

    def _packet(self, *parts: bytes) -> None:
        self._write(message(1, _SEQUENCE, *parts))

    def _event(self, time: int, type: bytes, track: int, *parts: bytes) -> None:
        self._packet(_NEEDS_STATE, integer(8, time), message(11, type, integer(11, track), *parts))

    def _detail(self, field: int, key: str, value: Any, depth: int = 0) -> bytes:
        if isinstance(value, bool):
            body = integer(2, value)
        elif isinstance(value, int) and abs(value) < 1 << 63:
            body = integer(4, value)
        elif isinstance(value, float):
            body = double(5, value)
        elif isinstance(value, dict) and value and depth < _DEEPEST_DETAIL:
            body = b"".join(self._detail(11, *entry, depth + 1) for entry in value.items())
        else:
            body = self._text(6, value if isinstance(value, str) else json.dumps(value))
        return message(field, self._text(10, key or '""'), body)

    def _track(self, key: Hashable, *parts: bytes) -> int:
        self._uuids[key] = next(self._new_uuids)
        self._packet(message(60, integer(1, self._uuids[key]), *parts))
        return self._uuids[key]

    def _child(self, key: Hashable, parent: int, name: str, *parts: bytes) -> int:
        return self._track(key, integer(5, parent), self._text(2, name), *parts)

    def _process(self, process: Process) -> int:
        described = message(3, integer(1, process.pid), self._text(6, process.name))
        return self._uuids.get(process) or self._track(process, described)

    def _thread(self, process: Process, thread: int) -> int:
        key = process, thread
        if key in self._uuids:
            return self._uuids[key]
        name = self._spans.processes.thread_name(process, thread)
        if not 0 < thread < 1 << 31:
            return self._child(key, self._process(process), name)
        return self._track(key, message(4, integer(1, process.pid), integer(2, thread), self._text(5, name)))

    def _lane(self, lane: Lane) -> int:
        if lane not in self._uuids:
            process, thread, name = self._spans.rows[lane.row]
            parent = self._process(process) if name and not thread else self._thread(process, thread)
            if name or lane.number:  # The viewer draws the lanes of one name as one row.
                self._child(lane, parent, name or "overlapping")
            else:
                self._uuids[lane] = parent
        return self._uuids[lane]
