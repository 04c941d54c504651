"""The slowest tests with their cause, as the pytest plugin lists them."""

from collections.abc import Iterator, Sequence

from profspec.output.explanation import PARTS, Explanation, notable_blockers, resource
from profspec.output.terminal.blocks import Block, Column, Line, Row, Table, label, place, time
from profspec.output.terminal.health import troubles
from profspec.output.text import share


def blocks(explanations: Sequence[Explanation]) -> Iterator[Block]:
    columns = [
        time("wall", "wall_ms"),
        time("CPU", "cpu_ms"),
        label("test", "run"),
        Column("cause", _cause, left=True),
    ]
    yield Table("Slowest tests", columns, explanations, None)


def health(found: Row) -> Iterator[Block]:
    yield from (Line(f"! {trouble}") for trouble in troubles(found))


def _cause(explanation: Explanation) -> str:
    """The largest single thing that is known: whom it waited behind, a function, an op, or else a state."""
    causes = [
        (row["ms"], f"waiting for {resource(row)}, held by {row['function']}")
        for row in notable_blockers(explanation)
        if not row["own"]
    ]
    causes += [
        (row["ms"], f"{PARTS[row['state']]} in {row['name']} ({place(row)})")
        for row in explanation.get("functions", ())
    ]
    causes = causes or [(row["ms"], f"in op {row['name']}") for row in explanation.get("ops", ())]
    causes = causes or [(explanation["breakdown"][f"{part}_ms"], words) for part, words in PARTS.items()]
    ms, words = max(causes)
    return f"{share(ms, explanation['wall_ms'])} {words}"
