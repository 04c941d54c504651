"""Sorts more rows than memory holds. Records are written when they end, and viewers want them as they start.

DuckDB could, but it is an extra, and the timeline exports work without it.
"""

import gc
import heapq
import itertools
import marshal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from profspec.bundle.progress import tracked

_ROWS_IN_MEMORY = 200_000
_BLOCK_ROWS = 500
_BLOCK_LONG_ROWS = 16
_BYTES_IN_MEMORY = 32 << 20

Row = tuple[Any, ...]


def in_order(rows: Iterable[Row], size: Callable[[Row], int] | None = None) -> Iterator[Row]:
    """Rows are plain tuples of plain values, and must differ before their first field that cannot be compared.

    `size` gives the bytes of a row's texts, for rows that may hold long ones.
    """
    source = rest = iter(rows)
    with tempfile.TemporaryFile() as scratch:
        piles: list[Iterator[Row]] = []
        total = 0
        while True:
            pile = _next_pile(_up_to_size(source, size) if size else source)
            if (following := next(source, None)) is None:
                break
            source = itertools.chain([following], rest)
            total += len(pile)
            piles.append(_read_back(scratch, _put_aside(scratch, pile)))
            del pile
        merged, step = heapq.merge(*piles, pile), _BLOCK_LONG_ROWS if size else _BLOCK_ROWS
        blocks = iter(lambda: list(itertools.islice(merged, step)), [])
        for block in tracked(blocks, "Writing", (total + len(pile)) // step):
            yield from block


def _up_to_size(source: Iterator[Row], size: Callable[[Row], int]) -> Iterator[Row]:
    room = _BYTES_IN_MEMORY
    for row in source:
        yield row
        if (room := room - size(row)) <= 0:
            return


def _next_pile(source: Iterator[Row]) -> list[Row]:
    collecting = gc.isenabled()
    gc.disable()  # It would walk the growing pile again and again, and rows hold no cycles.
    try:
        return sorted(itertools.islice(source, _ROWS_IN_MEMORY))
    finally:
        if collecting:
            gc.enable()


def _put_aside(scratch: IO[bytes], pile: list[Row]) -> list[tuple[int, int]]:
    # A block of each pile is in memory during the merge, so a pile of few, long rows has short blocks.
    step = max(1, _BLOCK_ROWS * len(pile) // _ROWS_IN_MEMORY)
    return [
        (scratch.tell(), scratch.write(marshal.dumps(pile[at : at + step])))
        for at in range(0, len(pile), step)
    ]


def _read_back(scratch: IO[bytes], blocks: list[tuple[int, int]]) -> Iterator[Row]:
    for offset, size in blocks:
        scratch.seek(offset)
        yield from marshal.loads(scratch.read(size))
