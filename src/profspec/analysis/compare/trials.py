"""The unit of evidence: one execution of the program, with its child processes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from profspec.analysis.report import fill_sections
from profspec.analysis.scope import Scope, begin_field
from profspec.analysis.sections import counters, devices, health, memory, ops, processes, runs
from profspec.analysis.sections.health import is_cut
from profspec.bundle.pieces import join_pieces
from profspec.bundle.reader import BundleReader

_SECTIONS = (
    health.Health,
    processes.Processes,
    runs.Runs,
    ops.Ops,
    devices.Devices,
    counters.Counters,
    memory.Memory,
)


class Trial:
    def __init__(self, readers: Sequence[BundleReader]) -> None:
        self.scope = Scope(readers)
        self.label = readers[0].label + (f" and {len(readers) - 1} more" if len(readers) > 1 else "")
        self.report: dict[str, Any] = fill_sections(self.scope, _SECTIONS)
        self.counts: Counter[tuple[bool, str]] = Counter()
        """By whether it is a run, and by name."""
        for table in ("runs", "ops", "dispatches"):
            for row in self.report.get(table, ()):
                self.counts[table == "runs", row["name"]] += row["count"]
        self.runs: Counter[str] = Counter()
        """The finished runs that are nested in no other, by name."""
        self.detailed_runs: Counter[str] = Counter()
        for batch in self.scope.batches("run"):
            for name, parent, finished, discarded, detailed in batch.rows(
                "name", "parent", "finished", "discarded", "detailed"
            ):
                if finished and not discarded and not self.scope.runs[batch.stream].state(parent):
                    self.runs[name] += 1
                    self.detailed_runs[name] += detailed

    @property
    def keeps_only_slow_runs(self) -> bool:
        limits = (begin_field(stream, "profile", "runs", "slower_than") for stream in self.scope.streams)
        return any(str(limit or 0).split()[0] != "0" for limit in limits)

    @property
    def is_cut(self) -> bool:
        return is_cut(self.scope)

    def lacks(self, family: str) -> bool:
        return self.is_cut or any(entry["family"] == family for entry in self.report["health"]["dropped"])


def trials_of(base: Sequence[BundleReader], new: Sequence[BundleReader]) -> tuple[list[Trial], list[Trial]]:
    """Bundles of one process are one trial. But a process that is on both sides adds no noise of its own to the
    difference, so each of its bundles counts."""
    sides = [_by_process(base), _by_process(new)]
    shared = sides[0].keys() & sides[1].keys()
    trials: tuple[list[Trial], list[Trial]] = [], []
    for side, found in zip(sides, trials, strict=True):
        for process, readers in side.items():
            found += [Trial([reader]) for reader in readers] if process in shared else [Trial(readers)]
    return trials


def _by_process(readers: Sequence[BundleReader]) -> dict[object, list[BundleReader]]:
    groups: dict[object, list[BundleReader]] = {}
    seen: set[int] = set()
    for reader in join_pieces(readers):
        if not reader.streams:
            groups[reader] = [reader]
        elif (first := reader.streams[0]).id not in seen:
            seen.add(first.id)
            identity = [begin_field(first, key) for key in ("pid", "host", "command")]
            groups.setdefault(first.id if identity[0] is None else repr(identity), []).append(reader)
    return groups


def did_the_same_work(trials: Sequence[Trial]) -> bool:
    """Whether totals can be compared as they are: each trial has the same runs, and the detail of all."""
    return all(trial.runs == trials[0].runs == trial.detailed_runs for trial in trials)
