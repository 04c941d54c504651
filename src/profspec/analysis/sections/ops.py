"""Ops and traced calls, by name."""

from collections import defaultdict
from typing import Any

from profspec.analysis.distribution import Distribution, grouped, milliseconds
from profspec.analysis.scope import Scope
from profspec.bundle import words
from profspec.bundle.reader import Batch, Stream

_CALL = "call"
_MOST_OPEN_PARENTS = 500_000


class _Figures:
    __slots__ = ("children", "nested_in_itself", "resumes", "wall")

    def __init__(self) -> None:
        self.wall = Distribution()
        self.children = self.nested_in_itself = self.resumes = 0


class _Inside:
    """What has ended inside an op that is still open."""

    __slots__ = ("by_lane", "by_name")

    def __init__(self) -> None:
        self.by_lane: dict[int, int] = {}
        """Its children's time, by task or thread. Only those on its own take from its self time."""
        self.by_name: dict[_Figures, int] = {}
        """Its descendants' time, each name's outermost only."""


class Ops:
    kinds = ("op", "call")

    def __init__(self, scope: Scope) -> None:
        self._captured = scope.captured("host_execution_events")
        self._figures: dict[tuple[str, str], _Figures] = defaultdict(_Figures)
        self._of_functions: dict[Stream, dict[int, _Figures]] = defaultdict(dict)
        self._open: dict[Stream, dict[int, _Inside]] = defaultdict(dict)
        self._nesting_known = True
        self._without_ids: set[_Figures] = set()

    def add(self, batch: Batch) -> None:
        if batch.kind == "call":
            self._add_calls(batch)
        else:
            self._add_ops(batch)

    def result(self) -> dict[str, Any]:
        rows = []
        for (name, category), figures in self._figures.items():
            wall = figures.wall
            row: dict[str, Any] = {"name": name, "category": category, "count": wall.count - figures.resumes}
            row["total_ms"] = milliseconds(wall.total - figures.nested_in_itself)
            if category == _CALL or (self._nesting_known and figures not in self._without_ids):
                row["self_ms"] = milliseconds(max(0, wall.total - figures.children))
            if figures.resumes:
                row["resumes"] = figures.resumes
            rows.append(row | wall.summary())
        rows.sort(key=lambda row: (-row["total_ms"], row["name"]))
        return {"ops": rows} if rows or self._captured else {}

    def _add_calls(self, batch: Batch) -> None:
        functions, walls, children = map(batch.words, ("function", "wall_ns", "children_ns"))
        figures = self._of_functions[batch.stream]
        for function, values in words.group(functions, walls).items():
            if function not in figures:
                figures[function] = self._figures[batch.stream.function(function).name, _CALL]
            figures[function].wall.extend(values)
        for function, values in words.group(functions, children, where=children).items():
            figures[function].children += words.total(values)
        for function, values in words.group(functions, walls, where=batch.words("recursive")).items():
            figures[function].nested_in_itself += words.total(values)
        for function, values in words.group(functions, walls, where=batch.words("resumed")).items():
            figures[function].resumes += len(values)

    def _add_ops(self, batch: Batch) -> None:
        names, categories = batch["name"], batch["category"]
        if categories.count(categories[0]) == len(batch):
            by_name = {name: self._figures[name, categories[0]] for name in set(names)}
            owners = list(map(by_name.__getitem__, names))
        else:
            owners = list(map(self._figures.__getitem__, batch.rows("name", "category")))
        for figures, values in grouped(owners, batch["wall_ns"]).items():
            figures.wall.extend(values)
        if 0 in batch["id"]:
            self._without_ids.update(
                figures for figures, id in zip(owners, batch["id"], strict=True) if not id
            )
        if self._nesting_known and (self._open[batch.stream] or any(batch["parent"])):
            self._nest(batch, owners)

    def _nest(self, batch: Batch, owners: list[_Figures]) -> None:
        """An op is written when it ends, so its children have come before it."""
        still_open = self._open[batch.stream]
        columns = (batch[column] for column in ("id", "parent", "wall_ns", "thread", "task"))
        for figures, id, parent, wall, thread, task in zip(owners, *columns, strict=True):
            lane = task or -thread
            inside = still_open.pop(id, None)
            if inside:
                figures.children += inside.by_lane.get(lane, 0)
                figures.nested_in_itself += inside.by_name.pop(figures, 0)
            if parent:
                outer = still_open.get(parent)
                if outer is None:
                    outer = still_open[parent] = _Inside()
                by_lane, by_name = outer.by_lane, outer.by_name
                by_lane[lane] = by_lane.get(lane, 0) + wall
                by_name[figures] = by_name.get(figures, 0) + wall
                if inside:
                    for other, time in inside.by_name.items():
                        by_name[other] = by_name.get(other, 0) + time
        # Children that outlive their parents would pile up for ever.
        if len(still_open) > _MOST_OPEN_PARENTS:
            self._nesting_known = False
            self._open.clear()
