"""Host memory: the four peaks, the allocators, the lines that allocate, runs, ops and likely leaks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from profiling_spec.records import AllocatorStatistics
from profspec.analysis.call_tree import NO_PYTHON, Ending, Endings
from profspec.analysis.distribution import grouped
from profspec.analysis.leaks import Leftovers
from profspec.analysis.memory import CountedRuns, StackBytes, bytes_by_stack
from profspec.analysis.memory_spans import SpanSums
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

_PEAKS = ("peak_requested_bytes", "peak_in_use_bytes", "peak_held_bytes")
_ADDED = ("bytes_requested_in_use", "bytes_in_use", "bytes_held", "allocations", "frees")
_SITE_SUMS = ("allocated_bytes", "leaked_bytes", "allocations", "frees", "padding_bytes", "untouched_bytes")


class _Line(NamedTuple):
    name: str
    file: str
    line: int


class Memory:
    kinds = ("allocator_statistics", "run_memory", "op_memory", "run_memory_site", "allocator_change", "loss")

    def __init__(self, scope: Scope) -> None:
        self._scope, self._counted = scope, CountedRuns(scope)
        self._endings = Endings()
        self._latest: dict[str, dict[Stream, AllocatorStatistics]] = defaultdict(dict)
        self._runs, self._ops, self._leftovers = SpanSums(), SpanSums(), Leftovers(scope)
        self._runs_with_sites: Counter[str] = Counter()
        self._chosen_peaks: dict[str, int] = {}
        self._dropped = 0

    def add(self, batch: Batch) -> None:
        if batch.kind == "allocator_statistics":
            for record in batch.records():
                latest = self._latest[record.allocator]
                if batch.stream not in latest or record.time >= latest[batch.stream].time:
                    latest[batch.stream] = record
        elif batch.kind == "run_memory":
            self._add_runs(batch.where(self._kept_runs(batch, "run")))
        elif batch.kind == "op_memory":
            self._ops.add(batch)
        elif batch.kind == "run_memory_site":
            self._leftovers.add(batch)
        elif batch.kind == "allocator_change":
            self._add_arena_changes(batch)
        else:
            losses = batch.rows("family", "chosen", "count")
            self._dropped += sum(
                n for family, chosen, n in losses if family == "memory_events" and not chosen
            )

    def _kept_runs(self, batch: Batch, column: str) -> list[bool]:
        states = map(self._scope.runs[batch.stream].state, batch[column])
        return [not (state and state.discarded) for state in states]

    def _add_runs(self, batch: Batch) -> None:
        self._runs.add(batch)
        self._runs_with_sites.update(name for name, has_sites in batch.rows("name", "has_sites") if has_sites)
        if self._scope.run is not None and len(chosen := self._counted(batch)):
            for key in _PEAKS[:2]:
                self._chosen_peaks[key] = max(self._chosen_peaks.get(key, 0), *chosen[key])

    def _add_arena_changes(self, batch: Batch) -> None:
        batch = batch.where_each("owner", partial(self._scope.covers, self._scope.runs[batch.stream]))
        self._ops.add_arena_changes(batch.where(batch["op"]))
        runs = batch.where([not op for op in batch["op"]])
        self._runs.add_arena_changes(runs.where(self._kept_runs(runs, "owner")))

    def result(self) -> dict[str, Any]:
        totals = self._latest.get("total")
        if not totals:
            return {}
        stacks = bytes_by_stack(self._scope)
        stride = max(record.sample_bytes for record in totals.values())
        memory = dict[str, Any](self._chosen_peaks) if self._scope.run is not None else _process_peaks(totals)
        sites = self._sites(stacks, stride)
        memory |= {key: sum(site[key] for site in sites) for key in _SITE_SUMS}
        memory |= _errors(memory, _sum(stacks, "estimated_bytes"), stride)
        leaked = self._leftovers.bytes_by_run()
        memory |= {
            "sample_bytes": stride,
            "sites": sites,
            "runs": [
                row
                | ({"leaked_bytes": leaked.get(row["name"], 0)} if self._runs_with_sites[row["name"]] else {})
                for row in self._runs.rows()
            ],
            "ops": self._ops.rows(),
            "leaks": sorted(self._leaks(), key=lambda leak: -leak["leaked_bytes"]),
            "uncertain": list(self._uncertain(totals)),
        }
        if self._scope.run is None:
            memory["allocators"] = [
                _allocator(name, list(latest.values()))
                for name, latest in self._latest.items()
                if name != "total"
            ]
            memory["allocators"].sort(key=lambda row: row["registered"])
        return {"memory": memory}

    def _line(self, stream: Stream, stack: int) -> _Line:
        return _line_of(self._endings.of(stream, stack))

    def _sites(self, stacks: list[StackBytes], stride: int) -> list[dict[str, Any]]:
        endings = map(self._endings.of, map(attrgetter("stream"), stacks), map(attrgetter("stack"), stacks))
        lines: dict[_Line, list[tuple[str, list[StackBytes]]]] = defaultdict(list)
        for ending, members in grouped(endings, stacks).items():
            lines[_line_of(ending)].append((ending.code.name, members))
        sites = []
        for line, groups in lines.items():
            at_peak: Counter[Stream] = Counter()
            callees: Counter[str] = Counter()
            members = []
            for callee, group in groups:
                callees[callee] += _sum(group, "allocated_bytes")
                members += group
            for stack in filter(attrgetter("peak_bytes"), members):
                at_peak[stack.stream] += stack.peak_bytes
            site: dict[str, Any] = {**line._asdict(), "peak_bytes": max(at_peak.values(), default=0)}
            site |= {key: _sum(members, key) for key in _SITE_SUMS}
            site |= _errors(site, _sum(members, "estimated_bytes"), stride)
            if (inside := callees.most_common(1)[0][0]) not in ("", line.name):
                site["inside"] = inside
            sites.append(site)
        return sorted(sites, key=lambda site: (-site["peak_bytes"], -site["allocated_bytes"], site["name"]))

    def _leaks(self) -> Iterator[dict[str, Any]]:
        for leak in self._leftovers.leaks(self._line):
            runs = max(self._runs_with_sites[leak.run], leak.runs)
            yield {
                "run": leak.run,
                **leak.site._asdict(),
                "leaked_bytes": leak.leaked_bytes,
                "bytes_per_run": round(leak.leaked_bytes / runs),
                "runs": runs,
            }

    def _uncertain(self, totals: dict[Stream, AllocatorStatistics]) -> Iterator[str]:
        if self._dropped:
            yield (
                f"{self._dropped:,} memory records were dropped, so the figures of ops, the lines of runs, leaks and "
                "memory over time may be too low. The peaks, the lines of the whole process and each run's own totals "
                "are not affected"
            )
        if any(reader.damage for reader in self._scope.readers):
            yield "chunks were lost, so what each line allocated, held at the peak and never freed may be wrong"
        if any(stream.resumed for stream in totals):
            yield (
                "earlier pieces of this capture are not here, so what each line held at the peak and never freed are "
                "lower bounds. The peaks and the allocators' figures cover the session from its beginning"
            )
        if any(stream.is_continued for stream in totals):
            yield "later pieces of this capture are not here, so what was never freed here may be freed in them"
        if any(stream.end is None for stream in totals):
            yield "a session has no end, so the figures are those of its last flush, and untouched bytes may be missing"
        if (
            any(self._runs_with_sites[row["name"]] < row["count"] for row in self._runs.rows())
            and not self._dropped
        ):
            yield "`runs` in the profile left out the lines and ops of some runs; what runs never freed covers the rest"


def _line_of(ending: Ending) -> _Line:
    """The innermost line of the program's own code, or else the innermost of all."""
    code, line = ending.own or (ending.code, ending.line)
    return _Line(code.name or NO_PYTHON, code.file, line)


def _sum(stacks: list[StackBytes], figure: str) -> int:
    return sum(map(attrgetter(figure), stacks))


def _highest(records: list[AllocatorStatistics], keys: tuple[str, ...]) -> dict[str, Any]:
    """Processes peak at different times, so their peaks do not add up."""
    values = {key: [v for record in records if (v := getattr(record, key)) is not None] for key in keys}
    return {key: max(known) for key, known in values.items() if known}


def _process_peaks(totals: dict[Stream, AllocatorStatistics]) -> dict[str, Any]:
    records = list(totals.values())
    peaks = _highest(records, (*_PEAKS, "peak_resident_bytes", "profiler_bytes"))
    if "peak_resident_bytes" in peaks:
        largest = max(records, key=lambda record: record.peak_resident_bytes or 0)
        peaks["peak_resident_is_exact"] = largest.peak_resident_is_exact
    return peaks


def _allocator(name: str, records: list[AllocatorStatistics]) -> dict[str, Any]:
    row: dict[str, Any] = {"name": name, "registered": records[0].registered, **_highest(records, _PEAKS)}
    for key in _ADDED:
        if None not in (values := [getattr(record, key) for record in records]):
            row[key] = sum(values)
    for key, more, less in (
        ("padding_bytes", "bytes_in_use", "bytes_requested_in_use"),
        ("reserve_bytes", "bytes_held", "bytes_in_use"),
    ):
        if more in row and less in row and row[more] >= row[less]:
            row[key] = row[more] - row[less]
    if other := max(records, key=lambda record: record.time).other:
        row["other"] = dict(other)
    return row


def _errors(figures: dict[str, Any], estimated: int, stride: int) -> dict[str, int]:
    """Two standard deviations of independent draws, which bounds the error of the stratified draws that are made."""
    peak = figures.get("peak_bytes", figures.get("peak_requested_bytes"))
    known = {"allocated": figures["allocated_bytes"], "peak": peak, "leaked": figures["leaked_bytes"]}
    return {
        f"{name}_error_bytes": round(2 * math.sqrt(max(0, min(max(value, stride), estimated) * stride)))
        for name, value in known.items()
        if stride and value is not None
    }
