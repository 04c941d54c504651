"""Memory, metrics and counters over time."""

from collections.abc import Iterable
from typing import Any

from profspec.analysis.scope import Scope
from profspec.output.html.room import Room
from profspec.output.layout.processes import Processes
from profspec.output.layout.series import Series, points

_MOST_POINTS = 600
_MOST_CHARTS = 60
_MOST_SERIES = 500

_Point = tuple[int, float, float, float, int]
"""The latest time, and of the values, the lowest, the highest, the sum and the count."""


class Curve:
    """Readings that are merged keep their extremes, so that no peak is lost."""

    def __init__(self, most: int = _MOST_POINTS) -> None:
        self._most, self._width = most, 1
        self.points: dict[int, _Point] = {}

    def add(self, point: _Point) -> None:
        self._put([point])
        while len(self.points) > self._most:
            before, self.points, self._width = self.points, {}, self._width * 2
            self._put(before.values())

    def _put(self, points: Iterable[_Point]) -> None:
        for new in points:
            if old := self.points.get(place := max(0, new[0]) // self._width):
                new = (
                    max(old[0], new[0]),
                    min(old[1], new[1]),
                    max(old[2], new[2]),
                    old[3] + new[3],
                    old[4] + new[4],
                )
            self.points[place] = new


def gather_curves(scope: Scope, processes: Processes) -> tuple[dict[Series, Curve], list[str]]:
    curves: dict[Series, Curve] = {}
    notes = []
    for series, time, value in points(scope, processes):
        if series not in curves and len(curves) == _MOST_SERIES:
            notes = [f"Only the first {_MOST_SERIES} series over time were read."]
        elif abs(value) < 1e200:  # Their sum must stay finite.
            (curves.get(series) or curves.setdefault(series, Curve())).add((time, value, value, value, 1))
    return curves, notes


def chart_data(curves: dict[Series, Curve], began: float, room: Room) -> dict[str, Any]:
    """A point is its time in nanoseconds from the capture's begin, and its mean, lowest and highest value."""
    earliest = min((point[0] for curve in curves.values() for point in curve.points.values()), default=0)
    start = int(min(began, earliest))
    several = len({series.process for series in curves}) > 1
    charts: dict[tuple[str, str], dict[str, Curve]] = {}
    zeros = []
    for (process, name, unit), curve in curves.items():
        of_memory = name.startswith("memory ") and unit == "bytes"
        title = ("Memory" if of_memory else name) + (f", pid {process.pid}" if several else "")
        if of_memory or any(point[1] or point[2] for point in curve.points.values()):
            charts.setdefault((title, unit), {})[name.removeprefix("memory ") if of_memory else name] = curve
        else:
            zeros.append(title)
    ranked = sorted(charts.items(), key=lambda chart: (len(chart[1]) == 1, " per " in chart[0][0]))
    return {
        "charts": [
            {"title": title, "unit": unit, "lines": [_line(*line, start, room) for line in lines.items()]}
            for (title, unit), lines in room.first(ranked, _MOST_CHARTS, "Charts")
        ],
        "zeros": room.first(zeros, _MOST_CHARTS, "Series that stayed at 0"),
    }


def _line(name: str, curve: Curve, start: int, room: Room) -> dict[str, Any]:
    fitted = Curve(room.limit(_MOST_POINTS))
    for point in curve.points.values():
        fitted.add(point)
    found = sorted(fitted.points.values())
    if any(count > 1 for *_, count in found):
        room.say("Charts merge neighbouring readings: the line is their mean, and the band their range.")
    return {
        "name": name,
        "points": [
            [time - start, round(total / count, 4), low, high] for time, low, high, total, count in found
        ],
    }
