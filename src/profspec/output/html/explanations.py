"""Explains the picked runs in bounded memory. An explanation holds every record of its run's time."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

from profspec.analysis.explain import explain_runs
from profspec.analysis.scope import Scope
from profspec.bundle.reader import BundleReader
from profspec.output.explanation import Explanation
from profspec.output.html.blocks import block_data
from profspec.output.html.picks import Pick
from profspec.output.html.room import Room
from profspec.output.terminal.blocks import Line
from profspec.output.terminal.explanation import blocks
from profspec.output.text import duration

MOST_RECORDS_HELD = 1_000_000
_TIME_COLUMNS = {"sample": "time", "queue_event": "time", "call": "end", "op": "start", "dispatch": "start"}


def explain_picks(readers: Sequence[BundleReader], picks: Sequence[Pick]) -> list[Explanation | None]:
    """None for a run that has too many records by itself."""
    groups: list[list[int]] = [[]]
    held = 0
    for place, count in enumerate(_records_during(Scope(readers), picks) if picks else ()):
        if count <= MOST_RECORDS_HELD:
            if (held := held + count) > MOST_RECORDS_HELD:
                groups.append([])
                held = count
            groups[-1].append(place)
    found: dict[int, Explanation] = {}
    for group in groups:
        runs = [(picks[place].stream.id, picks[place].run.id) for place in group]
        found.update(zip(group, explain_runs(readers, runs), strict=True))
    return list(map(found.get, range(len(picks))))


def _records_during(scope: Scope, picks: Sequence[Pick]) -> list[int]:
    counts = [0] * len(picks)
    for batch in scope.batches(*_TIME_COLUMNS):
        times = sorted(batch[_TIME_COLUMNS[batch.kind]])
        for place, (stream, run, _) in enumerate(picks):
            if stream is batch.stream or scope.runs[batch.stream].has_visits:
                counts[place] += bisect_right(times, run.start + run.wall_ns) - bisect_left(times, run.start)
    return counts


def explanation_data(pick: Pick, explanation: Explanation | None, room: Room) -> dict[str, Any]:
    wall_ms = max(0, pick.run.wall_ns) / 1e6
    run = {"role": pick.role, "detailed": pick.run.detailed, "wall_ms": wall_ms}
    if explanation is None:
        why = f"A run with over {MOST_RECORDS_HELD:,} records in its time is explained only by `profspec explain`."
        room.say(why)
        lines = [Line(f"{pick.run.name}: {duration(wall_ms)}.", "bold"), Line(why)]
        return run | {"blocks": block_data(lines, room)}
    without_health: Explanation = explanation | {
        "health": {"dropped": [], "problems": []}
    }  # It tops the page.
    return run | {
        "breakdown": explanation["breakdown"],
        "typical": explanation.get("typical", {}).get("breakdown"),
        "blocks": block_data(blocks(without_health, None), room),
    }
