"""Kernels, transfers, command buffers and buffers, and each device's busy and idle time."""

from array import array
from collections import Counter, defaultdict
from typing import Any

from profspec.analysis.device_idle import Lane, idle_rows, sees_all_work
from profspec.analysis.distribution import Distribution, grouped, milliseconds
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream

_LISTS = {
    "dispatch": ("dispatches", "dispatch_events"),
    "device_queue_event": ("transfers", "device_queue_events"),
    "command_buffer_launch": ("command_buffers", "command_region_events"),
}
_MOST_COPIES_TOLD_APART = 100_000

_DeviceKey = tuple[Stream, str, int | None]


class _Figures:
    def __init__(self) -> None:
        self.wall, self.delay = Distribution(), Distribution()
        self.bytes = self.sized_wall = self.largest = 0
        self.sized = False

    def extend(self, commands: list[tuple[int, int, int | None, int | None]]) -> None:
        self.wall.extend([wall for _, wall, _, _ in commands])
        self.delay.extend([start - enqueued for start, _, enqueued, _ in commands if enqueued is not None])
        for _, wall, _, size in commands:
            if size is not None:
                self.sized = True
                self.bytes += size
                self.sized_wall += wall
                self.largest = max(self.largest, size)

    def row(self, name: str) -> dict[str, Any]:
        row = {"name": name, "count": self.wall.count, "device_ms": milliseconds(self.wall.total)}
        row |= self.wall.summary() | self.delay.summary("delay_")
        if self.sized:
            row |= {"bytes": self.bytes, "max_bytes": self.largest}
        if self.bytes and self.sized_wall:
            row["bytes_per_second"] = round(self.bytes * 1e9 / self.sized_wall)
        return row


class _Device:
    def __init__(self) -> None:
        self.description: dict[str, str] = {}
        self.lane = Lane()
        self.error: int | None = None
        self.change_times, self.changes = array("q"), array("q")

    def memory(self) -> dict[str, int]:
        level = peak = 0
        for _, change in sorted(zip(self.change_times, self.changes, strict=True), key=lambda pair: pair[0]):
            level += change
            peak = max(peak, level)
        sizes = [change for change in self.changes if change > 0]
        return {
            "buffers": len(sizes),
            "allocated_bytes": sum(sizes),
            "peak_bytes": peak,
            "unfreed_bytes": level,
        }


class Devices:
    kinds = (*_LISTS, "device", "device_memory_event", "loss")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._figures: dict[str, dict[str, _Figures]] = {kind: defaultdict(_Figures) for kind in _LISTS}
        self._devices: dict[_DeviceKey, _Device] = defaultdict(_Device)
        self._copies: Counter[tuple[Stream, str, int, int]] = Counter()
        self._lost: dict[Stream, set[str]] = defaultdict(set)

    def add(self, batch: Batch) -> None:
        if batch.kind == "loss":
            self._lost[batch.stream].update(batch["family"])
        elif batch.kind == "device":
            for api, ordinal, name, driver in batch.rows("api", "device_ordinal", "name", "driver"):
                self._devices[batch.stream, api, ordinal].description = {"name": name, "driver": driver}
        elif batch.kind == "device_memory_event":
            for api, ordinal, time, event, size in batch.rows(
                "api", "device_ordinal", "time", "event", "bytes"
            ):
                device = self._devices[batch.stream, api, ordinal]
                device.change_times.append(time)
                device.changes.append(size if event == "allocate" else -size)
        else:
            self._add_commands(batch)

    def _add_commands(self, batch: Batch) -> None:
        names = batch["name"]
        sizes: list[int | None] = [None] * len(batch)
        if batch.kind == "device_queue_event":
            sizes = batch["bytes"]
            self._count_copies(batch)
        elif batch.kind == "command_buffer_launch":
            names = [f"{name} {id}" for name, id in batch.rows("name", "command_buffer_id")]
        commands = zip(batch["start"], batch["wall_ns"], batch["enqueued"], sizes, strict=True)
        for name, found in grouped(names, commands).items():
            self._figures[batch.kind][name].extend(found)
        columns = (batch[column] for column in ("start", "wall_ns", "thread", "run", "error_ns"))
        places = batch.rows("api", "device_ordinal")
        for (api, ordinal), rows in grouped(places, zip(names, *columns, strict=True)).items():
            device = self._devices[batch.stream, api, ordinal]
            for name, start, wall, thread, run, error in rows:
                device.lane.add(name, start, start + wall, thread, run)
                if error is not None and error >= (device.error or 0):
                    device.error = error

    def _count_copies(self, batch: Batch) -> None:
        for name, buffer, size in batch.rows("name", "buffer", "bytes"):
            key = (batch.stream, name, buffer, size)
            if buffer and size and (key in self._copies or len(self._copies) < _MOST_COPIES_TOLD_APART):
                self._copies[key] += 1

    def result(self) -> dict[str, Any]:
        report: dict[str, Any] = {}
        for kind, (key, family) in _LISTS.items():
            rows = [figures.row(name) for name, figures in self._figures[kind].items()]
            rows.sort(key=lambda row: (-row["device_ms"], row["name"]))
            # Regions are also the host's, so that family alone says nothing of a device.
            if rows or (key != "command_buffers" and self._scope.captured(family)):
                report[key] = rows
        for row in report.get("transfers", ()):
            row |= self._most_repeated(row["name"])
        if rows := [row for key, device in self._devices.items() if (row := self._row(key, device))]:
            report["devices"] = rows
        lanes = {key: device.lane for key, device in self._devices.items() if self._is_whole(key, device)}
        if lanes:
            report["device_idle"] = idle_rows(self._scope, lanes)
        return report

    def _most_repeated(self, name: str) -> dict[str, Any]:
        found = [
            (size * n, n, size) for (_, each, _, size), n in self._copies.items() if each == name and n > 1
        ]
        _, count, size = max(found, default=(0, 0, 0))
        return {"most_repeated": {"count": count, "bytes": size}} if count else {}

    def _is_whole(self, key: _DeviceKey, device: _Device) -> bool:
        lost = self._lost[key[0]].intersection(family for _, family in _LISTS.values())
        return bool(device.lane) and not lost and sees_all_work(key[0])

    def _row(self, key: _DeviceKey, device: _Device) -> dict[str, Any] | None:
        stream, api, ordinal = key
        row: dict[str, Any] = {"api": api, "ordinal": ordinal, "pid": begin_field(stream, "pid")}
        row |= device.description
        if device.lane:
            row |= {"commands": len(device.lane), "busy_ms": milliseconds(device.lane.busy())}
        if self._is_whole(key, device):
            gaps = device.lane.gaps(within_runs=self._scope.run is not None)
            row["idle_ms"] = milliseconds(sum(gap.end - gap.start for gap in gaps))
        if device.error is not None:
            row["clock_error_ms"] = milliseconds(device.error)
        if device.changes and "memory_events" not in self._lost[stream]:
            row |= device.memory()
        if not device.lane and not device.changes:
            return None
        return {name: value for name, value in row.items() if value is not None}
