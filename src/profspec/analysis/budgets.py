"""Checks budgets against bundles: the dict that `profspec gate --json` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.filters import glob_matches
from profiling_spec.options import METRIC_UNITS, Budget, ProfileOptions
from profspec.analysis import budget_values
from profspec.analysis.budget_values import Series, Values
from profspec.analysis.children import is_refused
from profspec.analysis.distribution import EXACT_LIMIT, RELATIVE_ERROR, milliseconds
from profspec.analysis.report import fill_sections
from profspec.analysis.scope import Scope, begin_field, nearest_names
from profspec.analysis.sections.health import Health, is_cut
from profspec.bundle.reader import BundleReader, Stream

_PERCENTS = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
_FEW_SAMPLES = 4
_WORST_FIRST = ("broken", "unknown", "passed")
_EXAMPLES = {"ns": "a duration, as in 250 ms", "bytes": "a size, as in 64 MiB", "count": "a plain number"}
_SPANS = ("host_execution_events", "dispatch_events")


def recorded_budgets(readers: Sequence[BundleReader]) -> list[Any]:
    """Those of the profiles that the bundles were captured with, as a profile writes them."""
    budgets: list[Any] = []
    for stream in (stream for reader in readers for stream in reader.streams):
        if isinstance(found := begin_field(stream, "profile", "budgets"), list):
            budgets += [budget for budget in found if budget not in budgets]
    return budgets


def check_budgets(readers: Sequence[BundleReader], options: ProfileOptions) -> dict[str, Any]:
    """Raises `InvalidProfileError` if a counter's limit is in the wrong unit."""
    scope = Scope(readers)
    units = budget_values.counter_units(scope) | METRIC_UNITS
    if problems := list(_wrong_units(options, units)):
        raise InvalidProfileError(problems, options.name)
    health = fill_sections(scope, [Health])["health"]
    rows = [
        _check(scope, budget, units.get(budget.metric, budget.unit), health) for budget in options.budgets
    ]
    return {"verdict": _worst(rows) if rows else "passed", "budgets": rows, "health": health}


def _wrong_units(options: ProfileOptions, units: dict[str, str]) -> Iterator[Problem]:
    for place, budget in enumerate(options.budgets):
        unit = units.get(budget.metric, budget.unit)
        if unit != budget.unit and not (budget.unit == "count" and (unit == "bytes" or not budget.max)):
            key = f"budgets[{place}].max"
            remedy = f"give {_EXAMPLES.get(unit, _EXAMPLES['count'])}"
            if unit in _EXAMPLES or budget.unit != "count":
                yield Problem(key, f"this is no limit for {budget.metric}", remedy, options.origin(key))


def _worst(rows: Sequence[dict[str, Any]]) -> str:
    return min((str(row["verdict"]) for row in rows), key=_WORST_FIRST.index)


def _check(scope: Scope, budget: Budget, unit: str, health: dict[str, Any]) -> dict[str, Any]:
    scale = milliseconds if unit == "ns" else float
    target, pattern = ("run", budget.run) if budget.run is not None else ("op", str(budget.op))
    row = {target: pattern, "metric": budget.metric, "statistic": budget.statistic}
    heading = row | {"max": scale(budget.max), "unit": "ms" if unit == "ns" else unit}
    if absence := _why_uncaptured(scope, budget):
        return heading | {"verdict": "unknown", "reasons": [absence], "checks": []}
    values = _values(scope, budget)
    if not values.by_name and not values.unfinished:
        reasons = [_why_unmatched(scope, budget), *_gaps(scope, budget, health)]
        return heading | {"verdict": "unknown", "reasons": reasons, "checks": []}
    reasons = list(_gaps(scope, budget, health))
    stride = _memory_stride(scope) if budget.metric == "peak_memory" else 0
    if budget.max < stride:
        reasons.append(
            "the limit is below memory.sample_bytes, so the samples cannot resolve it; set that to 0"
        )
    checks: list[dict[str, Any]] = []
    for name in dict.fromkeys([*values.by_name, *values.unfinished]):
        series, open_for = values.by_name[name], values.unfinished.get(name)
        value = _statistic(series, budget.statistic)
        if open_for is not None and (budget.metric, budget.statistic) == ("wall", "max"):
            value = max(value or 0, open_for)
        doubts = list(_doubts(series, open_for is not None, budget, value))
        verdict = _verdict(budget, value, whole=not reasons and not doubts)
        if budget.max < stride and (value or 0) < _FEW_SAMPLES * stride:
            verdict = "unknown"
        figure = {} if value is None else {"value": scale(value)}
        checks.append({"name": name, "count": series.count, **figure, "verdict": verdict, "reasons": doubts})
    checks.sort(
        key=lambda check: (_WORST_FIRST.index(check["verdict"]), -check.get("value", 0), check["name"])
    )
    estimated = {"estimated": True} if stride else {}
    return heading | estimated | {"verdict": _worst(checks), "reasons": reasons, "checks": checks}


def _verdict(budget: Budget, value: float | None, whole: bool) -> str:
    """What is missing could lower a mean or a percentile, but never a maximum or a total."""
    if value is not None and value > budget.max and (whole or budget.statistic in ("max", "total")):
        return "broken"
    return "passed" if whole and value is not None else "unknown"


def _values(scope: Scope, budget: Budget) -> Values:
    """Each name is held to the limit alone, but a total or a count is of all the names together."""
    if budget.run is not None:
        pattern, values = budget.run, budget_values.of_runs(scope, budget.run, budget.metric)
    else:
        pattern = str(budget.op)
        values = budget_values.of_ops(scope, pattern, _counter(budget) or budget.metric)
    names = {*values.by_name, *values.unfinished}
    if not names or (budget.statistic != "total" and budget.metric != "count"):
        return values
    together, name = Values(), names.pop() if len(names) == 1 else pattern
    series = together.by_name[name]
    for part in values.by_name.values():
        series.count += part.count
        series.total += part.total
        series.absent += part.absent
    if values.unfinished:
        together.unfinished[name] = max(values.unfinished.values())
    if budget.statistic != "total":
        counts = budget_values.ops_in_each_run(scope, pattern) if budget.op is not None else []
        together.by_name[name] = Series()
        together.by_name[name].add(counts or [series.total])
    return together


def _statistic(series: Series, statistic: str) -> float | None:
    if series.count <= 0:
        return None
    if statistic in _PERCENTS:
        return round(series.values.percentiles(_PERCENTS[statistic])[0])
    if statistic == "mean":
        # Of whole values where there are some: a total leaves out what recursion repeats.
        return (series.total if series.in_stretches else series.values.total) / series.count
    return series.total


def _counter(budget: Budget) -> str | None:
    if budget.metric == "cpu" and budget.op is not None:
        return "cpu_time"
    return None if budget.metric in METRIC_UNITS else budget.metric


def _families(budget: Budget) -> tuple[str, ...]:
    """Any of these holds the budget's values. Run records belong to none, and are never dropped."""
    if _counter(budget):
        return ("counter_ranges",) if budget.op is None else ("counter_samples",)
    if budget.metric == "peak_memory":
        return ("memory_events",)
    return () if budget.op is None else _SPANS


def _captures(stream: Stream, budget: Budget) -> bool:
    planned = begin_field(stream, "plan", "families")
    if planned is None:  # An importer's bundle has no plan, and is taken at its records.
        return True
    sets = begin_field(stream, "profile", "counter_sets") or ()
    if (counter := _counter(budget)) and not any(counter in each.get("counters", ()) for each in sets):
        return False
    return not _families(budget) or any(family in planned for family in _families(budget))


def _needs(budget: Budget) -> str:
    counter = _counter(budget)
    return _families(budget)[0] + (f" with the counter {counter}" if counter else "")


def _why_uncaptured(scope: Scope, budget: Budget) -> str | None:
    if budget.op is not None and budget.metric == "queue_wait":
        return "only runs have a queue wait; set this budget on a run"
    if scope.streams and not any(_captures(stream, budget) for stream in scope.streams):
        return f"it was not captured; the profile needs {_needs(budget)}"
    return None


def _why_unmatched(scope: Scope, budget: Budget) -> str:
    noun, pattern = ("run", budget.run) if budget.run is not None else ("op", str(budget.op))
    names = budget_values.names_seen(scope, noun == "run")
    if any(glob_matches(pattern, name) for name in names):
        return f"no {noun} that matches has a value, outside discarded runs"
    nearest = ", ".join(map(repr, nearest_names(pattern, names, 3)))
    return f"no {noun} matches; the nearest are {nearest}" if names else f"the bundles hold no {noun}"


def _gaps(scope: Scope, budget: Budget, health: dict[str, Any]) -> Iterator[str]:
    """Why values of any name may be missing."""
    streams, families = scope.streams, _families(budget)
    if is_cut(scope):
        yield "a bundle is damaged, or its session did not end normally"
    if any(stream.resumed or stream.is_continued for stream in streams):
        yield "pieces of a rotated capture are missing"
    if any(map(is_refused, streams)):
        yield "a child process refused the capture"
    elif not all(_captures(stream, budget) for stream in streams):
        yield f"some of the bundles lack {_needs(budget)}"
    # A run's peak is known to be there or not, run by run.
    if budget.op is not None or budget.metric != "peak_memory":
        for entry in health["dropped"]:
            if set(entry["family"].split(",")) & set(families):
                yield f"{entry['count']:,} of {entry['family']} were dropped: {entry['cause']}"
    if budget.op is not None:
        left_out = any(entry["family"] in families for entry in health["left_out"])
        if left_out or any(False in batch["detailed"] for batch in _kept_runs(scope)):
            yield "`runs` in the profile left out the ops of some runs"
        if budget.metric != "peak_memory" and not all(_filter_admits(each, budget.op) for each in streams):
            yield "the capture filter may have left out ops that match"


def _kept_runs(scope: Scope) -> Iterator[Any]:
    return (batch.where([not skip for skip in batch["discarded"]]) for batch in scope.batches("run"))


def _filter_admits(stream: Stream, pattern: str) -> bool:
    """Whether the filter lets every match of the pattern through: so if its stars cover the pattern's."""
    active = dict(begin_field(stream, "profile", "capture_filter") or {})
    admitted = str(active.pop("executable_function_pattern", "*"))
    covers = glob_matches(admitted, pattern) and not ("?" in admitted and "*" in pattern)
    return not active and (admitted == pattern or covers)


def _memory_stride(scope: Scope) -> int:
    return int(
        max((max(batch["sample_bytes"]) for batch in scope.batches("allocator_statistics")), default=0)
    )


def _doubts(series: Series, unfinished: bool, budget: Budget, value: float | None) -> Iterator[str]:
    """Why the value of one name may be wrong."""
    if unfinished:
        yield "a run never finished"
    if series.absent:
        yield f"{series.absent:,} of {series.absent + series.count:,} runs have no value for {budget.metric}"
    if series.in_stretches and budget.statistic in _PERCENTS:
        yield "a generator or coroutine is recorded in stretches; limit its mean or total"
    rounded = series.count > EXACT_LIMIT and _PERCENTS.get(budget.statistic, 100) < 100
    if rounded and value and max(abs(value - budget.max), 0.5) < value * RELATIVE_ERROR:
        yield f"a percentile of so many values is known to {RELATIVE_ERROR:.1%}, and the limit is within that"
