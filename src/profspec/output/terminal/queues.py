"""Each queue's balance and waits."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Report, Table, figure, label, remarks, time


def blocks(report: Report) -> Iterator[Block]:
    columns = [
        figure("enqueued", "enqueued"),
        figure("stopped", "stopped"),
        figure("abandoned", "abandoned"),
        figure("pending", "pending"),
        time("wait p50", "wait_p50_ms", spare=True),
        time("wait p95", "wait_p95_ms"),
        time("wait max", "wait_max_ms", spare=True),
        time("work", "work_ms"),
        label("queue"),
        remarks(lambda row: row["kind"]),
    ]
    yield Table("Queues", columns, [row for row in report.get("queues", []) if row["enqueued"]])
