"""Devices, their kernels and transfers, and why they stood idle."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import (
    Block,
    Column,
    Line,
    Report,
    Row,
    Table,
    figure,
    label,
    place,
    remarks,
    time,
)
from profspec.output.text import counted, duration, share, size


def blocks(report: Report) -> Iterator[Block]:
    kernels, transfers = report.get("dispatches", []), report.get("transfers", [])
    whole = sum(row["device_ms"] for row in (*kernels, *transfers))
    part = Column("share", lambda row: share(row["device_ms"], whole))
    yield _devices(report.get("devices", []))
    note = "delay is from enqueue to start"
    yield Table("Kernels", _timing(part, label("kernel")), kernels, note=note)
    moved = [
        figure("moved", "bytes", size),
        figure("largest", "max_bytes", size, spare=True),
        figure("bandwidth", "bytes_per_second", lambda rate: f"{size(rate)}/s"),
        time("delay p50", "delay_p50_ms", spare=True),
    ]
    counts = [figure("count", "count"), time("total", "device_ms"), part]
    yield Table("Transfers and barriers", [*counts, *moved, label("command")], transfers)
    yield from _hints(kernels, transfers)
    yield Table("Command buffers", _timing(label("launch")), report.get("command_buffers", []))
    yield _idle(report.get("device_idle", []), several=len(report.get("devices", [])) > 1)


def _device(row: Row) -> str:
    return f"{row['api']}:{row['ordinal']}" if "ordinal" in row else row["api"]


def _devices(rows: list[Row]) -> Table:
    several = len({row.get("pid") for row in rows}) > 1
    columns = [
        time("busy", "busy_ms"),
        time("idle", "idle_ms"),
        figure("peak memory", "peak_bytes", size),
        time("clock error", "clock_error_ms", spare=True),
        Column("pid", lambda row: str(row.get("pid", "")) if several else ""),
        Column("device", _device, left=True),
        remarks(lambda row: row.get("name", "" if "ordinal" in row else "shared by several devices")),
    ]
    return Table("Devices", columns, rows)


def _timing(*last: Column) -> list[Column]:
    return [
        figure("count", "count"),
        time("total", "device_ms"),
        *last[:-1],
        time("p50", "p50_ms"),
        time("p95", "p95_ms", spare=True),
        time("delay p50", "delay_p50_ms"),
        time("delay p95", "delay_p95_ms", spare=True),
        last[-1],
    ]


def _hints(kernels: list[Row], transfers: list[Row]) -> Iterator[Line]:
    computing = sum(row["device_ms"] for row in kernels)
    for row in transfers:
        if row["name"].startswith("copy") and row["device_ms"] > computing > 0:
            yield Line(
                f"  {row['name']} took {row['device_ms'] / computing:.1f} times as long as all kernels",
                "yellow",
            )
            if repeated := row.get("most_repeated"):
                yield Line(
                    f"  the same {size(repeated['bytes'])} buffer was copied {counted(repeated['count'], 'time')}: "
                    "if unchanged, copy it once",
                    "yellow",
                )


def _idle(rows: list[Row], several: bool) -> Table:
    columns = [
        time("idle", "ms"),
        figure("gaps", "count"),
        time("longest", "max_ms", spare=True),
        Column("device", lambda row: _device(row) if several else "", left=True),
        Column("between", lambda row: f"{row['after']} > {row['before']}", left=True),
        Column("the host was in", _host, left=True),
        Column("", lambda row: row.get("host_lines", [{"name": ""}])[0]["name"], True, "dim", spare=True),
    ]
    return Table("Device idle gaps", columns, rows, limit=5)


def _host(row: Row) -> str:
    if lines := row.get("host_lines"):
        return f"{place(lines[0]) or lines[0]['name']} ({duration(lines[0]['ms'])})"
    ops = row.get("host_ops")
    return f"op {ops[0]['name']} ({duration(ops[0]['ms'])})" if ops else ""
