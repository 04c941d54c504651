"""The JSON in a bundle, made safe to use: finite, shallow, and with the known fields of their known types."""

import json
import math
from collections.abc import Iterator
from typing import Any

from profspec.bundle import format
from profspec.bundle.limits import MAX_JSON_DEPTH

_NUMBER = int, float
# A dict gives an object's known fields, and a list the shape of each item. Any field may be missing or null.
_SHAPES: dict[int, dict[str, Any]] = {
    format.BEGIN: {
        **dict.fromkeys(("profspec", "python", "host", "run", "clock"), str),
        **dict.fromkeys(("pid", "began", "began_unix_ns"), int),
        "command": [str],
        "library_paths": [str],
        "plan": {"families": [str]},
        "parent": {"pid": int, "stream": str, "child": int},
        "torchrun": dict.fromkeys(("rank", "local_rank", "world_size", "attempt"), int),
        "imported": {"file": str, "format": str},
        "profile": {
            "name": str,
            "capture_filter": {},
            "counter_sets": [{"name": str, "counters": [str]}],
            "sampling": {"rate_hz": _NUMBER},
            "budgets": [{}],
        },
    },
    format.END: {"time": int, "status": str, "cause": str, "notes": [str]},
    format.EXIT: {**dict.fromkeys(("time", "pid", "exit_code", "signal"), int), "problems": [str]},
}


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


# NaN and Infinity are not JSON, and would make every export that holds them unreadable.
_decode = json.JSONDecoder(parse_constant=str, parse_float=_finite).decode


def json_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        text = text if isinstance(text, str) else text.decode("utf-8", "surrogatepass")
        value = _decode(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict):
        return None
    return value if text.count("[") + text.count("{") <= MAX_JSON_DEPTH or _is_shallow(value) else None


def _is_shallow(value: dict[str, Any]) -> bool:
    """Whatever prints or exports a value recurses into it."""
    level: list[Any] = [value]
    for _ in range(MAX_JSON_DEPTH):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [item for items in members for item in items if isinstance(item, dict | list)]):
            return True
    return False


def remove_misfits(kind: int, fields: dict[str, Any]) -> list[str]:
    """Remove each field of a chunk that has the wrong type, and return their names."""
    return list(_remove(fields, _SHAPES[kind]))


def _remove(fields: dict[str, Any], shape: dict[str, Any]) -> Iterator[str]:
    for key, wanted in shape.items():
        value = fields.get(key)
        if isinstance(value, dict) and isinstance(wanted, dict):
            yield from (f"{key}.{inner}" for inner in _remove(value, wanted))
        elif value is not None and not _fits(value, wanted):
            del fields[key]
            yield key


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_fits(value.get(key), each) for key, each in shape.items())
    if isinstance(value, bool) or (isinstance(value, int) and not -(1 << 63) < value < 1 << 63):
        return False
    return isinstance(value, shape)
