"""Parallel regions."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Report, Table, figure, label, time


def blocks(report: Report) -> Iterator[Block]:
    columns = [
        figure("count", "count"),
        time("wall", "wall_ms"),
        time("work", "work_ms"),
        time("wait at end", "wait_ms"),
        figure("fan-out", "fan_out"),
        figure("imbalance", "imbalance", "{:.2f}x".format),
        label("region"),
    ]
    yield Table(
        "Regions", columns, report.get("regions", []), note="imbalance: the longest item over the mean one"
    )
