"""Turns records into the points of counter tracks."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from profiling_spec.records import IN_A_WORKER
from profspec.analysis.scope import Scope
from profspec.bundle.reader import LOST, Batch, Stream
from profspec.bundle.sorting import in_order
from profspec.output.layout.processes import Process, Processes
from profspec.output.layout.spans import device_label

_HOST_KINDS = ("metric_sample", "counter_range", "counter_sample", "memory_level")
SERIES_KINDS = (*_HOST_KINDS, "device_memory_event")


class Series(NamedTuple):
    process: Process
    name: str
    unit: str


def points(scope: Scope, processes: Processes) -> Iterator[tuple[Series, int, float]]:
    """Each point's series, time and value."""
    labels = _Labels(scope)
    for batch in scope.batches(*_HOST_KINDS):
        process = processes[batch.stream]
        for (name, unit), time, value in _host_points(batch, labels, scope):
            if value is not None and math.isfinite(value):
                yield Series(process, name, unit), time + process.shift, value
    yield from _device_memory(scope, processes)


class _Labels:
    def __init__(self, scope: Scope) -> None:
        self._sets: dict[tuple[Stream, int], str] = {}
        self._units: dict[tuple[Stream, int | None, str], str] = {}
        for batch in scope.batches("counter_set", "counter", "metric"):
            for record in batch.records():
                if batch.kind == "counter_set":
                    self._sets[batch.stream, record.id] = record.name
                else:
                    self._units[batch.stream, getattr(record, "set", None), record.name] = record.unit

    def metric(self, stream: Stream, name: str, device: str) -> tuple[str, str]:
        return name if device == "host" else f"{device} {name}", self._units.get((stream, None, name), "")

    def counter(self, stream: Stream, set: int, name: str, per: str) -> tuple[str, str]:
        return f"{self._sets.get((stream, set), LOST)}.{name} per {per}", self._units.get(
            (stream, set, name), ""
        )


def _host_points(
    batch: Batch, labels: _Labels, scope: Scope
) -> Iterator[tuple[tuple[str, str], int, float | None]]:
    stream = batch.stream
    if batch.kind == "metric_sample":
        for time, name, value, device in batch.rows("time", "metric", "value", "device"):
            yield labels.metric(stream, name, device), time, value
    elif batch.kind == "counter_sample":
        for set, name, value, op, time in batch.rows("set", "counter", "value", "op_name", "time"):
            yield labels.counter(stream, set, name, f"op {op}"), time, value
    elif batch.kind == "counter_range":
        for set, name, value, start, run in batch.rows("set", "counter", "value", "start", "run"):
            state = scope.runs[stream].state(run)
            per = f"run {state.name if state else LOST}" if run else "interval"
            per += IN_A_WORKER if run < 0 else ""
            yield labels.counter(stream, set, name, per), start, value
    else:
        for column in (name for name in batch.fields if name.endswith("_bytes")):
            label = f"memory {column.removesuffix('_bytes').replace('_', ' ')}", "bytes"
            yield from ((label, time, value) for time, value in batch.rows("time", column))


def _device_memory(scope: Scope, processes: Processes) -> Iterator[tuple[Series, int, float]]:
    numbers = {stream: number for number, stream in enumerate(scope.streams)}
    changes = (
        (time, event == "free", numbers[batch.stream], buffer, size, device_label(api, ordinal))
        for batch in scope.batches("device_memory_event")
        for time, event, buffer, size, api, ordinal in batch.rows(
            "time", "event", "buffer", "bytes", "api", "device_ordinal"
        )
    )
    levels: Counter[Series] = Counter()
    live: dict[tuple[int, str, int], int] = {}
    for time, is_free, number, buffer, size, device in in_order(changes):
        process = processes[scope.streams[number]]
        series = Series(process, f"{device} memory", "bytes")
        if is_free:  # Of a buffer from before the session, nothing was added.
            levels[series] -= live.pop((number, device, buffer), 0)
        else:
            live[number, device, buffer] = size
            levels[series] += size
        yield series, time + process.shift, levels[series]
