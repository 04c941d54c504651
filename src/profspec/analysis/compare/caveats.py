"""What makes two sides unlike, or a bundle less than whole."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from profspec.analysis.compare.trials import Trial, did_the_same_work
from profspec.analysis.scope import begin_field

_IMMATERIAL = ("name", "output", "budgets", "version")
_NAMED = 3


def warnings(base: Sequence[Trial], new: Sequence[Trial]) -> Iterator[str]:
    trials = [*base, *new]
    yield from _differences(base, new)
    for trial in trials:
        health = trial.report["health"]
        dropped = [
            f"dropped {row['count']:,} of {row['family']}: {row['cause']}" for row in health["dropped"]
        ]
        state = "" if health["complete"] else " is incomplete"
        yield from (f"{trial.label}{state}: {text}" for text in (*dropped, *health["problems"]))
        exits = (ending for reader in trial.scope.readers for ending in reader.exits)
        if any(ending.get("exit_code") for ending in exits):
            yield f"{trial.label}: the program exited with an error, so it may not have done all its work"
        if unfinished := [row["name"] for row in trial.report.get("runs", ()) if row["unfinished"]]:
            yield f"{trial.label}: runs that never finished are left out: {_some(map(repr, unfinished))}"
    streams = [{stream.id for trial in side for stream in trial.scope.streams} for side in (base, new)]
    if streams[0] & streams[1]:
        yield "the same capture is on both sides, which hides a difference"


def notes(base: Sequence[Trial], new: Sequence[Trial]) -> Iterator[str]:
    trials = [*base, *new]
    if any(len(trial.scope.readers) > 1 for trial in trials):
        yield "bundles with the same host, pid and command are one process, and count as one piece of evidence"
    for is_run, noun in ((True, "runs"), (False, "ops")):
        before, after = (
            {name for trial in side for (run, name), count in trial.counts.items() if count and run == is_run}
            for side in (base, new)
        )
        for side, names in (("base", before - after), ("new side", after - before)):
            if names:
                yield f"only the {side} has these {noun}, so they are not compared: {_some(map(repr, names))}"
    if any(trial.keeps_only_slow_runs for trial in trials):
        yield "runs.slower_than kept detail of slow runs alone: functions are not compared, and ops are biased"
    elif not did_the_same_work(trials):
        yield (
            "the bundles differ in their runs, or lack the detail of some: function times are scaled to the base's "
            "mix of runs, and time outside runs is left out"
        )


def _differences(base: Sequence[Trial], new: Sequence[Trial]) -> Iterator[str]:
    sides = [[_settings(trial) for trial in side if trial.scope.streams] for side in (base, new)]
    for key in dict.fromkeys(key for side in sides for settings in side for key in settings):
        before, after = ({settings.get(key, "unset") for settings in side} for side in sides)
        if len(before | after) > 1:
            subject = (
                f"the {key}s differ" if key in ("host", "Python version") else f"the profiles differ in {key}"
            )
            yield f"{subject}, which can itself change the times: base {_some(before)}; new {_some(after)}"


def _settings(trial: Trial) -> dict[str, str]:
    stream = trial.scope.streams[0]
    profile = begin_field(stream, "profile")
    found: dict[str, Any] = {
        "host": begin_field(stream, "host"),
        "Python version": begin_field(stream, "python"),
    }
    for key, value in profile.items() if isinstance(profile, dict) else ():
        if key not in _IMMATERIAL:
            found |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
    return {key: json.dumps(value, ensure_ascii=False) for key, value in found.items() if value is not None}


def _some(texts: Iterable[str]) -> str:
    ordered = sorted(texts)
    rest = len(ordered) - _NAMED
    return ", ".join(ordered[:_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
