"""The figures of each run name, and its slowest runs."""

import heapq
from collections import defaultdict
from typing import Any

from profiling_spec.records import Run
from profspec.analysis.distribution import Distribution, milliseconds
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream

_SLOWEST = 5


class _Name:
    def __init__(self) -> None:
        self.wall = Distribution()
        self.cpu = Distribution()
        self.wall_with_known_cpu = self.queue_wait = self.parallel_wait = 0
        self.discarded = self.unfinished = self.undetailed = self.longest_unfinished = 0
        self.slowest: list[tuple[int, int, dict[str, Any]]] = []

    def add(self, run: Run, late_cpu: int, late_queue_wait: int, stream: Stream) -> None:
        if run.discarded:
            self.discarded += 1
            return
        if not run.finished:
            self.unfinished += 1
            self.longest_unfinished = max(self.longest_unfinished, run.wall_ns)
            return
        cpu = None if run.cpu_ns is None else run.cpu_ns + late_cpu
        queue_wait = run.queue_wait_ns + late_queue_wait
        self.wall.add(run.wall_ns)
        self.queue_wait += queue_wait
        self.parallel_wait += run.parallel_wait_ns
        self.undetailed += not run.detailed
        if cpu is not None:
            self.cpu.add(cpu)
            self.wall_with_known_cpu += run.wall_ns
        if len(self.slowest) < _SLOWEST or run.wall_ns > self.slowest[0][0]:
            heapq.heappush(
                self.slowest, (run.wall_ns, -self.wall.count, _one_run(run, cpu, queue_wait, stream))
            )
            if len(self.slowest) > _SLOWEST:
                heapq.heappop(self.slowest)

    def row(self, name: str) -> dict[str, Any]:
        row: dict[str, Any] = {
            "name": name,
            "count": self.wall.count,
            "wall_ms": milliseconds(self.wall.total),
        }
        if self.wall.count:
            row |= {"mean_ms": milliseconds(self.wall.total / self.wall.count), **self.wall.summary()}
        if self.cpu.count == self.wall.count:
            row |= {"cpu_ms": milliseconds(self.cpu.total), **self.cpu.summary("cpu_")}
        if self.wall_with_known_cpu:
            row["average_threads"] = round(self.cpu.total / self.wall_with_known_cpu, 3)
        if self.unfinished:
            row["longest_unfinished_ms"] = milliseconds(self.longest_unfinished)
        return row | {
            "queue_wait_ms": milliseconds(self.queue_wait),
            "parallel_wait_ms": milliseconds(self.parallel_wait),
            "discarded": self.discarded,
            "unfinished": self.unfinished,
            "undetailed": self.undetailed,
            "slowest": [run for _, _, run in sorted(self.slowest, reverse=True)],
        }


class Runs:
    kinds = ("run",)

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._names: dict[str, _Name] = defaultdict(_Name)

    def add(self, batch: Batch) -> None:
        index = self._scope.runs[batch.stream]
        for run in batch.records():
            self._names[run.name].add(run, *index.late_work(run.id), batch.stream)

    def result(self) -> dict[str, Any]:
        rows = [figures.row(name) for name, figures in self._names.items()]
        rows.sort(key=lambda row: (row["name"] != self._scope.run, -row["wall_ms"], row["name"]))
        return {"runs": rows} if rows or self._scope.run is not None else {}


def _one_run(run: Run, cpu: int | None, queue_wait: int, stream: Stream) -> dict[str, Any]:
    began = begin_field(stream, "began")
    row = {
        "id": run.id,
        "pid": begin_field(stream, "pid"),
        "start_ms": milliseconds(run.start - began) if isinstance(began, int) else None,
        "wall_ms": milliseconds(run.wall_ns),
        "cpu_ms": None if cpu is None else milliseconds(cpu),
        "average_threads": round(cpu / run.wall_ns, 3) if cpu is not None and run.wall_ns else None,
        "queue_wait_ms": milliseconds(queue_wait),
        "parallel_wait_ms": milliseconds(run.parallel_wait_ns),
        "detailed": run.detailed,
        "attributes": run.attributes,
    }
    return {key: value for key, value in row.items() if value is not None}
