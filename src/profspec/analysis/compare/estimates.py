"""How far a figure moved between two groups of processes: a t test on logarithms, since noise multiplies."""

import functools
import math
from collections.abc import Sequence
from statistics import fmean, geometric_mean
from typing import Self

import attrs

RISK = 0.05
MOST_PROCESSES = 1000
_MOST_FREEDOM = 200
_UNEQUAL = 10
_FLOOR = 0.01
"""Of a figure's largest value: stands for a side that is all 0, which has no logarithm."""


def _within(t: float, freedom: int) -> float:
    """The chance that Student's t lies between -t and t. For whole degrees of freedom it is a finite sum."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total


@functools.lru_cache(maxsize=4096)
def critical_t(tail: float, freedom: int) -> float:
    """The value that Student's t exceeds with the chance `tail`. It is all that SciPy, at 200 MB, would be for."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        if _within(math.tan(angle), freedom) < 1 - 2 * tail:
            low = angle
        else:
            high = angle
    return math.tan(high)


def logarithms(values: Sequence[float], bases: int) -> list[float]:
    """Where a value is 0, the logarithm's tangent at each side's mean stands in, so plain means are compared."""
    if min(values) > 0:
        return list(map(math.log, values))
    logs = []
    for side in (values[:bases], values[bases:]):
        if (middle := fmean(side)) > 0:
            logs += [math.log(middle) + value / middle - 1 for value in side]
        else:
            logs += [math.log(max(map(abs, values)) * _FLOOR or 1)] * len(side)
    return logs


def typical(base: Sequence[float], new: Sequence[float]) -> tuple[float, float]:
    """The means whose ratio is the measured change: geometric ones, unless a value is 0."""
    if min(*base, *new) > 0:
        return geometric_mean(base), geometric_mean(new)
    return fmean(base), fmean(new)


@attrs.frozen
class Estimate:
    shift: float
    """The logarithm of new over base."""
    variances: tuple[float, float]
    counts: tuple[int, int]

    @classmethod
    def of(cls, logs: Sequence[float], bases: int) -> Self:
        """`logs` has a value for each process, those of the base first."""
        base, new = logs[:bases], logs[bases:]
        return cls(fmean(new) - fmean(base), (_variance(base), _variance(new)), (len(base), len(new)))

    @property
    def error(self) -> float:
        """The standard error. One process says nothing of the noise between processes."""
        return math.sqrt(sum(self._parts())) if min(self.counts) > 1 else math.inf

    def margin(self, tail: float) -> float:
        if not 0 < self.error < math.inf:
            return self.error
        parts = self._parts()
        freedom: float = sum(self.counts) - 2
        # Between groups of one size, unequal noise hardly matters, and Welch's correction would only cost power.
        if self.counts[0] != self.counts[1] or max(parts) > _UNEQUAL * min(parts):
            weights = (part / sum(parts) for part in parts)
            freedom = 1 / sum(w**2 / (n - 1) for w, n in zip(weights, self.counts, strict=True))
        return self.error * critical_t(tail, min(_MOST_FREEDOM, int(freedom + 1e-9)))

    def verdict(self, fail_over: float, risk: float) -> str:
        """`risk` is its part of `RISK`. Clearing needs no such division: one unclear figure is enough to stop it."""
        limit, margin = math.log1p(fail_over), self.margin(risk)
        if self.shift - margin > limit:
            return "worse"
        if self.shift + margin < -limit:
            return "better"
        return "no_worse" if self.shift + self.margin(RISK / 2) <= limit else "unsure"

    def processes_to_settle(self, fail_over: float, risk: float) -> int:
        """How many a side would give a verdict, if the shift and the noise stayed as they are."""
        low, high = min(self.counts), MOST_PROCESSES
        while low < high:
            count = (low + high) // 2
            grown = attrs.evolve(self, counts=(max(count, self.counts[0]), max(count, self.counts[1])))
            low, high = (count + 1, high) if grown.verdict(fail_over, risk) == "unsure" else (low, count)
        return high

    def _parts(self) -> list[float]:
        return [variance / count for variance, count in zip(self.variances, self.counts, strict=True)]


def _variance(values: Sequence[float]) -> float:
    middle = fmean(values)
    return math.fsum((value - middle) ** 2 for value in values) / max(1, len(values) - 1)
