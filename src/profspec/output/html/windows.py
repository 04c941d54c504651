"""Gathers the longest spans of the whole capture and of each picked run's time, in one pass and bounded memory."""

import heapq
import itertools
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import add, sub

from profspec.analysis.call_tree import CallTree
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream
from profspec.output.html.picks import Owners, Pick
from profspec.output.layout.spans import SPAN_KINDS, Span, Spans

_KINDS = tuple(kind for kind in SPAN_KINDS if kind != "line")
_MOST_IN_WHOLE, _MOST_OWN, _MOST_OTHERS = 20_000, 3_000, 600
_MOST_OPEN_STRETCHES = 20_000
_BUSY = ("running", "native", "gil")


class Longest:
    def __init__(self, most: int) -> None:
        self.most = most
        self.floor = -1
        """Spans of this length or less were left out."""
        self._heap: list[tuple[int, int, Span]] = []
        self._serial = itertools.count()

    def offer(self, span: Span) -> None:
        if span.end - span.start > self.floor:
            heapq.heappush(self._heap, (span.end - span.start, next(self._serial), span))
            if len(self._heap) > self.most:
                self.floor = max(self.floor, heapq.heappop(self._heap)[0])

    def first(self, count: int) -> tuple[list[Span], int]:
        """In the order of their records, with the length of the longest that was left out, or -1."""
        ranked = sorted(self._heap, reverse=True)
        floor = max([self.floor, *(length for length, _, _ in ranked[count : count + 1])])
        return [span for _, _, span in sorted(ranked[:count], key=lambda entry: entry[1])], floor


class Window:
    """A pick's time, with its own work apart from the rest. With no pick, all the time, and all is its own."""

    def __init__(self, place: int | None = None, start: float = -math.inf, end: float = math.inf) -> None:
        self.place, self.start, self.end = place, start, end
        self.own = Longest(_MOST_IN_WHOLE if place is None else _MOST_OWN)
        self.others = Longest(_MOST_OTHERS)


class Windows(Spans):
    def __init__(self, scope: Scope, picks: Sequence[Pick]) -> None:
        super().__init__(scope, _KINDS, flows=False)
        self.whole = Window()
        self.of_picks = []
        for place, (stream, run, _) in enumerate(picks):
            start = run.start + self.processes[stream].shift
            self.of_picks.append(Window(place, start, start + max(0, run.wall_ns)))
        begins = ((begin_field(stream, "began"), self.processes[stream].shift) for stream in scope.streams)
        self.began = min((time + shift for time, shift in begins if isinstance(time, int)), default=math.inf)
        self.counts: Counter[str] = Counter()
        """The ops, calls and device work that were read, by kind."""
        in_order = sorted((window.start, window.end) for window in self.of_picks)
        self._starts = [start for start, _ in in_order]
        self._reaches = [-math.inf, *itertools.accumulate((end for _, end in in_order), max)]
        self._owners, self._tree = Owners(scope, picks), CallTree()
        self._stretches: dict[tuple[Stream, int, int], tuple[tuple[int, str, str], int, int]] = {}
        for span in itertools.chain(self, self._last_stretches()):
            if span.category != "enqueue":
                self._deliver(span)

    def _deliver(self, span: Span) -> None:
        self.whole.own.offer(span)
        if self._in_a_pick(span.start, span.end):
            touched = [w for w in self.of_picks if span.start < w.end and span.end > w.start]
            details = span.details or {}
            run = details.get("id" if span.category.endswith("run") else "run", 0)
            owners = self._owners.of(self.scope.streams[span.stream], run)
            for window in touched:
                if window.place in owners:
                    window.own.offer(span)
                elif self._may_hold_up(span, run):
                    window.others.offer(span)

    def _in_a_pick(self, start: int, end: int) -> bool:
        return start < self._reaches[bisect_left(self._starts, end)]

    def _may_hold_up(self, span: Span, run: int) -> bool:
        """Not the waits of other tasks, idle threads, or a server's own tasks, which live through every run."""
        track = self.rows[span.row].name
        return track != "awaiting" and bool(run or not (track == "tasks" or span.category == "blocked"))

    def host_work(self, batch: Batch) -> Iterator[Span]:
        return super().host_work(wanted) if len(wanted := self._long_enough(batch)) else iter(())

    def device_work(self, batch: Batch) -> Iterator[Span]:
        return super().device_work(wanted) if len(wanted := self._long_enough(batch)) else iter(())

    def _long_enough(self, batch: Batch) -> Batch:
        """Making a span costs fifty times as much as comparing its length."""
        self.counts[batch.kind] += len(batch)
        walls, floor = batch["wall_ns"], self.whole.own.floor
        mask = [wall > floor for wall in walls]
        if not self.of_picks or all(mask):
            return batch.where(mask)
        starts = list(map(sub, batch["end"], walls)) if batch.kind == "call" else batch["start"]
        ends, shift = list(map(add, starts, walls)), self.processes[batch.stream].shift
        first, last, column = min(starts) + shift, max(ends) + shift, "id" if batch.kind == "run" else "run"
        touched = [window for window in self.of_picks if first < window.end and last > window.start]
        owned = self._owners.in_batch(batch, column) if touched else {}
        for window in touched:
            floors = {run: window.own.floor for run, places in owned.items() if window.place in places}
            floor, since, until = window.others.floor, window.start - shift, window.end - shift
            mask = [
                wanted or (start < until and end > since and end - start > floors.get(run, floor))
                for wanted, start, end, run in zip(mask, starts, ends, batch[column], strict=True)
            ]
        return batch.where(mask)

    def samples(self, batch: Batch) -> Iterator[Span]:
        """One bar a thread or task, named for the program's own innermost function. Stacks are the flame graph's."""
        stream, stretches, shift = batch.stream, self._stretches, self.processes[batch.stream].shift
        sites = {stack: self._tree.site(stream, stack) for stack in set(batch["stack"])}
        names = {stack: (site.own[0] if site.own else site.node.code).name for stack, site in sites.items()}
        for end, wall, stack, state, thread, task, run in batch.rows(
            "time", "wall_ns", "stack", "state", "thread", "task", "run"
        ):
            if state == "idle" or not (run or state in _BUSY or sites[stack].own):
                continue
            key, what = (stream, thread, task if state == "awaiting" else 0), (run, state, names[stack])
            before = stretches.get(key)
            if before and before[0] == what and before[2] == end - wall:
                stretches[key] = what, before[1], end
                continue
            stretches[key] = what, end - wall, end
            if before and (
                before[2] - before[1] > self.whole.own.floor
                or self._in_a_pick(before[1] + shift, before[2] + shift)
            ):
                yield self._stretch(key, *before)
        if len(stretches) > _MOST_OPEN_STRETCHES:
            yield from self._last_stretches()

    def _stretch(
        self, key: tuple[Stream, int, int], what: tuple[int, str, str], start: int, end: int
    ) -> Span:
        (stream, thread, task), (run, state, name) = key, what
        row = self.row(stream, thread, "awaiting" if state == "awaiting" else "samples")
        return self.span(stream, start, end - start, row, task, name or state, state, {"run": run})

    def _last_stretches(self) -> Iterator[Span]:
        while self._stretches:
            key, stretch = self._stretches.popitem()
            yield self._stretch(key, *stretch)
