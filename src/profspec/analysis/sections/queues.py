"""The balance of each queue, and how long its items waited and worked."""

from collections import Counter, defaultdict
from typing import Any

from profspec.analysis.distribution import Distribution, milliseconds
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

_COUNTS = {"enqueue": "enqueued", "start": "started", "stop": "stopped", "abandon": "abandoned"}


class _Queue:
    def __init__(self) -> None:
        self.events: Counter[str] = Counter()
        self.unmatched = 0
        self.wait = Distribution()
        self.work = Distribution()

    def settle(self, times: dict[str, int]) -> None:
        """Count one item, given the time of each of its events."""
        if "enqueue" not in times:
            self.unmatched += len(times)
            return
        for event in times:
            self.events[event] += 1
        if "start" in times:
            self.wait.add(times["start"] - times["enqueue"])
            if "stop" in times:
                self.work.add(times["stop"] - times["start"])

    def row(self, name: str, kind: str) -> dict[str, Any]:
        return {
            "name": name,
            "kind": kind,
            **{key: self.events[event] for event, key in _COUNTS.items()},
            "pending": self.events["enqueue"] - self.events["stop"] - self.events["abandon"],
            "unmatched_events": self.unmatched,
            "wait_ms": milliseconds(self.wait.total),
            **self.wait.summary("wait_"),
            "work_ms": milliseconds(self.work.total),
        }


class Queues:
    kinds = ("queue_event",)

    def __init__(self, scope: Scope) -> None:
        self._captured = scope.captured("queue_events")
        self._queues: dict[tuple[str, str], _Queue] = defaultdict(_Queue)
        self._open: dict[Stream, dict[tuple[str, str, int], dict[str, int]]] = defaultdict(dict)

    def add(self, batch: Batch) -> None:
        items = self._open[batch.stream]
        keys = batch.rows("queue", "queue_kind", "item")
        # An item's events come from several threads, and so in any order.
        for key, event, time in zip(keys, batch["event"], batch["time"], strict=True):
            times = items.setdefault(key, {})
            times[event] = time
            if "enqueue" in times and ("abandon" in times or ("stop" in times and "start" in times)):
                self._queues[key[:2]].settle(items.pop(key))

    def result(self) -> dict[str, Any]:
        while self._open:
            for key, times in self._open.popitem()[1].items():
                self._queues[key[:2]].settle(times)
        rows = [queue.row(*key) for key, queue in self._queues.items()]
        rows.sort(key=lambda row: (-row["wait_ms"], row["name"]))
        return {"queues": rows} if rows or self._captured else {}
