"""The functions and lines that ran the most. Waiting has its own table."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Report, Row, Table, label, place, time
from profspec.output.text import share

_SMALLEST_SHARE = 0.001


def blocks(report: Report) -> Iterator[Block]:
    running = sum(row["self_running_ms"] for row in report.get("functions", []))

    def hot(rows: list[Row]) -> list[Row]:
        return [row for row in rows if row["self_running_ms"] > running * _SMALLEST_SHARE]

    own_time = [
        Column("share", lambda row: share(row["self_running_ms"], running), style="cyan"),
        time("self", "self_running_ms"),
    ]
    functions = hot(report.get("functions", []))
    yield Table(
        "Hottest functions",
        [
            *own_time,
            time("total", "total_running_ms"),
            time("self CPU", "self_cpu_ms", spare=True),
            Column("threads", _threads),
            label("function"),
            Column("", place, left=True, style="dim", spare=True),
        ],
        functions,
        limit=8,
        note="time running, summed over threads",
    )
    columns = [*own_time, Column("line", place, left=True), label("in")]
    yield Table("Hottest lines", columns, hot(report.get("lines", [])), limit=5)


def _threads(row: Row) -> str:
    return f"{row['average_threads']:.1f}" if row["average_threads"] >= 1.05 else ""
