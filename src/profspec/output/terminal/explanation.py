"""The text that `profspec explain` prints."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import TextIO

from profspec.output.explanation import (
    PARTS,
    Explanation,
    amount,
    caveats,
    notable_blockers,
    resource,
    sentences,
)
from profspec.output.terminal.blocks import Block, Column, Line, Table, figure, label, place, remarks, time
from profspec.output.terminal.health import troubles
from profspec.output.terminal.render import print_blocks
from profspec.output.text import duration, printable, share

_WIDEST_TEXT = 100
_ROWS = 5


def print_explanation(explanation: Explanation, file: TextIO) -> None:
    width = min(_WIDEST_TEXT, shutil.get_terminal_size().columns) if file.isatty() else None
    print_blocks(blocks(explanation, width), file)


def blocks(explanation: Explanation, width: int | None) -> Iterator[Block]:
    if problems := list(troubles(explanation["health"])):
        yield from _lines(problems, width, "yellow")
        yield Line("")
    first, *rest = sentences(explanation)
    yield from _lines([first], width, "bold")
    yield from _lines(rest, width)

    wall, typical = explanation["wall_ms"], explanation.get("typical", {}).get("breakdown", {})
    parts = [
        {"name": name, "ms": explanation["breakdown"][f"{part}_ms"], "typical_ms": typical.get(f"{part}_ms")}
        for part, name in PARTS.items()
    ]
    of_wall = Column("share", lambda row: share(row["ms"], wall) if row["ms"] else "")
    columns = [time("this run", "ms"), of_wall, time("typical", "typical_ms"), label("state")]
    rows = [row for row in parts if row["ms"] or row["typical_ms"]]
    yield Table("Where the time went", columns, rows, None, _identity(explanation))

    columns = [
        Column("waited", amount),
        Column("for", resource, left=True),
        label("held by", "function"),
        Column("in run", lambda row: "(this one)" if row["own"] else row["run"] or "(none)", left=True),
    ]
    yield Table("Blockers", columns, notable_blockers(explanation), _ROWS)

    state = Column("state", lambda row: PARTS[row["state"]], left=True)
    rows = [row for row in explanation.get("functions", []) if row["ms"] >= wall / 100]
    yield Table(
        "Its own functions", [time("time", "ms"), state, label("function"), remarks(place)], rows, _ROWS
    )
    columns = [time("time", "ms"), time("typical", "typical_ms"), figure("count", "count"), label("op")]
    yield Table("Its own ops", columns, explanation.get("ops", []), _ROWS)
    yield Table("Its costliest nodes", [*columns[:-1], label("node")], explanation.get("nodes", []), _ROWS)
    yield Line("")
    yield from _lines(caveats(explanation), width, "dim")


def _lines(texts: Iterable[str], width: int | None, style: str = "") -> Iterator[Line]:
    for text in map(printable, texts):
        yield from (Line(line, style) for line in (textwrap.wrap(text, width) if width else [text]))


def _identity(explanation: Explanation) -> str:
    words = [f"run {explanation['id']}"]
    if "pid" in explanation:
        words.append(f"of process {explanation['pid']}")
    if "start_ms" in explanation:
        words.append(f"at {duration(explanation['start_ms'])}")
    if explanation.get("attributes"):
        words.append(json.dumps(explanation["attributes"], ensure_ascii=False))
    return " ".join(words)
