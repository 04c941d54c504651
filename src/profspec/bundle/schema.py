"""How the fields of a record class map to columns."""

import functools
import types
import typing
from typing import Any

from profiling_spec.records import Attributes, FunctionId, StackId, Text
from profiling_spec.values import MISSING, defaults, frozen, types_of

_TYPE_CHARS: dict[Any, str] = {
    int: "i",
    bool: "i",
    float: "d",
    str: "s",
    Text: "t",
    Attributes: "t",
    FunctionId: "f",
    StackId: "k",
}
_ZEROS: dict[str, Any] = {"i": 0, "f": 0, "k": 0, "d": 0.0, "s": "", "t": ""}


@frozen
class Field:
    name: str
    type_char: str
    annotation: Any
    """The field's type, without `| None`."""
    optional: bool
    default: Any
    """What a missing column reads as."""

    @property
    def is_json(self) -> bool:
        return bool(self.annotation == Attributes)


@functools.cache
def _fields(record_class: type) -> dict[str, Field]:
    hints = types_of(record_class)
    fields = {}
    for name, default in defaults(record_class).items():
        annotation = hints[name]
        optional = types.NoneType in typing.get_args(annotation)
        if optional and annotation != Attributes:
            annotation = next(arg for arg in typing.get_args(annotation) if arg is not types.NoneType)
        type_char = _TYPE_CHARS.get(annotation)
        if type_char is None or (optional and type_char in "st" and annotation != Attributes):
            raise TypeError(f"{record_class.__name__}.{name}: no column can hold {hints[name]}")
        if default is MISSING:
            default = None if optional else _ZEROS[type_char]
        fields[name] = Field(name, type_char, annotation, optional, default)
    return fields


def fields_of(record_class: type) -> dict[str, Field]:
    """The fields by name, in the order of the class."""
    return _fields(record_class)
