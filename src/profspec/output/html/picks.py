"""Which runs the page shows in full, and how long the runs of each name took."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from profiling_spec.records import Run
from profspec.analysis.explain.choice import peers
from profspec.analysis.lineage import Inheritance
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

MOST_PICKS = 60
BINS_PER_DECADE = 8
_SLOWEST = 4


class Pick(NamedTuple):
    stream: Stream
    run: Run
    role: str


def pick_runs(scope: Scope, names: Sequence[str]) -> tuple[list[Pick], dict[str, Counter[int]]]:
    """The picks, most wanted first, and each name's histogram of wall time."""
    histograms: dict[str, Counter[int]] = {name: Counter() for name in names}
    slowest: dict[str, list[tuple[tuple[bool, int, int], Pick]]] = defaultdict(list)
    serial = itertools.count()
    for batch in scope.batches("run"):
        for run in batch.records():
            if run.discarded or run.name not in histograms:
                continue
            heap, rank = slowest[run.name], (run.detailed, run.wall_ns, -next(serial))
            if len(heap) < _SLOWEST or rank > heap[0][0]:
                push = heapq.heappush if len(heap) < _SLOWEST else heapq.heappushpop
                push(heap, (rank, Pick(batch.stream, run, "" if run.finished else "unfinished")))
            if run.finished:
                histograms[run.name][math.floor(math.log10(max(1, run.wall_ns)) * BINS_PER_DECADE)] += 1
    usual, queues = peers(scope, slowest), []
    for name in filter(slowest.__contains__, names):
        first, *rest = (pick for _, pick in sorted(slowest[name], reverse=True))
        typical = (Pick(*found, "typical") for found in (usual[name].typical if name in usual else ()))
        queue = {(first.stream, first.run.id): first}
        # The typical one is that which the explanation of the first is set beside.
        for pick in [*[pick for pick in typical if (pick.stream, pick.run.id) not in queue][:1], *rest]:
            queue.setdefault((pick.stream, pick.run.id), pick)
        queues.append(queue.values())
    in_turns = (pick for turn in itertools.zip_longest(*queues) for pick in turn if pick)
    return list(itertools.islice(in_turns, MOST_PICKS)), histograms


class Owners:
    """Finds the picks that a record works for: its run's, those around it, and from a worker, its submitter's."""

    def __init__(self, scope: Scope, picks: Sequence[Pick]) -> None:
        self._scope = scope
        places = {(scope.runs[pick.stream], pick.run.id): place for place, pick in enumerate(picks)}
        self._places = Inheritance[list[int]](
            [], lambda around, key, _: [places[key], *around] if key in places else around
        )

    def of(self, stream: Stream, run: int) -> list[int]:
        """Their places among the picks."""
        return self._places.of(self._scope.runs[stream], run)

    def in_batch(self, batch: Batch, column: str = "run") -> dict[int, list[int]]:
        return {run: places for run in set(batch[column]) if (places := self.of(batch.stream, run))}
