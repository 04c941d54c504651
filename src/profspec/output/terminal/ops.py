"""Ops and traced calls."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Report, Row, Table, figure, label, remarks, time


def blocks(report: Report) -> Iterator[Block]:
    nodes = {
        (node["name"], model["runtime"]) for model in report.get("models", []) for node in model["nodes"]
    }
    ops = [op for op in report.get("ops", []) if (op["name"], op.get("category")) not in nodes]
    nested = any(op.get("self_ms", op["total_ms"]) != op["total_ms"] for op in ops)
    columns = [
        figure("count", "count"),
        time("total", "total_ms"),
        *([time("self", "self_ms")] if nested else []),
        time("p50", "p50_ms"),
        time("p95", "p95_ms"),
        time("max", "max_ms", spare=True),
        label("op"),
        remarks(_remark),
    ]
    yield Table("Ops", columns, ops)


def _remark(op: Row) -> str:
    return f"{op['category']}; percentiles are per resume" if op.get("resumes") else str(op["category"])
