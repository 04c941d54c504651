"""The processes, the report's overall times, and what the profiler itself cost."""

from collections.abc import Iterable
from typing import Any

from profiling_spec.records import Progress
from profspec.analysis.clocks import Clocks
from profspec.analysis.distribution import milliseconds
from profspec.analysis.scope import Scope, begin_field
from profspec.analysis.sections.health import keep_latest
from profspec.bundle.reader import Batch, Stream


class Processes:
    def __init__(self, scope: Scope) -> None:
        self.kinds = ("progress",) if scope.run is None else ("progress", "run")
        self._scope, self._clocks = scope, Clocks(scope)
        self._progress: dict[Stream, Progress] = {}
        self._run_wall = 0
        self._run_cpu: int | None = 0

    def add(self, batch: Batch) -> None:
        if batch.kind == "progress":
            keep_latest(self._progress, batch)
            return
        index = self._scope.runs[batch.stream]
        for id, parent, wall, cpu in batch.rows("id", "parent", "wall_ns", "cpu_ns"):
            # A run's figures include those nested in it, but not their late work.
            if self._scope.covers(index, parent):
                wall, cpu = 0, -index.cpu_from_visits(id)
            self._run_wall += wall
            known = cpu is not None and self._run_cpu is not None
            self._run_cpu = self._run_cpu + cpu + index.late_work(id)[0] if known else None

    def result(self) -> dict[str, Any]:
        streams = self._scope.streams
        report: dict[str, Any]
        if self._scope.run is not None:
            report = {"run": self._scope.run, **_times(self._run_wall, self._run_cpu)}
        else:
            spans = [span for span in map(self._span, streams) if span]
            cpu = sum(map(_program_cpu, self._progress.values())) if self._progress else None
            report = _times(_covered(spans) if spans else None, cpu)
            if self._progress:
                report["overhead"] = self._overhead()
        return {**report, "processes": list(map(self._process, streams))}

    def _span(self, stream: Stream) -> tuple[int, int] | None:
        """From begin to the end or the last flush, on the wall clock, corrected where an offset was measured."""
        began, ended = begin_field(stream, "began"), (stream.end or {}).get("time")
        if ended is None and stream in self._progress:
            ended = self._progress[stream].time
        if not isinstance(began, int) or not isinstance(ended, int):
            return None
        anchor = (begin_field(stream, "began_unix_ns") or began) - self._clocks.wall_clock_error(stream)
        return anchor, anchor + max(0, ended - began)

    def _overhead(self) -> dict[str, float]:
        profiler = sum(last.profiler_cpu_ns for last in self._progress.values())
        process = sum(last.process_cpu_ns for last in self._progress.values())
        share = {"share_of_cpu": round(min(1, profiler / process), 6)} if process else {}
        return {"cpu_ms": milliseconds(profiler), **share}

    def _process(self, stream: Stream) -> dict[str, Any]:
        span, last = self._span(stream), self._progress.get(stream)
        row = {key: begin_field(stream, key) for key in ("pid", "host", "command", "python")}
        row["parent_pid"] = begin_field(stream, "parent", "pid")
        row["rank"] = begin_field(stream, "torchrun", "rank")
        row["profile"] = begin_field(stream, "profile", "name")
        row["families"] = begin_field(stream, "plan", "families")
        row["status"] = "cut_off" if stream.end is None else stream.end.get("status", "ok")
        row |= {key: (stream.exit or {}).get(key) for key in ("exit_code", "signal")}
        if self._scope.run is None:
            row |= _times(span[1] - span[0] if span else None, _program_cpu(last) if last else None)
        return {key: value for key, value in row.items() if value is not None}


def _program_cpu(progress: Progress) -> int:
    return max(0, progress.process_cpu_ns - progress.profiler_cpu_ns)


def _times(wall: int | None, cpu: int | None) -> dict[str, Any]:
    return {key: milliseconds(ns) for key, ns in (("wall_ms", wall), ("cpu_ms", cpu)) if ns is not None}


def _covered(spans: Iterable[tuple[int, int]]) -> int:
    """The time that lies in at least one span."""
    ordered = sorted(spans)
    total, reached = 0, ordered[0][0]
    for start, end in ordered:
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
