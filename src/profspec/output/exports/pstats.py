"""What `cProfile` dumps and `pstats.Stats` loads: a marshalled dict of functions and their callers."""

import marshal
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import BinaryIO

from profiling_spec.errors import ProfspecError
from profspec.analysis.scope import Scope
from profspec.output.exports import FORMATS
from profspec.output.exports._weight_choice import chosen_weight, single_weight_notes
from profspec.output.layout.stacks import Stacks
from profspec.output.layout.weights import WEIGHTS
from profspec.output.names import Names
from profspec.output.text import printable

_Function = tuple[str, int, str]
_NO_FILE = "~"


class _Figures:
    def __init__(self) -> None:
        self.calls = self.outermost_calls = self.own_ns = self.total_ns = 0

    def add(self, calls: int, own_ns: int, total_ns: int, outermost: bool) -> None:
        self.calls += calls
        self.own_ns += own_ns
        if outermost:
            self.outermost_calls += calls
            self.total_ns += total_ns

    def seconds(self) -> tuple[float, float]:
        return self.own_ns / 1e9, self.total_ns / 1e9


def export(scope: Scope, file: BinaryIO, weight: str | None = None) -> Sequence[str]:
    among = FORMATS["pstats"].weights
    weight = chosen_weight(scope, weight, among)
    sampled = "sample" in WEIGHTS[weight].kinds
    stacks, names = Stacks(scope).add([weight]), Names(printable)  # pstats prints names as they are.
    if not stacks.sums:
        raise ProfspecError(
            f"nothing to export: there is no {WEIGHTS[weight].summary}, and pstats loads no empty file"
        )
    own, calls = stacks.by_leaf(weight), stacks.by_leaf("count")
    totals = own.copy()
    children: dict[int, list[int]] = defaultdict(list)
    for node in range(len(stacks.places) - 1, 0, -1):
        parent = stacks.parents[node]
        children[parent].append(node)
        totals[parent] += totals[node]
        if weight != "ops":
            calls[parent] += calls[node]
    keys = [(names[place.file] or _NO_FILE, place.first_line, names[place.name]) for place in stacks.places]

    functions: dict[_Function, _Figures] = defaultdict(_Figures)
    callers: dict[_Function, dict[_Function, _Figures]] = defaultdict(lambda: defaultdict(_Figures))
    open_calls: Counter[object] = Counter()
    pending = children[0]  # A negative entry leaves that node: stacks may be deeper than Python's limit.
    while pending:
        node = abs(entry := pending.pop())
        key, caller = keys[node], keys[stacks.parents[node]]
        if entry > 0:
            figures = calls[node], own[node], totals[node]
            functions[key].add(*figures, not open_calls[key])
            if stacks.parents[node]:
                callers[key][caller].add(*figures, not open_calls[caller, key])
            pending += [-node, *children[node]]
        for counted in (key, (caller, key)):
            open_calls[counted] += 1 if entry > 0 else -1

    # The two counts of a caller are the other way round from those of a function.
    table = {
        key: (
            *(total.outermost_calls, total.calls, *total.seconds()),
            {
                caller: (part.calls, part.outermost_calls, *part.seconds())
                for caller, part in callers[key].items()
            },
        )
        for key, total in functions.items()
    }
    file.write(marshal.dumps(table, 4))
    counts = [
        "sampling counts no calls: `ncalls` is the number of sample records, and `percall` means nothing"
    ]
    return [*(counts if sampled else ()), *single_weight_notes(scope, weight, among), *names.notes()]
