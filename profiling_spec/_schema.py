"""The profile's JSON Schema, and jsonschema's findings as problems."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from profiling_spec._keys import child_key
from profiling_spec.errors import Problem
from profiling_spec.resources import schemas_dir
from profiling_spec.suggest import did_you_mean

Schema = Mapping[str, Any]


@functools.cache
def profile_schema() -> Schema:
    schema: Schema = json.loads((schemas_dir() / "profile.schema.json").read_bytes())
    return schema


def kind_of(schema: Schema) -> str:
    """How a value is read: by its `x-kind`, else as the first of its types."""
    types = schema["type"]
    return str(schema.get("x-kind") or (types if isinstance(types, str) else types[0]))


@functools.cache
def key_schemas() -> dict[str, Schema]:
    """The schema of each dotted key that is not inside a list."""

    def below(key: str, schema: Schema) -> Iterator[tuple[str, Schema]]:
        for name, child in schema.get("properties", {}).items():
            yield child_key(key, name), child
            yield from below(child_key(key, name), child)

    return dict(below("", profile_schema()))


def violations(
    value: Any, schema: Schema, origin_of: Callable[[str], str], key: str = ""
) -> Iterator[Problem]:
    import jsonschema

    validator = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    for error in validator(schema).iter_errors(value):
        where = functools.reduce(child_key, error.absolute_path, key)
        for path, reason, remedy in _explained(error, where):
            yield Problem(path, reason, remedy, origin_of(path))


def _explained(error: Any, key: str) -> list[tuple[str, str, str]]:
    schema, rule = error.schema, error.validator
    if rule == "required":
        missing = [name for name in error.validator_value if name not in error.instance]
        return [(child_key(key, name), "this key is required", f"add `{name}`") for name in missing]
    if rule == "additionalProperties" and "patternProperties" not in schema:
        known = schema.get("properties", {})
        unknown = [name for name in error.instance if name not in known]
        return [(child_key(key, name), "no such key", did_you_mean(name, known)) for name in unknown]
    if rule in ("minLength", "minItems") and not error.instance:
        return [(key, "it cannot be empty", "give it a value, or remove it")]
    return [(key, error.message, schema.get("description", "") if isinstance(schema, Mapping) else "")]
