"""Chrome's trace event JSON."""

import json
from collections.abc import Sequence
from typing import Any, BinaryIO

from profspec.analysis.scope import Scope
from profspec.output.exports._omissions import omissions
from profspec.output.layout.lanes import VIEWER_DEPTH, Lane, edges
from profspec.output.layout.series import SERIES_KINDS, points
from profspec.output.layout.spans import SPAN_KINDS, Spans
from profspec.output.names import Names, c_string

_FIRST_SPARE_TID = 1 << 30
_DEEPEST_DETAIL = 8
# Perfetto refuses the pair of escapes that stands for an emoji.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def export(scope: Scope, file: BinaryIO) -> Sequence[str]:
    spans, names = Spans(scope), Names(c_string)
    separator = b"\n"

    def write(fields: dict[str, Any], **times: int) -> None:
        nonlocal separator
        exact = "".join(f',"{key}":{_microseconds(ns)}' for key, ns in times.items())
        file.write(separator + f"{_encode(fields)[:-1]}{exact}}}".encode())
        separator = b",\n"

    def fitted(value: Any, depth: int = 0) -> Any:
        if isinstance(value, dict) and depth < _DEEPEST_DETAIL:
            return {names[key]: fitted(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list) and depth < _DEEPEST_DETAIL:
            return [fitted(item, depth + 1) for item in value]
        if isinstance(value, dict | list):
            return json.dumps(value)
        return names[value] if isinstance(value, str) else value

    file.write(b'{"displayTimeUnit":"ns","otherData":{"exporter":"profspec"},"traceEvents":[')
    for process in dict.fromkeys(spans.processes.values()):
        write({"ph": "M", "name": "process_name", "pid": process.pid, "args": {"name": names[process.name]}})
    places: dict[Lane, dict[str, int]] = {}
    for opens, span, lane in edges(spans, VIEWER_DEPTH):
        if not opens:
            continue
        if lane not in places:
            process, thread, name = spans.rows[lane.row]
            real = not name and not lane.number and 0 < thread < _FIRST_SPARE_TID
            places[lane] = {"pid": process.pid, "tid": thread if real else _FIRST_SPARE_TID + len(places)}
            title = names[spans.title(lane.row, lane.number)]
            write({"ph": "M", "name": "thread_name", **places[lane], "args": {"name": title}})
        event: dict[str, Any] = {"ph": "X", "name": names[span.name], "cat": span.category, **places[lane]}
        if span.flow:
            event |= {"bind_id": hex(abs(span.flow)), "flow_out" if span.flow > 0 else "flow_in": True}
        if span.details:
            event["args"] = fitted(span.details)
        write(event, ts=span.start, dur=span.end - span.start)
    for series, time, value in points(scope, spans.processes):
        reading = {names[series.unit] or "value": value}
        write({"ph": "C", "name": names[series.name], "pid": series.process.pid, "args": reading}, ts=time)
    file.write(b"\n]}\n")
    notes = [*omissions(scope, SPAN_KINDS + SERIES_KINDS), *spans.processes.notes(), *names.notes()]
    if any(place["tid"] >= _FIRST_SPARE_TID for place in places.values()):
        notes.append(
            "the format has only threads, so stacks, tasks, queues and devices are threads with made-up ids"
        )
    return notes


def _microseconds(ns: int) -> str:
    """Digit for digit: after some weeks of uptime, a float no longer holds the nanoseconds."""
    return f"{'-' if ns < 0 else ''}{abs(ns) // 1000}.{abs(ns) % 1000:03}"
