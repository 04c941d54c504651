"""Which records a report covers: the streams of some bundles, and all their runs or those of one name."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from profiling_spec.errors import ProfspecError
from profspec.analysis.lineage import outermost
from profspec.analysis.run_index import RunIndex
from profspec.bundle.pieces import join_pieces
from profspec.bundle.progress import tracked
from profspec.bundle.reader import Batch, BundleReader, Stream

_RUN_COLUMNS = {"run": "id", "late_work": "owner", "visit_work": "owner"}
"""Where a table's run is not in a column named `run`."""


class UnknownRunError(ProfspecError):
    """No run has the name that was asked for."""


def nearest_names(wanted: str, names: Iterable[str], count: int = 5) -> list[str]:
    return difflib.get_close_matches(wanted, sorted(set(names)), n=count, cutoff=0)


def begin_field(stream: Stream, *path: str) -> Any:
    """A field of the begin chunk, or None. The chunk may be lost, or come from an importer that knew little."""
    value: Any = stream.begin
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Scope:
    def __init__(self, readers: Sequence[BundleReader], run: str | None = None) -> None:
        self.readers = readers = join_pieces(readers)
        self.run = run
        unique: dict[int, Stream] = {}
        for reader in readers:
            for stream in reader.streams:
                unique.setdefault(stream.id, stream)
        self.streams = list(unique.values())
        """A session that is in two of the bundles, as when one is named twice, is here once."""
        self._included = set(self.streams)
        self.runs: dict[Stream, RunIndex] = defaultdict(RunIndex)
        for batch in self._all_batches(RunIndex.kinds):
            self.runs[batch.stream].add(batch)
        by_stream = {f"{stream.id:x}": index for stream, index in self.runs.items()}
        for index in by_stream.values():
            index.link(by_stream)
        for index in by_stream.values():
            index.pass_on_late_work()
        if run is not None:
            self._check_known(run)
        self._named = outermost(lambda state: state.name == run and not state.discarded)

    def covers(self, index: RunIndex, id: int) -> bool:
        """With a name, whether this is a run of that name that was not discarded, or is nested in one."""
        return self.run is None or self._named.of(index, id) is not None

    def captured(self, *families: str) -> bool:
        """Whether any session planned one of these families. Its section is then present, even if empty."""
        planned = (begin_field(stream, "plan", "families") or () for stream in self.streams)
        return any(family in plan for plan in planned for family in families)

    def batches(self, *kinds: str) -> Iterator[Batch]:
        """The rows that count: each run's last record, and with a name, only the rows of its runs.

        A table that names no run, such as `metric_sample`, passes whole.
        """
        run_rows: Counter[Stream] = Counter()
        for batch in self._all_batches(kinds):
            if batch.kind == "run":
                index, first = self.runs[batch.stream], run_rows[batch.stream]
                run_rows[batch.stream] += len(batch)
                batch = batch.where([index.is_last(id, row) for row, id in enumerate(batch["id"], first)])
            column = _RUN_COLUMNS.get(batch.kind, "run")
            if self.run is not None and column in batch.fields:
                batch = batch.where_each(column, partial(self.covers, self.runs[batch.stream]))
            if len(batch):
                yield batch

    def _all_batches(self, kinds: Sequence[str]) -> Iterator[Batch]:
        for reader in tracked(self.readers, "Reading", len(self.readers)):
            yield from (batch for batch in reader.batches(*kinds) if batch.stream in self._included)

    def _check_known(self, name: str) -> None:
        names = {known for index in self.runs.values() for known in index.names()}
        if name not in names:
            nearest = ", ".join(map(repr, nearest_names(name, names)))
            hint = (
                f"the nearest are {nearest}" if names else "there are no runs; mark one with profspec.run()"
            )
            raise UnknownRunError(f"no run is named {name!r}; {hint}")
