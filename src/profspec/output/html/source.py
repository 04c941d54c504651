"""Time for each line. Source text comes from the bundle alone: a file name in it must not choose what is read."""

from collections import defaultdict
from typing import Any

from profspec.output.html.room import Room
from profspec.output.terminal.blocks import Report, Row

_MOST_FUNCTIONS = 100
_MOST_LINES = 1000


def source_data(report: Report, room: Room) -> list[dict[str, Any]]:
    traced = [
        _listing(function, True, room.first(function["lines"], _MOST_LINES, f"Lines of {function['name']}"))
        for function in room.first(report.get("traced_lines", []), _MOST_FUNCTIONS, "Traced functions")
    ]
    sampled: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for line in report.get("lines", []):
        sampled[line["name"], line["file"]].append(line)
    for function in traced:
        sampled.pop((function["name"], function["file"]), None)
    return traced + [
        _listing(lines[0], False, sorted(lines, key=lambda line: line["line"]))
        for lines in room.first(list(sampled.values()), _MOST_FUNCTIONS, "Functions with sampled lines")
    ]


def _listing(function: Row, traced: bool, lines: Any) -> dict[str, Any]:
    def row(line: Row) -> dict[str, Any]:
        if traced:
            text = line.get("source", "").expandtabs(4)
            return {"line": line["line"], "ms": line["total_ms"], "hits": line["hits"], "text": text}
        return {"line": line["line"], "ms": line["self_running_ms"], "wall_ms": line["self_ms"]}

    return {
        "name": function["name"],
        "file": function["file"],
        "traced": traced,
        "lines": list(map(row, lines)),
    }
