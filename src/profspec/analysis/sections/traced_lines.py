"""Hits and time for each line of the traced functions, beside their source."""

from array import array
from collections import Counter, defaultdict
from itertools import chain
from operator import le, sub
from typing import Any

from profspec.analysis.distribution import grouped, milliseconds
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

_Function = tuple[str, str, int]
_REMEMBERED = 1024


class _Outermost:
    """Sums one line's executions on one thread. One that recursion put inside another is not counted again."""

    def __init__(self) -> None:
        self.total = 0
        self._starts, self._ends = array("q"), array("q")

    def extend(self, ends: list[int], walls: list[int]) -> None:
        starts = list(map(sub, ends, walls))
        self.total += sum(walls)
        if all(map(le, chain(self._ends[-1:] or starts[:1], ends), starts)):
            self._starts.fromlist(starts[-_REMEMBERED:])
            self._ends.fromlist(ends[-_REMEMBERED:])
        else:
            for start, end in zip(starts, ends, strict=True):
                while self._starts and start <= self._starts[-1] and self._ends[-1] <= end:
                    self.total -= self._ends.pop() - self._starts.pop()
                self._starts.append(start)
                self._ends.append(end)
        del self._starts[:-_REMEMBERED], self._ends[:-_REMEMBERED]


class TracedLines:
    kinds = ("line", "source")

    def __init__(self, scope: Scope) -> None:
        self._captured = scope.captured("executable_traces")
        self._sources: dict[_Function, dict[int, str]] = {}
        self._hits: dict[_Function, Counter[int]] = defaultdict(Counter)
        self._times: dict[tuple[Stream, int, int, int], _Outermost] = defaultdict(_Outermost)

    def add(self, batch: Batch) -> None:
        stream = batch.stream
        if batch.kind == "source":
            for function, first, text in batch.rows("function", "first_line", "text"):
                # Not splitlines: Python's line numbers ignore a form feed and the like.
                lines = (line.rstrip("\r") for line in text.rstrip("\n").split("\n"))
                self._sources[_function(stream, function)] = dict(enumerate(lines, first))
            return
        ends, walls, hits = batch["end"].__getitem__, batch["wall_ns"].__getitem__, batch["hits"].__getitem__
        groups = grouped(batch.rows("function", "line", "thread"), range(len(batch)))
        for (function, line, thread), rows in groups.items():
            self._hits[_function(stream, function)][line] += sum(map(hits, rows))
            self._times[stream, function, line, thread].extend(list(map(ends, rows)), list(map(walls, rows)))

    def result(self) -> dict[str, Any]:
        times: dict[_Function, Counter[int]] = defaultdict(Counter)
        for (stream, id, line, _), executions in self._times.items():
            times[_function(stream, id)][line] += executions.total
        rows = []
        for function in sorted(times, key=lambda function: (-times[function].total(), function)):
            source, hits = self._sources.get(function, {}), self._hits[function]
            lines = [
                {"line": line, "hits": hits[line], "total_ms": milliseconds(times[function][line])}
                | ({"source": source[line]} if line in source else {})
                for line in sorted({*source, *hits})
            ]
            rows.append({"name": function[0], "file": function[1], "line": function[2], "lines": lines})
        return {"traced_lines": rows} if rows or self._captured else {}


def _function(stream: Stream, id: int) -> _Function:
    function = stream.function(id)
    return function.name, function.file, function.line
