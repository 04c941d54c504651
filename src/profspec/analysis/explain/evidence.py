"""The records around some runs, gathered in one pass. Only what touches a run's window is held."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import add, sub
from typing import NamedTuple

from profiling_spec.records import RECORD_TYPES, Run
from profspec.analysis.clocks import Clocks
from profspec.analysis.scope import Scope, begin_field
from profspec.analysis.sections.models import RUNTIMES
from profspec.bundle.reader import Batch, Stream

_DEVICE_KINDS = ("dispatch", "device_queue_event")
_USUAL_RATE_HZ = 1000


class Sample(NamedTuple):
    start: int
    end: int
    state: str
    stack: int
    thread: int
    task: int
    run: int
    stream: Stream | None = None
    """Set if it is from a worker process, whose stacks and GIL are its own."""


class Event(NamedTuple):
    time: int
    item: int
    event: str
    queue: str
    queue_kind: str
    queue_ordinal: int | None
    function: str
    thread: int
    run: int


class Span(NamedTuple):
    """A run, an op, a traced call or work on a device."""

    start: int
    end: int
    run: int
    name: str = ""
    counts: bool = True
    """False for a later stretch of a call."""
    is_node: bool = False


class Evidence:
    """What happened during one run, and on its thread and in the queues for `lead_in` before it."""

    def __init__(self, stream: Stream, run: Run, lead_in: int = 0) -> None:
        self.stream, self.run = stream, run
        self.start, self.end = run.start, run.start + max(0, run.wall_ns)
        self.earliest = self.start - lead_in
        rate = begin_field(stream, "profile", "sampling", "rate_hz")
        self.period = round(1e9 / (rate if isinstance(rate, int | float) and rate >= 1 else _USUAL_RATE_HZ))
        """The mean time between samples."""
        self.samples: list[Sample] = []
        self.worker_samples: list[Sample] = []
        """From other processes, each with the id of the run here that it worked for."""
        self._visits: dict[int, tuple[int, int]] = {}
        self.events: list[Event] = []
        self.ops: list[Span] = []
        self.device: list[Span] = []
        self.thread_runs: dict[int, list[Span]] = defaultdict(list)
        """By thread, the outermost runs that are in no task."""
        self.lossy = False
        """Whether records may have been lost."""
        self.own = {run.id}
        """Its id, and those of the runs nested in it."""
        self._children: dict[int, list[int]] = defaultdict(list)
        # An item may hold a worker throughout with no event inside, so each worker's nearest outside is kept.
        self._last_before: dict[int, Event] = {}
        self._first_after: dict[int, Event] = {}

    def captured(self, family: str) -> bool:
        tables = (RECORD_TYPES[kind] for kind in self.stream.kinds if kind in RECORD_TYPES)
        planned = begin_field(self.stream, "plan", "families") or ()
        return family in planned or any(table.family_name == family for table in tables)

    def _note_outside(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.time < self.earliest:
                if event.time >= self._last_before.get(event.thread, event).time:
                    self._last_before[event.thread] = event
            elif event.time > self.end and event.time <= self._first_after.get(event.thread, event).time:
                self._first_after[event.thread] = event

    def _start_unreported(self) -> None:
        """A worker process reports an item with its result. Of one that never returned, the visit has the start."""
        started = {
            event.item for event in self.events if event.queue_kind == "pool" and event.event == "start"
        }
        for event in list(self.events):
            unreported = event.queue_kind == "pool" and event.item not in started
            if unreported and event.event == "enqueue" and event.item in self._visits:
                time, thread = self._visits[event.item]
                self.events.append(event._replace(time=time, event="start", thread=thread))

    def _close(self) -> None:
        self._start_unreported()
        self.worker_samples.sort(key=lambda sample: sample.end)
        self.events += [*self._last_before.values(), *self._first_after.values()]
        self.events.sort(key=lambda event: event.time)
        self.samples.sort(key=lambda sample: sample.end)
        pending = [self.run.id]
        while pending:
            nested = self._children.pop(pending.pop(), [])
            self.own.update(nested)
            pending += nested


def gather(scope: Scope, wanted: Sequence[Evidence]) -> None:
    by_stream: dict[Stream, list[Evidence]] = defaultdict(list)
    for evidence in wanted:
        by_stream[evidence.stream].append(evidence)
    adders = {"run": _add_runs, "sample": _add_samples, "queue_event": _add_events, "op": _add_spans}
    adders |= dict.fromkeys(("call", *_DEVICE_KINDS), _add_spans)
    clocks = Clocks(scope)
    for batch in scope.batches(*adders, "visit"):
        if batch.kind == "visit":
            _add_visits_at_home(batch, by_stream.get(batch.stream, []))
        if batch.stream in by_stream and batch.kind in adders:
            adders[batch.kind](batch, by_stream[batch.stream])
        if scope.runs[batch.stream].has_visits and batch.kind not in ("run", "queue_event"):
            for stream in by_stream.keys() - {batch.stream}:
                shift = clocks.shift(batch.stream) - clocks.shift(stream)
                _add_from_worker(scope, batch, by_stream[stream], shift)
    for evidence in wanted:
        evidence._close()


def _add_visits_at_home(batch: Batch, wanted: list[Evidence]) -> None:
    """A Dask worker may be a thread of the process that submits to it."""
    for evidence in wanted:
        for id, owner_stream, owner, start in batch.rows("id", "owner_stream", "owner", "start"):
            if evidence.start <= start <= evidence.end and owner_stream == f"{batch.stream.id:x}":
                evidence._children[owner].append(id)


def _add_from_worker(scope: Scope, batch: Batch, wanted: list[Evidence], shift: int) -> None:
    """`shift` takes the worker's times to the submitter's clock."""
    stream = wanted[0].stream
    if batch.kind == "visit":
        for evidence in wanted:
            for owner_stream, item, start, thread in batch.rows("owner_stream", "item", "start", "thread"):
                if evidence.earliest <= start + shift <= evidence.end and owner_stream == f"{stream.id:x}":
                    evidence._visits[item] = start + shift, thread
        return
    owners = {run: scope.runs[batch.stream].run_in(scope.runs[stream], run) for run in set(batch["run"])}
    if not any(owners.values()):
        return
    runs = list(map(owners.__getitem__, batch["run"]))
    if batch.kind != "sample":
        _add_spans(batch, wanted, runs, shift)
        return
    rows = batch.rows("time", "wall_ns", "state", "stack", "thread")
    for (end, wall, state, stack, thread), run in zip(rows, runs, strict=True):
        end += shift
        for evidence in wanted if run else ():
            if end - wall < evidence.end and end > evidence.start:
                evidence.worker_samples.append(
                    Sample(end - wall, end, state, stack, thread, 0, run, batch.stream)
                )


def _touching(wanted: list[Evidence], starts: list[int], ends: list[int]) -> list[Evidence]:
    first, last = min(starts), max(ends)
    return [evidence for evidence in wanted if first <= evidence.end and last >= evidence.earliest]


def _add_runs(batch: Batch, wanted: list[Evidence]) -> None:
    ends = list(map(add, batch["start"], batch["wall_ns"]))
    for evidence in _touching(wanted, batch["start"], ends):
        rows = batch.rows("id", "parent", "start", "thread", "task")
        for (id, parent, start, thread, task), end in zip(rows, ends, strict=True):
            if start > evidence.end or end < evidence.earliest:
                continue
            if parent:
                evidence._children[parent].append(id)
            elif not task:
                evidence.thread_runs[thread].append(Span(start, end, id))


def _add_samples(batch: Batch, wanted: list[Evidence]) -> None:
    ends = batch["time"]
    starts = list(map(sub, ends, batch["wall_ns"]))
    if touching := _touching(wanted, starts, ends):
        rows = list(map(Sample, starts, ends, *(batch[column] for column in Sample._fields[2:-1])))
        for evidence in touching:
            start, end, earliest, thread = (
                evidence.start,
                evidence.end,
                evidence.earliest,
                evidence.run.thread,
            )
            evidence.samples += (
                row
                for row in rows
                if row.start < end
                and row.end > earliest
                and (row.end > start or row.thread == thread or row.state == "running")
            )


def _add_events(batch: Batch, wanted: list[Evidence]) -> None:
    touching = _touching(wanted, batch["time"], batch["time"])
    rows = list(map(Event._make, batch.rows(*Event._fields))) if touching else []
    for evidence in touching:
        evidence.events += (row for row in rows if evidence.earliest <= row.time <= evidence.end)
    if "pool" not in batch["queue_kind"]:
        return
    mask = [
        kind == "pool" and event in ("start", "stop") for kind, event in batch.rows("queue_kind", "event")
    ]
    of_workers = sorted(map(Event._make, batch.where(mask).rows(*Event._fields)), key=lambda row: row.time)
    firsts = {row.thread: row for row in reversed(of_workers)}
    lasts = {row.thread: row for row in of_workers}
    for evidence in wanted:
        evidence._note_outside(of_workers if evidence in touching else [*firsts.values(), *lasts.values()])


def _add_spans(batch: Batch, wanted: list[Evidence], runs: list[int] | None = None, shift: int = 0) -> None:
    if batch.kind == "call":
        ends = batch["end"]
        starts = list(map(sub, ends, batch["wall_ns"]))
    else:
        starts = batch["start"]
        ends = list(map(add, starts, batch["wall_ns"]))
    if shift:
        starts, ends = ([time + shift for time in times] for times in (starts, ends))
    if not (touching := _touching(wanted, starts, ends)):
        return
    runs = runs or batch["run"]
    if batch.kind == "call":
        names = (batch.stream.function(function).name for function in batch["function"])
        rows = list(map(Span, starts, ends, runs, names, (not later for later in batch["resumed"])))
    elif batch.kind == "op":
        rows = list(map(Span, starts, ends, runs, batch["name"], [True] * len(batch), _are_nodes(batch)))
    else:
        rows = list(map(Span, starts, ends, runs))
    for evidence in touching:
        spans = evidence.device if batch.kind in _DEVICE_KINDS else evidence.ops
        spans += (row for row in rows if row.run and row.start <= evidence.end and row.end >= evidence.start)


def _are_nodes(batch: Batch) -> list[bool]:
    """As in the model view, a block around nodes, such as a `record_function`, has no type and is none itself."""
    if RUNTIMES.isdisjoint(batch["category"]):
        return [False] * len(batch)
    return [
        runtime in RUNTIMES and "type" in (facts or ())
        for runtime, facts in batch.rows("category", "attributes")
    ]
