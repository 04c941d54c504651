"""Host memory by stack, as plain values for reports, exports and comparisons."""

from collections import defaultdict
from typing import NamedTuple

import attrs

from profspec.analysis.lineage import outermost
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

_SUMMED = (
    "allocated_bytes",
    "freed_bytes",
    "allocations",
    "frees",
    "padding_bytes",
    "estimated_bytes",
    "untouched_bytes",
)


@attrs.frozen
class StackBytes:
    """The blocks that one stack allocated. Stack 0 is a thread that runs no Python."""

    stream: Stream
    stack: int
    allocated_bytes: int
    freed_bytes: int
    allocations: int
    frees: int
    padding_bytes: int
    estimated_bytes: int
    untouched_bytes: int
    peak_bytes: int
    """What it held at its process's peak; for the runs of one name, at the peak of the largest of them."""

    @property
    def leaked_bytes(self) -> int:
        """Not freed by the end of the session."""
        return max(0, self.allocated_bytes - self.freed_bytes)


class _AtPeak:
    """What each stack of one stream held at the latest peak that the rows so far know of."""

    def __init__(self) -> None:
        self._peak = 0
        self._live: dict[int, int] = defaultdict(int)
        self._since: dict[int, int] = defaultdict(int)

    def add(self, batch: Batch) -> None:
        columns = ("stack", "allocated_bytes", "freed_bytes", "peak", "since_peak_bytes")
        for stack, allocated, freed, peak, since in batch.rows(*columns):
            self._live[stack] += allocated - freed
            if peak > self._peak:
                self._peak = peak
                self._since.clear()
            if since and peak == self._peak:
                self._since[stack] += since

    def held(self, stack: int) -> int:
        return max(0, self._live.get(stack, 0) - self._since.get(stack, 0))


class CountedRuns:
    """Picks the rows of a table of runs that add up for the name in `scope`.

    A run's rows include those of the runs nested in it. They never include a visit's, so each of those counts.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._named = outermost(lambda state: state.name == scope.run)

    def __call__(self, batch: Batch) -> Batch:
        index = self._scope.runs[batch.stream]

        def counts(id: int) -> bool:
            found = self._named.of(index, id)
            return found is not None and (id < 0 or found == (index, id))

        return batch.where_each("run", counts)


class _Largest(NamedTuple):
    peak: int
    run: int


def _largest_runs(scope: Scope, counted: CountedRuns) -> dict[Stream, _Largest]:
    largest: dict[Stream, _Largest] = {}
    for batch in scope.batches("run_memory"):
        for row in counted(batch).rows("peak_requested_bytes", "run"):
            largest[batch.stream] = max(largest.get(batch.stream, _Largest(*row)), _Largest(*row))
    return largest


def bytes_by_stack(scope: Scope) -> list[StackBytes]:
    """One entry for each stack of each process. Memory use grows with the stacks, not with the records."""
    counted = CountedRuns(scope)
    largest = {} if scope.run is None else _largest_runs(scope, counted)
    sums: dict[Stream, dict[int, list[int]]] = defaultdict(dict)
    at_peak: dict[Stream, _AtPeak] = defaultdict(_AtPeak)
    for batch in scope.batches("memory_site" if scope.run is None else "run_memory_site"):
        if scope.run is None:
            at_peak[batch.stream].add(batch)
        else:
            batch = counted(batch)
            if batch.stream in largest:
                chosen = largest[batch.stream].run
                at_peak[batch.stream].add(batch.where([run == chosen for run in batch["run"]]))
        stacks = sums[batch.stream]
        for stack, *figures in batch.rows("stack", *_SUMMED):
            before = stacks.get(stack)
            stacks[stack] = list(map(int.__add__, before, figures)) if before else figures
    return [
        StackBytes(
            stream, stack, **dict(zip(_SUMMED, figures, strict=True)), peak_bytes=at_peak[stream].held(stack)
        )
        for stream, stacks in sums.items()
        for stack, figures in stacks.items()
    ]
