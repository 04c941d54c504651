"""The page of `profspec report --html`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from profspec.analysis.report import SECTIONS, fill_sections
from profspec.analysis.scope import Scope
from profspec.bundle.reader import BundleReader
from profspec.output.explanation import PARTS
from profspec.output.html.blocks import block_data
from profspec.output.html.charts import chart_data, gather_curves
from profspec.output.html.document import document
from profspec.output.html.explanations import explain_picks, explanation_data
from profspec.output.html.flames import flame_data, weigh
from profspec.output.html.picks import BINS_PER_DECADE, MOST_PICKS, Pick, pick_runs
from profspec.output.html.room import Room
from profspec.output.html.source import source_data
from profspec.output.html.timelines import timeline_data
from profspec.output.html.windows import Windows
from profspec.output.terminal import health, render, traced_lines
from profspec.output.terminal.blocks import Row

_MOST_NAMES = 200
_MOST_FRAMES, _MOST_FRAMES_OF_A_RUN = 10_000, 1_000
_DRAWN_OTHERWISE = (health.blocks, traced_lines.blocks)
_OF_A_NAME = ("name", "count", "wall_ms", "p50_ms", "p95_ms", "p99_ms", "max_ms", "unfinished", "discarded")


def report_page(readers: Sequence[BundleReader], run: str | None = None) -> bytes:
    scope = Scope(readers, run)
    report = fill_sections(scope, SECTIONS)
    names = report.get("runs", [])
    picks, histograms = pick_runs(scope, [row["name"] for row in names[:_MOST_NAMES]])
    explanations = explain_picks(readers, picks)
    windows = Windows(scope, picks)
    whole, of_picks, flame_notes = weigh(scope, picks, windows.counts)
    curves, chart_notes = gather_curves(scope, windows.processes)
    sections = [section for section in render.SECTIONS if section not in _DRAWN_OTHERWISE]

    def fill(room: Room) -> dict[str, Any]:
        shown = picks[: room.limit(MOST_PICKS)]
        if len(shown) < (count := sum(row["count"] + row["unfinished"] for row in names)):
            room.say(
                f"{len(shown):,} of {count:,} runs are shown in full: of each name, the slowest and a typical one. "
                "All are in the figures. `--run NAME` gives a name a page of its own."
            )
        for note in (*flame_notes, *chart_notes, *windows.processes.notes()):
            room.say(note)
        return {
            "kind": "report",
            "title": _title(readers),
            "health": block_data(health.blocks(report), room),
            "bins_per_decade": BINS_PER_DECADE,
            "states": PARTS,
            "names": [
                _name(row, histograms, shown) for row in room.first(names, _MOST_NAMES, "Names of runs")
            ],
            "runs": [
                explanation_data(pick, explanation, room)
                | {"timeline": timeline_data(scope, windows, window, room)}
                | {"flames": flame_data(weighed, _MOST_FRAMES_OF_A_RUN, room)}
                for pick, explanation, window, weighed in zip(
                    shown, explanations, windows.of_picks, of_picks, strict=False
                )
            ],
            "flames": flame_data(whole, _MOST_FRAMES, room),
            "timeline": timeline_data(scope, windows, windows.whole, room),
            **chart_data(curves, windows.began, room),
            "source": source_data(report, room),
            "tables": block_data((block for section in sections for block in section(report)), room),
        }

    return document(fill)


def _title(readers: Sequence[BundleReader]) -> str:
    first = readers[0].path.name if readers[0].path else "Report"
    return first + (f" and {len(readers) - 1:,} more" if len(readers) > 1 else "")


def _name(row: Row, histograms: dict[str, Counter[int]], picks: Sequence[Pick]) -> dict[str, Any]:
    return {
        **{key: row[key] for key in _OF_A_NAME if key in row},
        "histogram": sorted(histograms[row["name"]].items()),
        "runs": [place for place, pick in enumerate(picks) if pick.run.name == row["name"]],
    }
