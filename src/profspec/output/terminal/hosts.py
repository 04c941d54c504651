"""The clocks of several hosts, and the ranks of a job."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Line, Report, Row, Table, figure, label, time
from profspec.output.text import counted, duration

_ALIGNMENTS = {
    "reference": "the reference",
    "measurement": "measured round trips",
    "wall_clock": "its wall clock, which is trusted: no offset was measured",
}


def blocks(report: Report) -> Iterator[Block]:
    columns = [
        Column("host", lambda row: ", ".join(row["hosts"]), left=True),
        Column("processes", lambda row: str(len(row["pids"]))),
        Column("wall clock", _lead),
        Column("error", lambda row: f"+-{duration(row['error_ms'])}" if "error_ms" in row else ""),
        Column("aligned by", lambda row: _ALIGNMENTS[row["aligned_by"]], left=True),
    ]
    yield Table("Clocks", columns, report.get("clocks", []), limit=4)
    if job := report.get("job"):
        yield from _job(job)


def _lead(row: Row) -> str:
    if "error_ms" not in row:
        return ""
    lead = row["wall_clock_ahead_ms"]
    return (
        "agrees"
        if abs(lead) <= row["error_ms"]
        else f"{duration(abs(lead))} {'ahead' if lead > 0 else 'behind'}"
    )


def _job(job: Row) -> Iterator[Block]:
    steps = job.get("steps", [])
    columns = [
        _whole("rank", "rank"),
        figure("attempt", "attempt"),
        time("waited", "wait_ms"),
        Column("straggler in", lambda row: counted(row["straggled"], "step") if row.get("straggled") else ""),
        time("late by", "late_ms"),
        _whole("pid", "pid"),
        label("host", "host"),
    ]
    worst_first = sorted(job["ranks"], key=lambda row: -row.get("late_ms", 0))
    yield Table("Ranks", columns, worst_first, note="waited: in collectives, for the other ranks")
    yield from (Line(f"  - {note}") for note in job["notes"])
    held_up = sorted((step for step in steps if "straggler" in step), key=lambda step: -step["late_ms"])
    if not held_up and any("wait_ms" in step for step in steps):
        yield Line("  - no step had a clear straggler")
    columns = [
        _whole("step", "step"),
        figure("attempt", "attempt"),
        time("wall", "wall_ms"),
        Column("straggler", lambda row: f"rank {row['straggler']}"),
        time("late by", "late_ms"),
        label("run"),
    ]
    note = f"in {len(held_up):,} of {counted(len(steps), 'step')}; the rank that the others waited for"
    yield Table("Stragglers", columns, held_up, note=note)


def _whole(heading: str, key: str) -> Column:
    return Column(heading, lambda row: str(row.get(key, "")))
