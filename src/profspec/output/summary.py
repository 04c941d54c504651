"""The few lines that `profspec run` prints when the program has ended."""

import os
import shlex
from collections.abc import Iterator
from typing import Any, TextIO

from profspec.analysis.report import fill_sections
from profspec.analysis.scope import Scope, begin_field
from profspec.analysis.sections import devices, functions, health, memory, ops, processes, runs
from profspec.bundle.reader import BundleReader
from profspec.output.terminal.health import overall, troubles
from profspec.output.terminal.memory import highlights as memory_highlights
from profspec.output.text import counted, duration, encodable, printable, share, size

_QUICK_BYTES = 8 << 20
"""A larger bundle gets health alone, so that the command ends soon after its program does."""
_TOP = 3
_FEWEST_SAMPLES = 10
"""A function or a wait that was seen less often may be there by chance."""


def print_summary(path: str | os.PathLike[str], file: TextIO) -> None:
    """Raises `BundleError` if the bundle cannot be read."""
    reader = BundleReader(path)
    sections: list[Any] = [health.Health, processes.Processes]
    if reader.size <= _QUICK_BYTES:
        sections += [functions.Functions, runs.Runs, ops.Ops, devices.Devices, memory.Memory]
    report = fill_sections(Scope([reader]), sections)
    state = "complete" if report["health"]["complete"] else "INCOMPLETE"
    details = [*troubles(report["health"]), *report["health"]["notes"], *_highlights(report, reader)]
    quoted = shlex.quote(reader.label)
    lines = [
        f"profspec: wrote {reader.label} ({', '.join([size(reader.size), state, *overall(report)])})",
        *(f"  {line}" for line in details),
        f"  see more with: profspec report {quoted}",
    ]
    if any(run["count"] > 1 for run in report.get("runs", [])):
        lines.append(f"  and why the slowest run was slow: profspec explain {quoted}")
    file.write(encodable("".join(f"{printable(line)}\n" for line in lines), getattr(file, "encoding", None)))


def _sampling_period_ms(reader: BundleReader) -> float:
    rates = [begin_field(stream, "profile", "sampling", "rate_hz") for stream in reader.streams]
    return max((1000 / rate for rate in rates if isinstance(rate, int) and rate > 0), default=0)


def _highlights(report: dict[str, Any], reader: BundleReader) -> Iterator[str]:
    least = _FEWEST_SAMPLES * _sampling_period_ms(reader)
    found = report.get("functions", [])
    running = sum(function["self_running_ms"] for function in found)
    for function in found[:_TOP]:
        if (time := function["self_running_ms"]) >= least and time > running / 100:
            yield f"{duration(time):>8}  {function['name']} ({share(time, running)} of running time)"
    # A server's own tasks wait for as long as it lives, so the program's waits come first.
    for wait in sorted(report.get("waits", []), key=lambda wait: wait["library"])[:1]:
        if wait["ms"] >= least and wait["ms"] > running:
            yield f"{duration(wait['ms']):>8}  {wait['name']} (waiting, at line {wait['line']})"
    for run in report.get("runs", [])[:_TOP]:
        if run["count"]:
            figures = f"{counted(run['count'], 'time')}, p95 {duration(run['p95_ms'])}"
            yield f"{duration(run['wall_ms']):>8}  run {run['name']} ({figures})"
    on_device = [*report.get("dispatches", []), *report.get("transfers", [])]
    for work in sorted(on_device, key=lambda row: -row["device_ms"])[:_TOP]:
        yield f"{duration(work['device_ms']):>8}  {work['name']} (on a device, {counted(work['count'], 'time')})"
    for op in report.get("ops", [])[:_TOP]:
        yield f"{duration(op['total_ms']):>8}  op {op['name']} ({counted(op['count'], 'time')})"
    yield from memory_highlights(report)
