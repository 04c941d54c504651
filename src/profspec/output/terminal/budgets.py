"""The text that `profspec gate` prints."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

from profspec.output.terminal.blocks import Block, Column, Line, Row, Table, figure, label
from profspec.output.terminal.health import troubles
from profspec.output.terminal.render import print_blocks
from profspec.output.text import counted, quantity

_STYLES = {"passed": "bold green", "broken": "bold red", "unknown": "bold yellow"}
_WORDS = {"broken": "broken", "unknown": "could not be checked", "passed": "passed"}
_MOST_NAMES = 10


def print_budgets(result: dict[str, Any], file: TextIO) -> None:
    print_blocks(blocks(result), file)


def blocks(result: dict[str, Any]) -> Iterator[Block]:
    budgets = result["budgets"]
    tally = Counter(budget["verdict"] for budget in budgets)
    summary = ", ".join(f"{tally[verdict]:,} {words}" for verdict, words in _WORDS.items() if tally[verdict])
    yield Line(
        f"Gate: {'passed' if result['verdict'] == 'passed' else 'FAILED'}; {summary}",
        _STYLES[result["verdict"]],
    )
    yield from (Line(f"  ! {trouble}", "yellow") for trouble in troubles(result["health"]))
    columns = [
        Column(
            "",
            lambda row: row["verdict"] if row["verdict"] == "passed" else row["verdict"].upper(),
            left=True,
        ),
        Column("value", _value),
        Column("limit", lambda row: quantity(row["max"], row["unit"])),
        Column("of", lambda row: f"{row['statistic']} {row['metric']}", left=True),
        figure("over", "count", spare=True),
        label("name", "label"),
    ]
    yield Table("Budgets", columns, [row for budget in budgets for row in _rows(budget)], None)
    if reasons := [Line(f"  {text}") for budget in budgets for text in _reasons(budget)]:
        yield from (Line(""), Line("Missing data", "bold"), *reasons)


def _target(budget: Row) -> tuple[str, str]:
    return ("run", budget["run"]) if "run" in budget else ("op", budget["op"])


def _shown(budget: Row) -> list[Row]:
    """The names that fail, or else the one that is nearest to failing."""
    checks: list[Row] = budget["checks"]
    return [check for check in checks if check["verdict"] == "broken" or check["reasons"]][
        :_MOST_NAMES
    ] or checks[:1]


def _rows(budget: Row) -> Iterator[Row]:
    noun, pattern = _target(budget)
    shown, checks = _shown(budget), budget["checks"]
    if not shown:
        yield budget | {"label": f"{noun} {pattern}"}
    for check in shown:
        among = ""
        if len(checks) > len(shown) and check is shown[-1]:
            broken = sum(other["verdict"] == "broken" for other in checks[len(shown) :])
            more = f"; {broken:,} more are broken" if broken else ""
            among = f"  (of {counted(len(checks), 'name')} for {pattern}{more})"
        yield budget | check | {"label": f"{noun} {check['name']}{among}"}


def _value(row: Row) -> str:
    if "value" not in row:
        return ""
    text = quantity(row["value"], row["unit"])
    if text == quantity(row["max"], row["unit"]) and row["value"] > row["max"]:
        return f"over {text}"
    return f"about {text}" if row.get("estimated") else text


def _reasons(budget: Row) -> Iterator[str]:
    noun, pattern = _target(budget)
    yield from (f"{budget['metric']} of {noun} {pattern}: {reason}" for reason in budget["reasons"])
    for check in _shown(budget):
        yield from (f"{budget['metric']} of {noun} {check['name']}: {reason}" for reason in check["reasons"])
