"""Whose work a run waited behind: in a pool or a device's queue, on an event loop, or for the GIL."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from profspec.analysis.call_tree import CallTree
from profspec.analysis.distribution import milliseconds
from profspec.analysis.explain import pools
from profspec.analysis.explain.costs import place_of
from profspec.analysis.explain.evidence import Evidence, Sample
from profspec.analysis.explain.intervals import Intervals, intersection, length, shares, union, without
from profspec.analysis.explain.items import Item
from profspec.analysis.explain.loop import Loop
from profspec.analysis.explain.timeline import Timeline
from profspec.analysis.run_index import RunIndex

_MOST_BLOCKERS = 20
_LOOP_RUNNERS = ("asyncio.runners.Runner.run", "asyncio.base_events.BaseEventLoop.run_forever")
_NOTICEABLE = 50_000_000
"""A loop that is held for less is not remarked on."""
_SAME_REQUEST = 20_000_000
"""A run that begins this soon after its thread took an item is what that item was queued for."""


class _Blocker(NamedTuple):
    resource: str
    run: str | None
    function: str
    own: bool
    queue: str | None = None


class _Share(NamedTuple):
    blocker: _Blocker
    basis: str


_BASES = ("measured", "estimated", "at_most")
"""From the surest to the least sure."""


class Blame:
    def __init__(self, evidence: Evidence, items: Sequence[Item], runs: RunIndex, tree: CallTree) -> None:
        self._evidence, self._items, self._runs, self._tree = evidence, items, runs, tree
        self._loops: dict[int, Loop] = {}

    def during(self, timeline: Timeline) -> list[dict[str, Any]]:
        """No instant is blamed twice, so the blockers add up to no more than the run's waits."""
        evidence = self._evidence
        # A worker process waits for its own GIL, which no thread here holds.
        here = union((s.start, s.end) for s in timeline.samples if s.state == "gil" and not s.stream)
        found = [self._gil(intersection(timeline.states["gil"], here), "estimated")]
        queued, awaiting = timeline.states["queued"], timeline.states["awaiting"]
        by_queue: dict[tuple[str, tuple[str, int | None], int], list[Item]] = defaultdict(list)
        for item in self._items:
            if item.run in evidence.own and item.kind in ("pool", "device", "loop"):
                loop_thread = (item.thread or evidence.run.thread) if item.kind == "loop" else 0
                by_queue[item.kind, item.queue, loop_thread].append(item)
        for (kind, _, thread), items in sorted(by_queue.items(), key=lambda entry: entry[0][0] != "pool"):
            waits = intersection(union(wait for item in items if (wait := item.wait(evidence.end))), queued)
            queued = without(queued, waits)
            if kind == "loop":
                found += self._loop(thread, waits, "estimated")
            else:
                found += self._pool(items, waits) if kind == "pool" else [self._device(items[0].queue, waits)]
        for thread in sorted({sample.thread for sample in timeline.samples if sample.state == "awaiting"}):
            loop = self._loop_on(thread)
            ready = union((max(start, loop.busy_before(end)[0]), end) for start, end in loop.own_waits)
            found += self._loop(thread, intersection(ready, awaiting), "at_most")
            awaiting = without(awaiting, ready)
        return _rows(found)

    def before_start(self) -> dict[str, Any] | None:
        """What may have kept a request from becoming this run. No run's wall time shows it."""
        run = self._evidence.run
        if run.parent:
            return None
        if run.task:
            loop = self._loop_on(run.thread)
            start, end = loop.busy_before(run.start)
            earlier = [sample for sample in loop.busy if start < sample.end <= end]
            start = max([start, *(sample.end for sample in earlier if sample.task == run.task)])
            # What the thread did outside any task may be from before the loop began.
            held = union((max(start, s.start), s.end) for s in earlier if s.task or s.state == "gil")
            if length(held) < max(_NOTICEABLE, 3 * self._evidence.period):
                return None
            rows = _rows(self._loop(run.thread, held, "at_most"))
            return {"ms": milliseconds(length(held)), "basis": "at_most", "blockers": rows}
        for item in self._items:
            taken = item.kind == "pool" and item.thread == run.thread and item.started
            if taken and 0 <= run.start - taken <= _SAME_REQUEST and (item.stopped or run.start) >= run.start:
                wait = item.wait(run.start)
                if wait and wait[1] - wait[0] >= max(self._evidence.period, run.wall_ns // 10):
                    rows = _rows(self._pool([item], [wait]))
                    return {"ms": milliseconds(wait[1] - wait[0]), "basis": "measured", "blockers": rows}
        return None

    def held_loop(self, timeline: Timeline) -> dict[str, Any] | None:
        """The longest stretch in which one of the run's own tasks kept its loop from every other."""
        stretches: list[list[Sample]] = []
        stepping = [sample for sample in timeline.samples if sample.task and sample.state != "awaiting"]
        for sample in sorted(stepping, key=lambda sample: (sample.task, sample.end)):
            last, steps = stretches[-1][-1] if stretches else None, self._loop_on(sample.thread).steps
            if (
                last
                and (last.task, last.end) == (sample.task, sample.start)
                and bisect_right(steps, sample.start) == bisect_right(steps, sample.end - 1)
            ):
                stretches[-1].append(sample)
            else:
                stretches.append([sample])
        longest = max(stretches, key=lambda samples: samples[-1].end - samples[0].start, default=[])
        functions: Counter[str] = Counter()
        for sample in longest:
            functions[self._innermost(sample)] += sample.end - sample.start
        if functions.total() < max(_NOTICEABLE, 3 * self._evidence.period):
            return None
        return {"ms": milliseconds(functions.total()), "function": functions.most_common(1)[0][0]}

    def _gil(self, waits: Intervals, basis: str) -> Mapping[_Share, float]:
        holders = (sample for sample in self._evidence.samples if sample.state == "running")
        return self._among(holders, "gil", waits, basis)

    def _loop(self, thread: int, waits: Intervals, basis: str) -> list[Mapping[_Share, float]]:
        busy = self._loop_on(thread).busy
        starved = intersection(union((s.start, s.end) for s in busy if s.state == "gil"), waits)
        # The run's own samples are here only where they reach back into its wait.
        holders = (
            sample for sample in busy if sample.state != "gil" and sample.run not in self._evidence.own
        )
        return [self._among(holders, "loop", waits, basis), self._gil(starved, basis)]

    def _pool(self, waiting: list[Item], waits: Intervals) -> list[Mapping[_Share, float]]:
        if not waits:
            return []
        queue, takers = waiting[0].queue, {item.thread for item in waiting}
        held, claims, waking = [], [], []
        for hold in pools.holds(self._evidence, self._items, queue):
            start, end, thread, run, cause, exact = hold
            function = cause.function if isinstance(cause, Item) else self._submitted(cause)
            if function is not None:
                blocker = self._blocker("pool", run, function, queue[0])
                held.append(hold)
                claims.append((start, end, _Share(blocker, "measured" if exact else "estimated")))
            elif isinstance(cause, Sample) and cause.state == "gil" and thread in takers:
                waking.append((start, end))
        # A free worker needs the GIL to take an item, and anyio's pool needs its event loop to hand one over.
        room = intersection(pools.with_room(held, waiting), waits)
        starved = intersection(union(waking), room)
        found = [shares(claims, without(waits, room)), self._gil(starved, "estimated")]
        room = without(room, starved)
        for thread in {item.submitter for item in waiting}:
            if (loop := self._loop_on(thread)).own_waits:
                found += self._loop(thread, room, "estimated")
                room = without(room, union((sample.start, sample.end) for sample in loop.busy))
        return found

    def _device(self, queue: tuple[str, int | None], waits: Intervals) -> Mapping[_Share, float]:
        claims = []
        for item in self._items:
            if item.kind == "device" and item.queue == queue and item.started is not None:
                share = _Share(self._blocker("device", item.run, item.function, queue[0]), "measured")
                claims.append((item.started, item.stopped or self._evidence.end, share))
        return shares(claims, waits)

    def _among(
        self, holders: Iterable[Sample], resource: str, waits: Intervals, basis: str
    ) -> Mapping[_Share, float]:
        if not waits:
            return {}
        claims = (
            (s.start, s.end, _Share(self._blocker(resource, s.run, self._innermost(s)), basis))
            for s in holders
            if s.end > waits[0][0] and s.start < waits[-1][1]
        )
        return shares(claims, waits)

    def _loop_on(self, thread: int) -> Loop:
        if thread not in self._loops:
            self._loops[thread] = Loop(self._evidence, self._items, thread)
        return self._loops[thread]

    def _blocker(self, resource: str, run: int, function: str, queue: str | None = None) -> _Blocker:
        state = self._runs.state(run)
        name = state.name if state else "<unknown>" if run else None
        return _Blocker(resource, name, function, run in self._evidence.own, queue)

    def _innermost(self, sample: Sample) -> str:
        """The `main` that started an event loop is on every stack of its thread, and is not what holds it."""
        site = self._tree.site(self._evidence.stream, sample.stack)
        node = site.node
        while node.parent and node.code.library:
            if node.code.name in _LOOP_RUNNERS:
                return site.node.code.name
            node = node.parent
        return place_of(site)[0]

    def _submitted(self, sample: Sample) -> str | None:
        """The program's outermost function on a worker. None if the worker is only waiting for work."""
        node, outermost = self._tree.site(self._evidence.stream, sample.stack).node, None
        while node.parent:
            node, outermost = node.parent, outermost if node.code.library else node.code.name
        return outermost or (self._innermost(sample) if sample.run else None)


def _rows(found: Iterable[Mapping[_Share, float]]) -> list[dict[str, Any]]:
    by_basis: dict[_Blocker, dict[str, float]] = defaultdict(lambda: dict.fromkeys(_BASES, 0.0))
    for part in found:
        for (blocker, basis), time in part.items():
            by_basis[blocker][basis] += time
    rows: list[dict[str, Any]] = [
        {
            "run": blocker.run,
            "function": blocker.function,
            "ms": milliseconds(sum(times.values())),
            "resource": blocker.resource,
            **({} if blocker.queue is None else {"queue": blocker.queue}),
            "own": blocker.own,
            "basis": next(basis for basis in reversed(_BASES) if times[basis]),
        }
        for blocker, times in by_basis.items()
    ]
    return sorted(rows, key=lambda row: (-row["ms"], row["function"]))[:_MOST_BLOCKERS]
