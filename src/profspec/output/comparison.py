"""A comparison in plain sentences. They hold the program's own names: escape them for where they go."""

from collections.abc import Iterator
from typing import Any

from profspec.output.text import counted

Comparison = dict[str, Any]

METRICS = {"wall": "time", "peak_requested": "peak requested", "peak_resident": "peak resident"}

_HOPELESS = 100


def _percent(fraction: float) -> str:
    if fraction >= 9:
        return f"{fraction + 1:,.0f}x" if fraction < 9999 else ">9,999x"
    return f"{fraction:+.{0 if abs(fraction) >= 0.995 else 1}%}"


def change(row: dict[str, Any]) -> str:
    return _percent(row["change"]) if "change" in row else "from 0"


def interval(row: dict[str, Any]) -> str:
    return f"{_percent(row['low'])} to {_percent(row['high'])}" if "low" in row else ""


def headline(comparison: Comparison) -> str:
    limit = f"{comparison['fail_over'] * 100:g}%"
    if comparison["verdict"] == "no_regression":
        subject = "no run or hot function" if "functions" in comparison else "no run"
        return f"No regression: {subject} is slower by more than {limit}."
    if comparison["verdict"] == "inconclusive":
        return f"Inconclusive: a slowdown of more than {limit} is neither shown nor ruled out."
    rows = (row for table in ("functions", "runs", "ops") for row in comparison.get(table, ()))
    worst = next(row for row in rows if row["gates"] and row["verdict"] == "worse")
    bounds = f" ({interval(worst)})" if "low" in worst else ""
    return f"Regression: {worst['name']} is slower by more than {limit}: {change(worst)}{bounds}."


def sentences(comparison: Comparison) -> Iterator[str]:
    """What would settle it, and what it rests on."""
    reason, more = comparison.get("reason"), comparison.get("more_bundles", 0)
    bundles = counted(more, "more bundle")
    if reason == "incomplete":
        yield "Some bundles are incomplete. More would not settle it: capture those again."
    elif reason == "nothing_in_common":
        yield "The two sides have no run or function in common."
    elif reason == "too_few":
        yield f"One process cannot show the noise between processes. Begin with {bundles} a side, each from its own."
    elif reason == "noise":
        otherwise = (
            "; a quieter machine or a larger --fail-over would take fewer" if more >= _HOPELESS else ""
        )
        yield f"About {bundles} a side would settle it{otherwise}."
    base, new = (counted(comparison[side]["processes"], "process", "processes") for side in ("base", "new"))
    basis = (
        f" The confidence is 95% over {counted(comparison['compared'], 'figure')}."
        if comparison["compared"]
        else ""
    )
    yield f"Base: {base}. New: {new}.{basis}"
