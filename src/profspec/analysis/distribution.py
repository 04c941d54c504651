"""Sums and percentiles of durations, in bounded memory.

ddsketch and hdrhistogram take one value a call, at four times the cost or more, and round even a handful of values.
"""

import math
import struct
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from profspec.bundle import words

EXACT_LIMIT = 10_000
"""Percentiles are exact up to this many values."""
RELATIVE_ERROR = 0.004
"""Beyond it, they are within this share of the true value."""

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


def milliseconds(nanoseconds: float) -> float:
    # Rounding is slow, and would leave a whole number's quotient as it is.
    return nanoseconds / 1e6 if type(nanoseconds) is int else round(nanoseconds / 1e6, 6)


def grouped(keys: Iterable[_K], values: Iterable[_V]) -> dict[_K, list[_V]]:
    groups: dict[_K, list[_V]] = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return groups


class Distribution:
    """A bucket is the high half of a 32-bit float, so there are 128 to a doubling."""

    __slots__ = ("_buckets", "_high", "_low", "_values", "count", "total")

    def __init__(self) -> None:
        self.count = 0
        self.total = 0
        self._values = array("q")
        self._buckets: Counter[int] | None = None
        self._low, self._high = math.inf, -math.inf

    def add(self, value: int) -> None:
        self.count += 1
        self.total += value
        self._values.append(value)
        if len(self._values) > EXACT_LIMIT:
            self._fold()

    def extend(self, values: "list[int] | words.Words") -> None:
        values = array("q", values) if isinstance(values, list) else values
        self.count += len(values)
        self.total += words.total(values)
        self._values += values
        if len(self._values) > EXACT_LIMIT:
            self._fold()

    def percentiles(self, *percents: float) -> list[float]:
        """By nearest rank, so each is a value that occurred. There must be at least one value."""
        ranks = [max(1, math.ceil(self.count * percent / 100)) for percent in percents]
        if self._buckets is None:
            ordered = sorted(self._values)
            return [ordered[rank - 1] for rank in ranks]
        if self._values:
            self._fold()
        middles = sorted((_middle(bucket), count) for bucket, count in self._buckets.items())
        return [self._estimate(middles, rank) for rank in ranks]

    def summary(self, prefix: str = "") -> dict[str, float]:
        """The report's `p50_ms`, `p95_ms`, `p99_ms` and `max_ms`; nothing if there are no values."""
        if not self.count:
            return {}
        figures = zip(("p50", "p95", "p99", "max"), self.percentiles(50, 95, 99, 100), strict=True)
        return {f"{prefix}{name}_ms": milliseconds(value) for name, value in figures}

    def _fold(self) -> None:
        if self._buckets is None:
            self._buckets = Counter()
        counts, low, high = words.buckets(self._values)
        self._buckets.update(counts)
        self._low, self._high = min(self._low, low), max(self._high, high)
        del self._values[:]

    def _estimate(self, middles: Sequence[tuple[float, int]], rank: int) -> float:
        if rank < self.count:
            for middle, count in middles:
                rank -= count
                if rank <= 0:
                    return min(max(middle, self._low), self._high)
        return self._high


def _middle(bucket: int) -> float:
    return float(struct.unpack("<f", struct.pack("<HH", 0x8000, bucket))[0])
