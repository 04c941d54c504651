"""Parallel regions: how wide, how even, and how long their ends waited."""

from collections import defaultdict
from typing import Any

from profiling_spec.records import Region
from profspec.analysis.distribution import Distribution, milliseconds
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch


class _Name:
    def __init__(self) -> None:
        self.wall = Distribution()
        self.items = self.finished = self.widest = self.work = self.wait = self.longest = 0
        self.longest_if_even = 0.0

    def add(self, region: Region) -> None:
        self.wall.add(region.wall_ns)
        self.items += region.items
        self.finished += region.finished_items
        self.widest = max(self.widest, region.items)
        self.work += region.work_ns
        self.wait += region.wait_ns
        if region.finished_items:
            self.longest += region.longest_ns
            self.longest_if_even += region.work_ns / region.finished_items

    def row(self, name: str) -> dict[str, Any]:
        return {
            "name": name,
            "count": self.wall.count,
            "wall_ms": milliseconds(self.wall.total),
            **self.wall.summary(),
            "items": self.items,
            "finished_items": self.finished,
            "fan_out": round(self.items / self.wall.count, 3),
            "max_fan_out": self.widest,
            "work_ms": milliseconds(self.work),
            "wait_ms": milliseconds(self.wait),
            **({"imbalance": round(self.longest / self.longest_if_even, 3)} if self.longest_if_even else {}),
        }


class Regions:
    kinds = ("region",)

    def __init__(self, scope: Scope) -> None:
        self._captured = scope.captured("command_region_events")
        self._names: dict[str, _Name] = defaultdict(_Name)

    def add(self, batch: Batch) -> None:
        for region in batch.records():
            self._names[region.name].add(region)

    def result(self) -> dict[str, Any]:
        rows = [figures.row(name) for name, figures in self._names.items()]
        rows.sort(key=lambda row: (-row["wall_ms"], row["name"]))
        return {"regions": rows} if rows or self._captured else {}
