"""The time of each sampled function in each trial, and its change against the rest of its own process."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import add, sub

from profspec.analysis.call_tree import GAPS, CallTree, Code, Node
from profspec.analysis.compare.estimates import Estimate, logarithms, mean
from profspec.analysis.compare.figures import GATING_SHARE, Figure
from profspec.analysis.compare.pace import steady_parts
from profspec.analysis.compare.trials import Trial, did_the_same_work
from profspec.analysis.explain.costs import without_comprehension
from profspec.analysis.lineage import outermost as outermost_run
from profspec.bundle.reader import Stream

_LISTED_SHARE = 0.01
_PART_SHARE = 0.02
_SAME = 0.02
_RUNNING, _WAITING = ("running", "native"), ("blocked", "awaiting")

_Times = list[float]
"""Milliseconds in each trial, those of the base first."""


class _TreeByName(CallTree):
    """Between versions, lines move and so does the checkout. Only names last."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, Code] = {}
        self._merged: dict[str, Code] = {}

    def _code(self, stream: Stream, id: int) -> Code:
        code = super()._code(stream, id)
        name = without_comprehension(code.name)
        if name == code.name or name not in self.latest:
            self.latest[name] = code
        return self._merged.setdefault(name, Code(name, "", 0, code.library))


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
    trials, bases, tree = [*base, *new], len(base), _TreeByName()
    cpu: dict[Node, _Times] = defaultdict(lambda: [0.0] * len(trials))
    time: dict[Node, _Times] = defaultdict(lambda: [0.0] * len(trials))
    for place, (trial, weights) in enumerate(zip(trials, _weights(base, new), strict=True)):
        for node, running, ms in _stacks(trial, weights, tree):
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


def _weights(base: Sequence[Trial], new: Sequence[Trial]) -> list[dict[str | None, float]]:
    """What scales each trial to the base's mix of runs, by the name of the outermost run. None is outside any."""
    trials = [*base, *new]
    if did_the_same_work(trials):
        return [dict.fromkeys([None, *trials[0].runs], 1.0)] * len(trials)
    common = [name for name in trials[0].runs if all(trial.detailed_runs[name] for trial in trials)]
    mix = {name: mean([trial.runs[name] for trial in base]) for name in common}
    return [{name: count / trial.detailed_runs[name] for name, count in mix.items()} for trial in trials]


def _stacks(
    trial: Trial, weights: dict[str | None, float], tree: CallTree
) -> Iterator[tuple[Node, bool, float]]:
    """CPU time while a stack ran, which leaves out what other processes took from it, and wall time while it waited."""
    wall: Counter[tuple[Stream, int, str, str | None]] = Counter()
    cpu: Counter[tuple[Stream, int, str, str | None]] = Counter()
    roots, discarded = outermost_run(), outermost_run(lambda state: state.discarded)
    for batch in trial.scope.batches("sample"):
        index, names = trial.scope.runs[batch.stream], dict[int, str | None]()
        for run in set(batch["run"]):
            if not discarded.of(index, run):
                home, id = roots.of(index, run) or (index, 0)
                root = home.state(id)
                names[run] = root.name if root and root.finished else None
        for stack, state, run, wall_ns, cpu_ns in batch.rows("stack", "state", "run", "wall_ns", "cpu_ns"):
            if stack and run in names:
                key = batch.stream, stack, state, names[run]
                wall[key] += wall_ns
                cpu[key] += cpu_ns
    knows_cpu = any(cpu.values())
    for key, wall_ns in wall.items():
        stream, stack, state, name = key
        if name in weights:
            site, scale = tree.site(stream, stack), weights[name] / 1e6
            if state in _WAITING:
                if site.own or name is not None:  # Else it is an idle worker.
                    yield site.node, False, wall_ns * scale
            elif knows_cpu or state in _RUNNING:
                yield site.node, True, (cpu[key] if knows_cpu else wall_ns) * scale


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
