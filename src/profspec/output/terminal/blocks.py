"""What a section of the text report is made of. All text in it is plain: `render` escapes and styles it."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from profiling_spec.values import frozen
from profspec.output.text import duration, number

Report = dict[str, Any]
Row = dict[str, Any]


@frozen
class Line:
    text: str
    style: str = ""


@frozen
class Column:
    """A column whose cells are all empty is hidden."""

    heading: str
    cell: Callable[[Row], str]
    left: bool = False
    style: str = ""
    spare: bool = False
    """Left out if the terminal is too narrow for it."""


@frozen
class Table:
    """A table without rows is hidden."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    limit: int | None = 10
    """How many rows to show unless the user says otherwise; None for all, always."""
    note: str = ""


Block = Line | Table


def figure(heading: str, key: str, show: Callable[[float], str] = number, spare: bool = False) -> Column:
    """A column of figures, in which zero and unknown stay blank."""
    return Column(heading, lambda row: show(row[key]) if row.get(key) else "", spare=spare)


def time(heading: str, key: str, spare: bool = False) -> Column:
    return figure(heading, key, duration, spare)


def label(heading: str, key: str = "name") -> Column:
    return Column(heading, lambda row: str(row.get(key, "")), left=True)


def remarks(cell: Callable[[Row], str]) -> Column:
    return Column("", cell, left=True, style="dim")


def place(row: Row) -> str:
    file = os.path.basename(row["file"])
    if file.startswith("<frozen "):
        file = file.removeprefix("<frozen ").removesuffix(">").rpartition(".")[2] + ".py"
    return f"{file}:{row['line']}" if file else ""
