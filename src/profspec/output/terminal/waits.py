"""Where threads and tasks waited, told by the line of the program's own code that led there."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import (
    Block,
    Column,
    Line,
    Report,
    Row,
    Table,
    label,
    place,
    remarks,
    time,
)
from profspec.output.text import duration

_SMALLEST_SHARE = 0.01


def blocks(report: Report) -> Iterator[Block]:
    smallest = report.get("wall_ms", 0) * _SMALLEST_SHARE
    waits = [row for row in report.get("waits", []) if row["ms"] > smallest]
    columns = [
        time("time", "ms"),
        Column("how", lambda row: "for the GIL" if row["state"] == "gil" else row["state"], left=True),
        Column("line", place, left=True),
        label("in"),
        remarks(_inside),
    ]
    yield Table("Longest waits", columns, waits, limit=5, note="summed over threads and tasks")
    background = report.get("sampled", {}).get("background_ms", 0)
    if background > smallest:
        if not waits:
            yield Line("")
        yield Line(
            f"  Not listed: {duration(background)} of waits in library code alone, such as idle pools", "dim"
        )


def _inside(row: Row) -> str:
    return f"-> {row['inside']}" if row["inside"] != row["name"] else ""
