"""The stacks of any number of streams, merged into one tree of functions."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from profiling_spec.errors import BundleError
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


class CallTree:
    """Nothing here recurses: a stack may be far deeper than Python's limit."""

    def __init__(self) -> None:
        self.root = Node(Code("", "", 0, True), None)
        self._sites: dict[Stream, dict[int, Site]] = {}
        self._codes: dict[tuple[Stream, int], Code] = {}

    def site(self, stream: Stream, stack: int) -> Site:
        if stream not in self._sites:
            self._sites[stream] = {0: Site(self.root, 0, None)}
        sites = self._sites[stream]
        unplaced: dict[int, tuple[int, int]] = {}
        while stack not in sites:
            if stack in unplaced:
                raise BundleError("the bundle is malformed: a stack is its own parent")
            parent, function, line = stream.frame(stack)
            unplaced[stack] = function, line
            stack = parent
        site = sites[stack]
        for frame, (function, line) in reversed(unplaced.items()):
            code = self.code(stream, function)
            if code not in site.node.children:
                site.node.children[code] = Node(code, site.node)
            own = (code, line) if not code.library else None if code.name == _CHILD_BEGINS else site.own
            site = sites[frame] = Site(site.node.children[code], line, own)
        return site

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
        if (stream, id) not in self._codes:
            function = stream.function(id)
            folders = tuple(
                f"{str(path).rstrip('/')}/" for path in begin_field(stream, "library_paths") or ()
            )
            library = (
                function.file.startswith(("<frozen ", *folders))
                or function.name.startswith("profspec.")
                or function.name in GAPS
            )
            self._codes[stream, id] = Code(function.name, function.file, function.line, library)
        return self._codes[stream, id]
