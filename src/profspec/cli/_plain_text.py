"""Aligned columns for the commands that describe profiles and machines."""

from collections.abc import Sequence

_WIDEST_ALIGNED = 44


def printable(text: str) -> str:
    """Text from files, plugins and programs must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_columns(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [
        max((len(cell) for cell in column if len(cell) <= _WIDEST_ALIGNED), default=0)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        print((indent + "  ".join(map(str.ljust, row, widths))).rstrip())
