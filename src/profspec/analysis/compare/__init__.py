"""What changed between two groups of bundles: the dict that `profspec compare --json` prints."""

import math
from collections.abc import Sequence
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


@attrs.frozen
class _Finding:
    figure: Figure
    estimate: Estimate
    verdict: str
    compared: int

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
    gating = sum(_tests(figure) for table in tables.values() for figure in table if figure.gates)
    findings = {}
    for name, table in tables.items():
        in_table = max(gating, sum(map(_tests, table)))
        judged = (_judge(figure, fail_over, gating if figure.gates else in_table) for figure in table)
        findings[name] = sorted(judged, key=_rank)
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


def _tests(figure: Figure) -> int:
    return 2 if figure.paced else 1


def _judge(figure: Figure, fail_over: float, compared: int) -> _Finding:
    """The sharper estimate speaks, except that a pace can never excuse a function: all the code may be slower."""
    measured = figure.measured
    estimates = [figure.paced, measured] if figure.paced else [measured]
    findings = [_Finding(figure, each, each.verdict(fail_over, compared), compared) for each in estimates]
    # A function that sleeps does not follow the pace, and dividing by it would only add noise.
    if figure.paced and figure.paced.error > 2 * measured.error:
        del findings[0]
    if findings[-1].verdict == "better":
        return findings[0] if findings[0].verdict == "better" else findings[-1]
    worse = (finding for finding in findings if finding.verdict == "worse")
    return next(worse, min(findings, key=lambda finding: finding.estimate.error))


def _rank(finding: _Finding) -> tuple[Any, ...]:
    """Time gained, times the size of the change: of a slower function and its callers, the function comes first."""
    figure, shift = finding.figure, finding.estimate.shift
    base, new = typical(figure.base), typical(figure.new)
    gained = base * math.expm1(min(shift, _LARGEST_SHIFT)) if finding.is_paced and base else new - base
    tier = {"worse": 0, "better": 2}.get(finding.verdict, 3)
    # What grew with the whole process says less than what grew against it.
    if finding.verdict == "worse" and not (figure.paced and figure.paced.shift > shift / 2):
        tier = 1
    if figure.identity["unit"] != "ms" or figure.identity["of"] == "process":
        gained = gained if figure.identity["unit"] == "bytes" else 1
    return tier, -abs(gained) * min(abs(shift), 1) * figure.weight, figure.identity["name"]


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
        needed = estimate.processes_to_settle(fail_over, finding.compared) if have > 1 else _TO_BEGIN_WITH
        if have > 1 and estimate.shift > math.log1p(fail_over):
            rising.append(needed - have)
        # A shift that noise explains will probably shrink, and then takes what no shift at all would.
        unchanged = attrs.evolve(estimate, shift=min(0, estimate.shift))
        if have > 1 and estimate.shift < estimate.margin(RISK / 2):
            needed = min(needed, unchanged.processes_to_settle(fail_over, finding.compared))
        level.append(needed - have)
    more = min([*rising, max(level), MOST_PROCESSES])
    return {"verdict": "inconclusive", "reason": "noise", "more_bundles": max(1, more)}


def _row(finding: _Finding) -> dict[str, Any]:
    figure, estimate = finding.figure, finding.estimate
    row = {**figure.identity, "base": round(typical(figure.base), 6), "new": round(typical(figure.new), 6)}
    if not any(figure.new):
        row["change"] = -1.0
    elif any(figure.base):
        margin = estimate.margin(RISK / 2)
        shifts = {"change": estimate.shift}
        if margin < math.inf:
            shifts |= {"low": estimate.shift - margin, "high": estimate.shift + margin}
        row |= {key: round(math.expm1(min(shift, _LARGEST_SHIFT)), 6) for key, shift in shifts.items()}
    return row | {"paced": finding.is_paced, "verdict": finding.verdict, "gates": figure.gates}
