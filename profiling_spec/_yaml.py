"""YAML and JSON text to a tree, from the events of PyYAML's safe loader.

Working from events keeps each value's line and spelling, shows repeated keys, and lets the limits stop a
hostile file early.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from profiling_spec._keys import child_key
from profiling_spec._tree import Node, check_limits
from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.values import evolve, frozen

_NULLS = ("", "~", "null", "Null", "NULL")
# Long text counts as several values, or aliases of it could expand to gigabytes.
_CHARACTERS_PER_VALUE = 256
_CORE_TAG = "tag:yaml.org,2002:"
_ALLOWED_TAGS = (
    None,
    "!",
    *(_CORE_TAG + tag for tag in ("str", "int", "float", "bool", "null", "seq", "map")),
)
_QUOTE_STAR = 'put a pattern that starts with * in quotes, as in "*.forward"'


def parse(text: str, origin_at: Callable[[int], str], problems: list[Problem], key: str = "") -> Node:
    """Faults that leave the rest readable are added to `problems`. Others raise `InvalidProfileError`."""
    text = _json_as_yaml(text)
    try:
        return _Composer(yaml.parse(text, Loader=yaml.SafeLoader), origin_at, problems).document(key)
    except yaml.reader.ReaderError as error:
        origin = origin_at(text.count("\n", 0, error.position) + 1)
        reason = f"the control character U+{error.character:04X} is not allowed in YAML"
        problem = Problem(key, reason, "remove it, and check that this is a text file", origin)
    except yaml.MarkedYAMLError as error:
        problem = _syntax_problem(error, text, key, origin_at)
    except (ValueError, OverflowError) as error:
        # PyYAML lets these out for an escape beyond Unicode.
        problem = Problem(key, f"this is not valid YAML: {error}", "check its escapes", origin_at(1))
    raise InvalidProfileError([problem])


def _json_as_yaml(text: str) -> str:
    """JSON is YAML, but for tabs as indentation and a few characters that YAML wants escaped."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return re.sub("[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda m: f"\\u{ord(m[0]):04x}", text).replace(
        "\t", " "
    )


def _syntax_problem(
    error: yaml.MarkedYAMLError, text: str, key: str, origin_at: Callable[[int], str]
) -> Problem:
    mark = error.problem_mark
    context = error.context or ""
    # An unclosed quote or bracket is noticed late, so point at where it opened.
    unclosed = "quoted scalar" in context or "flow" in context or "simple key" in context
    tab = mark is not None and text[mark.index : mark.index + 1] == "\t"
    if unclosed and not tab and error.context_mark:
        mark = error.context_mark
    number = mark.line if mark else 0
    line = "".join(text.splitlines()[number : number + 1]).strip()
    reason = f"this is not valid YAML: {', '.join(filter(None, [context, error.problem]))}"
    if tab:
        reason, remedy = "YAML does not allow a tab here", "use spaces instead of tabs"
    elif "\N{NO-BREAK SPACE}" in text:
        remedy = (
            "the text holds no-break spaces, as when pasted from a web page; replace them with plain spaces"
        )
    elif line.startswith("```"):
        remedy = "remove the Markdown fence"
    elif "alias" in context or re.search(r":\s+\*", line):
        reason, remedy = "an unquoted * starts a YAML alias", _QUOTE_STAR
    elif re.search(r":\s+(\{\w+\}|[?%@`\[]\S*$)", line):
        remedy = "put text that starts with punctuation in quotes, and close each bracket"
    else:
        remedy = "check the indentation, quotes and brackets here, and that a space follows each colon"
    return Problem(key, reason, remedy, origin_at(number + 1), line[:80])


@frozen
class _Anchored:
    node: Node
    values: int
    height: int


class _Composer:
    def __init__(
        self, events: Iterator[Any], origin_at: Callable[[int], str], problems: list[Problem]
    ) -> None:
        self._events = events
        self._origin_at = origin_at
        self._problems = problems
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._deepest = 0

    def document(self, key: str) -> Node:
        root = Node(None, self._origin_at(1))
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), key, 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    reason = "a second YAML document starts here"
                    self._problems.append(
                        Problem(key, reason, "keep one profile in a file", self._origin(event))
                    )
        return root

    def _origin(self, event: Any) -> str:
        return self._origin_at(event.start_mark.line + 1)

    def _count(self, depth: int, values: int, origin: str) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        check_limits(depth, self._values, origin)

    def _node(self, event: Any, key: str, depth: int) -> Node:
        origin = self._origin(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), key, depth, origin)
        if event.tag not in _ALLOWED_TAGS:
            remedy = "remove the tag, or put text that starts with ! in quotes"
            raise InvalidProfileError(
                [Problem(key, "a profile takes no YAML tags", remedy, origin, event.tag)]
            )
        values_before, deepest_before = self._values, self._deepest
        self._deepest = 0
        length = len(key) + len(getattr(event, "value", ""))
        self._count(depth, 1 + length // _CHARACTERS_PER_VALUE, origin)
        if isinstance(event, yaml.MappingStartEvent):
            node = Node(self._mapping(key, depth + 1), origin)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = enumerate(self._until(yaml.SequenceEndEvent))
            node = Node([self._node(item, child_key(key, i), depth + 1) for i, item in items], origin)
        else:
            node = _scalar(event, origin)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(node, self._values - values_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _alias(self, name: str, key: str, depth: int, origin: str) -> Node:
        if anchored := self._anchors.get(name):
            self._count(depth + anchored.height, anchored.values, origin)
            return anchored.node
        self._count(depth, 1, origin)
        reason = "an unquoted * starts a YAML alias, and no finished anchor has this name"
        self._problems.append(Problem(key, reason, _QUOTE_STAR, origin, f"*{name}"))
        return Node(f"*{name}", origin)

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, key: str, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        for event in self._until(yaml.MappingEndEvent):
            origin = self._origin(event)
            if not isinstance(event, yaml.ScalarEvent):
                remedy = "put text that starts with {, [, ? or * in quotes"
                raise InvalidProfileError([Problem(key, "a key must be a name", remedy, origin)])
            name, path = _scalar_text(event), child_key(key, event.value)
            node = self._node(next(self._events), path, depth)
            sources = node.value if isinstance(node.value, list) else [node]
            if name == "<<" and not event.style and all(isinstance(item.value, dict) for item in sources):
                for item in sources:
                    inherited = item.value | inherited
            elif name in entries:
                reason = f"this key is repeated; it was first given at {entries[name].origin}"
                self._problems.append(Problem(path, reason, "keep one of them", origin))
            else:
                entries[name] = evolve(node, origin=origin)
        return inherited | entries


def _scalar_text(event: Any) -> str:
    # JSON escapes an emoji as two surrogates, which PyYAML leaves apart.
    return str(event.value).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def _scalar(event: Any, origin: str) -> Node:
    bare = event.tag not in ("!", _CORE_TAG + "str") if event.tag else not event.style
    return Node(None if bare and event.value in _NULLS else _scalar_text(event), origin, bare)
