"""The trees behind the flame graphs."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from profspec.analysis.call_tree import NO_PYTHON, CallTree, Code, Node
from profspec.analysis.memory import bytes_by_stack
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Stream
from profspec.output.html.picks import Owners, Pick
from profspec.output.html.room import Room
from profspec.output.layout.stacks import Stacks
from profspec.output.layout.weights import WEIGHTS
from profspec.output.terminal.blocks import place

Weighed = dict[str, Counter[Node]]
"""By weight, what ends in each node."""

_LABELS = {"cpu": "CPU", "ops": "Ops", "leaked": "Never freed", "peak": "At peak"}
_DEEPEST = 200
_MOST_NESTED_OPS = 300_000
_REST = Code("(smaller or deeper calls)", "", 0, False)


def weigh(
    scope: Scope, picks: Sequence[Pick], counts: Counter[str]
) -> tuple[Weighed, list[Weighed], list[str]]:
    """The stacks of the whole scope and of each pick, and what had to be left out."""
    tree, owners, notes = CallTree(), Owners(scope, picks), []
    whole: Weighed = defaultdict(Counter)
    each: list[Weighed] = [defaultdict(Counter) for _ in picks]

    def node(stream: Stream, stack: int) -> Node:
        return tree.site(stream, stack).node if stack else _child(tree.root, Code(NO_PYTHON, "", 0, False))

    for batch in scope.batches("sample"):
        owned = owners.in_batch(batch)
        sums: dict[tuple[int, int], list[int]] = defaultdict(lambda: [0, 0])
        for stack, state, run, wall, cpu in batch.rows("stack", "state", "run", "wall_ns", "cpu_ns"):
            # An idle loop's time is already that of the tasks that it waits for.
            if stack and state != "idle":
                entry = sums[stack, run if run in owned else 0]
                entry[0] += wall
                entry[1] += cpu
        for (stack, run), (wall, cpu) in sums.items():
            leaf = node(batch.stream, stack)
            for weighed in (whole, *(each[pick] for pick in owned.get(run, ()))):
                weighed["wall"][leaf] += wall
                weighed["cpu"][leaf] += cpu

    for site in bytes_by_stack(scope):
        for weight in ("allocated", "peak", "leaked"):
            whole[weight][node(site.stream, site.stack)] += getattr(site, f"{weight}_bytes")
    # These rows already include the runs nested in theirs.
    by_id = {(pick.stream, pick.run.id): weighed for pick, weighed in zip(picks, each, strict=True)}
    for batch in scope.batches("run_memory_site"):
        for run, stack, allocated, freed in batch.rows("run", "stack", "allocated_bytes", "freed_bytes"):
            if (batch.stream, run) in by_id:
                by_id[batch.stream, run]["allocated"][node(batch.stream, stack)] += allocated
                by_id[batch.stream, run]["leaked"][node(batch.stream, stack)] += allocated - freed

    for weight in ("ops", "device"):
        count = sum(counts[kind] for kind in WEIGHTS[weight].kinds)
        if weight == "ops" and count > _MOST_NESTED_OPS:
            notes.append(
                f"No flame graph of the {count:,} ops and calls; `profspec export --weight ops` makes one."
            )
        elif count:
            whole[weight] = _as_nodes(Stacks(scope).add([weight]), weight)
    return whole, each, notes


def _child(parent: Node, code: Code) -> Node:
    return parent.children.setdefault(code, Node(code, parent))


def _as_nodes(stacks: Stacks, weight: str) -> Counter[Node]:
    nodes = [CallTree().root]
    for parent, (name, file, line, _) in zip(stacks.parents[1:], stacks.places[1:], strict=True):
        nodes.append(_child(nodes[parent], Code(name, file, line, False)))
    return Counter({nodes[leaf]: value for leaf, value in stacks.by_leaf(weight).items()})


def flame_data(weighed: Weighed, most: int, room: Room) -> list[dict[str, Any]]:
    return [
        {"label": _LABELS.get(name, name.title()), "summary": _summary(name), "unit": weight.unit}
        | tree_data([values], most, room)
        for name, weight in WEIGHTS.items()
        if (values := +weighed.get(name, Counter()))
    ]


def _summary(weight: str) -> str:
    return WEIGHTS[weight].summary + (", summed over threads and tasks" if weight == "wall" else "")


def tree_data(sides: Sequence[Mapping[Node, int]], most: int, room: Room) -> dict[str, Any]:
    """The heaviest branches, parents first. A row is its parent's place, its function's, and its own value on each
    side. What is cut off stays in the totals, as one child."""
    totals, children, root = _totals(sides)
    functions: dict[Code, int] = {}
    rows: list[list[int]] = []
    cut: dict[int, list[int]] = defaultdict(lambda: [0] * len(sides))
    serial, limit = itertools.count(), room.limit(most)
    frontier = [(0, next(serial), root, -1, 0)]
    while frontier:
        _, _, node, parent, depth = heapq.heappop(frontier)
        if len(rows) > limit or depth > _DEEPEST:
            cut[parent] = list(map(int.__add__, cut[parent], totals[node]))
            continue
        for child in children[node]:
            heapq.heappush(frontier, (-max(totals[child]), next(serial), child, len(rows), depth + 1))
        rows.append(
            [parent, functions.setdefault(node.code, len(functions)), *(s.get(node, 0) for s in sides)]
        )
    rows += ([parent, functions.setdefault(_REST, len(functions)), *values] for parent, values in cut.items())
    if cut:
        room.say(
            f"Flame graphs of more than {limit:,} frames or {_DEEPEST} levels keep their heaviest. "
            f'The rest is in their totals as "{_REST.name}".'
        )
    return {"functions": [[c.name, place(c._asdict()), c.library] for c in functions], "nodes": rows}


def _totals(
    sides: Sequence[Mapping[Node, int]],
) -> tuple[dict[Node, list[int]], dict[Node, list[Node]], Node]:
    children: dict[Node, list[Node]] = defaultdict(list)
    totals: dict[Node, list[int]] = {}
    for node in itertools.chain(*sides):
        while node not in totals:
            totals[node] = [side.get(node, 0) for side in sides]
            if node.parent:
                children[node.parent].append(node)
                node = node.parent
    order = [node for node in totals if not node.parent]
    for node in order:
        order += children[node]
    for node in reversed(order):
        if node.parent:
            totals[node.parent] = list(map(int.__add__, totals[node.parent], totals[node]))
    return totals, children, order[0]
