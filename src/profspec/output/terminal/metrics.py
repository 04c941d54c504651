"""The range of each metric."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Report, Table, label
from profspec.output.text import quantity


def blocks(report: Report) -> Iterator[Block]:
    metrics = [row for row in report.get("metrics", []) if any(map(row.get, ("min", "max", "change")))]
    columns = [*map(_figure, ("min", "mean", "max", "change")), label("metric")]
    columns += [label(key, key) for key in ("device", "pid") if len({row.get(key) for row in metrics}) > 1]
    yield Table("Metrics", columns, metrics, limit=20)


def _figure(key: str) -> Column:
    return Column(key, lambda row: quantity(row[key], row.get("unit", "")) if key in row else "")
