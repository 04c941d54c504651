"""Turns records into spans of time on named rows."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from profiling_spec.records import QueueEvent
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream
from profspec.output.layout.processes import Process, Processes

DEVICE_KINDS = ("command_buffer_launch", "dispatch", "device_queue_event")
SPAN_KINDS = ("run", "region", "op", "call", "line", "sample", "queue_event", *DEVICE_KINDS)

_SHOWN_OTHERWISE = {"name", "function", "start", "end", "wall_ns", "thread", "attributes", "api", "finished"}
_KEPT_AT_ZERO = ("_ordinal", "_index")
_MOST_OPEN_STACKS = 20_000


class Row(NamedTuple):
    process: Process
    thread: int = 0
    name: str = ""
    """Empty for the thread's own row."""


class Span(NamedTuple):
    start: int
    end: int
    row: int
    """Its place in `Spans.rows`."""
    owner: tuple[int, int]
    """Only spans of one owner nest in each other: a stream, and its task or whatever else is alone in the row."""
    name: str
    category: str
    details: dict[str, Any] | None = None
    flow: int = 0
    """An arrow leads from the span with a positive number to the one with its negative."""
    submitter: int | None = None
    """For a process pool's item, which lies in its worker's rows, the stream that recorded it."""

    @property
    def stream(self) -> int:
        """The place in `Scope.streams` of the stream whose ids are in `details`."""
        return self.owner[0] if self.submitter is None else self.submitter


class _Trail:
    """The frames that a thread or a task has had in every sample since their starts."""

    def __init__(self, stream: Stream, row: int, owner: int, category: str) -> None:
        self.stream, self.row, self.owner, self.category = stream, row, owner, category
        self.end = 0
        self.open: list[tuple[Any, int]] = []


class Spans:
    """A subclass may draw a kind of record its own way: see `host_work`, `device_work` and `samples`."""

    def __init__(self, scope: Scope, kinds: Sequence[str] = SPAN_KINDS, flows: bool = True) -> None:
        self.processes = Processes(scope)
        self.rows: list[Row] = []
        self.scope, self._kinds, self._with_flows = scope, kinds, flows
        self._row_numbers: dict[Row, int] = {}
        self._stream_numbers = {stream: number for number, stream in enumerate(scope.streams)}
        self._serial = itertools.count(1)
        self._items: dict[tuple[Stream, str, str, int], dict[str, QueueEvent]] = {}
        self._trails: dict[tuple[Stream, int, int], _Trail] = {}
        self._devices = {
            (batch.stream, api, ordinal): name
            for batch in scope.batches("device")
            for api, ordinal, name in batch.rows("api", "device_ordinal", "name")
        }

    def __iter__(self) -> Iterator[Span]:
        """In no order, except that of two spans with the same times and category, the outer comes later."""
        readers = {"sample": self.samples, "queue_event": self._queue_events, "line": self._lines}
        readers |= dict.fromkeys(DEVICE_KINDS, self.device_work)
        for batch in self.scope.batches(*self._kinds):
            yield from readers.get(batch.kind, self.host_work)(batch)
        for (stream, *_), events in self._items.items():
            yield from self._item(stream, events)
        yield from self._close_trails()

    def title(self, row: int, lane: int) -> str:
        """A name for one lane of a row, where a format cannot put rows under their thread."""
        process, thread, name = self.rows[row]
        owner = self.processes.thread_name(process, thread) if thread or not name else ""
        return ": ".join(filter(None, (owner, name))) + (f" #{lane + 1}" if lane else "")

    def row(self, stream: Stream, thread: int = 0, name: str = "") -> int:
        row = Row(self.processes[stream], thread, name)
        if row not in self._row_numbers:
            self._row_numbers[row] = len(self.rows)
            self.rows.append(row)
        return self._row_numbers[row]

    def _work_row(self, stream: Stream, thread: int, task: int) -> int:
        return self.row(stream, thread, "tasks" if task else "")

    def span(self, stream: Stream, start: int, wall: int, row: int, owner: int, *rest: Any) -> Span:
        start += self.processes[stream].shift
        return Span(start, start + max(0, wall), row, (self._stream_numbers[stream], owner), *rest)

    def host_work(self, batch: Batch) -> Iterator[Span]:
        stream, kind, walls = batch.stream, batch.kind, batch["wall_ns"]
        categories: Iterable[str] = [kind] * len(batch)
        details = _details(batch)
        if kind == "call":
            functions = list(map(stream.function, batch["function"]))
            names = [function.name for function in functions]
            starts = list(map(int.__sub__, batch["end"], walls))
            details = (
                {**known, "file": function.file, "line": function.line}
                for known, function in zip(details, functions, strict=True)
            )
        else:
            names, starts = batch["name"], batch["start"]
        if kind == "run":
            categories = (
                "discarded_run" if discarded else "run" if finished else "unfinished_run"
                for finished, discarded in batch.rows("finished", "discarded")
            )
        # A call never spans an `await`, so it lies in the thread's other calls even when a task makes it.
        tasks = batch["task"] if kind in ("run", "op") else [0] * len(batch)
        columns = (starts, walls, batch["thread"], tasks, names, categories, details)
        for start, wall, thread, task, *rest in zip(*columns, strict=True):
            yield self.span(stream, start, wall, self._work_row(stream, thread, task), task, *rest)

    def _lines(self, batch: Batch) -> Iterator[Span]:
        stream = batch.stream
        for function, line, end, wall, thread in batch.rows("function", "line", "end", "wall_ns", "thread"):
            name = f"{stream.function(function).name}:{line}"
            yield self.span(stream, end - wall, wall, self.row(stream, thread, "lines"), 0, name, "line")

    def device_work(self, batch: Batch) -> Iterator[Span]:
        stream, launches = batch.stream, batch.kind == "command_buffer_launch"
        for work, details in zip(batch.records(), _details(batch), strict=True):
            place = device_label(work.api, work.device_ordinal)
            if model := self._devices.get((stream, work.api, work.device_ordinal)):
                place += f" ({model})"
            if work.queue_ordinal is not None:
                place += f" queue {work.queue_ordinal}"
            flow = next(self._serial) if self._with_flows and work.enqueued is not None else 0
            if flow:
                time, row = _before(work.enqueued, work.start), self.row(stream, work.thread)
                yield self.span(stream, time, 0, row, 0, f"enqueue {work.name}", "enqueue", None, flow)
            row = self.row(stream, 0, f"{place} launches" if launches else place)
            owner = next(self._serial)
            yield self.span(
                stream, work.start, work.wall_ns, row, owner, work.name, batch.kind, details, -flow
            )

    def _queue_events(self, batch: Batch) -> Iterator[Span]:
        # An item's events come from several threads, and so in any order.
        for event in batch.records():
            key = (batch.stream, event.queue, event.queue_kind, event.item)
            events = self._items.setdefault(key, {})
            events[event.event] = event
            if "enqueue" in events and ("abandon" in events or ("start" in events and "stop" in events)):
                yield from self._item(batch.stream, self._items.pop(key))

    def _item(self, stream: Stream, events: dict[str, QueueEvent]) -> Iterator[Span]:
        enqueue, start, stop, abandon = map(events.get, ("enqueue", "start", "stop", "abandon"))
        first = enqueue or next(iter(events.values()))
        name = next((event.function for event in events.values() if event.function), first.queue)
        details = {"queue": first.queue, "item": first.item, **({"run": first.run} if first.run else {})}
        on_device, serial = first.queue_kind == "device", next(self._serial)
        # A device's own records draw their arrows, to the kernel itself.
        drawn = enqueue and not (on_device and stream.kinds.intersection(DEVICE_KINDS))
        flow = serial if drawn and start else 0
        if enqueue and drawn:
            time = _before(enqueue.time, start.time) if start else enqueue.time
            row = self.row(stream, enqueue.thread)
            yield self.span(stream, time, 0, row, 0, f"enqueue {name}", "enqueue", details, flow)
        if enqueue and (leaving := start or abandon):
            row, wait = self.row(stream, 0, f"waiting in {first.queue}"), leaving.time - enqueue.time
            yield self.span(
                stream, enqueue.time, wait, row, serial, name, "queued" if start else "abandoned", details
            )
        if start:
            submitter, stream = self._stream_numbers[stream], self.processes.home(stream, start.thread)
            owner = serial if on_device else start.item if first.queue_kind == "loop" else 0
            row = (
                self.row(stream, 0, first.queue) if on_device else self._work_row(stream, start.thread, owner)
            )
            wall, category = (stop.time - start.time, "work") if stop else (0, "unfinished_work")
            yield self.span(stream, start.time, wall, row, owner, name, category, details, -flow, submitter)

    def samples(self, batch: Batch) -> Iterator[Span]:
        stream = batch.stream
        paths = {id: [function for function, _ in stream.stack(id)] for id in set(batch["stack"])}
        for end, wall, stack, state, thread, task in batch.rows(
            "time", "wall_ns", "stack", "state", "thread", "task"
        ):
            if state == "awaiting":
                trail = self._trail(stream, self.row(stream, thread, "awaiting tasks"), task, "stack")
                yield from self._extend(trail, paths[stack], end - wall, end)
                continue
            trail = self._trail(stream, self.row(stream, thread, "state"), 0, "state")
            yield from self._extend(trail, [state], end - wall, end)
            if state != "idle":
                trail = self._trail(stream, self.row(stream, thread, "stacks"), 0, "stack")
                yield from self._extend(trail, paths[stack], end - wall, end)
        if len(self._trails) > _MOST_OPEN_STACKS:
            yield from self._close_trails()

    def _trail(self, stream: Stream, row: int, owner: int, category: str) -> _Trail:
        if (stream, row, owner) not in self._trails:
            self._trails[stream, row, owner] = _Trail(stream, row, owner, category)
        return self._trails[stream, row, owner]

    def _extend(self, trail: _Trail, path: Sequence[Any], start: int, end: int) -> Iterator[Span]:
        """A frame's span grows only over samples that touch, so that it claims no time that was not sampled."""
        kept = 0
        if start == trail.end:
            for (frame, _), new in zip(trail.open, path, strict=False):
                if frame is not new and frame != new:
                    break
                kept += 1
        while len(trail.open) > kept:
            frame, since = trail.open.pop()
            name = frame if isinstance(frame, str) else frame.name
            yield self.span(
                trail.stream, since, trail.end - since, trail.row, trail.owner, name, trail.category
            )
        trail.open += [(frame, start) for frame in path[kept:]]
        trail.end = end

    def _close_trails(self) -> Iterator[Span]:
        while self._trails:
            yield from self._extend(self._trails.popitem()[1], [], 0, 0)


def device_label(api: str, ordinal: int | None) -> str:
    return f"{api or 'device'}{'' if ordinal is None else f':{ordinal}'}"


def _before(enqueued: int, start: int) -> int:
    """Perfetto drops an arrow that does not lead forward, and a device's times are known only within an error."""
    return min(enqueued, max(0, start - 1))


def _details(batch: Batch) -> Iterator[dict[str, Any]]:
    """Each row's remaining columns, without those that say "none", and its attributes."""
    names = [name for name in batch.fields if name not in _SHOWN_OTHERWISE]
    kept_at_zero = {name for name in names if name.endswith(_KEPT_AT_ZERO) or batch.fields[name].optional}
    attributes = batch["attributes"] if "attributes" in batch.fields else [None] * len(batch)
    for values, own in zip(batch.rows(*names), attributes, strict=True):
        details = {
            name: value
            for name, value in zip(names, values, strict=True)
            if value or (value is not None and name in kept_at_zero)
        }
        if own:
            details["attributes"] = own
        yield details
