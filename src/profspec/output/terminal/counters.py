"""Counter sets: a table for each, with a column for each counter."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Report, Row, Table, label
from profspec.output.text import quantity

_MOST_COLUMNS = 5


def blocks(report: Report) -> Iterator[Block]:
    yield from _by_owner(report.get("counters", []), "op")
    yield from _by_owner(report.get("run_counters", []), "run")
    columns = [
        Column("total", lambda row: quantity(row["value"], row["unit"])),
        Column("per second", _rate),
        Column("most in an interval", lambda row: quantity(row["max"], row["unit"])),
        label("counter", "counter"),
        label("set", "set"),
    ]
    yield Table("Counters of the whole process", columns, report.get("interval_counters", []), limit=30)


def _rate(row: Row) -> str:
    return quantity(row["value"] * 1000 / row["wall_ms"], row["unit"]) if row["wall_ms"] else ""


def _by_owner(entries: list[Row], owner: str) -> Iterator[Table]:
    for set_name in dict.fromkeys(entry["set"] for entry in entries):
        members = [entry for entry in entries if entry["set"] == set_name]
        counters = list(dict.fromkeys(entry["counter"] for entry in members))
        for start in range(0, len(counters), _MOST_COLUMNS):
            shown = counters[start : start + _MOST_COLUMNS]
            rows: dict[str, Row] = {}
            # An owner's place comes from the first counter that it moved. A blank cell is an unknown value.
            for entry in sorted(members, key=lambda entry: not entry["value"]):
                if entry["counter"] in shown:
                    row = rows.setdefault(entry[owner], {"name": entry[owner], "cells": {}})
                    row["cells"][entry["counter"]] = quantity(entry["value"], entry["unit"])
            columns = [*map(_counter_column, shown), label(owner)]
            yield Table(
                f"Counters by {owner}", columns, list(rows.values()), note=f"totals of the set {set_name}"
            )


def _counter_column(counter: str) -> Column:
    return Column(counter, lambda row: row["cells"].get(counter, ""))
