"""The time of each stack in each trial, scaled to one mix of runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from profspec.analysis.call_tree import CallTree, Code, Node
from profspec.analysis.compare.trials import Trial, did_the_same_work, trials_of
from profspec.analysis.explain.costs import without_comprehension
from profspec.analysis.lineage import outermost
from profspec.bundle.reader import BundleReader, Stream

_RUNNING, _WAITING = ("running", "native"), ("blocked", "awaiting")


class TreeByName(CallTree):
    """Between versions, lines move and so does the checkout. Only names last."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, Code] = {}
        self._merged: dict[str, Code] = {}

    def code(self, stream: Stream, id: int) -> Code:
        code = super().code(stream, id)
        name = without_comprehension(code.name)
        if name == code.name or name not in self.latest:
            self.latest[name] = code
        return self._merged.setdefault(name, Code(name, "", 0, code.library))


def run_weights(base: Sequence[Trial], new: Sequence[Trial]) -> list[dict[str | None, float]]:
    """What scales each trial to the base's mix of runs, by the name of the outermost run. None is outside any."""
    trials = [*base, *new]
    if did_the_same_work(trials):
        return [dict.fromkeys([None, *trials[0].runs], 1.0)] * len(trials)
    common = [name for name in trials[0].runs if all(trial.detailed_runs[name] for trial in trials)]
    mix = {name: fmean([trial.runs[name] for trial in base]) for name in common}
    return [{name: count / trial.detailed_runs[name] for name, count in mix.items()} for trial in trials]


def timed_stacks(
    trial: Trial, weights: dict[str | None, float], tree: CallTree
) -> Iterator[tuple[Node, bool, float]]:
    """CPU time while a stack ran, which leaves out what other processes took from it, and wall time while it waited."""
    wall: Counter[tuple[Stream, int, str, str | None]] = Counter()
    cpu: Counter[tuple[Stream, int, str, str | None]] = Counter()
    roots, discarded = outermost(), outermost(lambda state: state.discarded)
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


def mean_stacks(base: Sequence[BundleReader], new: Sequence[BundleReader]) -> list[dict[Node, float]]:
    """For the base and then the new side, the milliseconds that end in each node, as a mean over processes."""
    before, after = trials_of(base, new)
    sides: list[dict[Node, float]] = [defaultdict(float), defaultdict(float)]
    if any(trial.keeps_only_slow_runs for trial in (*before, *after)):
        return sides
    tree, weights = TreeByName(), iter(run_weights(before, after))
    for side, trials in zip(sides, (before, after), strict=True):
        for trial in trials:
            for node, _, ms in timed_stacks(trial, next(weights), tree):
                side[node] += ms / len(trials)
    return sides
