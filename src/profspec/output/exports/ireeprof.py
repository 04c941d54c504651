"""IREE's `.ireeprof`. All processes form one session, in which a device's tick is a nanosecond of the host's clock."""

import itertools
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import IO, Any, BinaryIO, NamedTuple

from profspec.analysis.scope import Scope
from profspec.bundle import ireeprof as layout
from profspec.bundle.ireeprof import Layout, MemoryChange, Operation, RecordType
from profspec.bundle.reader import Batch, Stream
from profspec.bundle.sorting import in_order
from profspec.output.exports._omissions import omissions
from profspec.output.layout.processes import Processes
from profspec.output.layout.spans import DEVICE_KINDS, device_label
from profspec.output.names import Names
from profspec.output.text import printable

_SESSION = 1
_CHUNK_ENTRIES = 10_000
_KERNELS, _OPS = 1, 2
"""The ids of the two executables."""
_OPERATIONS = {"copy": Operation.COPY, "fill": Operation.FILL, "barrier": Operation.BARRIER}
_FAMILIES = {
    "dispatch_events": layout.DISPATCH,
    "device_queue_events": layout.QUEUE_DEVICE_EVENT,
    "command_region_events": layout.QUEUE_DEVICE_EVENT,
    "host_execution_events": layout.HOST_EXECUTION,
    "queue_events": layout.QUEUE_EVENT,
    "memory_events": layout.MEMORY_EVENT,
}


class _Queue(NamedTuple):
    physical_device_ordinal: int
    queue_ordinal: int
    stream_id: int


def export(scope: Scope, file: BinaryIO) -> Sequence[str]:
    # The file's length and all that its events refer to come first, so the events wait in a scratch file.
    with tempfile.TemporaryFile() as events:
        session = _Session(scope, events)
        for batch in scope.batches(*DEVICE_KINDS):
            session.add(batch)
        session.add_buffers()
        for batch in scope.batches("op", "call"):  # Last, so that real devices keep their ordinals.
            session.add(batch)
        head, tail = session.head(), session.tail()
        size = layout.FILE_HEADER.struct.size
        header = layout.FILE_HEADER.pack(
            magic=int.from_bytes(layout.MAGIC, "little"),
            version_major=layout.VERSION_MAJOR,
            version_minor=layout.VERSION_MINOR,
            header_length=size,
            file_length=size + len(head) + events.tell() + len(tail),
        )
        file.write(header + head)
        events.seek(0)
        shutil.copyfileobj(events, file)
        file.write(tail)
    return [*session.notes(), *omissions(scope, [*DEVICE_KINDS, "device_memory_event", "op", "call"])]


def _record(
    type: RecordType, content_type: str, payload: bytes = b"", name: bytes = b"", **fields: int
) -> bytes:
    size, content = layout.RECORD_HEADER.struct.size, content_type.encode()
    header = layout.RECORD_HEADER.pack(
        record_length=size + len(content) + len(name) + len(payload),
        payload_length=len(payload),
        session_id=_SESSION,
        header_length=size,
        content_type_length=len(content),
        name_length=len(name),
        record_type=type,
        **fields,
    )
    return header + content + name + payload


def _chunk(entry: Layout, entries: Iterable[bytes], **fields: int) -> bytes:
    payload = b"".join(entries)
    return _record(RecordType.CHUNK, entry.content_type, payload, b"", **fields) if payload or fields else b""


class _Session:
    def __init__(self, scope: Scope, events: IO[bytes]) -> None:
        self._scope, self._events = scope, events
        self._processes = Processes(scope)
        self._names = Names(printable)  # iree-profile prints names to a terminal as they are.
        self._ids = itertools.count(1)
        self._devices: dict[tuple[int, str], int] = {}
        self._queues: dict[tuple[int, Hashable], _Queue] = {}
        self._queue_ordinals: dict[int, set[int]] = defaultdict(set)
        self._functions: dict[int, dict[str, int]] = defaultdict(dict)
        self._command_buffers: dict[tuple[Stream, int, int], int] = {}
        self._stream_numbers = {stream: number for number, stream in enumerate(scope.streams)}
        self._ticks: dict[int, tuple[int, int]] = {}
        self._unnamed: Counter[str] = Counter()
        self._entries: dict[tuple[Layout, _Queue], list[bytes]] = defaultdict(list)

    def add(self, batch: Batch) -> None:
        add = self._device_work if batch.kind in DEVICE_KINDS else self._op
        for record in batch.records():
            add(batch.stream, record)
        for (entry, queue), entries in self._entries.items():
            self._events.write(_chunk(entry, entries, **queue._asdict()))
        self._entries.clear()

    def add_buffers(self) -> None:
        """In order of time, since iree-profile works out its peaks in the order of the file."""
        changes = in_order(
            (
                event.time + self._processes[batch.stream].shift,
                event.event == "free",
                self._unique(batch.stream, event.buffer),
                self._device(batch.stream, event.api, event.device_ordinal),
                event.bytes,
            )
            for batch in self._scope.batches("device_memory_event")
            for event in batch.records()
        )
        while entries := [
            layout.MEMORY_EVENT.pack(
                type=MemoryChange.BUFFER_FREE if is_free else MemoryChange.BUFFER_ALLOCATE,
                event_id=next(self._ids),
                host_time_ns=time,
                allocation_id=buffer,
                physical_device_ordinal=device,
                length=size,
            )
            for time, is_free, buffer, device, size in itertools.islice(changes, _CHUNK_ENTRIES)
        ]:
            self._events.write(_chunk(layout.MEMORY_EVENT, entries))

    def head(self) -> bytes:
        devices = (
            layout.DEVICE.pack(physical_device_ordinal=device, queue_count=len(self._queue_ordinals[device]))
            for device in sorted(self._devices.values())
        )
        executables = (
            layout.EXECUTABLE.pack(executable_id=id, function_count=len(functions))
            for id, functions in self._functions.items()
        )
        functions = (
            layout.FUNCTION.pack(
                record_length=layout.FUNCTION.struct.size + len(text),
                executable_id=id,
                function_ordinal=ordinal,
                name_length=len(text),
            )
            + text
            for id, functions in self._functions.items()
            for ordinal, text in enumerate(map(str.encode, functions))
        )
        command_buffers = (
            layout.COMMAND_BUFFER.pack(command_buffer_id=id, physical_device_ordinal=device)
            for (_, device, _), id in self._command_buffers.items()
        )
        clocks = (
            layout.CLOCK_CORRELATION.pack(
                flags=layout.CLOCK_HAS_TICK | layout.CLOCK_HAS_CPU_TIME | layout.CLOCK_HAS_BRACKET,
                physical_device_ordinal=device,
                sample_id=next(self._ids),
                device_tick=time,
                host_cpu_timestamp_ns=time,
                host_time_begin_ns=time,
                host_time_end_ns=time,
            )
            for device, (first, last) in self._ticks.items()
            for time in (first, last + 1)
        )
        return b"".join(
            (
                _record(RecordType.SESSION_BEGIN, layout.SESSION_CONTENT, name=b"profspec"),
                _chunk(layout.DEVICE, devices),
                _chunk(layout.QUEUE, (layout.QUEUE.pack(**q._asdict()) for q in self._queues.values())),
                _chunk(layout.EXECUTABLE, executables),
                _chunk(layout.FUNCTION, functions),
                _chunk(layout.COMMAND_BUFFER, command_buffers),
                _chunk(layout.CLOCK_CORRELATION, clocks),
            )
        )

    def tail(self) -> bytes:
        dropped: Counter[Layout] = Counter()
        for batch in self._scope.batches("loss"):
            for family, count, chosen in batch.rows("family", "count", "chosen"):
                if family in _FAMILIES and not chosen:
                    dropped[_FAMILIES[family]] += count
        losses = (
            _chunk(entry, (), chunk_flags=layout.CHUNK_TRUNCATED, dropped_record_count=count)
            for entry, count in (+dropped).items()
        )
        ends = [stream.end for stream in self._scope.streams]
        whole = all(end is not None and end.get("status") != "failed" for end in ends)
        status = layout.STATUS_OK if whole else layout.STATUS_ABORTED
        end = _record(
            RecordType.SESSION_END, layout.SESSION_CONTENT, name=b"profspec", session_status_code=status
        )
        return b"".join((*losses, end))

    def notes(self) -> list[str]:
        notes = [*self._processes.notes(), *self._names.notes()]
        if self._devices:
            listed = [f"{n} is {name} of process {pid}" for (pid, name), n in self._devices.items()]
            more = f", and {len(listed) - 8} more" if len(listed) > 8 else ""
            notes.append(f"the format does not name devices: {', '.join(listed[:8])}{more}")
        if _OPS in self._functions:
            notes.append(
                "ops are host dispatches with no nesting, so a sum over them counts an inner op again"
            )
        if self._unnamed:
            notes.append(
                f"the format has no type for these commands, which have none: {', '.join(self._unnamed)}"
            )
        return notes

    def _device(self, stream: Stream, api: str, wanted: int | None) -> int:
        key = self._processes[stream].pid, device_label(api, wanted)
        if key not in self._devices:
            self._devices[key] = _free_ordinal(wanted, set(self._devices.values()))
        return self._devices[key]

    def _queue(self, device: int, key: Hashable, wanted: int | None) -> _Queue:
        if (device, key) not in self._queues:
            ordinal = _free_ordinal(wanted, self._queue_ordinals[device])
            self._queue_ordinals[device].add(ordinal)
            self._queues[device, key] = _Queue(device, ordinal, len(self._queues) + 1)
        return self._queues[device, key]

    def _function(self, executable: int, name: str) -> dict[str, int]:
        functions = self._functions[executable]
        ordinal = functions.setdefault(self._names[name], len(functions))
        return {"executable_id": executable, "function_ordinal": ordinal}

    def _put(self, entry: Layout, queue: _Queue, **fields: int) -> None:
        if "stream_id" in entry.defaults:
            fields |= queue._asdict()
        self._entries[entry, queue].append(entry.pack(event_id=next(self._ids), **fields))

    def _op(self, stream: Stream, op: Any) -> None:
        if op.kind == "call":
            name, start = stream.function(op.function).name, op.end - op.wall_ns
        else:
            name, start = op.name, op.start
        start += self._processes[stream].shift
        self._put(
            layout.HOST_EXECUTION,
            self._queue(self._device(stream, "the host", None), op.thread, None),
            type=Operation.DISPATCH,
            start_host_time_ns=start,
            end_host_time_ns=start + op.wall_ns,
            operation_count=1,
            **self._function(_OPS, name),
        )

    def _device_work(self, stream: Stream, work: Any) -> None:
        device = self._device(stream, work.api, work.device_ordinal)
        queue = self._queue(device, work.queue_ordinal, work.queue_ordinal)
        shift = self._processes[stream].shift
        start = max(1, work.start + shift)  # A tick of 0 reads as unknown.
        end = start + max(0, work.wall_ns)
        first, last = self._ticks.get(device, (start, end))
        self._ticks[device] = min(first, start), max(last, end)
        submission = 2 * self._unique(stream, work.item) if work.item else 2 * next(self._ids) + 1
        fields = {"submission_id": submission}
        if work.command_buffer_id:
            key = stream, device, work.command_buffer_id
            fields["command_buffer_id"] = self._command_buffers.setdefault(
                key, len(self._command_buffers) + 1
            )
        ticks = {"start_tick": start, "end_tick": end}
        if work.kind == "dispatch":
            own = self._function(_KERNELS, work.name)
            if work.command_buffer_id and work.command_index is not None:
                own |= {"flags": layout.IN_COMMAND_BUFFER, "command_index": work.command_index}
            self._put(layout.DISPATCH, queue, **fields, **own, **ticks)
            fields |= {"type": Operation.DISPATCH, "operation_count": 1}
        else:
            fields |= self._command(stream, work)
            self._put(layout.QUEUE_DEVICE_EVENT, queue, **fields, **ticks)
        submitted_alone = not work.command_buffer_id or work.kind == "command_buffer_launch"
        if work.enqueued is not None and submitted_alone:
            self._put(layout.QUEUE_EVENT, queue, host_time_ns=work.enqueued + shift, **fields)

    def _command(self, stream: Stream, work: Any) -> dict[str, int]:
        if work.kind == "command_buffer_launch":
            return {"type": Operation.EXECUTE, "operation_count": work.commands or 0}
        type = _OPERATIONS.get(work.name.partition("_")[0], Operation.NONE)
        if not type:
            self._unnamed[work.name] += 1
        allocation = self._unique(stream, work.buffer) if work.buffer else 0
        return {
            "type": type,
            "operation_count": 1,
            "allocation_id": allocation,
            "payload_length": work.bytes or 0,
        }

    def _unique(self, stream: Stream, id: int) -> int:
        """Ids hold within one stream, and the file has one space of them."""
        return (id * len(self._stream_numbers) + self._stream_numbers[stream]) % (1 << 62)


def _free_ordinal(wanted: int | None, taken: set[int]) -> int:
    if wanted is not None and 0 <= wanted < layout.NO_ORDINAL and wanted not in taken:
        return wanted
    return next(ordinal for ordinal in itertools.count(len(taken)) if ordinal not in taken)
