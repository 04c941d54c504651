"""Why a run was slow: the dict that `profspec explain --json` prints."""

from collections.abc import Collection, Sequence
from typing import Any

from profspec.analysis.call_tree import CallTree
from profspec.analysis.distribution import milliseconds
from profspec.analysis.explain import certainty, choice, costs
from profspec.analysis.explain.blockers import Blame
from profspec.analysis.explain.evidence import Evidence, gather
from profspec.analysis.explain.intervals import length
from profspec.analysis.explain.items import items_of
from profspec.analysis.explain.timeline import STATES, Timeline, build_timeline
from profspec.analysis.report import fill_sections
from profspec.analysis.scope import Scope, begin_field
from profspec.analysis.sections.health import Health
from profspec.bundle.reader import BundleReader

__all__ = ["explain", "explain_runs", "explain_slowest"]

_LEAD_IN = 5_000_000_000
"""How far back a delay before a run's start is looked for."""


def explain(readers: Sequence[BundleReader], run_name: str | None = None) -> dict[str, Any]:
    """Explain the slowest run, or the slowest of one name. Raises `UnknownRunError` if there is none."""
    scope = Scope(readers)
    chosen, slowest = choice.slowest(scope, run_name)
    [explanation] = _explain_all(scope, [chosen])
    if slowest.run.wall_ns > chosen.run.wall_ns:
        explanation["notes"].append(
            f"This is the slowest run that kept its detail. `runs` in the profile left out that of a slower one: "
            f"{slowest.run.name}, {slowest.run.wall_ns / 1e6:,.1f} ms."
        )
    return explanation


def explain_runs(readers: Sequence[BundleReader], runs: Sequence[tuple[int, int]]) -> list[dict[str, Any]]:
    """Explain each run, given its `Stream.id` and its own id. Many take no more passes than one."""
    if not runs:
        return []
    scope = Scope(readers)
    return _explain_all(scope, choice.by_id(scope, runs))


def explain_slowest(
    readers: Sequence[BundleReader], names: Collection[str], count: int
) -> list[dict[str, Any]]:
    """Explain the slowest few of the finished runs that have one of these names."""
    scope = Scope(readers)
    keys = choice.slowest_few(scope, names, count)
    return _explain_all(scope, choice.by_id(scope, keys)) if keys else []


def _explain_all(scope: Scope, chosen: Sequence[choice.Found]) -> list[dict[str, Any]]:
    peers = choice.peers(scope, {found.run.name for found in chosen})
    usual: dict[tuple[int, int], Evidence] = {}
    pairs: list[tuple[Evidence, Evidence | None]] = []
    for stream, run in chosen:
        candidates = peers[run.name].typical if run.name in peers else ()
        other = next((each for each in candidates if (each.stream, each.run.id) != (stream, run.id)), None)
        typical = other and usual.setdefault((other.stream.id, other.run.id), Evidence(*other))
        pairs.append((Evidence(stream, run, _LEAD_IN), typical))
    gather(scope, [*(evidence for evidence, _ in pairs), *usual.values()])
    health, tree = fill_sections(scope, [Health])["health"], CallTree()
    explanations = []
    for evidence, typical in pairs:
        evidence.lossy = bool(health["dropped"]) or any(reader.damage for reader in scope.readers)
        explanation = _explain_one(scope, evidence, tree)
        if typical:
            _set_beside(explanation, typical, peers[evidence.run.name])
        explanations.append(explanation | {"health": health})
    return explanations


def _explain_one(scope: Scope, evidence: Evidence, tree: CallTree) -> dict[str, Any]:
    items = items_of(evidence.events)
    timeline = build_timeline(evidence, items)
    blame = Blame(evidence, items, scope.runs[evidence.stream], tree)
    sampled = evidence.captured("stack_samples")
    with_ops = evidence.run.detailed and evidence.captured("host_execution_events")
    optional = {
        "before_start": blame.before_start(),
        "held_loop": blame.held_loop(timeline),
        "functions": costs.functions(evidence, timeline, tree) if sampled and evidence.run.detailed else None,
        "ops": costs.ops(evidence)[: costs.MOST_ROWS] if with_ops else None,
        "nodes": costs.ops(evidence, nodes=True)[: costs.MOST_ROWS] or None,
        "sample_period_ms": milliseconds(evidence.period) if sampled else None,
    }
    return {
        "run": evidence.run.name,
        **_figures(evidence, timeline),
        "finished": evidence.run.finished,
        "blockers": blame.during(timeline) if evidence.run.detailed else [],
        **{key: value for key, value in optional.items() if value is not None},
        "basis": certainty.basis(evidence),
        "missing_families": certainty.missing_families(evidence, timeline),
        "notes": list(certainty.notes(evidence, timeline)),
    }


def _set_beside(explanation: dict[str, Any], typical: Evidence, peers: choice.Peers) -> None:
    figures = _figures(typical, build_timeline(typical, items_of(typical.events)))
    explanation["typical"] = figures | {"count": peers.runs, "median_ms": milliseconds(peers.median)}
    if typical.run.detailed and typical.captured("host_execution_events"):
        for key in ("ops", "nodes"):
            usual = {op["name"]: op["ms"] for op in costs.ops(typical, nodes=key == "nodes")}
            for op in explanation.get(key, ()):
                op["typical_ms"] = usual.get(op["name"], 0.0)


def _figures(evidence: Evidence, timeline: Timeline) -> dict[str, Any]:
    run, began = evidence.run, begin_field(evidence.stream, "began")
    figures = {
        "id": run.id,
        "pid": begin_field(evidence.stream, "pid"),
        "start_ms": milliseconds(run.start - began) if isinstance(began, int) else None,
        "attributes": run.attributes,
        "detailed": run.detailed,
        "wall_ms": milliseconds(evidence.end - evidence.start),
        "cpu_ms": None if run.cpu_ns is None else milliseconds(run.cpu_ns),
        "breakdown": {f"{state}_ms": milliseconds(length(timeline.states[state])) for state in STATES},
    }
    return {key: value for key, value in figures.items() if value is not None}
