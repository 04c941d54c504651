"""An explanation in plain sentences. They hold the program's own names: escape them for where they go."""

from collections.abc import Iterator
from typing import Any

from profspec.output.text import counted, duration

Explanation = dict[str, Any]

PARTS = {
    "running": "running",
    "gil": "waiting for the GIL",
    "device": "on a device",
    "queued": "queued",
    "blocked": "blocked",
    "awaiting": "awaiting",
}

_WORTH_A_WORD = 0.1
"""Of the run's wall time."""
_AS_USUAL = 1.25
_MOST_BLOCKERS = 2


def sentences(explanation: Explanation) -> list[str]:
    """What happened, and because of whom."""
    return [*_how_long(explanation), *_causes(explanation), *_around(explanation)]


def caveats(explanation: Explanation) -> list[str]:
    """What is measured, what is estimated, and what to capture to learn more."""
    parts = {
        basis: [
            PARTS[part] for part in PARTS if explanation["basis"][part] == basis and _ms(explanation, part)
        ]
        for basis in ("measured", "estimated")
    }
    lines = [f"Measured: {', '.join(['wall time', *parts['measured']])}."]
    if parts["estimated"]:
        period = explanation.get("sample_period_ms") if explanation["detailed"] else None
        source = f"a sample every {duration(period)}" if period else "the run's totals"
        lines[0] += f" Estimated from {source}: {', '.join(parts['estimated'])}."
    if any(row["basis"] == "at_most" for row in notable_blockers(explanation)):
        lines.append(
            '"Up to" is how long the event loop had been busy when a task resumed. '
            "When the task became ready is not recorded, so it may have lost less."
        )
    return lines + list(explanation["notes"])


def notable_blockers(explanation: Explanation) -> list[dict[str, Any]]:
    """Not those that are a sliver of the run, or rest on a single sample."""
    one_sample = 1.5 * explanation.get("sample_period_ms", 0)
    return [
        row
        for row in explanation["blockers"]
        if row["ms"] >= explanation["wall_ms"] / 100
        and (row["basis"] == "measured" or row["ms"] > one_sample)
    ]


def resource(blocker: dict[str, Any]) -> str:
    if blocker["resource"] == "pool":
        return f"the workers of {blocker['queue']}"
    if blocker["resource"] == "device":
        return f"the device queue {blocker['queue']}"
    return "the GIL" if blocker["resource"] == "gil" else "the event loop"


def amount(row: dict[str, Any]) -> str:
    return {"measured": "", "estimated": "about ", "at_most": "up to "}[row["basis"]] + duration(row["ms"])


def _ms(figures: Explanation, part: str) -> float:
    return float(figures["breakdown"][f"{part}_ms"])


def _how_long(explanation: Explanation) -> Iterator[str]:
    wall, typical = explanation["wall_ms"], explanation.get("typical")
    took = (
        f"{explanation['run']} {'took' if explanation['finished'] else 'had been open for'} {duration(wall)}"
    )
    if not typical:
        yield f"{took}. There is no other finished run of that name to set beside it."
    else:
        usual = f"a typical one of its {counted(typical['count'], 'run')}"
        if wall > typical["wall_ms"] * _AS_USUAL:
            yield f"{took}; {usual} took {duration(typical['wall_ms'])}."
            part = max(PARTS, key=lambda part: _ms(explanation, part) - _ms(typical, part))
            this, that = duration(_ms(explanation, part)), duration(_ms(typical, part))
            if explanation["basis"][part] != "unknown":
                yield f"The largest difference is time spent {PARTS[part]}: {this} against {that}."
            return
        yield f"{took}, which is not unusual: {usual} took {duration(typical['wall_ms'])}."
    if wall:
        part = max(PARTS, key=lambda part: _ms(explanation, part))
        if explanation["basis"][part] != "unknown":
            yield f"The largest part is time spent {PARTS[part]}: {duration(_ms(explanation, part))}."


def _causes(explanation: Explanation) -> Iterator[str]:
    enough = explanation["wall_ms"] * _WORTH_A_WORD
    blockers = [row for row in notable_blockers(explanation)[:_MOST_BLOCKERS] if row["ms"] >= enough]
    for row in blockers:
        yield f"It waited {amount(row)} for {resource(row)}, held by {_holder(row)}."
    if sum(row["ms"] for row in blockers) > explanation["wall_ms"] / 2:
        return
    for row in explanation.get("functions", [])[:1]:
        if row["ms"] >= enough:
            yield f"It spent about {duration(row['ms'])} {PARTS[row['state']]} in {row['name']}, line {row['line']}."
    ops = [*explanation.get("ops", []), *explanation.get("nodes", [])]
    op = max(ops, key=lambda op: op["ms"] - op.get("typical_ms", 0), default=None)
    if op and op["ms"] - op.get("typical_ms", 0) >= enough:
        against = f", against {duration(op['typical_ms'])}" if "typical_ms" in op else ""
        yield f"Its op {op['name']} took {duration(op['ms'])}{against}."


def _around(explanation: Explanation) -> Iterator[str]:
    if held := explanation.get("held_loop"):
        yield (
            f"It kept the event loop to itself for about {duration(held['ms'])}, mostly in {held['function']}. "
            "A request that arrived meanwhile waited before its run began, which its own wall time does not show."
        )
    if before := explanation.get("before_start"):
        by = "".join(f" for {resource(row)}, held by {_holder(row)}" for row in before["blockers"][:1])
        waited = "it waited" if before["basis"] == "measured" else "it may have waited"
        yield f"Before the run began, and not in its wall time, {waited} {amount(before)}{by}."


def _holder(blocker: dict[str, Any]) -> str:
    if blocker["own"]:
        return f"its own {blocker['function']}"
    return f"{blocker['function']} {'outside any run' if blocker['run'] is None else 'in ' + blocker['run']}"
