"""What is compared, other than sampled functions: figures of each trial's report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import attrs

from profspec.analysis.compare.estimates import Estimate, logarithms
from profspec.analysis.compare.trials import Trial, did_the_same_work

GATING_SHARE = 0.05
WHOLE_PROGRAM = "(whole program)"


@attrs.frozen
class Figure:
    identity: Mapping[str, Any]
    """The fields of its row that say what it is."""
    base: Sequence[float]
    new: Sequence[float]
    gates: bool = False
    paced: Estimate | None = None
    """Its change against the unchanged code of the same process."""
    weight: float = 1
    """What its change is multiplied by, for its rank."""

    @property
    def measured(self) -> Estimate:
        return Estimate.of(logarithms([*self.base, *self.new], len(self.base)), len(self.base))


class _Key(NamedTuple):
    name: str
    of: str
    metric: str
    unit: str


_Values = Iterator[tuple[_Key, float]]


def runs(base: Sequence[Trial], new: Sequence[Trial]) -> list[Figure]:
    """A program that marks no run is one itself."""
    if any(trial.report.get("runs") for trial in (*base, *new)):
        return [_weighed(figure, base, True) for figure in _paired(base, new, _run_means)]
    whole = not any(trial.is_cut for trial in (*base, *new))
    return [attrs.evolve(figure, gates=whole) for figure in _paired(base, new, _program_time)]


def ops(base: Sequence[Trial], new: Sequence[Trial]) -> list[Figure]:
    trials = [*base, *new]
    wall = fmean([trial.report.get("wall_ms", 0) for trial in base])
    # Where there are no samples, the traced calls are the functions.
    traced = not any(
        trial.scope.captured("stack_samples")
        or trial.keeps_only_slow_runs
        or trial.lacks("host_execution_events")
        for trial in trials
    )
    figures = []
    for figure in _paired(base, new, _op_means):
        figure = _weighed(figure, base, False)
        holds_enough = fmean(figure.base) * figure.weight >= GATING_SHARE * wall
        figures.append(
            attrs.evolve(figure, gates=traced and figure.identity["of"] == "call" and holds_enough)
        )
    return figures + (_paired(base, new, _op_counts) if did_the_same_work(trials) else [])


def counters(base: Sequence[Trial], new: Sequence[Trial]) -> list[Figure]:
    totals = _paired(base, new, _counter_totals) if did_the_same_work([*base, *new]) else []
    return totals + _paired(base, new, _counter_means)


def memory(base: Sequence[Trial], new: Sequence[Trial]) -> list[Figure]:
    sites = _paired(base, new, _allocated) if did_the_same_work([*base, *new]) else []
    return _paired(base, new, _peaks) + sites


def _paired(base: Sequence[Trial], new: Sequence[Trial], values: Callable[[Trial], _Values]) -> list[Figure]:
    """The figures that both sides have, each from the trials that have it."""
    found: dict[_Key, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for side, trials in enumerate((base, new)):
        for trial in trials:
            # A counter that is in two sets, or an op of two backends, must not pass for two processes.
            for key, value in dict(values(trial)).items():
                found[key][side].append(value)
    return [
        Figure(key._asdict(), *sides) for key, sides in found.items() if all(sides) and any(map(any, sides))
    ]


def _weighed(figure: Figure, base: Sequence[Trial], gates: bool) -> Figure:
    """A mean ranks by what it adds up to."""
    count = fmean([trial.counts[figure.identity["of"] == "run", figure.identity["name"]] for trial in base])
    return attrs.evolve(figure, weight=count, gates=gates)


def _run_means(trial: Trial) -> _Values:
    for row in trial.report.get("runs", ()):
        if row["count"]:
            yield _Key(row["name"], "run", "wall", "ms"), row["mean_ms"]


def _program_time(trial: Trial) -> _Values:
    if "wall_ms" in trial.report:
        yield _Key(WHOLE_PROGRAM, "process", "wall", "ms"), trial.report["wall_ms"]


def _op_key(row: Mapping[str, Any], metric: str, unit: str) -> _Key:
    return _Key(row["name"], "call" if row["category"] == "call" else "op", metric, unit)


def _op_means(trial: Trial) -> _Values:
    for row in trial.report.get("ops", ()):
        if row["count"] > 0:
            yield _op_key(row, "wall", "ms"), row["total_ms"] / row["count"]
    for row in trial.report.get("dispatches", ()):
        yield _Key(row["name"], "kernel", "wall", "ms"), row["device_ms"] / row["count"]


def _op_counts(trial: Trial) -> _Values:
    for row in trial.report.get("ops", ()):
        yield _op_key(row, "count", "count"), row["count"]


def _counter_means(trial: Trial) -> _Values:
    for table, owner in (("run_counters", "run"), ("counters", "op")):
        for row in trial.report.get(table, ()):
            if row["count"] > 0:
                yield _Key(row[owner], owner, row["counter"], row["unit"]), row["value"] / row["count"]


def _counter_totals(trial: Trial) -> _Values:
    for row in trial.report.get("interval_counters", ()):
        yield _Key(WHOLE_PROGRAM, "process", row["counter"], row["unit"]), row["value"]


def _peaks(trial: Trial) -> _Values:
    found = trial.report.get("memory", {})
    for metric in ("peak_requested", "peak_resident"):
        if f"{metric}_bytes" in found:
            yield _Key(WHOLE_PROGRAM, "process", metric, "bytes"), found[f"{metric}_bytes"]
    for owner in ("run", "op"):
        for row in found.get(f"{owner}s", ()):
            yield _Key(row["name"], owner, "peak_requested", "bytes"), row["peak_requested_bytes"]


def _allocated(trial: Trial) -> _Values:
    """By function, since lines move between versions."""
    by_function: Counter[str] = Counter()
    for site in trial.report.get("memory", {}).get("sites", ()):
        by_function[site["name"]] += site["allocated_bytes"]
    for name, allocated in by_function.items():
        yield _Key(name, "function", "allocated", "bytes"), allocated
