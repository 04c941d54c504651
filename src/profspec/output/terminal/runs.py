"""The runs by name, and the slowest of them."""

import json
from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Report, Row, Table, figure, label, remarks, time
from profspec.output.text import duration

_THREADS = figure("threads", "average_threads", "{:.2f}".format)


def blocks(report: Report) -> Iterator[Block]:
    runs = report.get("runs", [])
    columns = [
        figure("count", "count"),
        time("total", "wall_ms", spare=True),
        _mean("wall", "wall_ms"),
        time("p50", "p50_ms", spare=True),
        time("p95", "p95_ms"),
        time("max", "max_ms", spare=True),
        _mean("CPU", "cpu_ms"),
        _THREADS,
        _mean("queued", "queue_wait_ms"),
        _mean("join wait", "parallel_wait_ms"),
        label("run"),
        remarks(_uncounted),
    ]
    yield Table("Runs", columns, runs, note="wall, CPU (core time) and waits are means per run")
    each = [{"name": row["name"], **run} for row in runs if row["count"] > 1 for run in row["slowest"]]
    columns = [
        time("wall", "wall_ms"),
        time("CPU", "cpu_ms"),
        _THREADS,
        time("queued", "queue_wait_ms"),
        time("join wait", "parallel_wait_ms"),
        Column("began at", _start, spare=True),
        label("run"),
        Column("", _attributes, left=True, style="dim", spare=True),
    ]
    slowest = sorted(each, key=lambda run: -run["wall_ms"])[:3]
    yield Table("Slowest runs", columns, slowest, note="`profspec explain` tells why")


def _mean(heading: str, key: str) -> Column:
    return Column(heading, lambda row: duration(row[key] / row["count"]) if row.get(key) else "")


def _start(run: Row) -> str:
    return duration(run["start_ms"]) if "start_ms" in run else ""


def _uncounted(row: Row) -> str:
    parts = [f"{row[key]:,} {key}" for key in ("discarded", "unfinished") if row[key]]
    return f"(and {', '.join(parts)})" if parts else ""


def _attributes(run: Row) -> str:
    return json.dumps(run["attributes"], ensure_ascii=False) if run.get("attributes") else ""
