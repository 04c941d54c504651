"""Hits and time for each line of the traced functions, beside their source."""

from collections import Counter, defaultdict
from typing import Any

from profspec.analysis.distribution import milliseconds
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

_Function = tuple[str, str, int]


class TracedLines:
    kinds = ("line", "source")

    def __init__(self, scope: Scope) -> None:
        self._captured = scope.captured("executable_traces")
        self._sources: dict[_Function, dict[int, str]] = {}
        self._hits: dict[_Function, Counter[int]] = defaultdict(Counter)
        self._times: dict[_Function, Counter[int]] = defaultdict(Counter)

    def add(self, batch: Batch) -> None:
        stream = batch.stream
        if batch.kind == "source":
            for function, first, text in batch.rows("function", "first_line", "text"):
                # Not splitlines: Python's line numbers ignore a form feed and the like.
                lines = (line.rstrip("\r") for line in text.rstrip("\n").split("\n"))
                self._sources[_function(stream, function)] = dict(enumerate(lines, first))
            return
        sums: dict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])
        keys = batch.rows("function", "line")
        for key, hits, wall, recursive in zip(
            keys, batch["hits"], batch["wall_ns"], batch["recursive"], strict=True
        ):
            entry = sums[key]
            entry[0] += hits
            if not recursive:
                entry[1] += wall
        for (id, line), (hits, wall) in sums.items():
            self._hits[_function(stream, id)][line] += hits
            self._times[_function(stream, id)][line] += wall

    def result(self) -> dict[str, Any]:
        times = self._times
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
