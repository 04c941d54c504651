"""Columns as arrays of signed 64-bit words, for tables with too many rows to make an object of each value.

The extension does each job several times as fast. Where it cannot be built, Python gives the same results.
"""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import compress
from typing import TypeAlias

from profspec.bundle import columns

try:
    from profspec.native import _native
except ImportError:
    _native = None  # type: ignore[assignment]

Words: TypeAlias = "array[int]"

_HIGH_HALF = 1 if sys.byteorder == "little" else 0


def decode(data: memoryview, rows: int) -> Words:
    """Raises `MalformedError`."""
    if _native and _native.decode_words(data, words := array("q", [0]) * rows):
        return words
    return array("q", columns.decode_integers(data, rows))


def group(keys: Words, values: Words, where: "Words | None" = None) -> dict[int, Words]:
    """The values by key, of the rows at which `where` is not 0."""
    if _native:
        return {key: array("q", found) for key, found in _native.group_words(keys, values, where).items()}
    if where is not None and where.tobytes() == bytes(8 * len(where)):
        return {}
    groups = defaultdict(list)
    pairs = zip(keys, values, strict=True)
    for key, value in pairs if where is None else compress(pairs, where):
        groups[key].append(value)
    return {key: array("q", found) for key, found in groups.items()}


def total(words: Words) -> int:
    found = _native.sum_words(words) if _native else None
    return sum(words) if found is None else found


def buckets(words: Words) -> tuple[Mapping[int, int], int, int]:
    """Of one or more values: how many have each high half as 32-bit floats, the lowest, and the highest."""
    if _native:
        return _native.bucket_words(words)
    values = words.tolist()
    return Counter(array("H", array("f", values).tobytes())[_HIGH_HALF::2]), min(values), max(values)
