"""How far each counter moved: by op, by run name, and over the intervals of the whole process."""

from collections import defaultdict
from itertools import compress
from typing import Any

from profspec.analysis.distribution import grouped, milliseconds
from profspec.analysis.scope import Scope
from profspec.bundle.reader import LOST, Batch, Stream

_Key = tuple[Stream, int, str, str]
"""A stream, a set's id in it, a counter, and the name of an op or a run."""


class _Sum:
    def __init__(self) -> None:
        self.value = self.count = self.wall = 0
        self.largest: int | None = None
        self.in_parts = False
        """Some op or run has several records, so the largest record is not the largest op or run."""

    def add(self, value: int, count: int, largest: int | None, wall: int = 0) -> None:
        self.value += value
        self.count += count
        self.wall += wall
        if largest is not None and (self.largest is None or largest > self.largest):
            self.largest = largest


class Counters:
    kinds = ("counter_set", "counter", "counter_sample", "counter_range")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._set_names: dict[tuple[Stream, int], str] = {}
        self._units: dict[tuple[Stream, int, str], str] = {}
        self._ops: dict[_Key, _Sum] = defaultdict(_Sum)
        self._runs: dict[_Key, _Sum] = defaultdict(_Sum)
        self._intervals: dict[_Key, _Sum] = defaultdict(_Sum)

    def add(self, batch: Batch) -> None:
        stream = batch.stream
        if batch.kind == "counter_set":
            self._set_names.update(((stream, id), name) for id, name in batch.rows("id", "name"))
        elif batch.kind == "counter":
            self._units.update(
                ((stream, id, name), unit) for id, name, unit in batch.rows("set", "name", "unit")
            )
        elif batch.kind == "counter_sample":
            keys, recursive = list(batch.rows("set", "counter", "op_name")), batch["recursive"]
            for (id, counter, op), values in grouped(keys, batch["value"]).items():
                self._ops[stream, id, counter, op].add(sum(values), len(values), max(values))
            for (id, counter, op), values in grouped(
                compress(keys, recursive), compress(batch["value"], recursive)
            ).items():
                self._ops[stream, id, counter, op].value -= sum(values)
            for id, counter, op in compress(keys, batch["continued"]):
                self._ops[stream, id, counter, op].count -= 1
                self._ops[stream, id, counter, op].in_parts = True
        else:
            columns = ("set", "counter", "value", "wall_ns", "run", "continued")
            for id, counter, value, wall, run, continued in batch.rows(*columns):
                if not run:
                    self._intervals[stream, id, counter, ""].add(value, 1, value, wall)
                    continue
                index = self._scope.runs[stream]
                # A run's value includes the runs nested in it, but not its visits, which add to each run around them.
                for home, owner in index.enclosing(run) if run < 0 else [(index, run)]:
                    state = home.state(owner)
                    if state and state.finished and not state.discarded and self._scope.covers(home, owner):
                        total, is_part = self._runs[stream, id, counter, state.name], continued or run < 0
                        total.add(value, not is_part, value)
                        total.in_parts |= bool(is_part and value)

    def result(self) -> dict[str, Any]:
        report = {}
        if self._ops or self._scope.captured("counter_samples"):
            report["counters"] = self._rows(self._ops, "op")
        if self._runs or self._intervals or self._scope.captured("counter_ranges"):
            report["run_counters"] = self._rows(self._runs, "run")
            if self._scope.run is None:
                report["interval_counters"] = self._rows(self._intervals, None)
        return report

    def _rows(self, sums: dict[_Key, _Sum], owner: str | None) -> list[dict[str, Any]]:
        merged: dict[tuple[str, str, str, str], _Sum] = defaultdict(_Sum)
        for (stream, id, counter, name), part in sums.items():
            set_name, unit = (
                self._set_names.get((stream, id), LOST),
                self._units.get((stream, id, counter), LOST),
            )
            merged[set_name, counter, unit, name].add(part.value, part.count, part.largest, part.wall)
            merged[set_name, counter, unit, name].in_parts |= part.in_parts
        rows = []
        for (set_name, counter, unit, name), total in merged.items():
            scale = milliseconds if unit == "ns" else int
            row: dict[str, Any] = {"set": set_name, "counter": counter}
            row |= {owner: name} if owner else {"wall_ms": milliseconds(total.wall)}
            row |= {"value": scale(total.value), "unit": "ms" if unit == "ns" else unit}
            row["count"] = total.count
            rows.append(row if total.in_parts else row | {"max": scale(total.largest or 0)})
        # As the profile lists them.
        described = ((self._set_names.get((stream, id)), name) for stream, id, name in self._units)
        places = {key: place for place, key in enumerate(dict.fromkeys(described))}
        return sorted(rows, key=lambda row: (places.get((row["set"], row["counter"]), -1), -row["value"]))
