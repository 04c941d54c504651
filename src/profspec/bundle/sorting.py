"""Sorts more rows than memory holds. Records are written when they end, and viewers want them as they start."""

import gc
import heapq
import itertools
import marshal
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from profspec.bundle.progress import tracked

_ROWS_IN_MEMORY = 200_000
_BLOCK_ROWS = 500

Row = tuple[Any, ...]


def in_order(rows: Iterable[Row]) -> Iterator[Row]:
    """Rows are plain tuples of plain values, and must differ before their first field that cannot be compared."""
    source = iter(rows)
    with tempfile.TemporaryFile() as scratch:
        piles: list[Iterator[Row]] = []
        total = 0
        while len(pile := _next_pile(source)) == _ROWS_IN_MEMORY:
            total += len(pile)
            piles.append(_read_back(scratch, _put_aside(scratch, pile)))
            del pile
        merged = heapq.merge(*piles, pile)
        blocks = iter(lambda: list(itertools.islice(merged, _BLOCK_ROWS)), [])
        for block in tracked(blocks, "Writing", (total + len(pile)) // _BLOCK_ROWS):
            yield from block


def _next_pile(source: Iterator[Row]) -> list[Row]:
    collecting = gc.isenabled()
    gc.disable()  # It would walk the growing pile again and again, and rows hold no cycles.
    try:
        return sorted(itertools.islice(source, _ROWS_IN_MEMORY))
    finally:
        if collecting:
            gc.enable()


def _put_aside(scratch: IO[bytes], pile: list[Row]) -> list[tuple[int, int]]:
    starts = range(0, len(pile), _BLOCK_ROWS)
    return [(scratch.tell(), scratch.write(marshal.dumps(pile[at : at + _BLOCK_ROWS]))) for at in starts]


def _read_back(scratch: IO[bytes], blocks: list[tuple[int, int]]) -> Iterator[Row]:
    for offset, size in blocks:
        scratch.seek(offset)
        yield from marshal.loads(scratch.read(size))
