"""Lays a window's spans out in tracks and levels."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from profspec.analysis.scope import Scope
from profspec.output.html.room import Room
from profspec.output.html.windows import Window, Windows
from profspec.output.layout.lanes import Lane, edges
from profspec.output.layout.spans import Row, Span
from profspec.output.text import counted, duration

_MOST_TRACKS = 100
_MOST_LEVELS, _MOST_LEVELS_OF_OTHERS = 30, 4
_UNDER_A_THREAD = ("", "tasks", "samples", "awaiting")


class _Placed(NamedTuple):
    span: Span
    depth: int


def timeline_data(scope: Scope, windows: Windows, window: Window, room: Room) -> dict[str, Any] | None:
    """A bar is its start and length in nanoseconds, its level, the places in `texts` of its name, its category and
    its run's name, and whether it is the window's own work."""
    own, floor = window.own.first(room.limit(window.own.most))
    others, others_floor = window.others.first(room.limit(window.others.most))
    if not own:
        return None
    notes = [
        f"Of {whose}, the {len(spans):,} longest spans are drawn. "
        f"Those left out last {duration(longest / 1e6)} or less."
        for whose, spans, longest in (
            ("the capture" if window.place is None else "the run's own work", own, floor),
            ("other work", others, others_floor),
        )
        if longest >= 0
    ]
    start = int(min(windows.began, *(span.start for span in own)) if window.place is None else window.start)
    end = max(span.end for span in own) if window.place is None else int(window.end)
    by_row: dict[int, dict[Lane, list[_Placed]]] = defaultdict(lambda: defaultdict(list))
    depths: Counter[Lane] = Counter()
    marked = [span._replace(flow=is_own) for is_own, spans in enumerate((others, own)) for span in spans]
    for opens, span, lane in edges(marked):
        if opens:
            by_row[lane.row][lane].append(_Placed(span, depths[lane]))
        depths[lane] += 1 if opens else -1

    texts: dict[str, int] = {}

    def bar(span: Span, level: int) -> list[int]:
        run = scope.runs[scope.streams[span.stream]].state((span.details or {}).get("run", 0))
        words = (span.name, span.category, run.name if run else "")
        places = (texts.setdefault(word, len(texts)) for word in words)
        return [span.start - start, span.end - span.start, level, *places, span.flow]

    several = len({windows.rows[row].process for row in by_row}) > 1
    tracks: list[dict[str, Any]] = []
    previous = None
    for row in _in_order(windows, own, others)[: room.limit(_MOST_TRACKS)]:
        bars, levels = [], 0
        for placed in sorted(by_row[row].values(), key=lambda placed: not any(p.span.flow for p in placed)):
            shown = [
                (span, levels + depth)
                for span, depth in placed
                if levels + depth < (_MOST_LEVELS if span.flow else max(_MOST_LEVELS_OF_OTHERS, depth + 1))
            ]
            bars += [bar(span, level) for span, level in shown]
            levels = max([levels, *(level + 1 for _, level in shown)])
        first = _group(windows.rows[row]) != previous
        previous = _group(windows.rows[row])
        title, name = _titles(windows, windows.rows[row], several)
        tracks.append({"title": title, "name": name, "first": first, "levels": levels, "bars": sorted(bars)})
    if hidden := len(marked) - sum(len(track["bars"]) for track in tracks):
        notes.append(f"{counted(hidden, 'span')} in further tracks or levels had no room.")
    if notes:
        room.say("Timelines keep their longest spans. Each says what it left out; `profspec export` has all.")
    return {"length": max(1, end - start), "tracks": tracks, "texts": list(texts), "notes": notes}


def _titles(windows: Windows, row: Row, with_pid: bool) -> tuple[str, str]:
    process, thread, name = row
    pid = f"{process.pid}: " if with_pid else ""
    if thread or name in _UNDER_A_THREAD:
        return pid + windows.processes.thread_name(process, thread), name or "work"
    return pid + name, ""


def _group(row: Row) -> tuple[object, ...]:
    """A thread's tracks belong together. Its name would not do, since a pool's threads may share one."""
    return (row.process, row.thread) if row.thread or row.name in _UNDER_A_THREAD else (row.process, row.name)


def _in_order(windows: Windows, own: list[Span], others: list[Span]) -> list[int]:
    """Threads, queues and devices with work of the window's own come first, as it began; then the busiest."""

    def group(row: int) -> tuple[object, ...]:
        return _group(windows.rows[row])

    firsts: dict[tuple[object, ...], int] = {}
    for span in sorted(own, key=lambda span: (not span.category.endswith("run"), span.start)):
        firsts.setdefault(group(span.row), len(firsts))
    for span in sorted(others, key=lambda span: span.start - span.end):
        firsts.setdefault(group(span.row), len(firsts))
    rows = sorted({span.row for span in (*own, *others)})
    ranks = {name: rank for rank, name in enumerate(_UNDER_A_THREAD)}
    return sorted(rows, key=lambda row: (firsts[group(row)], ranks.get(windows.rows[row].name, 0)))
