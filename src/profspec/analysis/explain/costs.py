"""Where a run's own time went: its costliest functions and ops."""

import re
from collections import Counter, defaultdict
from typing import Any

from profspec.analysis.call_tree import CallTree, Site
from profspec.analysis.distribution import milliseconds
from profspec.analysis.explain.evidence import Evidence
from profspec.analysis.explain.intervals import Intervals, intersection, length, shares, union
from profspec.analysis.explain.timeline import STATE_OF_SAMPLE, Timeline

MOST_ROWS = 10
_COMPREHENSION = re.compile(r"\.<locals>(\.<(genexpr|listcomp|setcomp|dictcomp)>)+$")


def without_comprehension(name: str) -> str:
    return _COMPREHENSION.sub("", name)


def place_of(site: Site) -> tuple[str, str, int]:
    """The innermost function of the program's own code, or else of any, with its file and line.

    A comprehension counts as the function that it is written in.
    """
    code, line = site.own or (site.node.code, site.line)
    return without_comprehension(code.name), code.file, line


def functions(evidence: Evidence, timeline: Timeline, tree: CallTree) -> list[dict[str, Any]]:
    """Each part of the breakdown, divided among the program's own functions that were in that state."""
    claims: dict[str, list[tuple[int, int, tuple[str, str]]]] = defaultdict(list)
    lines: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
    # A task that only waits for another has no code of the program's on its stack, and is not the cause.
    own_waits = any(
        sample.state == "awaiting" and tree.site(sample.stream or evidence.stream, sample.stack).own
        for sample in timeline.samples
    )
    for sample in timeline.samples:
        site, state = tree.site(sample.stream or evidence.stream, sample.stack), STATE_OF_SAMPLE[sample.state]
        if sample.stack and sample.state != "idle" and (site.own or state != "awaiting" or not own_waits):
            name, file, line = place_of(site)
            claims[state].append((sample.start, sample.end, (name, file)))
            lines[state, name, file][line] += sample.end - sample.start
    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "file": file,
            "line": lines[state, name, file].most_common(1)[0][0],
            "state": state,
            "ms": milliseconds(time),
        }
        for state, claimed in claims.items()
        for (name, file), time in shares(claimed, timeline.states[state]).items()
    ]
    return sorted(rows, key=lambda row: (-row["ms"], row["name"]))[:MOST_ROWS]


def ops(evidence: Evidence, nodes: bool = False) -> list[dict[str, Any]]:
    """For how much of the run an op of each name was open. A model's nodes are listed apart from the rest."""
    spans: dict[str, Intervals] = defaultdict(list)
    counts: Counter[str] = Counter()
    for op in evidence.ops:
        if op.run in evidence.own and op.is_node == nodes:
            spans[op.name].append((op.start, op.end))
            counts[op.name] += op.counts
    window = [(evidence.start, evidence.end)]
    rows: list[dict[str, Any]] = [
        {"name": name, "count": counts[name], "ms": milliseconds(length(intersection(union(found), window)))}
        for name, found in spans.items()
    ]
    return sorted(rows, key=lambda row: (-row["ms"], row["name"]))
