"""The time of each stack on either side, weighed as the comparison of functions weighs it."""

from collections import defaultdict
from collections.abc import Sequence

from profspec.analysis.call_tree import Node
from profspec.analysis.compare.functions import _stacks, _TreeByName, _weights
from profspec.analysis.compare.trials import trials_of
from profspec.bundle.reader import BundleReader


def mean_stacks(base: Sequence[BundleReader], new: Sequence[BundleReader]) -> list[dict[Node, float]]:
    """For the base and then the new side, the milliseconds that end in each node, as a mean over processes."""
    before, after = trials_of(base, new)
    sides: list[dict[Node, float]] = [defaultdict(float), defaultdict(float)]
    if any(trial.keeps_only_slow_runs for trial in (*before, *after)):
        return sides
    tree, weights = _TreeByName(), iter(_weights(before, after))
    for side, trials in zip(sides, (before, after), strict=True):
        for trial in trials:
            for node, _, ms in _stacks(trial, next(weights), tree):
                side[node] += ms / len(trials)
    return sides
