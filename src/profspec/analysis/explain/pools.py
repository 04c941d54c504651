"""Who held the workers of a pool."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from profspec.analysis.explain.evidence import Evidence, Sample, Span
from profspec.analysis.explain.intervals import Intervals, union, without
from profspec.analysis.explain.items import Item


class Hold(NamedTuple):
    start: int
    end: int
    thread: int
    run: int
    cause: Item | Sample
    """A sample stands in for an item that has no events, as when it was enqueued before the session began."""
    exact: bool


def holds(evidence: Evidence, items: Sequence[Item], queue: tuple[str, int | None]) -> Iterator[Hold]:
    """The samples among them may also be of a worker that waits for work."""
    by_worker: dict[int, list[Item]] = defaultdict(list)
    for item in items:
        if item.kind == "pool" and item.queue == queue and item.thread:
            by_worker[item.thread].append(item)
    samples: dict[int, list[Sample]] = defaultdict(list)
    for sample in evidence.samples:
        if sample.thread in by_worker and sample.state != "awaiting":
            samples[sample.thread].append(sample)
    for thread, worked in by_worker.items():
        known = list(_from_events(evidence, worked, samples[thread]))
        yield from known
        free = without([(evidence.earliest, evidence.end)], union((hold.start, hold.end) for hold in known))
        yield from _from_samples(samples[thread], free)


def with_room(held: Iterable[Hold], waiting: Iterable[Item]) -> Intervals:
    """The ends of these items' waits in which fewer workers were busy than once the item had started.

    The pool was not full then, so its work is not to blame. A pool's size is not recorded.
    """
    steps: Counter[int] = Counter()
    for hold in held:
        steps[hold.start] += 1
        steps[hold.end] -= 1
    times = sorted(steps)
    busy = [0, *accumulate(steps[time] for time in times)]  # How many before each of those times.
    room = []
    for item in waiting:
        if item.enqueued is not None and item.started is not None:
            index = after_start = bisect_right(times, item.started)
            since = item.started
            while since > item.enqueued and (index == after_start or busy[index] < busy[after_start]):
                index -= 1
                since = times[index] if index >= 0 else item.enqueued
            room.append((max(since, item.enqueued), item.started))
    return union(room)


def _from_events(evidence: Evidence, worked: list[Item], samples: list[Sample]) -> Iterator[Hold]:
    worked.sort(key=lambda item: item.started or item.stopped or 0)
    runs = sorted(evidence.thread_runs[worked[0].thread])
    for index, item in enumerate(worked):
        start, end = item.started, item.stopped
        if start is None:
            before = worked[index - 1] if index else None
            start = (before and (before.stopped or before.started)) or evidence.earliest
        if end is None:
            after = worked[index + 1] if index + 1 < len(worked) else None
            end = (after and after.started) or (start if after else evidence.end)
        exact = item.started is not None and item.stopped is not None
        # An item without a stop was still running at the end, unless that event was lost. Then ask the samples.
        doubted = not exact and evidence.lossy and evidence.captured("stack_samples")
        if start < end and (not doubted or _seen(item, start, end, samples)):
            yield from _by_run(Hold(start, end, item.thread, item.run, item, not doubted), runs)


def _seen(item: Item, start: int, end: int, samples: list[Sample]) -> bool:
    return bool(item.run) and {sample.run for sample in samples if start < sample.end <= end} == {item.run}


def _by_run(hold: Hold, runs: list[Span]) -> Iterator[Hold]:
    """An item that was submitted outside any run may begin one, as a threaded server's items do."""
    start = hold.start
    if not hold.run:
        for run in runs[bisect_left(runs, (start,)) : bisect_left(runs, (hold.end,))]:
            if run.start >= start:
                yield hold._replace(start=start, end=run.start)
                start = min(run.end, hold.end)
                yield hold._replace(start=run.start, end=start, run=run.run)
    yield hold._replace(start=start)


def _from_samples(samples: list[Sample], free: Intervals) -> Iterator[Hold]:
    index = 0
    for sample in samples:
        while index < len(free) and free[index][1] < sample.end:
            index += 1
        if index < len(free) and free[index][0] < sample.end:
            yield Hold(
                max(sample.start, free[index][0]), sample.end, sample.thread, sample.run, sample, False
            )
