"""IREE's `.ireeprof` files, whose host times are already CLOCK_MONOTONIC."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any

from profiling_spec import records as r
from profspec.bundle import ireeprof as layout
from profspec.bundle.foreign.chrome import ForeignFileError
from profspec.bundle.ireeprof import Layout, MemoryChange, Operation, RecordType

RUNTIME = "iree"
Fields = dict[str, int]

_FAMILIES = {
    layout.QUEUE_EVENT: "queue_events",
    layout.HOST_EXECUTION: "host_execution_events",
    layout.QUEUE_DEVICE_EVENT: "device_queue_events",
    layout.DISPATCH: "dispatch_events",
    layout.MEMORY_EVENT: "memory_events",
    layout.COMMAND_REGION: "command_region_events",
}
_DEFINITIONS = (
    layout.DEVICE,
    layout.EXECUTABLE,
    layout.FUNCTION,
    layout.COMMAND_BUFFER,
    layout.CLOCK_CORRELATION,
)
_LAYOUTS = {each.content_type: each for each in (*_FAMILIES, *_DEFINITIONS, layout.COMMAND_OPERATION)}
_MEMORY_EVENTS: dict[int, str] = {
    MemoryChange.QUEUE_ALLOCA: "allocate",
    MemoryChange.BUFFER_ALLOCATE: "allocate",
    MemoryChange.QUEUE_DEALLOCA: "free",
    MemoryChange.BUFFER_FREE: "free",
}
_OPERATIONS = {operation.value: operation.name.lower() for operation in Operation if operation}
_KIND = re.compile(r"_dispatch_\d+_([a-z][a-z_]*?)(?:_[\dD]|$)")
"""The compiler names a dispatch after its costliest operation, as in `main_dispatch_0_matmul_32x32x32_f32`."""
_CLOCK_FLAGS = layout.CLOCK_HAS_TICK | layout.CLOCK_HAS_CPU_TIME
_LATEST_TIME = 1 << 62
_MOST_RESULTS = 16
"""A function's results are never freed, so a few such buffers are no sign of anything."""
_UNFREED = (
    "IREE gave no end for {:,} buffers, as for any that it frees by dropping the last reference; "
    "the device's peak memory counts them as held, and may be far too high"
)


class IreeProfile:
    """Iterate for its records, which include `Loss` and `HealthProblem`. It reads the file twice, in chunks."""

    def __init__(self, file: IO[bytes]) -> None:
        self.whole = False
        """Every session in it has its end, and nothing is cut off. Known once it has been read."""
        self.delivered: set[str] = set()
        """The families that it has entries of."""
        self._file = file
        self._measure()
        self._defined_to = self._converted_to = self._header["header_length"]
        self._latest_executions: dict[tuple[int, int], int] = {}
        """For each session and device, where its latest chunk of host executions begins."""
        self._functions: dict[tuple[int, int], tuple[int, str]] = {}
        self._clocks: dict[int, tuple[tuple[int, int], tuple[int, int]]] = {}
        self._homes: dict[int, int] = {}
        """The device of each command buffer."""
        self._has_submissions = False
        self._record_types: Counter[int] = Counter()
        self._unread: dict[str, None] = {}
        self._unfreed = 0
        self._losses: Counter[tuple[str, str]] = Counter()

    def _measure(self) -> None:
        self._size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        head = self._file.read(layout.FILE_HEADER.struct.size)
        if len(head) < layout.FILE_HEADER.struct.size or not head.startswith(layout.MAGIC):
            raise ForeignFileError("it is no .ireeprof file, which starts with IRPF")
        self._header = _unpack(layout.FILE_HEADER, head)
        if (version := self._header["version_major"]) != layout.VERSION_MAJOR:
            raise ForeignFileError(
                f"it has version {version} of the .ireeprof format, not {layout.VERSION_MAJOR}"
            )

    def settled(self, most_bytes: int) -> Iterator[Any]:
        """The next records of a file that a CPU driver is still writing. Iterating later gives the rest.

        A flush may hold an event whose function or submission only the next one names, so the latest is held back.
        """
        self._measure()
        yield from self._definitions(growing=True)
        latest = min(self._latest_executions.values(), default=0)
        yield from self._events(before=min(latest, self._converted_to + most_bytes))

    def __iter__(self) -> Iterator[Any]:
        self._measure()
        yield from self._definitions(growing=False)
        yield from self._events(before=self._size)
        end, types = self._header["file_length"] or self._size, self._record_types
        ended = 0 < types[RecordType.SESSION_BEGIN] == types[RecordType.SESSION_END]
        self.whole = ended and self._converted_to == end <= self._size
        if self._unread:
            unread = ", ".join(self._unread)
            yield r.HealthProblem(r.Text(f"these parts of IREE's profile were not read: {unread}"))
        if self._unfreed > _MOST_RESULTS:
            yield r.HealthProblem(r.Text(_UNFREED.format(self._unfreed)))
        yield from (r.Loss(family, cause, count) for (family, cause), count in self._losses.items())

    def _definitions(self, growing: bool) -> Iterator[Any]:
        for header, content, name in self._file_records(self._defined_to):
            at, after = self._defined_to, self._defined_to + header["record_length"]
            if growing and after > self._size:
                return
            entry, self._defined_to = _LAYOUTS.get(content), after
            self._has_submissions |= entry is layout.QUEUE_EVENT
            if growing and entry is layout.HOST_EXECUTION:
                self._latest_executions[header["session_id"], header["physical_device_ordinal"]] = at
            elif entry in _DEFINITIONS:
                for fields, rest in self._entries(entry, header):
                    yield from self._define(entry, fields, rest, name)

    def _events(self, before: int) -> Iterator[Any]:
        converters: dict[Layout | None, Callable[[Fields], Iterator[Any]]] = {
            layout.QUEUE_EVENT: self._submission,
            layout.HOST_EXECUTION: self._host_execution,
            layout.QUEUE_DEVICE_EVENT: self._device_work,
            layout.DISPATCH: self._device_work,
            layout.MEMORY_EVENT: self._memory,
            layout.COMMAND_REGION: self._region,
            layout.COMMAND_OPERATION: self._command,
        }
        for header, content, _ in self._file_records(self._converted_to):
            if self._converted_to >= before:
                return
            self._converted_to += header["record_length"]
            self._record_types[header["record_type"]] += 1
            entry = _LAYOUTS.get(content)
            family = _FAMILIES.get(entry, "executable_metadata") if entry else "unknown"
            if header["dropped_record_count"] or header["chunk_flags"] & layout.CHUNK_TRUNCATED:
                self._losses[family, "dropped by IREE"] += header["dropped_record_count"] % _LATEST_TIME or 1
            if header["record_type"] == RecordType.SESSION_END and (status := header["session_status_code"]):
                yield r.HealthProblem(r.Text(f"IREE's profiling session ended with the status code {status}"))
            elif entry and (convert := converters.get(entry)):
                for fields, _ in self._entries(entry, header):
                    self.delivered.add(family)
                    yield from convert(header | fields if entry is layout.DISPATCH else fields)
            elif (
                header["record_type"] == RecordType.CHUNK
                and not entry
                and content != layout.QUEUE.content_type
            ):
                self._unread[content.rpartition(".")[2]] = None

    def _file_records(self, at: int) -> Iterator[tuple[Fields, str, str]]:
        """Each is yielded with the file at its payload, which for the last may be cut short."""
        size = layout.RECORD_HEADER.struct.size
        end = self._header["file_length"] or self._size  # The length is filled in when the file is closed.
        while at + size <= min(end, self._size):
            self._file.seek(at)
            header = _unpack(layout.RECORD_HEADER, self._file.read(size))
            texts = header["content_type_length"] + header["name_length"]
            payload = at + header["header_length"] + texts
            after = at + header["record_length"]
            if (
                header["header_length"] < size
                or payload + header["payload_length"] != after
                or payload > self._size
            ):
                return
            self._file.seek(payload - texts)
            content = self._file.read(header["content_type_length"]).decode(errors="replace")
            name = self._file.read(header["name_length"]).decode(errors="replace")
            header["payload_length"] = min(after, self._size) - payload
            yield header, content, name
            at = after

    def _entries(self, entry: Layout, header: Fields) -> Iterator[tuple[Fields, bytes]]:
        left, size = header["payload_length"], entry.struct.size
        while left >= size:
            fields = _unpack(entry, self._file.read(size))
            if not size <= fields["record_length"] <= left:
                break
            left -= fields["record_length"]
            rest = self._file.read(fields["record_length"] - size)
            fields.pop("stream_id", None)  # Any 64 bits may be one.
            if min(fields.values()) > -_LATEST_TIME and max(fields.values()) < _LATEST_TIME:
                yield fields, rest
            else:
                self._lose(entry, "a damaged entry")
        if left:
            self._lose(entry, "a damaged or cut-off chunk")

    def _lose(self, entry: Layout, cause: str) -> None:
        self._losses[_FAMILIES.get(entry, "executable_metadata"), cause] += 1

    def _define(self, entry: Layout, fields: Fields, rest: bytes, driver: str) -> Iterator[Any]:
        if entry is layout.DEVICE:
            yield r.Device(RUNTIME, fields["physical_device_ordinal"], driver or RUNTIME, driver)
        elif entry is layout.EXECUTABLE:
            yield r.DeviceProgram(fields["executable_id"], RUNTIME)
        elif entry is layout.COMMAND_BUFFER:
            self._homes[fields["command_buffer_id"]] = fields["physical_device_ordinal"]
        elif entry is layout.FUNCTION:
            name = rest[max(0, len(rest) - fields["name_length"]) :].decode(errors="replace")
            key = fields["executable_id"], fields["function_ordinal"]
            id, name = self._functions.setdefault(key, (len(self._functions) + 1, name))
            self.delivered.add("executable_metadata")
            yield r.DeviceKernel(id, RUNTIME, name, fields["executable_id"])
        elif fields["flags"] & _CLOCK_FLAGS == _CLOCK_FLAGS:
            bracket = fields["host_time_begin_ns"] + fields["host_time_end_ns"]
            has_bracket = fields["flags"] & layout.CLOCK_HAS_BRACKET
            point = fields["device_tick"], bracket // 2 if has_bracket else fields["host_cpu_timestamp_ns"]
            first, last = self._clocks.get(fields["physical_device_ordinal"], (point, point))
            self._clocks[fields["physical_device_ordinal"]] = min(first, point), max(last, point)

    def _function(self, fields: Fields) -> tuple[int, str]:
        executable, ordinal = key = fields["executable_id"], fields["function_ordinal"]
        return self._functions.get(key, (0, f"function {ordinal} of executable {executable}"))

    def _command(self, fields: Fields) -> Iterator[Any]:
        name = (
            self._function(fields)[1]
            if fields["executable_id"]
            else "barrier"
            if fields["type"] == 1
            else "command"
        )
        if (id := fields["command_buffer_id"]) in self._homes:
            yield r.CommandBuffer(RUNTIME, self._homes[id], id, fields["command_index"], name)

    def _submission(self, fields: Fields) -> Iterator[Any]:
        yield _queue_event(fields, "enqueue", fields["host_time_ns"])

    def _progress(self, fields: Fields, start: int, end: int) -> Iterator[Any]:
        """Only the execution of a whole submission says when it started and stopped."""
        if self._has_submissions and fields["submission_id"] and not _is_part(fields):
            yield _queue_event(fields, "start", start)
            yield _queue_event(fields, "stop", end)

    def _host_execution(self, fields: Fields) -> Iterator[Any]:
        start, end = fields["start_host_time_ns"], fields["end_host_time_ns"]
        if not 0 < start <= end:
            self._lose(layout.HOST_EXECUTION, "IREE gave it no valid time")
            return
        attributes = {key: value for key, value in _place(fields).items() if value is not None}
        if fields["type"] == Operation.DISPATCH:
            name = self._function(fields)[1]
            attributes["type"] = kind[1] if (kind := _KIND.search(name)) else "dispatch"
        else:
            name = _operation(fields)
        # Odd ids are events' and even ones submissions', since a command comes before the submission around it.
        submission, own = 2 * fields["submission_id"], 2 * fields["event_id"] + 1
        id, parent = (own, submission) if _is_part(fields) else (submission or own, 0)
        yield r.Op(name, start, end - start, id, parent, category=RUNTIME, attributes=attributes)
        yield from self._progress(fields, start, end)

    def _device_work(self, fields: Fields) -> Iterator[Any]:
        entry = layout.QUEUE_DEVICE_EVENT if "type" in fields else layout.DISPATCH
        (tick, time), (last_tick, last_time) = self._clocks.get(
            fields["physical_device_ordinal"], ((0, 0),) * 2
        )
        start, end = (
            time + (fields[key] - tick) * (last_time - time) // max(1, last_tick - tick)
            for key in ("start_tick", "end_tick")
        )
        if last_tick == tick or not fields["start_tick"] or not 0 <= start <= end < _LATEST_TIME:
            self._lose(entry, "its device's ticks could not be turned into time")
            return
        known: dict[str, Any] = {"api": RUNTIME, "item": fields["submission_id"], **_place(fields)}
        if entry is layout.DISPATCH:
            kernel, name = self._function(fields)
            yield r.Dispatch(name, start, end - start, kernel=kernel, **known)
        elif fields["type"] == Operation.EXECUTE:
            del known["command_index"]
            name = f"command buffer {fields['command_buffer_id']}"
            yield r.CommandBufferLaunch(
                name, start, end - start, commands=fields["operation_count"] or None, **known
            )
        elif fields["type"] != Operation.DISPATCH:
            known |= {"buffer": fields["allocation_id"], "bytes": fields["payload_length"] or None}
            yield r.DeviceQueueEvent(_operation(fields), start, end - start, **known)
        yield from self._progress(fields, start, end)

    def _memory(self, fields: Fields) -> Iterator[Any]:
        if event := _MEMORY_EVENTS.get(fields["type"]):
            self._unfreed += 1 if event == "allocate" else -1
            known = fields["host_time_ns"], event, fields["allocation_id"], fields["length"], RUNTIME
            yield r.DeviceMemoryEvent(*known, _ordinal(fields["physical_device_ordinal"]))

    def _region(self, fields: Fields) -> Iterator[Any]:
        start, end, known = fields["start_host_time_ns"], fields["end_host_time_ns"], _place(fields)
        if not 0 < start <= end:
            self._lose(layout.COMMAND_REGION, "IREE gave it no valid time")
            return
        del known["command_index"]
        name = f"region {fields['region_index']} of command buffer {fields['command_buffer_id']}"
        known |= {"api": RUNTIME, "item": fields["submission_id"], "commands": fields["dispatch_count"]}
        yield r.CommandBufferLaunch(name, start, end - start, **known)


def _unpack(entry: Layout, data: bytes) -> Fields:
    return dict(zip(entry.defaults, entry.struct.unpack(data), strict=True))


def _ordinal(value: int) -> int | None:
    return None if value == layout.NO_ORDINAL else value


def _operation(fields: Fields) -> str:
    return _OPERATIONS.get(fields["type"], "command")


def _is_part(fields: Fields) -> bool:
    return bool(fields["command_buffer_id"]) and fields.get("type") != Operation.EXECUTE


def _place(fields: Fields) -> dict[str, Any]:
    return {
        "device_ordinal": _ordinal(fields["physical_device_ordinal"]),
        "queue_ordinal": _ordinal(fields["queue_ordinal"]),
        "command_buffer_id": fields["command_buffer_id"],
        "command_index": _ordinal(fields.get("command_index", layout.NO_ORDINAL)),
    }


def _queue_event(fields: Fields, event: str, time: int) -> r.QueueEvent:
    queue = f"{RUNTIME} device {fields['physical_device_ordinal']} queue {fields['queue_ordinal']}"
    function = _operation(fields) if event == "enqueue" else ""
    item = fields["submission_id"]
    return r.QueueEvent(time, item, event, queue, "device", _ordinal(fields["queue_ordinal"]), function)
