"""Lays spans out in lanes, in each of which they nest strictly. Viewers drop or distort spans that merely overlap."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from profspec.bundle.sorting import in_order
from profspec.output.layout.spans import Span

VIEWER_DEPTH = 250
"""Perfetto drops what is nested much deeper, so a stack goes on in a further lane."""

_OUTERMOST_FIRST = {"work": -3, "run": -2, "discarded_run": -2, "unfinished_run": -2, "region": -1, "call": 1}
"""Settles which of two spans with the same times holds the other."""


class Lane(NamedTuple):
    row: int
    number: int
    """From 0 in each row."""


def edges(spans: Iterable[Span], deepest: int | None = None) -> Iterator[tuple[bool, Span, Lane]]:
    """Each span as it opens (true) and as it closes (false), in order of time."""
    closings: list[tuple[int, int, Span, Lane]] = []
    ends: dict[Lane, list[int]] = {}
    in_use: dict[tuple[int, tuple[int, int]], list[Lane]] = {}
    free: dict[int, list[Lane]] = defaultdict(list)
    lane_numbers: dict[int, Iterator[int]] = defaultdict(itertools.count)

    def close() -> tuple[bool, Span, Lane]:
        _, _, span, lane = heapq.heappop(closings)
        ends[lane].pop()
        if not ends[lane]:
            key = span.row, span.owner
            in_use[key].remove(lane)
            if not in_use[key]:
                del in_use[key]
            heapq.heappush(free[span.row], lane)
        return False, span, lane

    keyed = (
        (span.start, -span.end, _OUTERMOST_FIRST.get(span.category, 0), -serial, *span[2:])
        for serial, span in enumerate(spans)
    )
    for serial, row in enumerate(in_order(keyed)):
        span = Span(row[0], -row[1], *row[4:])
        while closings and closings[0][0] <= span.start:
            yield close()
        own = in_use.setdefault((span.row, span.owner), [])
        for lane in reversed(own):
            if ends[lane][-1] >= span.end and len(ends[lane]) != deepest:
                break
        else:
            spare = free[span.row]
            lane = heapq.heappop(spare) if spare else Lane(span.row, next(lane_numbers[span.row]))
            own.append(lane)
            ends[lane] = []
        ends[lane].append(span.end)
        heapq.heappush(closings, (span.end, -serial, span, lane))
        yield True, span, lane
    while closings:
        yield close()
