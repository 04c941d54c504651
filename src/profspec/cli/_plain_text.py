"""Aligned columns for the commands that describe profiles and machines."""

from collections.abc import Sequence

from profspec.output.text import printable

_WIDEST_ALIGNED = 44


def print_columns(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_ALIGNED), default=0)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        print((indent + "  ".join(map(str.ljust, row, widths))).rstrip())
