"""The values that a budget limits, by the name of the run or op, and why some may be missing."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from profiling_spec.filters import glob_matches
from profspec.analysis.distribution import Distribution, grouped
from profspec.analysis.lineage import outermost
from profspec.analysis.run_index import RunIndex, RunKey
from profspec.analysis.scope import Scope
from profspec.analysis.sections.ops import Ops
from profspec.bundle.reader import Batch, Stream


class Series:
    """The values of one name."""

    def __init__(self) -> None:
        self.values = Distribution()
        self.count = self.total = 0
        self.absent = 0
        """Runs that finished, but have no value."""
        self.in_stretches = False
        """Some values are parts of a generator's or a coroutine's call, so only their total and mean are true."""

    def add(self, values: list[int]) -> None:
        self.values.extend(values)
        self.count += len(values)
        self.total += sum(values)


@attrs.frozen
class Values:
    by_name: dict[str, Series] = attrs.Factory(lambda: defaultdict(Series))
    unfinished: Counter[str] = attrs.Factory(Counter)
    """The longest that a run of this name had been open without finishing."""


def counter_units(scope: Scope) -> dict[str, str]:
    return {name: unit for batch in scope.batches("counter") for name, unit in batch.rows("name", "unit")}


def of_runs(scope: Scope, pattern: str, metric: str) -> Values:
    found, matches = Values(), _matcher(pattern)
    own_columns = metric in ("wall", "cpu", "queue_wait", "count")
    recorded = (
        {}
        if own_columns
        else _peaks(scope, matches)
        if metric == "peak_memory"
        else _sums(scope, matches, metric)
    )
    for batch in scope.batches("run"):
        index = scope.runs[batch.stream]
        batch = batch.where([matches(name) and not skip for name, skip in batch.rows("name", "discarded")])
        columns = ("id", "name", "finished", "wall_ns", "cpu_ns", "queue_wait_ns")
        for id, name, finished, wall, cpu, queue_wait in batch.rows(*columns):
            if not finished:
                found.unfinished[name] = max(found.unfinished[name], wall)
                continue
            late_cpu, late_queue_wait = index.late_work(id)
            cpu = None if cpu is None else cpu + late_cpu
            own = {"wall": wall, "cpu": cpu, "queue_wait": queue_wait + late_queue_wait, "count": 1}
            value = own[metric] if own_columns else recorded.get((index, id))
            if value is None:
                found.by_name[name].absent += 1
            else:
                found.by_name[name].add([value])
    return found


def of_ops(scope: Scope, pattern: str, metric: str) -> Values:
    found, matches = Values(), _matcher(pattern)
    if metric in ("wall", "count"):
        _add_spans(found, scope, matches, metric)
    elif metric == "peak_memory":
        for batch in _counted(scope, "op_memory"):
            for name, peaks in grouped(batch["name"], batch["peak_requested_bytes"]).items():
                if matches(name):
                    found.by_name[name].add(peaks)
    else:
        for batch in _of_counter(_counted(scope, "counter_sample"), metric):
            for name, value, recursive, continued in batch.rows("op_name", "value", "recursive", "continued"):
                if matches(name):
                    series = found.by_name[name]
                    series.add([value])
                    series.total -= value * recursive
                    series.count -= continued
                    series.in_stretches |= continued
    return found


def ops_in_each_run(scope: Scope, pattern: str) -> list[int]:
    """How many matching ops each outermost run has, among those that have any."""
    counts: Counter[RunKey] = Counter()
    matches, roots = _matcher(pattern), outermost()
    for batch in _counted(scope, "op", "call", "dispatch"):
        begun = [not resumed for resumed in batch["resumed"]] if batch.kind == "call" else [True] * len(batch)
        rows = zip(batch["run"], _names(batch), begun, strict=True)
        for run, count in Counter(run for run, name, new in rows if new and matches(name)).items():
            if root := roots.of(scope.runs[batch.stream], run):
                counts[root] += count
    return list(counts.values())


def names_seen(scope: Scope, of_run: bool) -> set[str]:
    if of_run:
        return {name for index in scope.runs.values() for name in index.names()}
    return {name for batch in scope.batches("op", "call", "dispatch") for name in _names(batch)}


def _matcher(pattern: str) -> Callable[[str], bool]:
    return functools.cache(functools.partial(glob_matches, pattern))


def _names(batch: Batch) -> list[str]:
    if batch.kind != "call":
        return batch["name"]
    names = {id: batch.stream.function(id).name for id in set(batch["function"])}
    return list(map(names.__getitem__, batch["function"]))


def _counted(scope: Scope, *kinds: str) -> Iterator[Batch]:
    """Without the rows of discarded runs, such as warm-ups."""
    discarded = outermost(lambda state: state.discarded)

    def kept(index: RunIndex, run: int) -> bool:
        return not discarded.of(index, run)

    for batch in scope.batches(*kinds):
        if len(batch := batch.where_each("run", functools.partial(kept, scope.runs[batch.stream]))):
            yield batch


def _of_counter(batches: Iterator[Batch], counter: str) -> Iterator[Batch]:
    """A counter that is in two sets is recorded twice, and counts once."""
    first_sets: dict[Stream, int] = {}
    for batch in batches:
        rows = batch.rows("counter", "set")
        yield batch.where(
            [name == counter and id == first_sets.setdefault(batch.stream, id) for name, id in rows]
        )


def _add_spans(found: Values, scope: Scope, matches: Callable[[str], bool], metric: str) -> None:
    """Totals and counts are the report's, in which an op inside one of its own name does not count twice."""
    section = Ops(scope)
    for batch in _counted(scope, "op", "call", "dispatch"):
        for name, walls in grouped(_names(batch), batch["wall_ns"]).items():
            if matches(name) and batch.kind == "dispatch":
                found.by_name[name].add(walls if metric == "wall" else [1] * len(walls))
            elif matches(name):
                found.by_name[name].values.extend(walls)
        if batch.kind != "dispatch":
            section.add(batch)
    rows: list[dict[str, Any]] = section.result().get("ops", [])
    for row in rows:
        if matches(row["name"]):
            series = found.by_name[row["name"]]
            series.count += row["count"]
            series.total += round(row["total_ms"] * 1e6) if metric == "wall" else row["count"]
            series.in_stretches |= "resumes" in row


def _peaks(scope: Scope, matches: Callable[[str], bool]) -> dict[RunKey, int]:
    return {
        (scope.runs[batch.stream], run): peak
        for batch in scope.batches("run_memory")
        for run, name, peak in batch.rows("run", "name", "peak_requested_bytes")
        if matches(name)
    }


def _sums(scope: Scope, matches: Callable[[str], bool], counter: str) -> dict[RunKey, int]:
    """A run whose block has no record has no value, whatever its later work added."""
    blocks: Counter[RunKey] = Counter()
    additions: Counter[RunKey] = Counter()
    for batch in _of_counter(scope.batches("counter_range"), counter):
        index = scope.runs[batch.stream]
        for run, value, continued in batch.rows("run", "value", "continued"):
            if run < 0:
                for key in index.enclosing(run):
                    additions[key] += value
            elif (state := index.state(run)) and matches(state.name):
                (additions if continued else blocks)[index, run] += value
    return {key: value + additions[key] for key, value in blocks.items()}
