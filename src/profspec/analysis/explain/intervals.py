"""Sets of instants, as sorted lists of half-open intervals that do not touch."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Interval = tuple[int, int]
Intervals = list[Interval]

_K = TypeVar("_K", bound=Hashable)


def union(intervals: Iterable[Interval], bridge: int = 0) -> Intervals:
    """Gaps of up to `bridge` are closed."""
    merged: Intervals = []
    for start, end in sorted(intervals):
        if start >= end:
            continue
        if not merged or start > merged[-1][1] + bridge:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = merged[-1][0], end
    return merged


def intersection(one: Intervals, other: Intervals) -> Intervals:
    common, i, j = [], 0, 0
    while i < len(one) and j < len(other):
        start, end = max(one[i][0], other[j][0]), min(one[i][1], other[j][1])
        if start < end:
            common.append((start, end))
        if one[i][1] < other[j][1]:
            i += 1
        else:
            j += 1
    return common


def without(whole: Intervals, part: Intervals) -> Intervals:
    if not whole or not part:
        return whole
    starts = [whole[0][0], *(end for _, end in part)]
    ends = [*(start for start, _ in part), whole[-1][1]]
    return intersection(whole, [gap for gap in zip(starts, ends, strict=True) if gap[0] < gap[1]])


def length(intervals: Iterable[Interval]) -> int:
    return sum(end - start for start, end in intervals)


def shares(claims: Iterable[tuple[int, int, _K]], within: Intervals) -> Mapping[_K, float]:
    """Divide each instant of `within` equally among the claims on it, so that no instant is given out twice."""
    edges: list[tuple[int, int, _K | None]] = []
    for start, end, key in claims:
        if start < end:
            edges += (start, 1, key), (end, -1, key)
    for start, end in within:
        edges += (start, 1, None), (end, -1, None)
    edges.sort(key=lambda edge: edge[0])
    given: dict[_K, float] = {}
    active: Counter[_K] = Counter()
    inside = count = before = 0
    for time, step, claimant in edges:
        if inside and time > before:
            for key, held in active.items():
                given[key] = given.get(key, 0) + (time - before) * held / count
        before = time
        if claimant is None:
            inside += step
        else:
            count += step
            active[claimant] += step
            if not active[claimant]:
                del active[claimant]
    return given
