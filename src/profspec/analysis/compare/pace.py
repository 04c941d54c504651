"""Which code did not change, so that its time shows how fast each process happened to run."""

import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from operator import sub
from typing import TypeVar

from profspec.analysis.compare.estimates import Estimate, logarithms

_LEAST_ERROR = 0.015
_MOST_VOTES = 4
_MOST_DRIFT = 5
"""In standard errors. A larger shift is no accident of the machine."""
_FAIR_ODDS = 0.5
_CHANGED = 0.25
"""The density of a changed part's shift, times the odds that a part changed."""

_K = TypeVar("_K", bound=Hashable)


def steady_parts(parts: Mapping[_K, Sequence[float]], bases: int) -> set[_K]:
    """Given each part's CPU time in each process, the parts that moved together by what noise alone would explain.

    Without this, making one function faster would raise the share of all others, and they would seem slower.
    """
    logs = {key: logarithms(values, bases) for key, values in parts.items() if min(values) > 0}
    if not logs:
        return set()
    count = len(next(iter(logs.values())))
    if min(bases, count - bases) < 2:
        return set()
    centred = {key: _centred(values[:bases]) + _centred(values[bases:]) for key, values in logs.items()}
    shifts = {key: Estimate.of(values, bases).shift for key, values in logs.items()}
    paces = [statistics.median(column) for column in zip(*centred.values(), strict=True)]
    drift = max(_LEAST_ERROR, Estimate.of(paces, bases).error)
    errors = {}
    for key, values in centred.items():
        others = [other for other in centred.values() if other is not values] or [values]
        residuals = list(map(sub, values, map(statistics.median, zip(*others, strict=True))))
        errors[key] = math.hypot(_LEAST_ERROR, Estimate.of(residuals, bases).error)

    def odds_of_steady(key: _K, common: float) -> float:
        return _density((shifts[key] - common) / errors[key]) / errors[key] / _CHANGED

    def support(common: float) -> float:
        # Parts often change together, as under a caller that does less, so many count for no more than a few.
        agreement = statistics.fmean([math.log1p(odds_of_steady(key, common)) for key in shifts])
        return agreement * min(len(shifts), _MOST_VOTES) + math.log(_density(common / drift))

    plausible = [shift for shift in shifts.values() if abs(shift) <= _MOST_DRIFT * drift]
    if not plausible:
        return set()
    common = max(plausible, key=support)
    return {key for key in shifts if odds_of_steady(key, common) > _FAIR_ODDS}


def _density(t: float) -> float:
    """Student's, at 8 degrees of freedom: an error that few processes gave may be far too small."""
    return 0.387 * math.pow(1 + t**2 / 8, -4.5)


def _centred(values: Sequence[float]) -> list[float]:
    middle = statistics.fmean(values)
    return [value - middle for value in values]
