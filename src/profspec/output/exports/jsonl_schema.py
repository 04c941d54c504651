"""Prints the schema of the JSONL export. After a change to the records, run:

python -m profspec.output.exports.jsonl_schema > schemas/records.schema.json
"""

import inspect
import json
from typing import Any

from profiling_spec.records import RECORD_TYPES
from profspec.bundle.schema import Field, fields_of

_STREAM = {"type": "string", "pattern": "^[0-9a-f]{16}$"}
_CHUNKS = {
    "begin": "A session's begin chunk, whose fields docs/bundle-format.md lists.",
    "end": "A session's end chunk.",
    "exit": "How the program that `profspec run` launched ended.",
    "damage": "A part of the bundle that could not be read.",
}


def records_schema() -> dict[str, Any]:
    kinds = {kind: _record(cls) for kind, cls in RECORD_TYPES.items()}
    kinds |= {kind: {"description": description} for kind, description in _CHUNKS.items()}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "One line of `profspec export --format jsonl`",
        "description": "Times are CLOCK_MONOTONIC nanoseconds. Ids hold within one stream, and 0 means none.",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": list(kinds)}, "stream": _STREAM},
        "allOf": [
            {"if": {"properties": {"kind": {"const": kind}}}, "then": {"$ref": f"#/$defs/{kind}"}}
            for kind in kinds
        ],
        "$defs": kinds,
    }


def _record(cls: type) -> dict[str, Any]:
    fields = fields_of(cls)
    described = {"description": " ".join(inspect.cleandoc(cls.__doc__).split())} if cls.__doc__ else {}
    return described | {
        "required": ["stream", *fields],
        "properties": {name: {"type": _json_type(field)} for name, field in fields.items()},
    }


def _json_type(field: Field) -> str | list[str]:
    if field.type_char == "d":
        return ["number", "null"]
    if field.is_json:
        return ["object", "null"]
    name = "boolean" if field.annotation is bool else "string" if field.type_char in "st" else "integer"
    return [name, "null"] if field.optional else name


if __name__ == "__main__":
    print(json.dumps(records_schema(), indent=2))
