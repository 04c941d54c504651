"""What changed between two groups of bundles: the dict that `profspec compare --json` prints."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import attrs

from profspec.analysis.compare import caveats, figures
from profspec.analysis.compare.estimates import MOST_PROCESSES, RISK, Estimate, typical
from profspec.analysis.compare.figures import Figure
from profspec.analysis.compare.functions import functions
from profspec.analysis.compare.trials import Trial, trials_of
from profspec.bundle.reader import BundleReader

__all__ = ["compare"]

_TO_BEGIN_WITH = 5
_LARGEST_SHIFT = 30
_STAKE_OF_RUNS = 0.3
_STAKE_OF_TOTALS = 0.15
"""Totals overlap each other and the self times, so they would soak up the risk to no purpose."""
_PACED_PART = 0.85
"""Of the risk of a function that is tested both against the pace and as measured."""


@attrs.frozen
class _Finding:
    figure: Figure
    estimate: Estimate
    verdict: str
    risk: float

    @property
    def is_paced(self) -> bool:
        return self.estimate is self.figure.paced


def compare(
    base: Sequence[BundleReader], new: Sequence[BundleReader], fail_over: float = 0.05
) -> dict[str, Any]:
    """`fail_over` is a fraction: 0.05 for 5%. Each side needs a bundle."""
    before, after = trials_of(base, new)
    trials = [*before, *after]
    tables = {
        "runs": figures.runs(before, after),
        "functions": [] if any(trial.keeps_only_slow_runs for trial in trials) else functions(before, after),
        "ops": figures.ops(before, after),
        "counters": figures.counters(before, after),
        "memory": figures.memory(before, after),
    }
    all_stakes = sum(_stake(figure, table) for table in tables.values() for figure in table if figure.gates)
    findings = {}
    for name, table in tables.items():
        risks = (
            RISK * (_stake(figure, table) / all_stakes if figure.gates else 1 / len(table))
            for figure in table
        )
        findings[name] = sorted(map(_judge, table, risks, repeat(fail_over)), key=_rank)
    decisive = [finding for table in findings.values() for finding in table if finding.figure.gates]
    return {
        **_verdict(decisive, trials, fail_over, min(len(before), len(after))),
        "fail_over": fail_over,
        "confidence": 1 - RISK,
        "compared": len(decisive),
        "base": {"bundles": len(base), "processes": len(before)},
        "new": {"bundles": len(new), "processes": len(after)},
        "warnings": list(caveats.warnings(before, after)),
        "notes": list(caveats.notes(before, after)),
        **{name: list(map(_row, table)) for name, table in findings.items() if table},
    }


def _stake(figure: Figure, table: Sequence[Figure]) -> float:
    """Its weight in the division of the risk. Most goes where a slowdown would cost most."""
    if figure.identity["of"] != "function":
        return _STAKE_OF_RUNS / len(table)
    return float(figure.identity["share"]) * (1 if figure.identity["metric"] == "self" else _STAKE_OF_TOTALS)


def _judge(figure: Figure, risk: float, fail_over: float) -> _Finding:
    def finding(estimate: Estimate, part: float) -> _Finding:
        return _Finding(figure, estimate, estimate.verdict(fail_over, risk * part), risk * part)

    if figure.paced is None:
        return finding(figure.measured, 1)
    paced, measured = finding(figure.paced, _PACED_PART), finding(figure.measured, 1 - _PACED_PART)
    # A function that sleeps does not follow the pace, and dividing by it would only add noise.
    if paced.estimate.error > 2 * measured.estimate.error:
        return measured
    # A pace excuses nothing, since all the code may be slower.
    if measured.verdict in ("worse", "better") and paced.verdict != measured.verdict:
        return measured
    # Nor does it convict alone, since all the other code may be faster.
    if paced.verdict == "worse" and not _bears_out(measured.estimate, paced.estimate):
        return measured
    return paced


def _bears_out(measured: Estimate, paced: Estimate) -> bool:
    """Whether half of a paced slowdown shows as measured, or a third if noise can explain the rest."""
    explained = paced.shift - measured.shift < 2 * measured.error
    return measured.shift >= paced.shift / (3 if explained else 2)


def _rank(finding: _Finding) -> tuple[Any, ...]:
    """Time gained, times the size of the change: of a slower function and its callers, the function comes first."""
    figure, shift = finding.figure, finding.estimate.shift
    base, new = typical(figure.base, figure.new)
    gained = base * math.expm1(min(shift, _LARGEST_SHIFT)) if finding.is_paced and base else new - base
    if figure.identity["of"] != "function" and figure.identity["metric"] != "wall":
        gained = gained if figure.identity["unit"] == "bytes" else 1
    # A function that grew with its whole process, or a caller of everything, points at nothing.
    vague = figure.identity["metric"] == "total"
    if figure.paced:
        vague = figure.paced.shift / (shift or 1) < 1 / 2
    tier = {"worse": 0, "better": 1}.get(finding.verdict, 2 if figure.gates else 3)
    return tier, vague, -abs(gained) * min(abs(shift), 1) * figure.weight, figure.identity["name"]


def _verdict(findings: list[_Finding], trials: list[Trial], fail_over: float, fewest: int) -> dict[str, Any]:
    if any(finding.verdict == "worse" for finding in findings):
        return {"verdict": "regression"}
    unsure = [finding for finding in findings if finding.verdict == "unsure"]
    if any(trial.lacks("stack_samples") for trial in trials):
        return {"verdict": "inconclusive", "reason": "incomplete"}
    if not findings:
        return {"verdict": "inconclusive", "reason": "nothing_in_common"}
    if not unsure:
        return {"verdict": "no_regression"}
    if fewest < 2:
        return {"verdict": "inconclusive", "reason": "too_few", "more_bundles": _TO_BEGIN_WITH - fewest}
    # One regression settles it, while to rule one out every figure must be clear.
    rising, level = [], []
    for finding in unsure:
        estimate = finding.estimate
        have = min(estimate.counts)
        needed = estimate.processes_to_settle(fail_over, finding.risk) if have > 1 else _TO_BEGIN_WITH
        if have > 1 and estimate.shift > math.log1p(fail_over):
            rising.append(needed - have)
        # A shift that noise explains will probably shrink, and then takes what no shift at all would.
        unchanged = attrs.evolve(estimate, shift=min(0, estimate.shift))
        if have > 1 and estimate.shift < estimate.margin(RISK / 2):
            needed = min(needed, unchanged.processes_to_settle(fail_over, finding.risk))
        level.append(needed - have)
    more = min([*rising, max(level), MOST_PROCESSES])
    return {"verdict": "inconclusive", "reason": "noise", "more_bundles": max(1, more)}


def _row(finding: _Finding) -> dict[str, Any]:
    figure, estimate = finding.figure, finding.estimate
    base, new = typical(figure.base, figure.new)
    row = {**figure.identity, "base": round(base, 6), "new": round(new, 6)}
    if not any(figure.new):
        row["change"] = -1.0
    elif any(figure.base):
        margin = estimate.margin(RISK / 2)
        shifts = {"change": estimate.shift}
        if margin < math.inf:
            shifts |= {"low": estimate.shift - margin, "high": estimate.shift + margin}
        row |= {key: round(math.expm1(min(shift, _LARGEST_SHIFT)), 6) for key, shift in shifts.items()}
    return row | {"paced": finding.is_paced, "verdict": finding.verdict, "gates": figure.gates}
