"""Which code did not change, so that its time shows how fast each process happened to run."""

import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from profspec.analysis.compare.estimates import Estimate, logarithms, mean

_LEAST_ERROR = 0.015
_CHANGED = 0.25
"""The density of a changed part's shift, times the odds that a part changed."""

_K = TypeVar("_K", bound=Hashable)


def steady_parts(parts: Mapping[_K, Sequence[float]], bases: int) -> set[_K]:
    """Given each part's CPU time in each process, the parts that moved together by what noise alone would explain.

    Without this, making one function faster would raise the share of all others, and they would seem slower.
    """
    logs = {key: logarithms(values) for key, values in parts.items() if min(values) > 0}
    if not logs:
        return set()
    count = len(next(iter(logs.values())))
    if min(bases, count - bases) < 2:
        return set()
    centred = {key: _centred(values[:bases]) + _centred(values[bases:]) for key, values in logs.items()}
    paces = [statistics.median(column) for column in zip(*centred.values(), strict=True)]
    drift = max(_LEAST_ERROR, Estimate.of(paces, bases).error)
    shifts = {key: Estimate.of(values, bases).shift for key, values in logs.items()}
    errors = {
        key: math.hypot(
            _LEAST_ERROR, Estimate.of([v - p for v, p in zip(values, paces, strict=True)], bases).error
        )
        for key, values in centred.items()
    }

    def odds_of_steady(key: _K, common: float) -> float:
        distance = (shifts[key] - common) / errors[key]
        return math.exp(-(distance**2) / 2) / (errors[key] * math.sqrt(2 * math.pi)) / _CHANGED

    def support(common: float) -> float:
        # Parts often change together, as under a caller that does less. So agreement counts for less than
        # it would among independent parts, and cannot outvote a shift that noise could not have made.
        agreement = math.log1p(sum(odds_of_steady(key, common) for key in shifts)) * 2
        return agreement - (common / drift) ** 2 / 2

    common = max(shifts.values(), key=support)
    return {key for key in shifts if odds_of_steady(key, common) > 1}


def _centred(values: Sequence[float]) -> list[float]:
    middle = mean(values)
    return [value - middle for value in values]
