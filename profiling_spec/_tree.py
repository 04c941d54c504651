"""A profile before it is understood: a tree in which every value knows where it came from."""

import os
from collections.abc import Callable, Mapping, Set
from typing import Any

from profiling_spec._keys import child_key
from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.filters import CaptureFilter
from profiling_spec.options import CounterSet
from profiling_spec.values import as_dict, frozen

MAX_DEPTH = 32
MAX_VALUES = 10_000


@frozen
class Node:
    value: Any
    """A dict or a list of nodes, a scalar, or None, which resets a key."""
    origin: str
    bare: bool = False
    """Unquoted text, whose type is still open: `1.10` may be a number or a name."""


def merged(lower: Node, upper: Node) -> Node:
    """Maps merge. Anything else replaces what was there."""
    if not (isinstance(lower.value, dict) and isinstance(upper.value, dict)):
        return upper
    entries = dict(lower.value)
    for name, node in upper.value.items():
        entries[name] = merged(entries[name], node) if name in entries else node
    return Node(entries, upper.origin)


def check_limits(depth: int, values: int, origin: str) -> None:
    if depth > MAX_DEPTH:
        reason = f"a profile may nest {MAX_DEPTH} levels deep, and this one goes deeper"
    elif values > MAX_VALUES:
        reason = f"a profile may hold {MAX_VALUES:,} values, with aliases expanded, and this one holds more"
    else:
        return
    raise InvalidProfileError([Problem("", reason, "check that this is the profile you meant", origin)])


def from_python(value: object, origin_of: Callable[[str], str], key: str = "") -> Node:
    """A copy of Python values, so that the caller's later changes change nothing."""
    values = 0

    def copy(value: object, key: str, depth: int) -> Node:
        nonlocal values
        values += 1
        origin = origin_of(key)
        check_limits(depth, values, origin)
        if isinstance(value, CaptureFilter | CounterSet):
            value = as_dict(value)
        elif isinstance(value, Set):
            value = sorted(value, key=str)
        elif isinstance(value, os.PathLike):
            value = os.fsdecode(value)
        if isinstance(value, Mapping):
            return Node(
                {str(k): copy(v, child_key(key, str(k)), depth + 1) for k, v in value.items()}, origin
            )
        if isinstance(value, list | tuple):
            return Node([copy(v, child_key(key, i), depth + 1) for i, v in enumerate(value)], origin)
        return Node(value, origin)

    return copy(value, key, 0)
