"""What was profiled, and how far the figures can be trusted."""

import shlex
from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Line, Report, Row, Table, label, time
from profspec.output.text import counted, duration, share

_LONGEST_COMMAND = 100
_FEW_SAMPLES = 100


def overall(report: Report) -> Iterator[str]:
    if "wall_ms" in report:
        yield f"{duration(report['wall_ms'])} wall"
    if "cpu_ms" in report:
        yield f"{duration(report['cpu_ms'])} CPU"
    if len(report["processes"]) > 1:
        yield counted(
            len({(row.get("host"), row.get("pid")) for row in report["processes"]}), "process", "processes"
        )


def troubles(health: Row) -> Iterator[str]:
    for entry in health["dropped"]:
        yield f"dropped {entry['count']:,} of {entry['family']}: {entry['cause']}"
    yield from health["problems"]


def blocks(report: Report) -> Iterator[Block]:
    health = report["health"]
    verdict, style = ("complete", "bold green") if health["complete"] else ("INCOMPLETE", "bold red")
    yield Line(f"Health: {verdict}{_samples(health)}", style)
    yield from (Line(f"  ! {trouble}", "yellow") for trouble in troubles(health))
    yield from (Line(f"  - {note}") for note in health["notes"])
    if 0 < health["samples_taken"] < _FEW_SAMPLES:
        yield Line("  - so few samples give only rough shares; profile for longer, or raise sampling.rate_hz")
    processes = report["processes"]
    subject = (
        f"Runs named {report['run']}" if "run" in report else _command(processes[0]) if processes else ""
    )
    if heading := ": ".join(filter(None, (subject, ", ".join(overall(report))))):
        yield Line(heading)
    if (overhead := report.get("overhead", {})).get("cpu_ms"):
        portion = f", {overhead['share_of_cpu']:.1%} of all CPU time" if "share_of_cpu" in overhead else ""
        yield Line(
            f"Profiler overhead: {duration(overhead['cpu_ms'])} CPU on its own threads{portion}", "dim"
        )
    if len(processes) > 1 and "run" not in report:
        columns = [
            Column("pid", lambda row: str(row.get("pid", ""))),
            time("wall", "wall_ms"),
            time("CPU", "cpu_ms"),
        ]
        if len({row.get("host") for row in processes}) > 1:
            columns.append(label("host", "host"))
        columns.append(Column("rank", lambda row: str(row.get("rank", ""))))
        busiest = sorted(processes, key=lambda row: -row.get("cpu_ms", 0))
        yield Table("Processes", [*columns, Column("command", _command, left=True)], busiest, limit=4)


def _samples(health: Row) -> str:
    taken, missed, torn = health["samples_taken"], health["samples_missed"], health["samples_torn"]
    parts = [counted(taken, "sample")] if taken or missed else []
    if missed:
        parts.append(f"{missed:,} missed ({share(missed, taken + missed)})")
    if torn:
        parts.append(f"{torn:,} torn")
    return f"; {', '.join(parts)}" if parts else ""


def _command(process: Row) -> str:
    command = shlex.join(map(str, process.get("command", [])))
    return command if len(command) <= _LONGEST_COMMAND else f"{command[:_LONGEST_COMMAND]}..."
