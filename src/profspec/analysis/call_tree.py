"""The stacks of any number of streams, merged into one tree of functions."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from profspec.analysis.scope import begin_field
from profspec.bundle.reader import LOST, Stream

GAPS = ("<cut>", LOST)
"""Stand for frames that are not known."""
NO_PYTHON = "<native thread>"
"""Stands for the empty stack."""
_CHILD_BEGINS = "multiprocessing.process.BaseProcess._bootstrap"
"""A forked worker keeps the frames that started it above this one, and never returns to them."""


class Code(NamedTuple):
    """A function, without the id that it has in one stream."""

    name: str
    file: str
    line: int
    library: bool
    """Of the standard library, an installed package or profspec: not the program's own code."""


_NO_CODE = Code("", "", 0, True)


class Node:
    __slots__ = ("children", "code", "parent")

    def __init__(self, code: Code, parent: "Node | None") -> None:
        self.code = code
        self.parent = parent
        self.children: dict[Code, Node] = {}

    def codes(self) -> set[Code]:
        """The functions of its stack."""
        node, codes = self, set()
        while node.parent:
            codes.add(node.code)
            node = node.parent
        return codes


class Site(NamedTuple):
    """Where a stack ends."""

    node: Node
    line: int
    own: tuple[Code, int] | None
    """The innermost function of the program's own code, and its line."""


class Ending(NamedTuple):
    """A site without its place in a tree, which stacks that end alike share."""

    code: Code
    line: int
    own: tuple[Code, int] | None


class CallTree:
    """Nothing here recurses: a stack may be far deeper than Python's limit."""

    def __init__(self) -> None:
        self.root = Node(_NO_CODE, None)
        self._sites: dict[Stream, dict[int, Site]] = {}
        self._code = functools.cache(_code_of)

    def site(self, stream: Stream, stack: int) -> Site:
        if stream not in self._sites:
            self._sites[stream] = {0: Site(self.root, 0, None)}
        sites = self._sites[stream]
        for frame, (parent, function, line) in () if stack in sites else stream.new_frames(stack, sites):
            code, (caller, _, own) = self.code(stream, function), sites[parent]
            if (node := caller.children.get(code)) is None:
                node = caller.children[code] = Node(code, caller)
            sites[frame] = Site(node, line, _own(code, line, own))
        return sites[stack]

    def bottom_up(self) -> Iterator[tuple[Node, bool]]:
        """Each node after its children, and whether it is the outermost call of its function on its stack."""
        open_calls: Counter[Code] = Counter()
        path = [(self.root, iter(self.root.children.values()))]
        while path:
            node, children = path[-1]
            if child := next(children, None):
                open_calls[child.code] += 1
                path.append((child, iter(child.children.values())))
            else:
                path.pop()
                if path:
                    open_calls[node.code] -= 1
                    yield node, not open_calls[node.code]

    def code(self, stream: Stream, id: int) -> Code:
        return self._code(stream, id)


class Endings:
    """Where stacks end, for hundreds of thousands of them, at a fraction of a tree's cost."""

    def __init__(self) -> None:
        self._by_frame: dict[Stream, dict[int, Ending]] = defaultdict(lambda: {0: Ending(_NO_CODE, 0, None)})
        self._shared: dict[tuple[Stream, int, int, tuple[Code, int] | None], Ending] = {}
        self._code = functools.cache(_code_of)

    def of(self, stream: Stream, stack: int) -> Ending:
        endings = self._by_frame[stream]
        for frame, (parent, function, line) in () if stack in endings else stream.new_frames(stack, endings):
            key = stream, function, line, endings[parent].own
            if (ending := self._shared.get(key)) is None:
                code = self._code(stream, function)
                ending = self._shared[key] = Ending(code, line, _own(code, line, key[-1]))
            endings[frame] = ending
        return endings[stack]


def _own(code: Code, line: int, callers: tuple[Code, int] | None) -> tuple[Code, int] | None:
    if not code.library:
        return code, line
    return None if code.name == _CHILD_BEGINS else callers


def _code_of(stream: Stream, id: int) -> Code:
    function = stream.function(id)
    folders = (f"{str(path).rstrip('/')}/" for path in begin_field(stream, "library_paths") or ())
    library = (
        function.file.startswith(("<frozen ", *folders))
        or function.name.startswith("profspec.")
        or function.name in GAPS
    )
    return Code(function.name, function.file, function.line, library)
