"""Builds the report that `profspec report --json` prints, in one pass over the records."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from profspec.analysis.scope import Scope
from profspec.analysis.sections import (
    clocks,
    counters,
    devices,
    functions,
    health,
    memory,
    metrics,
    models,
    ops,
    processes,
    queues,
    ranks,
    regions,
    runs,
    traced_lines,
)
from profspec.bundle.reader import Batch, BundleReader


class Section(Protocol):
    @property
    def kinds(self) -> tuple[str, ...]:
        """The tables that it wants."""

    def add(self, batch: Batch) -> None:
        """Take rows of one of those tables, already limited to the runs that were asked for."""

    def result(self) -> dict[str, Any]:
        """Its top-level keys of the report; none if its data was not captured."""


SECTIONS: tuple[Callable[[Scope], Section], ...] = (
    health.Health,
    processes.Processes,
    clocks.Alignment,
    ranks.Ranks,
    functions.Functions,
    runs.Runs,
    ops.Ops,
    models.Models,
    queues.Queues,
    regions.Regions,
    devices.Devices,
    memory.Memory,
    counters.Counters,
    metrics.Metrics,
    traced_lines.TracedLines,
)


def build_report(readers: Sequence[BundleReader], run: str | None = None) -> dict[str, Any]:
    return fill_sections(Scope(readers, run), SECTIONS)


def fill_sections(scope: Scope, sections: Sequence[Callable[[Scope], Section]]) -> dict[str, Any]:
    """The part of a report that these sections give. Only the tables that they want are read."""
    built = [section(scope) for section in sections]
    by_kind: dict[str, list[Section]] = {}
    for section in built:
        for kind in section.kinds:
            by_kind.setdefault(kind, []).append(section)
    for batch in scope.batches(*by_kind):
        for section in by_kind[batch.kind]:
            section.add(batch)
    report: dict[str, Any] = {}
    for section in built:
        report.update(section.result())
    return report
