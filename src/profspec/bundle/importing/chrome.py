"""Imports a Chrome trace, as PyTorch, `profspec export` or any other tool writes one."""

import itertools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

import attrs

from profiling_spec import records as r
from profspec.bundle import limits
from profspec.bundle.foreign import pytorch
from profspec.bundle.foreign.chrome import Event, ForeignFileError, TraceEvents, integer
from profspec.bundle.importing import devices
from profspec.bundle.importing.spans import COUNTER, MEMORY, STEP, Span, Spans
from profspec.bundle.importing.streams import OPS, Import
from profspec.bundle.schema import fields_of

_PYTHON = "python_function"
_OWN_RUNS = ("run", "unfinished_run", "discarded_run")
_ROUNDING_NS = 2
"""A start and a length are rounded apart, so a child may seem to outlast its parent."""
_MOST_LAUNCHES = 1 << 18


def convert(events: Iterator[Event], trace: TraceEvents, job: Import) -> None:
    spans = Spans(events, job)
    for number, own in itertools.groupby(spans, attrgetter("process")):
        other_data = trace.header.get("otherData")
        is_own = isinstance(other_data, dict) and other_data.get("exporter") == "profspec"
        job.format = "profspec" if is_own else "chrome" if spans.host is None else pytorch.RUNTIME
        job.cut = trace.damage
        if trace.undecodable:
            job.left_out["bytes that are not valid UTF-8, which names show as \ufffd"] = trace.undecodable
            trace.undecodable = 0
        first, process = next(own), spans.processes[number]
        base, host = integer(trace.header.get("baseTimeNanoseconds")), trace.header.get("host_name")
        job.begin(
            first.start,
            [OPS, *devices.families(spans.categories)],
            began_unix_ns=base and integer(base + first.start + spans.earliest),
            pid=process.pid,
            host=host[: limits.MAX_NAME] if isinstance(host, str) else None,
            command=process.name and [process.name],
        )
        for thread, name in process.thread_names.items():
            job.add(r.Thread(thread, r.Text(name)))
        job.end(_Timeline(job, spans.has_steps).walk(itertools.chain([first], own)))  # noqa: B031
    if not job.format:
        causes = [trace.damage, *(f"{what} ({n:,})" for what, n in (job.losses + job.left_out).items())]
        found = "; ".join(filter(None, causes))
        raise ForeignFileError(f"it holds no span or counter{found and ', only this: '}{found}")


@attrs.define
class _Open:
    op: r.Op
    end: int
    run: r.Run | None = None
    """The run that it is. The op itself lies outside that, or it would be its run's costliest."""
    owner: int = 0
    """The run of what is nested in it."""
    allocated: int = 0
    freed: int = 0


class _Timeline:
    """Nests one process's spans, and writes each after those that lie in it."""

    def __init__(self, job: Import, has_steps: bool) -> None:
        self._job, self._has_steps = job, has_steps
        self._ids, self._run_ids = itertools.count(1), itertools.count(1)
        self._nests: dict[tuple[int, int | str, bool], list[_Open]] = defaultdict(list)
        self._step: r.Run | None = None
        self._launches: OrderedDict[int, r.Op] = OrderedDict()
        self._allocators: dict[str, r.AllocatorStatistics] = {}
        self._metrics: set[str] = set()

    def walk(self, spans: Iterable[Span]) -> int:
        """Returns the time at which the last one ends."""
        last = 0
        for count, span in enumerate(spans, 1):
            last, details = max(last, span.end), span.details()
            if last >= 1 << 63:
                raise limits.LimitError("its times span centuries")
            if span.phase == COUNTER:
                self._counter(span, details)
            elif span.phase == MEMORY:
                self._memory(span, details)
            elif self._job.format == "profspec":
                self._exported(span, details)
            elif devices.is_work(span, details):
                launch = self._launches.get(integer(details.get("correlation")) or 0)
                self._job.add(devices.work(span, details, launch))
            else:
                self._op(span, details)
            if not count % 65_536:  # Threads and tasks that have ended never come back to close their last.
                self._close_before(span.start)
        self._close_before(last + 1)
        for statistics in self._allocators.values():
            self._job.add(statistics)
        return last

    def _around(self, span: Span) -> list[_Open]:
        # PyTorch's Python calls straddle its annotations, so each kind nests apart.
        nest = self._nests[span.thread, span.task, span.category == _PYTHON]
        while nest and (span.end > nest[-1].end + _ROUNDING_NS or span.start >= nest[-1].end):
            self._close(nest.pop())
        return nest

    def _op(self, span: Span, details: dict[str, Any]) -> None:
        nest, run = self._around(span), None
        step = STEP.fullmatch(span.name) if self._has_steps else None
        name = "ProfilerStep" if step else span.name
        if step or not (self._has_steps or nest or span.category == _PYTHON):
            cpu = span.cpu_ns if span.cpu_ns is not None and 0 <= span.cpu_ns < 1 << 62 else None
            known = next(self._run_ids), name, span.start, span.wall_ns, 0, span.thread, int(span.task), cpu
            run = r.Run(*known, attributes={"step": int(step[1])} if step else None)
        if step:
            self._step = run
        # A step holds what every thread does meanwhile, such as the backward pass.
        in_step = self._step and self._step.id * (span.start < self._step.start + self._step.wall_ns)
        owner = run.id if run else in_step or (nest[-1].owner if nest else 0)
        category, attributes = _described(span, details)
        place = (
            next(self._ids),
            nest[-1].op.id if nest else 0,
            span.thread,
            int(span.task),
            0 if run else owner,
        )
        op = r.Op(name, span.start, span.wall_ns, *place, category, attributes or None)
        nest.append(_Open(op, span.end, run, owner))
        limits.check_depth(len(nest))
        if correlation := integer(details.get("correlation")):
            self._launches[correlation] = op
            if len(self._launches) > _MOST_LAUNCHES:
                self._launches.popitem(last=False)

    def _close(self, ended: _Open) -> None:
        op = ended.op
        self._job.add(op)
        if ended.allocated or ended.freed:
            sizes: dict[str, Any] = {
                "allocated_bytes": integer(ended.allocated),
                "freed_bytes": integer(ended.freed),
            }
            self._job.add(
                r.NodeMemory(op.name, pytorch.RUNTIME, ended.end, **sizes, thread=op.thread, run=op.run)
            )
        if ended.run:
            self._job.add(ended.run)

    def _close_before(self, time: int) -> None:
        for key, nest in list(self._nests.items()):
            while nest and nest[-1].end < time:
                self._close(nest.pop())
            if not nest:
                del self._nests[key]

    def _memory(self, span: Span, details: dict[str, Any]) -> None:
        pytorch.note_memory(self._allocators, details, span.start)
        if nest := self._around(span):
            change = integer(details.get("Bytes")) or 0
            nest[-1].allocated += max(0, change)
            nest[-1].freed += max(0, -change)

    def _counter(self, span: Span, details: dict[str, Any]) -> None:
        for key, text in details.items():
            try:
                value = float(text)
            except (TypeError, ValueError, OverflowError):
                value = math.nan
            if not math.isfinite(value):
                self._job.leave_out("counter values that are no numbers")
                continue
            unit = key if self._job.format == "profspec" and key != "value" else ""
            name = span.name if unit or key == "value" else f"{span.name} {key}"
            if name not in self._metrics:
                self._metrics.add(name)
                self._job.add(r.Metric(name, unit, r.Text("")))
            self._job.add(r.MetricSample(span.start, name, value))

    def _exported(self, span: Span, details: dict[str, Any]) -> None:
        """profspec's own export has each record's columns as its args."""
        if span.category in _OWN_RUNS:
            finished, discarded = span.category != "unfinished_run", span.category == "discarded_run"
            details |= {"finished": finished, "discarded": discarded, "detailed": "detailed" in details}
            self._job.add(_restored(r.Run, span, details, thread=span.thread))
        elif span.category in ("dispatch", "device_queue_event", "command_buffer_launch"):
            self._job.add(_restored(r.RECORD_TYPES[span.category], span, details))
        elif span.category == "region":
            self._job.add(_restored(r.Region, span, details, thread=span.thread))
        elif span.category in ("op", "call"):
            nest = self._around(span._replace(task=span.category))
            kept = {key: details.get(key) for key in ("run", "task", "category", "attributes")}
            kept |= {"category": "call"} if span.category == "call" else {}
            place = {"id": next(self._ids), "parent": nest[-1].op.id if nest else 0, "thread": span.thread}
            nest.append(_Open(_restored(r.Op, span, kept | place), span.end))
            limits.check_depth(len(nest))
        else:
            self._job.leave_out("spans drawn from samples, lines and queue events")


def _described(span: Span, details: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """An op's category and attributes."""
    if span.category in (*pytorch.OPERATORS, pytorch.ANNOTATION):
        is_annotation = span.category == pytorch.ANNOTATION
        return pytorch.RUNTIME, pytorch.operator_attributes(
            span.name, details.get("Input Dims"), is_annotation
        )
    return span.category, {} if span.category == _PYTHON else details


def _restored(kind: type[Any], span: Span, details: dict[str, Any], **known: Any) -> Any:
    known |= {"name": span.name, "start": span.start, "wall_ns": span.wall_ns}
    for name, field in fields_of(kind).items():
        value = details.get(name)
        wanted = dict if field.is_json else field.annotation
        fits = type(value) is wanted and (wanted is not int or integer(value) is not None)
        known.setdefault(name, value if fits else field.default)
    return kind(**known)
