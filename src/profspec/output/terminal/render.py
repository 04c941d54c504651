"""Lays out the text report for a terminal or a pipe."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal, TextIO

from profspec.output.terminal import (
    call_tree,
    counters,
    devices,
    functions,
    health,
    hosts,
    memory,
    metrics,
    models,
    ops,
    queues,
    regions,
    runs,
    traced_lines,
    waits,
)
from profspec.output.terminal.blocks import Block, Line, Report, Table
from profspec.output.text import cell_count, encodable, printable

if TYPE_CHECKING:
    from rich.console import Console

SECTIONS: tuple[Callable[[Report], Iterable[Block]], ...] = (
    health.blocks,
    hosts.blocks,
    devices.blocks,
    functions.blocks,
    call_tree.blocks,
    waits.blocks,
    runs.blocks,
    ops.blocks,
    models.blocks,
    queues.blocks,
    regions.blocks,
    memory.blocks,
    counters.blocks,
    metrics.blocks,
    traced_lines.blocks,
)

_Pieces = list[tuple[str, str]]
"""A line, as texts and their styles."""

_GAP = "  "
_NARROWEST_NAME = 24
_WIDEST_NAME = 200


def print_report(report: Report, file: TextIO, top: int | None = None) -> None:
    print_blocks((block for section in SECTIONS for block in section(report)), file, top)


def print_blocks(blocks: Iterable[Block], file: TextIO, top: int | None = None) -> None:
    """`top` replaces each table's own limit of rows."""

    def clean(text: str) -> str:
        return encodable(printable(text), getattr(file, "encoding", None))

    console = _console(file) if file.isatty() else None
    lines: list[_Pieces] = []
    for block in blocks:
        if isinstance(block, Line):
            lines.append([(clean(block.text), block.style)])
        elif block.rows:
            lines += _table(block, clean, console.width if console else None, top)
    plain = ("".join(text for text, _ in line).rstrip() + "\n" for line in lines)
    file.write(_styled(console, lines) if console else "".join(plain))


def _console(file: TextIO) -> "Console":
    """Only a terminal needs rich, which takes a fifth of a small report's time to load."""
    from rich.console import Console

    colours: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    return Console(file=file, force_terminal=True, color_system=colours, force_jupyter=False)


def _styled(console: "Console", lines: list[_Pieces]) -> str:
    from rich.text import Text

    # Captured, then written: rich would answer a closed pipe by exiting with status 1.
    with console.capture() as captured:
        for pieces in lines:
            line = Text.assemble(*pieces)
            line.rstrip()
            console.print(line, soft_wrap=True)
    return captured.get()


def _table(table: Table, clean: Callable[[str], str], room: int | None, top: int | None) -> Iterator[_Pieces]:
    rows = table.rows[: table.limit and (top or table.limit)]
    filled = [(column, [clean(column.cell(row)) for row in rows]) for column in table.columns]
    filled = [(column, [clean(column.heading), *cells]) for column, cells in filled if any(cells)]
    widths = [min(_WIDEST_NAME, max(map(cell_count, cells))) for _, cells in filled]
    while room and sum(widths) + len(_GAP) * len(widths) > room:
        spare = [index for index, (column, _) in enumerate(filled) if column.spare]
        if spare:
            del filled[spare[-1]], widths[spare[-1]]
        elif max(widths) > _NARROWEST_NAME:
            widths[widths.index(max(widths))] -= 1
        else:
            break
    yield []
    yield [(clean(table.title), "bold"), (clean(f"{_GAP}{table.note}"), "dim")]
    for index in range(len(rows) + 1):
        line = []
        for (column, cells), width in zip(filled, widths, strict=True):
            cell = _shortened(cells[index], width)
            padding = " " * (width - cell_count(cell))
            padded = cell + padding if column.left else padding + cell
            line.append((_GAP + padded, column.style if index else "dim"))
        yield line
    if len(rows) < len(table.rows):
        yield [(f"{_GAP}and {len(table.rows) - len(rows):,} more", "dim")]


def _shortened(text: str, width: int) -> str:
    """Cut out the middle: both the start and the end of a name tell it from others."""
    if cell_count(text) <= width:
        return text
    head, tail = text[: width // 3], text[-width:]
    while cell_count(f"{head}...{tail}") > width:
        tail = tail[1:]
    return f"{head}...{tail}"
