"""What a schema cannot say: the rules between the keys of a profile."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from profiling_spec._reading import Reading, limit_of
from profiling_spec.errors import Problem
from profiling_spec.families import COUNTED, family_names
from profiling_spec.options import METRIC_UNITS
from profiling_spec.suggest import did_you_mean

PATH_FIELDS = ("program", "time", "pid", "host", "rank")

_Breach = tuple[str, str, str, str]
"""A key, its value, the reason and the remedy."""
_UNIT_EXAMPLES = {
    "ns": "a duration, as in 250 ms",
    "bytes": "a size, as in 64 MiB",
    "count": "a plain number",
}


def breaches(reading: Reading, complete: bool) -> Iterator[Problem]:
    """`complete` is false when a file could not be read, so that what seems to be missing may not be."""
    profile = reading.profile
    found = [*_repeats(profile), *_budgets(profile), *_output_path(profile)]
    if complete:
        misspelt = [p.value for p in reading.problems if p.key.startswith("data_families")]
        found += _needs(profile, any("count" in name.lower() for name in misspelt))
    for key, value, reason, remedy in found:
        origin = reading.origin(f"{key}.{value}" if key == "data_families" else key)
        yield Problem(key, reason, remedy, origin, value)


def _needs(profile: dict[str, Any], counter_family_misspelt: bool) -> Iterator[_Breach]:
    families = profile.get("data_families") or []
    counted = [name for name in families if name in family_names(COUNTED)]
    if profile.get("counter_sets") and not counted and not counter_family_misspelt:
        remedy = "add counter_samples or counter_ranges to data_families, or remove counter_sets"
        yield "counter_sets", "", "no selected family reads counters", remedy
    if not profile.get("counter_sets"):
        remedy = "add one, as in counter_sets: [{name: sched, counters: [cpu_time]}]"
        yield from (("data_families", name, "this family needs a counter set", remedy) for name in counted)
    output = profile.get("output") or {}
    if (limit := limit_of(output.get("max_total"))) and limit[0]:
        size, age = (limit_of(output.get(key)) or (0,) for key in ("rotate_size", "rotate_age"))
        if not (0 < size[0] <= limit[0] if size[0] else age[0]):
            reason = "only whole pieces are deleted, and no piece would end within this limit"
            yield (
                "output.max_total",
                "",
                reason,
                "set output.rotate_size to a part of it, or output.rotate_age",
            )
    if "executable_traces" in families and "executable_function_pattern" not in (
        profile.get("capture_filter") or {}
    ):
        remedy = 'set capture_filter.executable_function_pattern, as in "shop.pricing.*"'
        yield (
            "data_families",
            "executable_traces",
            "this family needs a pattern to say what it traces",
            remedy,
        )


def _repeated(names: Iterable[str | None], key: str, noun: str) -> Iterator[_Breach]:
    seen = set()
    for index, name in enumerate(names):
        if name and name in seen:
            yield key.format(index), name, f"this {noun} is repeated", "rename or remove one of them"
        seen.add(name)


def _repeats(profile: dict[str, Any]) -> Iterator[_Breach]:
    sets = [item or {} for item in profile.get("counter_sets") or []]
    yield from _repeated(profile.get("backends") or [], "backends[{}]", "backend")
    yield from _repeated([item.get("name") for item in sets], "counter_sets[{}].name", "set name")
    for index, item in enumerate(sets):
        yield from _repeated(item.get("counters") or [], f"counter_sets[{index}].counters[{{}}]", "counter")


def _budgets(profile: dict[str, Any]) -> Iterator[_Breach]:
    sets = [item for item in profile.get("counter_sets") or [] if item]
    metrics = [*METRIC_UNITS, *(name for item in sets for name in item.get("counters") or [] if name)]
    # A profile of budgets alone is for `gate`, and the counters are those of the bundles that it is given.
    captures = profile.get("data_families") or profile.get("flags")
    for index, budget in enumerate(profile.get("budgets") or []):
        if budget is None:
            continue
        key, metric = f"budgets[{index}]", budget.get("metric", "wall")
        if ("run" in budget) == ("op" in budget):
            yield key, "", "a budget limits either a run or an op", "give exactly one of `run` and `op`"
        if metric and metric not in metrics and (captures or _is_slip(metric)):
            reason = "this is neither a metric nor a counter of counter_sets"
            yield f"{key}.metric", metric, reason, did_you_mean(metric, metrics)
        limit, unit = limit_of(budget.get("max")), METRIC_UNITS.get(metric)
        if (
            limit
            and unit
            and limit[1] != unit
            and not (limit[1] == "count" and (unit == "bytes" or not limit[0]))
        ):
            yield (
                f"{key}.max",
                str(budget["max"]),
                f"this is no limit for {metric}",
                f"give {_UNIT_EXAMPLES[unit]}",
            )


def _is_slip(metric: str) -> bool:
    from difflib import get_close_matches

    return bool(get_close_matches(metric.lower()[:100], METRIC_UNITS, cutoff=0.75))


def _output_path(profile: dict[str, Any]) -> Iterator[_Breach]:
    path = (profile.get("output") or {}).get("path") or ""
    if "\0" in path:
        yield "output.path", path, "a path cannot hold a NUL character", "remove it"
    for field in re.findall(r"\{([^{}]*)\}", path):
        if field not in PATH_FIELDS:
            yield "output.path", path, f"no such field: {{{field}}}", did_you_mean(field, PATH_FIELDS)
