"""Host memory: the peaks, likely leaks, who held what, and the allocators."""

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
)
from profspec.output.text import counted, share, size

_SMALLEST_SHARE = 0.005
_UNTOUCHED_SHARE = 0.25
_CHURN_FACTOR = 10
"""A line churns if it has freed this many times what it is known to have held."""
_FEWEST_FREES = 100


def blocks(report: Report) -> Iterator[Block]:
    memory = report.get("memory")
    if not memory:
        return
    yield from _overview(memory, report.get("run"))
    if len(report.get("processes", [])) > 1:
        yield Line("  each peak is that of one process; the other figures are summed over processes", "dim")
    columns = [
        _size("per run", "bytes_per_run"),
        _size("in all", "leaked_bytes"),
        figure("runs", "runs"),
        Column("line", place, left=True, style="yellow"),
        label("in"),
        label("run", "run"),
    ]
    yield Table("Likely leaks", columns, memory["leaks"], limit=5, note="memory that grows from run to run")
    yield from _sites(memory)
    yield _spans("Memory by run", "run", memory["runs"])
    yield _spans("Memory by op", "op", memory["ops"])
    yield _allocators(memory.get("allocators", []))


def highlights(report: Report) -> Iterator[str]:
    """For the summary that `profspec run` prints."""
    memory = report.get("memory", {})
    for site in memory.get("sites", [])[:1]:
        peak = size(memory["peak_requested_bytes"])
        yield f"{peak:>8}  requested at the peak, {size(site['peak_bytes'])} of it by {site['name']}"
    for leak in memory.get("leaks", [])[:1]:
        yield f"{size(leak['bytes_per_run']):>8}  likely leaks at {place(leak)} in each run {leak['run']}"


def _size(heading: str, key: str, spare: bool = False) -> Column:
    return figure(heading, key, size, spare)


def _overview(memory: Row, run: str | None) -> Iterator[Line]:
    def peaks(*names: str) -> str:
        found = {name: memory.get(f"peak_{name.replace(' ', '_')}_bytes") for name in names}
        floor = {"resident": "" if memory.get("peak_resident_is_exact") else "at least "}
        return ", ".join(
            f"{floor.get(name, '')}{size(n)} {name}" for name, n in found.items() if n is not None
        )

    yield Line("")
    yield Line("Memory", "bold")
    if own := peaks("requested", "in use"):
        yield Line(f"  peak of {'what was captured' if run is None else 'the largest run'}: {own}")
    if process := peaks("held", "resident"):
        table = memory.get("profiler_bytes", 0)
        large = table > memory.get("peak_resident_bytes", 0) / 50
        ours = f" (at least {size(table)} is profspec's)" if large else ""
        yield Line(f"  peak of the whole process: {process}{ours}")
    untouched = f"; {size(memory['untouched_bytes'])} was never touched" if _is_untouched(memory) else ""
    yield Line(
        f"  {size(memory['allocated_bytes'])} allocated in {counted(memory['allocations'], 'block')}; "
        f"{size(memory['leaked_bytes'])} was never freed{untouched}"
    )
    if memory["sample_bytes"]:
        yield Line(
            f"  blocks under {size(memory['sample_bytes'])} are sampled; `+-` bounds the error with 95% confidence",
            "dim",
        )
    for doubt in memory["uncertain"]:
        yield Line(f"  {doubt}", "yellow")


def _is_untouched(row: Row) -> bool:
    return bool(row["untouched_bytes"] > row["allocated_bytes"] * _UNTOUCHED_SHARE)


def _sites(memory: Row) -> Iterator[Table]:
    def largest(figure_name: str, sites: list[Row]) -> tuple[list[Column], list[Row]]:
        key = f"{figure_name}_bytes"
        total = sum(site[key] for site in memory["sites"])
        columns = [
            Column("share", lambda site: share(site[key], total), style="cyan"),
            _size("size", key),
            _size("+-", f"{figure_name}_error_bytes"),
        ]
        shown = [site for site in sites if site[key] > total * _SMALLEST_SHARE]
        return columns, sorted(shown, key=lambda site: -site[key])

    where = [Column("line", place, left=True), label("in"), remarks(_remarks)]
    columns, rows = largest("peak", memory["sites"])
    yield Table("Held at the peak", [*columns, *where], rows, limit=8, note="requested bytes")
    columns, rows = largest("leaked", memory["sites"])
    yield Table("Never freed", [*columns, *where], rows, limit=5, note="by the end of the session")
    columns, rows = largest("allocated", [site for site in memory["sites"] if _churns(site)])
    blocks = figure("blocks", "allocations")
    yield Table("Churn", [*columns, blocks, *where], rows, limit=5, note="allocated and freed again")


def _churns(site: Row) -> bool:
    held = max(site["peak_bytes"], site["leaked_bytes"])
    return bool(site["frees"] >= _FEWEST_FREES and site["allocated_bytes"] >= held * _CHURN_FACTOR)


def _remarks(site: Row) -> str:
    parts = [f"{size(site['untouched_bytes'])} never touched"] if _is_untouched(site) else []
    return ", ".join([*parts, *([f"via {site['inside']}"] if "inside" in site else [])])


def _spans(title: str, heading: str, rows: list[Row]) -> Table:
    def mean(name: str, key: str, spare: bool = False) -> Column:
        def cell(row: Row) -> str:
            value = row.get(key) or row["process"].get(key)
            return size(value / row["count"]) if value else ""

        return Column(name, cell, spare=spare)

    columns = [
        figure("count", "count"),
        _size("peak", "peak_requested_bytes"),
        mean("allocated", "allocated_bytes"),
        Column("blocks", lambda row: f"{row['allocations'] / row['count']:,.0f}", spare=True),
        mean("kept", "kept_bytes"),
        mean("process held", "held_delta_bytes", spare=True),
        mean("process resident", "resident_delta_bytes", spare=True),
        label(heading),
    ]
    note = "its own highest peak, then means; `process` is how far the whole process moved"
    return Table(title, columns, [row for row in rows if row["allocated_bytes"]], note=note)


def _allocators(rows: list[Row]) -> Table:
    columns = [
        _size("requested", "bytes_requested_in_use"),
        _size("padding", "padding_bytes"),
        _size("in use", "bytes_in_use"),
        _size("reserve", "reserve_bytes"),
        _size("held", "bytes_held"),
        _size("peak in use", "peak_in_use_bytes", spare=True),
        _size("peak held", "peak_held_bytes", spare=True),
        label("allocator"),
        remarks(lambda row: ", ".join(f"{key}={value}" for key, value in row.get("other", {}).items())),
    ]
    used = [row for row in rows if row["registered"] or row.get("peak_held_bytes") or row.get("allocations")]
    return Table(
        "Allocators", columns, used, note="at the end; reserve includes blocks that were not captured"
    )
