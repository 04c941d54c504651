"""Where the stack samples fell: functions, lines, waits and the call tree."""

from collections import Counter, defaultdict
from itertools import compress
from operator import sub
from typing import Any

from profspec.analysis.call_tree import CallTree, Code, Node
from profspec.analysis.distribution import milliseconds
from profspec.analysis.overlap import Overlap
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream

_NOT_RUNNING = frozenset({"gil", "blocked", "awaiting", "idle"})
_MOST_LINES = 200
_MOST_WAITS = 200
_SMALLEST_BRANCH = 0.001


class _Time:
    __slots__ = ("cpu", "running", "wall")

    def __init__(self, wall: int = 0, running: int = 0, cpu: int = 0) -> None:
        self.wall, self.running, self.cpu = wall, running, cpu

    def add(self, other: "_Time") -> None:
        self.wall += other.wall
        self.running += other.running
        self.cpu += other.cpu

    def rank(self) -> tuple[int, int]:
        """Running time first: by wall time, sixteen idle workers would bury the one that works."""
        return -self.running, -self.wall

    def fields(self, prefix: str) -> dict[str, float]:
        return {
            f"{prefix}_ms": milliseconds(self.wall),
            f"{prefix}_running_ms": milliseconds(self.running),
            f"{prefix}_cpu_ms": milliseconds(self.cpu),
        }


class Functions:
    kinds = ("sample",)

    def __init__(self, scope: Scope) -> None:
        self._captured = scope.captured("stack_samples")
        self._tree = CallTree()
        self._sums: dict[Stream, dict[tuple[int, str, bool], list[int]]] = defaultdict(dict)
        self._overlaps: dict[str, Overlap] = defaultdict(Overlap)

    def add(self, batch: Batch) -> None:
        sums = self._sums[batch.stream]
        keys = zip(batch["stack"], batch["state"], map(bool, batch["run"]), strict=True)
        for key, wall, cpu in zip(keys, batch["wall_ns"], batch["cpu_ns"], strict=True):
            if entry := sums.get(key):
                entry[0] += wall
                entry[1] += cpu
            else:
                sums[key] = [wall, cpu]
        running = [state not in _NOT_RUNNING for state in batch["state"]]
        ends, stacks = list(compress(batch["time"], running)), list(compress(batch["stack"], running))
        nodes = {stack: self._tree.site(batch.stream, stack).node for stack in set(stacks)}
        starts = map(sub, ends, compress(batch["wall_ns"], running))
        self._overlaps[str(begin_field(batch.stream, "host"))].add(
            starts, ends, map(nodes.__getitem__, stacks)
        )

    def result(self) -> dict[str, Any]:
        if not self._sums and not self._captured:
            return {}
        states: Counter[str] = Counter()
        in_nodes: dict[Node, _Time] = defaultdict(_Time)
        in_lines: dict[tuple[Code, int], _Time] = defaultdict(_Time)
        waits: Counter[tuple[Code, int, Code, str]] = Counter()
        for stream, sums in self._sums.items():
            for (stack, state, in_run), (wall, cpu) in sums.items():
                states[state] += wall
                if state == "idle" or not stack:
                    continue
                node, line, own = self._tree.site(stream, stack)
                time = _Time(wall, 0 if state in _NOT_RUNNING else wall, cpu)
                in_nodes[node].add(time)
                in_lines[node.code, line].add(time)
                if state in _NOT_RUNNING:
                    if own or in_run or state == "gil":
                        waits[*(own or (node.code, line)), node.code, state] += wall
                    else:
                        states["background"] += wall
        under_nodes, functions = self._total(in_nodes)
        hottest = sorted(in_lines.items(), key=lambda item: (item[1].rank(), item[0]))[:_MOST_LINES]
        return {
            "sampled": {f"{state}_ms": milliseconds(wall) for state, wall in sorted(states.items())},
            "functions": functions,
            "lines": [
                {**_identity(code), "line": line, **time.fields("self")} for (code, line), time in hottest
            ],
            "waits": [
                {
                    **_identity(code),
                    "line": line,
                    "state": state,
                    "inside": leaf.name,
                    "ms": milliseconds(wall),
                }
                for (code, line, leaf, state), wall in waits.most_common(_MOST_WAITS)
            ],
            "call_tree": self._branches(in_nodes, under_nodes),
        }

    def _total(self, in_nodes: dict[Node, _Time]) -> tuple[dict[Node, _Time], list[dict[str, Any]]]:
        under_nodes: dict[Node, _Time] = defaultdict(_Time)
        selves: dict[Code, _Time] = defaultdict(_Time)
        totals: dict[Code, _Time] = defaultdict(_Time)
        for node, outermost in self._tree.bottom_up():
            assert node.parent
            if node in in_nodes:
                under_nodes[node].add(in_nodes[node])
                selves[node.code].add(in_nodes[node])
            under_nodes[node.parent].add(under_nodes[node])
            if outermost:
                totals[node.code].add(under_nodes[node])
        surplus = sum((overlap.surplus() for overlap in self._overlaps.values()), Counter[Code]())
        functions = []
        for code in sorted(totals, key=lambda code: (selves[code].rank(), totals[code].rank(), code)):
            running = totals[code].running
            threads = round(running / (running - surplus[code]), 3) if running > surplus[code] else 0.0
            times = selves[code].fields("self") | totals[code].fields("total")
            functions.append({**_identity(code), **times, "average_threads": threads})
        return under_nodes, functions

    def _branches(self, in_nodes: dict[Node, _Time], under_nodes: dict[Node, _Time]) -> list[dict[str, Any]]:
        """The tree as a flat list, parents first: JSON readers give up on deep nesting."""
        whole = under_nodes[self._tree.root]
        rows = []
        pending = [(self._tree.root, -1)]
        while pending:
            node, depth = pending.pop()
            if node.parent:
                times = in_nodes[node].fields("self") | under_nodes[node].fields("total")
                rows.append({"depth": depth, **_identity(node.code), **times})
            children = [
                child
                for child in node.children.values()
                if under_nodes[child].running > whole.running * _SMALLEST_BRANCH
                or under_nodes[child].wall > whole.wall * _SMALLEST_BRANCH
            ]
            children.sort(key=lambda child: (under_nodes[child].rank(), child.code), reverse=True)
            pending += [(child, depth + 1) for child in children]
        return rows


def _identity(code: Code) -> dict[str, Any]:
    return {"name": code.name, "file": code.file, "line": code.line, "library": code.library}
