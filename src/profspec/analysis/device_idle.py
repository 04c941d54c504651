"""The gaps between a device's commands, and what the host was doing in them."""

from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from profspec.analysis.call_tree import CallTree
from profspec.analysis.distribution import milliseconds
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream

_MOST_ROWS = 100
_MOST_CAUSES = 5


class Gap(NamedTuple):
    start: int
    end: int
    after: str
    before: str
    thread: int
    """The one that enqueued the command which ended the gap."""


class Lane:
    """One process's commands on one device, kept as a few numbers each."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._starts, self._ends, self._threads, self._runs = (array("q") for _ in range(4))

    def __len__(self) -> int:
        return len(self._names)

    def add(self, name: str, start: int, end: int, thread: int, run: int) -> None:
        self._names.append(name)
        self._starts.append(start)
        self._ends.append(min(end, (1 << 63) - 1))
        self._threads.append(thread)
        self._runs.append(run)

    def busy(self) -> int:
        """The time in which at least one command ran."""
        idle = sum(gap.end - gap.start for gap in self.gaps(within_runs=False))
        return max(self._ends) - min(self._starts) - idle

    def gaps(self, within_runs: bool) -> Iterator[Gap]:
        """With `within_runs`, only those between two commands of one run."""
        starts, ends = self._starts, self._ends
        last, *rest = sorted(range(len(self)), key=starts.__getitem__)
        for index in rest:
            if starts[index] > ends[last] and (not within_runs or self._runs[index] == self._runs[last]):
                yield Gap(
                    ends[last], starts[index], self._names[last], self._names[index], self._threads[index]
                )
            if ends[index] >= ends[last]:
                last = index


def sees_all_work(stream: Stream) -> bool:
    """Otherwise a gap between records may be a command that was left out."""
    families = begin_field(stream, "plan", "families") or ()
    wanted = begin_field(stream, "profile", "capture_filter") or {}
    return {"dispatch_events", "device_queue_events"}.issubset(families) and all(
        value is None or key == "physical_device_ordinal" for key, value in wanted.items()
    )


class _Group:
    """The gaps that lie between the same two kinds of command."""

    def __init__(self) -> None:
        self.count = self.total = self.longest = 0
        self.lines: Counter[tuple[str, str, int]] = Counter()
        self.ops: Counter[str] = Counter()

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"count": self.count, "ms": milliseconds(self.total)}
        row["max_ms"] = milliseconds(self.longest)
        if self.lines:
            row["host_lines"] = [
                {"name": name, "file": file, "line": line, "ms": milliseconds(time)}
                for (name, file, line), time in self.lines.most_common(_MOST_CAUSES)
            ]
        if self.ops:
            row["host_ops"] = [
                {"name": name, "ms": milliseconds(time)} for name, time in self.ops.most_common(_MOST_CAUSES)
            ]
        return row


class _Waits:
    """The gaps of one device that one thread ended, in order."""

    def __init__(self) -> None:
        self.starts, self.ends = array("q"), array("q")
        self.groups: list[_Group] = []

    def overlaps(self, start: int, end: int) -> Iterator[tuple[_Group, int]]:
        for index in range(bisect_right(self.ends, start), len(self.groups)):
            if self.starts[index] >= end:
                return
            yield self.groups[index], min(end, self.ends[index]) - max(start, self.starts[index])


def idle_rows(scope: Scope, lanes: Mapping[tuple[Stream, str, int | None], Lane]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, int | None, str, str], _Group] = defaultdict(_Group)
    waits: dict[Stream, dict[int, list[_Waits]]] = defaultdict(lambda: defaultdict(list))
    for (stream, api, ordinal), lane in lanes.items():
        by_thread: dict[int, _Waits] = defaultdict(_Waits)
        for gap in lane.gaps(within_runs=scope.run is not None):
            group = groups[api, ordinal, gap.after, gap.before]
            group.count += 1
            group.total += gap.end - gap.start
            group.longest = max(group.longest, gap.end - gap.start)
            by_thread[gap.thread].starts.append(gap.start)
            by_thread[gap.thread].ends.append(gap.end)
            by_thread[gap.thread].groups.append(group)
        for thread, found in by_thread.items():
            if thread:
                waits[stream][thread].append(found)
    tree = CallTree()
    for batch in scope.batches("sample", "op") if waits else ():
        if batch.kind == "sample":
            _add_samples(batch, waits[batch.stream], tree)
        else:
            _add_ops(batch, waits[batch.stream])
    longest = sorted(groups.items(), key=lambda item: (-item[1].total, item[0][2:]))[:_MOST_ROWS]
    return [
        {"api": api, **({} if ordinal is None else {"ordinal": ordinal}), "after": after, "before": before}
        | group.row()
        for (api, ordinal, after, before), group in longest
    ]


def _add_samples(batch: Batch, waits: Mapping[int, list[_Waits]], tree: CallTree) -> None:
    for thread, end, wall, stack, state in batch.rows("thread", "time", "wall_ns", "stack", "state"):
        if thread in waits and stack and state != "awaiting":
            node, line, own = tree.site(batch.stream, stack)
            code, line = own or (node.code, line)
            for found in waits[thread]:
                for group, time in found.overlaps(end - wall, end):
                    group.lines[code.name, code.file, line] += time


def _add_ops(batch: Batch, waits: Mapping[int, list[_Waits]]) -> None:
    for thread, start, wall, name in batch.rows("thread", "start", "wall_ns", "name"):
        for found in waits.get(thread, ()):
            for group, time in found.overlaps(start, start + wall):
                group.ops[name] += time
