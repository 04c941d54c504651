"""The text that `profspec compare` prints."""

from collections.abc import Iterator
from typing import TextIO

from profspec.output.comparison import METRICS, Comparison, change, headline, interval, sentences
from profspec.output.terminal.blocks import Block, Column, Line, Row, Table, label, place, remarks
from profspec.output.terminal.render import print_blocks
from profspec.output.text import quantity

_STYLES = {"regression": "bold red", "no_regression": "bold green", "inconclusive": "bold yellow"}
_TABLES = {
    "runs": ("Runs", "mean wall time"),
    "functions": ("Functions", "CPU time and waits, in one process"),
    "ops": ("Ops", "time is a mean"),
    "counters": ("Counters", "means for runs and ops; no part of the verdict"),
    "memory": ("Memory", "no part of the verdict"),
}
_ROWS = 8
_MOST_WARNINGS = 10


def print_comparison(comparison: Comparison, file: TextIO) -> None:
    print_blocks(blocks(comparison), file)


def blocks(comparison: Comparison) -> Iterator[Block]:
    yield Line(headline(comparison), _STYLES[comparison["verdict"]])
    yield from map(Line, sentences(comparison))
    warnings = comparison["warnings"]
    yield from (Line(f"  ! {warning}", "yellow") for warning in warnings[:_MOST_WARNINGS])
    if warnings[_MOST_WARNINGS:]:
        yield Line(f"  ! and {len(warnings) - _MOST_WARNINGS:,} more; --json has them all", "yellow")
    yield from (Line(f"  - {note}") for note in comparison["notes"])
    for key, (title, note) in _TABLES.items():
        columns = [
            Column("base", lambda row: quantity(row["base"], row["unit"])),
            Column("new", lambda row: quantity(row["new"], row["unit"])),
            Column("change", lambda row: change(row) + ("*" if row["paced"] else " ")),
            Column("95% interval", interval, spare=True),
            Column("", lambda row: row["verdict"].replace("_", " "), left=True),
            *([] if key == "runs" else [Column("of", _metric, left=True)]),
            label("name") if key in ("runs", "functions", "ops") else Column("name", _owner, left=True),
            Column("", lambda row: place(row) if "file" in row else "", left=True, style="dim", spare=True),
            *([remarks(_too_small)] if key == "functions" else []),
        ]
        yield Table(title, columns, comparison.get(key, []), _ROWS, note)
    if any(row["paced"] for row in comparison.get("functions", [])[:_ROWS]):
        yield Line("")
        yield Line("* against the unchanged code of the same process, which cancels most noise", "dim")


def _too_small(row: Row) -> str:
    return "(does not gate)" if row["verdict"] == "worse" and not row["gates"] else ""


def _metric(row: Row) -> str:
    return str(METRICS.get(row["metric"], row["metric"]))


def _owner(row: Row) -> str:
    return str(row["name"]) if row["of"] in ("process", "function") else f"{row['of']} {row['name']}"
