"""For how long several threads ran the same function at once."""

from collections import Counter
from collections.abc import Iterable
from operator import le

from profspec.analysis.call_tree import Code, Node

_WINDOW = 1 << 17
"""Samples arrive only roughly in order of time, so this many are gathered before the older half is swept."""


class Overlap:
    """Takes running samples that are on one clock."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._nodes: list[Node] = []
        self._surplus: Counter[Code] = Counter()

    def add(self, starts: Iterable[int], ends: Iterable[int], nodes: Iterable[Node]) -> None:
        self._starts += starts
        self._ends += ends
        self._nodes += nodes
        if len(self._ends) > _WINDOW:
            self._sweep(sorted(self._ends)[len(self._ends) * 3 // 4])

    def surplus(self) -> Counter[Code]:
        """By function: its time summed over threads, less the time during which at least one ran it."""
        if self._ends:
            self._sweep(max(self._ends))
        return self._surplus

    def _sweep(self, horizon: int) -> None:
        samples = list(zip(self._starts, self._ends, self._nodes, strict=True))
        # Under the GIL, most never overlap.
        if not all(map(le, sorted(self._ends), sorted(self._starts)[1:])):
            self._count([(start, min(end, horizon), node) for start, end, node in samples if start < horizon])
        later = [sample for sample in samples if sample[1] > horizon]
        self._starts = [max(start, horizon) for start, _, _ in later]
        self._ends = [end for _, end, _ in later]
        self._nodes = [node for _, _, node in later]

    def _count(self, samples: list[tuple[int, int, Node]]) -> None:
        edges: dict[int, list[tuple[Node, int]]] = {}
        for start, end, node in samples:
            if start < end:
                edges.setdefault(start, []).append((node, 1))
                edges.setdefault(end, []).append((node, -1))
        crowds: Counter[frozenset[tuple[Node, int]]] = Counter()
        running: dict[Node, int] = {}
        threads = previous = 0
        for time in sorted(edges):
            if threads > 1:
                crowds[frozenset(running.items())] += time - previous
            for node, step in edges[time]:
                threads += step
                running[node] = running.get(node, 0) + step
                if not running[node]:
                    del running[node]
            previous = time
        stacks = {node: frozenset(node.codes()) for node in {node for crowd in crowds for node, _ in crowd}}
        shared: Counter[frozenset[Code]] = Counter()
        for crowd, duration in crowds.items():
            entered: set[Code] = set()
            for node, count in crowd:
                shared[stacks[node] & entered] += duration
                shared[stacks[node]] += (count - 1) * duration
                entered |= stacks[node]
        for codes, duration in shared.items():
            for code in codes:
                self._surplus[code] += duration
