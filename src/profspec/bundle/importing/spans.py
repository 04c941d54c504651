"""Turns the events of a Chrome trace, which may come in any order, into spans in order of their starts."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from profspec.bundle import limits
from profspec.bundle.foreign.chrome import Event, arguments, integer, nanoseconds
from profspec.bundle.importing.streams import Import
from profspec.bundle.json_fields import json_object
from profspec.bundle.sorting import in_order

COMPLETE, COUNTER, MEMORY = "X", "C", "memory"
DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")
STEP = re.compile(r"ProfilerStep#([0-9]{1,18})")
_OPENING, _CLOSING = ("B", "b", "S"), ("E", "e", "F")
_LEFT_OUT = {
    **dict.fromkeys("iIRn", "instant events"),
    **dict.fromkeys("stf", "flow events"),
    **dict.fromkeys("NOD", "object events"),
    **dict.fromkeys("vV", "memory dumps"),
    "P": "samples",
}
_UNREADABLE = "events without a readable phase or time"
_FIRST_SPARE_THREAD = 1 << 40
_MOST_PROCESSES = 1 << 16
_LATEST = 1 << 62
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Span(NamedTuple):
    """Sorts by process, then by start, with the longer first."""

    process: int
    start: int
    negated_wall: int
    serial: int
    phase: str
    thread: int
    task: int | str
    """Before pairing: what ties an asynchronous event to its partner, or a complete event's length."""
    name: str
    category: str
    cpu_ns: int | None
    """Before pairing, the thread's CPU clock."""
    arguments: str
    """As JSON, which is far smaller while it waits to be sorted."""

    @property
    def wall_ns(self) -> int:
        return -self.negated_wall

    @property
    def end(self) -> int:
        return self.start - self.negated_wall

    def details(self) -> dict[str, Any]:
        if not self.arguments:
            return {}
        return json_object(self.arguments) or {"<unreadable>": self.arguments}


class Process:
    def __init__(self, number: int, label: int | str) -> None:
        self.number, self.pid = number, label if isinstance(label, int) else None
        self.name = label if isinstance(label, str) else ""
        self.thread_names: dict[int, str] = {}
        self._named_threads: dict[str, int] = {}

    def thread(self, label: int | str) -> int:
        if isinstance(label, int):
            return label
        if label not in self._named_threads:
            self._named_threads[label] = thread = _FIRST_SPARE_THREAD + len(self._named_threads)
            self.thread_names[thread] = label
        return self._named_threads[label]


class Spans:
    """Iterate once. The whole file has been read by the time that the first span comes."""

    def __init__(self, events: Iterable[Event], job: Import) -> None:
        self.processes: list[Process] = []
        self.categories: set[str] = set()
        self.earliest = 0
        """Below 0 if the trace's clock is. All times are then moved up, since viewers take none below 0."""
        self.host: int | None = None
        """The process that ran PyTorch's operators."""
        self.has_steps = False
        self._events, self._job = events, job
        self._by_label: dict[int | str, Process] = {}

    def __iter__(self) -> Iterator[Span]:
        paired = self._paired(map(Span._make, in_order(self._marks(), _size)))
        for span in map(Span._make, in_order(map(tuple, paired), _size)):
            yield span._replace(start=span.start - self.earliest) if self.earliest else span

    def _process(self, label: int | str) -> Process:
        if label not in self._by_label:
            if len(self.processes) == _MOST_PROCESSES:
                raise limits.LimitError(f"it has more than {_MOST_PROCESSES:,} processes, which is the limit")
            self._by_label[label] = Process(len(self.processes), label)
            self.processes.append(self._by_label[label])
        return self._by_label[label]

    def _marks(self) -> Iterator[tuple[Any, ...]]:
        """With no length in their order, so that an end and a begin at one instant stay as the file has them."""
        for serial, event in enumerate(self._events):
            phase, name, category = event.get("ph"), _text(event.get("name")), _text(event.get("cat"))
            if not isinstance(phase, str):
                self._job.losses[_UNREADABLE] += 1
            elif phase == "M":
                self._describe(name, event)
            elif category == "Trace" and name.startswith("PyTorch Profiler"):
                continue  # The length of the recording itself.
            elif category == "gpu_user_annotation":
                self._job.leave_out("annotations repeated on a device")
            elif phase in (COMPLETE, COUNTER, *_OPENING, *_CLOSING):
                yield from self._mark(event, serial, phase, name, category)
            elif name == "[memory]":
                yield from self._mark(event, serial, MEMORY, name, category)
            else:
                self._job.leave_out(_LEFT_OUT.get(phase, f"events of the phase {phase[:8]!a}"))

    def _mark(
        self, event: Event, serial: int, phase: str, name: str, category: str
    ) -> Iterator[tuple[Any, ...]]:
        start = nanoseconds(event.get("ts"))
        wall = nanoseconds(event.get("dur")) if phase == COMPLETE else 0
        if start is None or wall is None or wall < 0 or not abs(start) + wall < _LATEST:
            self._job.losses[_UNREADABLE] += 1
            return
        process = self._process(_label(event.get("pid")))
        self.earliest = min(self.earliest, start)
        self.categories.add(category)
        limits.check_definitions("string", len(self.categories))
        if self.host is None and category in ("cpu_op", "user_annotation", "cuda_runtime", "cuda_driver"):
            self.host = process.number
        self.has_steps = self.has_steps or bool(STEP.fullmatch(name))
        task, thread = "", process.thread(_label(event.get("tid")))
        if phase in "bSeF":
            task = f"{category} {event.get('id', event.get('id2'))}"
        elif phase == COUNTER and "id" in event:
            name = f"{name} {_text(event['id'])}"
        cpu = nanoseconds(event.get("tdur" if phase == COMPLETE else "tts"))
        details = _json(arguments(event))
        yield process.number, start, 0, serial, phase, thread, task or wall, name, category, cpu, details

    def _describe(self, what: str, event: Event) -> None:
        name = _text(arguments(event).get("name"))
        if name and what == "process_name":
            self._process(_label(event.get("pid"))).name = name
        elif name and what == "thread_name":
            process = self._process(_label(event.get("pid")))
            process.thread_names[process.thread(_label(event.get("tid")))] = name

    def _paired(self, marks: Iterable[Span]) -> Iterator[Span]:
        nests: dict[tuple[int, int | str], list[Span]] = defaultdict(list)
        tasks = itertools.count(1)
        for mark in marks:
            key = mark.process, mark.task or mark.thread
            if mark.phase in _OPENING:
                nest = nests[key]
                task = 0 if not mark.task else nest[0].task if nest else next(tasks)
                nest.append(mark._replace(task=task))
                limits.check_depth(len(nest))
            elif mark.phase not in _CLOSING:
                # PyTorch shows each device as a process of its own.
                on_device = mark.category in DEVICE_CATEGORIES and '"stream":' in mark.arguments
                process = self.host if on_device and self.host is not None else mark.process
                yield mark._replace(process=process, negated_wall=-int(mark.task), task=0)
            elif key in nests:
                yield _joined(_take_partner(nests[key], mark), mark)
                if not nests[key]:
                    del nests[key]
            else:
                self._job.losses["events that end and never began"] += 1
        self._job.losses["events that begin and never end"] += sum(map(len, nests.values()))


def _size(row: tuple[Any, ...]) -> int:
    *_, name, category, _, details = row
    return len(name) + len(category) + len(details)


def _take_partner(nest: list[Span], end: Span) -> Span:
    """On a thread an end closes the latest begin. Asynchronous events of one id may end in any order."""
    if end.task:
        for index in reversed(range(len(nest))):
            if nest[index].name == end.name:
                return nest.pop(index)
    return nest.pop()


def _joined(begin: Span, end: Span) -> Span:
    cpu = None if end.task or begin.cpu_ns is None or end.cpu_ns is None else end.cpu_ns - begin.cpu_ns
    details = _json(begin.details() | end.details()) if end.arguments else begin.arguments
    return begin._replace(negated_wall=begin.start - end.start, phase=COMPLETE, cpu_ns=cpu, arguments=details)


def _json(details: dict[str, Any]) -> str:
    try:
        return _encode(details) if details else ""
    except RecursionError:
        raise limits.LimitError("the args of an event are nested hundreds deep") from None


def _text(value: object) -> str:
    text = str(value) if isinstance(value, str | int | float) else ""
    limits.check_name(text)
    return text


def _label(value: object) -> int | str:
    """A pid or a tid, which tools also write as a word."""
    number = integer(int(value) if isinstance(value, float) and value.is_integer() else value)
    return (_text(value) or 0) if number is None else number
