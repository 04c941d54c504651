"""Finds the lines whose memory grows from one run of a name to the next."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from profiling_spec.records import IN_A_WORKER
from profspec.analysis.run_index import RunIndex, RunState
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

_FEWEST_RUNS = 3
_SMALLEST_HALF = 0.1
"""A warm-up is held by the early runs alone, and a bounded cache by the late ones. A leak is held by both."""
_NOTICEABLE_BYTES = 64 * 1024
_SMALLEST_STEP = 256
"""The interpreter's free lists keep small blocks of any line, so a leak under `_NOTICEABLE_BYTES` must have this
many bytes in each of `_MANY_RUNS`."""
_MANY_RUNS = 10

_Site = TypeVar("_Site", bound=Hashable)


class Leak(NamedTuple, Generic[_Site]):
    run: str
    site: _Site
    leaked_bytes: int
    runs: int
    """At least this many runs left something."""


class _Kept:
    __slots__ = ("early", "late", "runs")

    def __init__(self) -> None:
        self.early = self.late = self.runs = 0


class Leftovers:
    """What the runs of each name never freed, from the rows of `run_memory_site`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._middles: dict[Stream, dict[str, float]] = {}
        self._live: dict[Hashable, int] = {}
        self._kept: dict[tuple[Stream, str, tuple[int, str, bool, str]], _Kept] = defaultdict(_Kept)

    def add(self, batch: Batch) -> None:
        stream, index = batch.stream, self._scope.runs[batch.stream]
        if stream not in self._middles:
            self._middles[stream] = self._middle_ids(stream)
        states = {id: _state_apart(index, id) for id in set(batch["run"])}
        sources = batch.rows("stack", "allocator", "native", "op_name")
        rows = batch.rows("run", "allocated_bytes", "freed_bytes", "live_bytes")
        for source, (run, allocated, freed, live) in zip(sources, rows, strict=True):
            state, change = states[run], allocated - freed
            if stream.resumed:
                change = self._change_in_piece((stream, run, source), live)
            if not change or not state or not state.finished or state.discarded:
                continue
            kept = self._kept[stream, state.name, source]
            kept.runs += (live > 0) - (live - change > 0)
            if run <= self._middles[stream][state.name]:
                kept.early += change
            else:
                kept.late += change

    def _change_in_piece(self, site: Hashable, live: int) -> int:
        """A later piece of a rotated capture may see a free and not its allocation, so it goes by what is live."""
        before = self._live.pop(site, 0)
        if live:
            self._live[site] = live
        return live - before

    def bytes_by_run(self) -> dict[str, int]:
        sums: dict[str, int] = defaultdict(int)
        for (_, name, _), kept in self._kept.items():
            sums[name] += kept.early + kept.late
        return sums

    def leaks(self, site_of: Callable[[Stream, int], _Site]) -> Iterator[Leak[_Site]]:
        sites: dict[tuple[str, _Site], dict[Stream, _Kept]] = defaultdict(lambda: defaultdict(_Kept))
        for (stream, name, (stack, *_)), kept in self._kept.items():
            if kept.runs > 0:
                merged = sites[name, site_of(stream, stack)][stream]
                merged.early += kept.early
                merged.late += kept.late
                merged.runs = max(merged.runs, kept.runs)  # One run may be in several stacks of a line.
        for (name, site), processes in sites.items():
            if any(map(_grows, processes.values())):
                leaked = sum(kept.early + kept.late for kept in processes.values())
                yield Leak(name, site, leaked, sum(kept.runs for kept in processes.values()))

    def _middle_ids(self, stream: Stream) -> dict[str, float]:
        index, spans = self._scope.runs[stream], dict[str, tuple[int, int]]()
        for id in index.ids():
            if (state := _state_apart(index, id)) and not state.discarded:
                first, last = spans.get(state.name, (id, id))
                spans[state.name] = min(first, id), max(last, id)
        return {name: (first + last) / 2 for name, (first, last) in spans.items()}


def _state_apart(index: RunIndex, id: int) -> RunState | None:
    """A worker's memory is not the submitter's, so its visits have rows of their own."""
    state = index.state(id)
    return state._replace(name=state.name + IN_A_WORKER) if state and id < 0 else state


def _grows(kept: _Kept) -> bool:
    total = kept.early + kept.late
    if total >= _NOTICEABLE_BYTES:
        enough = kept.runs >= _FEWEST_RUNS
    else:
        enough = kept.runs >= _MANY_RUNS and total >= kept.runs * _SMALLEST_STEP
    return enough and min(kept.early, kept.late) >= total * _SMALLEST_HALF
