"""Prints the rows of a query as they come. A table of rich's would hold them all before it printed one."""

import csv
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, TextIO

from rich.cells import cell_len

from profspec.output.text import printable

Rows = Iterator[Sequence[Any]]

_ROWS_THAT_SET_WIDTHS = 1000
_WIDEST_ALIGNED = 60


def print_table(columns: Sequence[str], rows: Rows, file: TextIO) -> None:
    first = list(itertools.islice(rows, _ROWS_THAT_SET_WIDTHS))
    widths, numeric = [], []
    for values in zip(columns, *first, strict=True):
        widths.append(min(_WIDEST_ALIGNED, max(cell_len(_cell(value)) for value in values)))
        numeric.append(any(type(value) in (int, float, Decimal) for value in values))
    for row in itertools.chain([columns], first, rows):
        cells = []
        for text, width, right in zip(map(_cell, row), widths, numeric, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(padding + text if right else text + padding)
        file.write("  ".join(cells).rstrip() + "\n")


def print_csv(columns: Sequence[str], rows: Rows, file: TextIO) -> None:
    shown = printable if file.isatty() else str
    csv.writer(file).writerows(
        ["" if value is None else shown(_text(value)) for value in row]
        for row in itertools.chain([columns], rows)
    )


def print_json(columns: Sequence[str], rows: Rows, file: TextIO) -> None:
    keys: list[str] = []
    for column in columns:  # A join repeats names, and an object would keep only the last.
        names = itertools.chain([column], (f"{column}_{n}" for n in itertools.count(1)))
        keys.append(next(name for name in names if name not in keys))
    file.write("[")
    for count, row in enumerate(rows):
        file.write(f"{',' if count else ''}\n  {json.dumps(dict(zip(keys, map(_plain, row), strict=True)))}")
    file.write("\n]\n")


def _cell(value: object) -> str:
    return "NULL" if value is None else printable(_text(value))


def _text(value: object) -> str:
    return json.dumps(_plain(value), ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def _plain(value: object) -> object:
    """The nearest value that JSON has."""
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value if value is None or isinstance(value, int | str) else str(value)
