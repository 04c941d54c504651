"""The Python that the extension calls, with the GIL, from `op`, `run` and a thread's first use."""

import json
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from profspec.native.decorating import decorate

_MAX_ATTRIBUTE_BYTES = 64 * 1024
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

greeters: list[Callable[[], None]] = []
"""Each is called once on every thread that uses a mark or steps a task, after following has begun."""


def greet_thread() -> None:
    for greet in greeters:
        greet()


def greenlets_take_turns() -> bool:
    """Whether a greenlet that this code switches to may be other work, and not just something that it calls."""
    current = getattr(sys.modules.get("greenlet"), "getcurrent", None)
    scheduled = "gevent.hub" in sys.modules or "eventlet.hubs" in sys.modules
    return current is not None and (scheduled or current().parent is not None)


def name_callable(function: object) -> str:
    """`module.qualname`. It asks nothing of an instance, whose `__getattr__` could do anything."""
    kind = type(function)
    named: Any = function if issubclass(kind, FunctionType | BuiltinFunctionType | type) else kind
    module = named.__module__
    if module is None and kind is BuiltinFunctionType and not isinstance(named.__self__, ModuleType):
        module = type(named.__self__).__module__
    name = f"{module}.{named.__qualname__}" if module else str(named.__qualname__)
    return name if named is function else f"{name}.__call__"


def decorate_with_mark(recipe: tuple[Any, str, Any], function: Callable[..., Any]) -> Callable[..., Any]:
    mark, name, attributes = recipe
    return decorate(function, lambda: mark(name, attributes))


def attributes_as_json(attributes: Any) -> bytes:
    """A JSON object, whatever it is given: a bad attribute must not fail the program or cost the others."""
    try:
        plain = {str(key): _plain(value, 8) for key, value in attributes.items()}
    except Exception:
        plain = {"attributes": _plain(attributes, 8)}
    text = _encode(plain)
    if len(text) > _MAX_ATTRIBUTE_BYTES:
        share = _MAX_ATTRIBUTE_BYTES // len(plain)
        small = {key: value for key, value in plain.items() if len(_encode({key: value})) <= share}
        text = _encode({**small, "<cut>": f"{len(plain) - len(small)} attributes were too large"})
    return text.encode("ascii")


def _plain(value: Any, depth: int) -> object:
    if value is None or isinstance(value, str) or (isinstance(value, int) and value.bit_length() < 1024):
        return value
    try:
        if isinstance(value, float) and value - value == 0:
            return value
        if depth and isinstance(value, dict):
            return {str(key): _plain(item, depth - 1) for key, item in value.items()}
        if depth and isinstance(value, list | tuple):
            return [_plain(item, depth - 1) for item in value]
        if depth and getattr(value, "shape", None) == ():  # A NumPy or PyTorch scalar.
            return _plain(value.item(), 0)
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"
