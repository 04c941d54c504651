"""Host memory by stack, as plain values for reports, exports and comparisons."""

from collections import Counter, defaultdict
from itertools import compress
from operator import add, sub
from typing import NamedTuple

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


class StackBytes(NamedTuple):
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
    leaked_bytes: int
    """Not freed by the end of the session."""


class _AtPeak:
    """What each stack of one stream held at the latest peak that the rows so far know of."""

    def __init__(self) -> None:
        self._peak = 0
        self._live: dict[int, int] = defaultdict(int)
        self._since: dict[int, int] = defaultdict(int)

    def add(self, batch: Batch) -> None:
        changes = list(map(sub, batch["allocated_bytes"], batch["freed_bytes"]))
        for stack, change in compress(zip(batch["stack"], changes, strict=True), changes):
            self._live[stack] += change
        if (latest := max(batch["peak"], default=0)) > self._peak:
            self._peak = latest
            self._since.clear()
        for stack, peak, since in compress(
            batch.rows("stack", "peak", "since_peak_bytes"), batch["since_peak_bytes"]
        ):
            if peak == self._peak:
                self._since[stack] += since

    def held(self) -> dict[int, int]:
        """By stack, for those that held anything."""
        held = Counter(self._live)
        held.subtract(self._since)
        return +held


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
    sums: dict[Stream, dict[int, tuple[int, ...]]] = defaultdict(dict)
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
        for stack, figures in zip(batch["stack"], batch.rows(*_SUMMED), strict=True):
            before = stacks.get(stack)
            stacks[stack] = (*map(add, before, figures),) if before else figures
    found: list[StackBytes] = []
    for stream, stacks in sums.items():
        held = at_peak[stream].held().get
        found += [
            StackBytes._make((stream, stack, *figures, held(stack, 0), max(0, figures[0] - figures[1])))
            for stack, figures in stacks.items()
        ]
    return found
