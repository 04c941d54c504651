"""The memory figures of ops and of runs, summed by name."""

from collections import Counter, defaultdict
from typing import Any

from profspec.bundle.reader import Batch

_SUMS = {
    "allocated_bytes": "allocated_bytes",
    "allocations": "allocations",
    "kept_bytes": "bytes_requested_in_use",
}
_PEAKS = ("peak_requested_bytes", "peak_in_use_bytes")
_PROCESS_FIGURES = ("requested", "in_use", "held", "resident")
_ARENA_FIGURES = ("requested", "in_use", "held")


class _Name:
    def __init__(self) -> None:
        self.figures: Counter[str] = Counter()
        self.process: Counter[str] = Counter()
        self.arenas: dict[str, Counter[str]] = defaultdict(Counter)


class SpanSums:
    def __init__(self) -> None:
        self._names: dict[str, _Name] = defaultdict(_Name)

    def add(self, batch: Batch) -> None:
        """Rows of `op_memory` or `run_memory`."""
        places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(batch["name"]):
            places[name].append(place)
        recursive = batch["recursive"]
        for name, rows in places.items():
            sums, outermost = self._names[name], [row for row in rows if not recursive[row]]
            sums.figures["count"] += len(rows)
            for key, column in _SUMS.items():
                sums.figures[key] += sum(map(batch[column].__getitem__, outermost))
            for key in _PEAKS:
                sums.figures[key] = max(sums.figures[key], max(map(batch[key].__getitem__, rows)))
            for figure in _PROCESS_FIGURES:
                before, after = batch[f"process_{figure}_before"], batch[f"process_{figure}_after"]
                if known := [row for row in outermost if before[row] is not None and after[row] is not None]:
                    sums.process[f"{figure}_delta_bytes"] += sum(after[row] - before[row] for row in known)

    def add_arena_changes(self, batch: Batch) -> None:
        for figure in _ARENA_FIGURES:
            for name, arena, change in batch.rows("name", "allocator", f"{figure}_bytes"):
                if change is not None:
                    self._names[name].arenas[arena][f"{figure}_delta_bytes"] += change

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for name, sums in self._names.items():
            if sums.figures["count"]:
                arenas = [{"name": arena, **changes} for arena, changes in sums.arenas.items()]
                process = {**sums.process, **({"allocators": arenas} if arenas else {})}
                rows.append({"name": name, **sums.figures, "process": process})
        return sorted(rows, key=lambda row: (-row["peak_requested_bytes"], row["name"]))
