"""The source of each traced function, with hits and time for each line."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Line, Report, Row, Table, figure, place, time
from profspec.output.text import counted, duration, share

_MOST_FUNCTIONS = 20


def blocks(report: Report) -> Iterator[Block]:
    traced = report.get("traced_lines", [])
    yield from map(_listing, traced[:_MOST_FUNCTIONS])
    if len(traced) > _MOST_FUNCTIONS:
        yield Line(f"  --json has {counted(len(traced) - _MOST_FUNCTIONS, 'more traced function')}", "dim")


def _listing(function: Row) -> Table:
    total = sum(line["total_ms"] for line in function["lines"])
    columns = [
        figure("hits", "hits"),
        time("time", "total_ms"),
        Column(
            "per hit", lambda row: duration(row["total_ms"] / row["hits"]) if row["hits"] else "", spare=True
        ),
        Column("share", lambda row: share(row["total_ms"], total) if row["total_ms"] else "", style="cyan"),
        Column("line", lambda row: str(row["line"]), style="dim"),
        Column("source", lambda row: row.get("source", "").expandtabs(4), left=True),
    ]
    return Table(f"Lines of {function['name']}", columns, function["lines"], limit=None, note=place(function))
