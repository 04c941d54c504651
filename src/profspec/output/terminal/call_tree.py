"""The call tree, with library frames and direct recursion folded, cut down to its heaviest branches."""

import heapq
from collections.abc import Iterator

from profiling_spec.values import evolve
from profspec.analysis.call_tree import GAPS
from profspec.output.terminal.blocks import Block, Column, Report, Row, Table, remarks, time
from profspec.output.text import share

_MOST_ROWS = 14
_SMALLEST_WEIGHT = 0.01
_WEIGHT_OF_WAITING = 0.2
_LONGEST_CHAIN = 3


class _Branch:
    def __init__(self, name: str, library: bool, wall: float = 0, running: float = 0) -> None:
        self.name, self.library, self.wall, self.running = name, library, wall, running
        self.remark = ""
        self.children: dict[tuple[str, str, int], _Branch] = {}


def blocks(report: Report) -> Iterator[Block]:
    nodes = report.get("call_tree", [])
    running = sum(row["self_running_ms"] for row in report.get("functions", []))
    own_running = sum(node["total_running_ms"] for node in _outermost_own(nodes))
    # An installed program is all library code, and folding would leave nothing of it.
    root = _fold(nodes, fold_libraries=own_running >= running / 10 and any(_outermost_own(nodes)))
    rows = list(_rows(root, running))
    waited = any(row["wall"] > row["running"] * 1.05 for row in rows)
    columns = [
        Column("share", lambda row: share(row["running"], running) if row["running"] else "", style="cyan"),
        time("running", "running"),
        *([time("wall", "wall")] if waited else []),
        Column("function", lambda row: "  " * row["depth"] + row["name"], left=True),
        evolve(remarks(lambda row: row["remark"]), spare=True),
    ]
    yield Table("Call tree", columns, rows, limit=None)


def _outermost_own(nodes: list[Row]) -> Iterator[Row]:
    inside = None
    for node in nodes:
        if inside is None or node["depth"] <= inside:
            inside = None if node["library"] else node["depth"]
            if inside is not None:
                yield node


def _fold(nodes: list[Row], fold_libraries: bool) -> _Branch:
    """Of a stretch of library frames only the first stays, and none where a stack starts with them."""
    root = _Branch("", library=True)
    path = [root]
    hidden_running = []
    for node in nodes:
        del path[node["depth"] + 1 :]
        parent = path[-1]
        if fold_libraries and node["library"] and parent.library and node["name"] not in GAPS:
            branch = parent
            branch.remark = "library frames folded"
            hidden_running.append(node["self_running_ms"] if parent is root else 0)
        elif parent.name == node["name"]:
            branch = parent
            branch.remark = "recursive"
        else:
            key = (node["name"], node["file"], node["line"])
            branch = parent.children.setdefault(key, _Branch(node["name"], node["library"]))
            branch.wall += node["total_ms"]
            branch.running += node["total_running_ms"]
        path.append(branch)
    if alone := sum(hidden_running):
        root.children["", "", 0] = _Branch("(stacks of library code alone)", True, alone, alone)
    return root


def _rows(root: _Branch, running: float) -> Iterator[Row]:
    wall = sum(branch.wall for branch in root.children.values())

    def weight(branch: _Branch) -> float:
        # A program that hardly runs is told by its waits; in a busy one they take little room.
        return (
            max(branch.running / max(running, wall / 100), _WEIGHT_OF_WAITING * branch.wall / wall)
            if wall
            else 0
        )

    shown: set[_Branch] = set()
    frontier = [(0.0, 0, root)]
    seen = 0
    while frontier and len(shown) <= _MOST_ROWS:
        *_, branch = heapq.heappop(frontier)
        shown.add(branch)
        _skip_chain(branch)
        for child in branch.children.values():
            if weight(child) >= _SMALLEST_WEIGHT:
                seen += 1
                heapq.heappush(frontier, (-weight(child), seen, child))
    pending = [(root, -1)]
    while pending:
        branch, depth = pending.pop()
        if branch is not root:
            yield {"depth": depth, **vars(branch)}
        children = sorted(
            filter(shown.__contains__, branch.children.values()), key=lambda b: (b.running, b.wall)
        )
        pending += [(child, depth + 1) for child in children]


def _only_child(branch: _Branch) -> _Branch | None:
    """The child that holds nearly all of a branch's time, if there is one."""
    holds_all = (
        child
        for child in branch.children.values()
        if child.wall >= branch.wall * 0.98 and child.running >= branch.running * 0.98
    )
    return next(holds_all, None)


def _skip_chain(branch: _Branch) -> None:
    """Calls that only pass the time on would use up the rows before the tree reached the work."""
    chain = [branch]
    while branch.name and (child := _only_child(chain[-1])):
        chain.append(child)
    if len(chain) > _LONGEST_CHAIN + 2:
        last = chain[-2]
        last.remark = f"through {len(chain) - 3} more calls"
        branch.children = {(last.name, "", 0): last}
