"""Giving each value of a tree the type that the schema names, in whichever way it was spelt."""

import math
from collections.abc import Mapping
from typing import Any

from profiling_spec._keys import child_key, origin_in
from profiling_spec._schema import Schema, key_schemas, kind_of, profile_schema
from profiling_spec._tree import Node
from profiling_spec._units import DURATION, RATE, SIZE, amount_of, with_unit
from profiling_spec.errors import Problem
from profiling_spec.families import FAMILY_BY_NAME, FLAG_BY_NAME, canonical_name
from profiling_spec.suggest import did_you_mean, nearest
from profiling_spec.switches import FALSE_WORDS, TRUE_WORDS
from profiling_spec.values import frozen

_QUANTITIES = {
    "integer": ({}, "a whole number", "write it as in 10"),
    "rate": (RATE, "a whole number of samples a second", "write it as in 250 or 1 kHz"),
    "size": (SIZE, "a size", f"write it as in 512 KiB, with one of {', '.join(SIZE)}"),
    "duration": (DURATION, "a duration", f"write it as in 100 ms, with one of {', '.join(DURATION)}"),
}
_MASKS: dict[str, tuple[str, Mapping[str, int]]] = {
    "families": ("family", FAMILY_BY_NAME),
    "flags": ("flag", FLAG_BY_NAME),
}


@frozen
class Reading:
    profile: dict[str, Any]
    """Plain values in their usual spelling. A key that was reset is absent, and a wrong value is None."""
    origins: dict[str, str]
    problems: list[Problem]

    def origin(self, key: str) -> str:
        return origin_in(self.origins, key)


class _WrongValueError(Exception):
    """Carries a reason and a remedy."""


def read_tree(root: Node) -> Reading:
    reader = _Reader()
    profile = reader.read(root, profile_schema(), "")
    origins = reader.origins
    del origins[""]
    # Else a key that was left out would seem to come from its section's line.
    for key in key_schemas():
        section, _, name = key.partition(".")
        if name and section in profile:
            origins.setdefault(key, "default")
    return Reading(profile, origins, reader.problems)


class _Reader:
    def __init__(self) -> None:
        self.origins: dict[str, str] = {}
        self.problems: list[Problem] = []

    def read(self, node: Node, schema: Schema, key: str) -> Any:
        self.origins[key] = node.origin
        kind = kind_of(schema)
        try:
            if kind == "object":
                return self._map(node, schema, key)
            if kind == "array":
                return [
                    self.read(item, schema["items"], child_key(key, i)) for i, item in enumerate(_items(node))
                ]
            if kind in _MASKS:
                return self._mask(node, key, *_MASKS[kind])
            if kind == "free":
                return self._free(Node(_entries(node, "backend names"), node.origin), key)
            return _scalar(node.value, kind, schema)
        except _WrongValueError as error:
            self._refuse(node, key, *error.args)
            return None

    def _refuse(self, node: Node, key: str, reason: str, remedy: str) -> None:
        self.problems.append(Problem(key, reason, remedy, node.origin, _shown(node.value)))

    def _map(self, node: Node, schema: Schema, key: str) -> dict[str, Any]:
        known = schema["properties"]
        values = {}
        for name, child in _entries(node, ", ".join(known)).items():
            path = child_key(key, name)
            if name not in known:
                self.problems.append(Problem(path, "no such key", _nearest_key(name, known), child.origin))
            elif child.value is None:
                self.origins[path] = child.origin
            else:
                values[name] = self.read(child, known[name], path)
        return values

    def _mask(self, node: Node, key: str, noun: str, bits: Mapping[str, int]) -> list[str]:
        names: list[str] = []
        for index, item in enumerate(_items(node)):
            path = child_key(key, index) if isinstance(node.value, list) else key
            self.origins[path] = item.origin
            try:
                selected = _selected(item.value, noun, bits)
            except _WrongValueError as error:
                self._refuse(item, path, *error.args)
                continue
            for name in selected:
                if name in names:
                    self._refuse(item, path, f"the {noun} {name} is repeated", "keep one of them")
                else:
                    names.append(name)
                    self.origins[child_key(key, name)] = item.origin
        return names

    def _free(self, node: Node, key: str) -> Any:
        """A plugin's settings. Its schema is not known yet, so bare text is typed by its looks."""
        self.origins[key] = node.origin
        value = node.value
        if isinstance(value, dict):
            return {k: self._free(v, child_key(key, k)) for k, v in value.items() if v.value is not None}
        if isinstance(value, list):
            return [self._free(item, child_key(key, i)) for i, item in enumerate(value)]
        if node.bare and isinstance(value, str):
            if number := amount_of(value, {}):
                return float(number[0]) if "." in value else number[0]
            return value.lower() in TRUE_WORDS if value.lower() in TRUE_WORDS + FALSE_WORDS else value
        if (
            value is None
            or isinstance(value, str | int)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            return value
        self._refuse(
            node, key, "this is not a JSON value", "use text, finite numbers, booleans, lists and maps"
        )
        return None


def _shown(value: object) -> str:
    if (
        value is None
        or isinstance(value, dict | list)
        or (isinstance(value, int) and value.bit_length() > 128)
    ):
        return ""
    text = str(value) or '""'
    return text if len(text) <= 80 else f"{text[:77]}..."


def _entries(node: Node, keys: str) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        raise _WrongValueError("expected a map of keys to values", f"its keys are {keys}")
    return node.value


def _items(node: Node) -> list[Node]:
    """A list, for which a lone value or names with commas between them may stand."""
    if isinstance(node.value, str):
        return [Node(part.strip(), node.origin) for part in node.value.split(",") if part.strip()]
    return node.value if isinstance(node.value, list) else [node]


def _nearest_key(name: str, known: Mapping[str, Any]) -> str:
    """A key at the wrong level is as common a slip as a misspelt one."""
    for key in key_schemas():
        section, _, last = key.rpartition(".")
        if section and name in (key, last):
            return f"did you mean {key}? Write `{last}` indented under `{section}:`"
    if name in key_schemas() and not nearest(name, known):
        return f"`{name}` belongs at the top level, without indentation"
    return did_you_mean(name, known)


def _selected(value: object, noun: str, bits: Mapping[str, int]) -> list[str]:
    """The names that one name or one mask stands for."""
    number = amount_of(value, {})
    if number is None and isinstance(value, str):
        if canonical_name(value) not in bits:
            raise _WrongValueError(f"no such {noun}", did_you_mean(value, bits))
        return [canonical_name(value)]
    remedy = f"choose from {', '.join(bits)}"
    if number is None or not isinstance(mask := number[0], int) or mask < 0:
        raise _WrongValueError(f"expected the name of a {noun}, or a mask of bits", remedy)
    unknown = mask & ~sum(map(int, bits.values()))
    if unknown:
        listed = ", ".join(f"bit {bit}" for bit in range(unknown.bit_length()) if unknown >> bit & 1)
        raise _WrongValueError(f"no {noun} has {listed}", remedy)
    return [name for name, bit in bits.items() if mask & bit]


def _scalar(value: object, kind: str, schema: Schema) -> object:
    if kind in _QUANTITIES:
        return _quantity(value, kind, schema)
    if kind == "limit":
        return _limit(value)
    if kind == "boolean":
        word = _shown(value).strip().lower()
        if word not in TRUE_WORDS + FALSE_WORDS:
            raise _WrongValueError("expected true or false", "write one of the two")
        return word in TRUE_WORDS
    if not isinstance(value, str):
        raise _WrongValueError("expected text", "give one value, in quotes if it starts with punctuation")
    if choices := [choice for choice in schema.get("enum", ()) if choice]:
        if value.lower() not in choices:
            raise _WrongValueError("no such choice", did_you_mean(value, choices))
        return value.lower()
    return str.__str__(value)


def nanoseconds(duration: object) -> int:
    """Of a duration that has been read."""
    amount = amount_of(duration, DURATION)
    assert amount is not None
    return int(amount[0])


def _quantity(value: object, kind: str, schema: Schema) -> int | str:
    units, expected, remedy = _QUANTITIES[kind]
    if (found := amount_of(value, units)) is None:
        raise _WrongValueError(f"expected {expected}", remedy)
    amount, has_unit = found
    if kind == "duration":
        if amount > 0 and not has_unit:
            raise _WrongValueError("a duration needs a unit", remedy)
        low, high = nanoseconds(schema["x-minimum"]), nanoseconds(schema["x-maximum"])
    else:
        low, high = schema["minimum"], schema["maximum"]
    if not low <= amount <= high:
        side, bound = ("least", low) if amount < low else ("most", high)
        shown = with_unit(bound, units) if units and bound else bound
        raise _WrongValueError(f"it is out of range: it must be at {side} {shown}", schema["description"])
    # 0.1 MiB may be rounded to a byte, but never to 0, which has a meaning of its own.
    if isinstance(amount, float) and (kind in ("integer", "rate") or not has_unit or amount < 1):
        raise _WrongValueError(f"expected {expected}, without a fraction", remedy)
    return with_unit(round(amount), DURATION) if kind == "duration" else round(amount)


def limit_of(value: object) -> tuple[int | float, str] | None:
    """A budget's limit, and the unit that it was written in: `ns`, `bytes` or `count`."""
    for unit, units in (("count", {}), ("ns", DURATION), ("bytes", SIZE)):
        if found := amount_of(value, units):
            return found[0], unit
    return None


def _limit(value: object) -> object:
    limit = limit_of(value)
    if limit is None or limit[0] < 0:
        reason = "expected a duration, a size or a number, and not a negative one"
        raise _WrongValueError(reason, "write it as in 250 ms, 64 MiB or 10")
    return limit[0] if limit[1] == "count" else value
