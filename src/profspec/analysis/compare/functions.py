"""The time of each sampled function in each trial, and its change against the rest of its own process."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import add, sub

from profspec.analysis.call_tree import GAPS, Code, Node
from profspec.analysis.compare.estimates import Estimate, logarithms
from profspec.analysis.compare.figures import GATING_SHARE, Figure
from profspec.analysis.compare.pace import steady_parts
from profspec.analysis.compare.stacks import TreeByName, run_weights, timed_stacks
from profspec.analysis.compare.trials import Trial

_LISTED_SHARE = 0.01
_PART_SHARE = 0.02
_SAME = 0.02

_Times = list[float]
"""Milliseconds in each trial, those of the base first."""


class _Sums:
    """One kind of time, for each function: in it, and under it."""

    def __init__(self, order: Sequence[tuple[Node, bool]], in_nodes: dict[Node, _Times], trials: int) -> None:
        nothing = [0.0] * trials
        self.whole = _added(in_nodes.values(), trials)
        self.of: dict[tuple[Code, str], _Times] = defaultdict(lambda: nothing)
        under = dict(in_nodes)
        for node, outermost in order:
            if node in in_nodes:
                self.of[node.code, "self"] = list(map(add, self.of[node.code, "self"], in_nodes[node]))
            if (times := under.pop(node, None)) and node.parent:
                under[node.parent] = list(map(add, under.get(node.parent, nothing), times))
                if outermost:
                    self.of[node.code, "total"] = list(map(add, self.of[node.code, "total"], times))


def functions(base: Sequence[Trial], new: Sequence[Trial]) -> list[Figure]:
    trials, bases, tree = [*base, *new], len(base), TreeByName()
    cpu: dict[Node, _Times] = defaultdict(lambda: [0.0] * len(trials))
    time: dict[Node, _Times] = defaultdict(lambda: [0.0] * len(trials))
    for place, (trial, weights) in enumerate(zip(trials, run_weights(base, new), strict=True)):
        for node, running, ms in timed_stacks(trial, weights, tree):
            time[node][place] += ms
            cpu[node][place] += ms * running
    order = list(tree.bottom_up())
    times, cpus = _Sums(order, time, len(trials)), _Sums(order, cpu, len(trials))
    steady = _Sums(order, {node: cpu[node] for node in _steady_nodes(cpu, cpus.whole, bases)}, len(trials))
    if not all(times.whole):
        return []
    whole = not any(trial.lacks("stack_samples") for trial in trials)
    figures = []
    for code, metric in _worth_listing(order, times, bases):
        values, latest = times.of[code, metric], tree.latest[code.name]
        share = sum(values[:bases]) / sum(times.whole[:bases])
        # For a function that is all of the steady code, what is left is rounding.
        pace = list(map(sub, steady.whole, steady.of[code, "total"]))
        paced = None
        if all(rest > all_cpu * _PART_SHARE > 0 for rest, all_cpu in zip(pace, cpus.whole, strict=True)):
            paced = Estimate.of(list(map(sub, logarithms(values, bases), logarithms(pace, bases))), bases)
        identity = {"name": code.name, "of": "function", "metric": metric, "unit": "ms"}
        # A thread that waits for a slower one grows as much, and a caller as much as its callee. Neither is the cause.
        weight = (1 + sum(cpus.of[code, metric]) / sum(values)) / 2 * (1 if metric == "self" else 0.9)
        figures.append(
            Figure(
                identity | {"file": latest.file, "line": latest.line, "share": round(share, 6)},
                values[:bases],
                values[bases:],
                whole and share >= GATING_SHARE,
                paced,
                weight,
            )
        )
    return figures


def _steady_nodes(cpu: dict[Node, _Times], whole: _Times, bases: int) -> list[Node]:
    """A part is a stack, so that a shared callee counts for each caller. Small ones are pooled."""
    enough = sum(whole) * _PART_SHARE
    small: dict[Code, float] = defaultdict(float)
    for node, times in cpu.items():
        if sum(times) < enough:
            small[node.code] += sum(times)
    members: dict[Node | Code | None, list[Node]] = defaultdict(list)
    for node, times in cpu.items():
        members[node if sum(times) >= enough else node.code if small[node.code] >= enough else None].append(
            node
        )
    parts = {key: _added(map(cpu.__getitem__, nodes), len(whole)) for key, nodes in members.items()}
    steady = steady_parts({key: times for key, times in parts.items() if sum(times) >= enough}, bases)
    return [node for key, nodes in members.items() if key in steady for node in nodes]


def _worth_listing(
    order: Sequence[tuple[Node, bool]], times: _Sums, bases: int
) -> Iterator[tuple[Code, str]]:
    """Not a total that repeats the function's own time, or one callee's: each would count as another comparison."""
    callees: dict[Code, set[Code]] = defaultdict(set)
    for node, _ in order:
        callees[node.code].update(node.children)

    def holds(values: _Times, share: float) -> bool:
        sides = slice(bases), slice(bases, None)
        return any(sum(values[side]) >= share * sum(times.whole[side]) for side in sides)

    seen: set[Code] = set()
    for code in dict.fromkeys(node.code for node, outermost in order if outermost):
        own, total = times.of[code, "self"], times.of[code, "total"]
        if code.name in GAPS or not holds(total, _LISTED_SHARE):
            continue
        if holds(own, _LISTED_SHARE):
            yield code, "self"
        inner = (callee for callee in callees[code] & seen if code.library or not callee.library)
        if not any(_same(total, other) for other in (own, *(times.of[callee, "total"] for callee in inner))):
            yield code, "total"
        seen.add(code)


def _same(these: _Times, those: _Times) -> bool:
    return sum(abs(this - that) for this, that in zip(these, those, strict=True)) <= sum(these) * _SAME


def _added(rows: Iterable[_Times], trials: int) -> _Times:
    return [sum(column) for column in zip([0.0] * trials, *rows, strict=True)]
