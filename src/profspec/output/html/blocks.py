"""The lines and tables of the text reports, as data. So the page has every section that the terminal has."""

from collections.abc import Iterable
from typing import Any

from profspec.output.html.room import Room
from profspec.output.terminal.blocks import Block, Line, Table

_MOST_BLOCKS = 200
_MOST_ROWS = 200


def block_data(blocks: Iterable[Block], room: Room) -> list[dict[str, Any]]:
    shown = [block for block in blocks if (block.text if isinstance(block, Line) else block.rows)]
    return [
        {"text": block.text.strip(), "style": block.style} if isinstance(block, Line) else _table(block, room)
        for block in room.first(shown, _MOST_BLOCKS, "Tables and remarks")
    ]


def _table(table: Table, room: Room) -> dict[str, Any]:
    rows = room.first(table.rows, _MOST_ROWS, f'Rows of "{table.title}"')
    columns = [
        {"heading": column.heading, "left": column.left, "style": column.style, "cells": cells}
        for column in table.columns
        if any(cells := list(map(column.cell, rows)))
    ]
    return {
        "title": table.title,
        "note": table.note,
        "columns": columns,
        "rows": len(rows),
        "folded_at": table.limit,
        "left_out": len(table.rows) - len(rows),
    }
