"""From a source and its overrides to options: merge the layers, then validate the result."""

import os
import re
from collections.abc import Mapping

from profiling_spec import _files, log
from profiling_spec._building import build
from profiling_spec._overrides import environment_layers, override_layers
from profiling_spec._reading import Reading, read_tree
from profiling_spec._rules import breaches
from profiling_spec._schema import profile_schema, violations
from profiling_spec._tree import Node, from_python, merged
from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.options import ProfileOptions


def resolved(
    source: object, origin: str, environment: Mapping[str, str], overrides: Mapping[str, object]
) -> ProfileOptions:
    """`origin` says who named the source, for the error if there is no such file."""
    problems: list[Problem] = []
    layers = [*environment_layers(environment, problems), *override_layers(overrides, problems)]
    if isinstance(source, ProfileOptions) and source._validated and not layers and not problems:
        return source
    file, earlier = None, len(problems)
    try:
        if isinstance(source, str | os.PathLike):
            file = _files.find(os.fsdecode(source), origin)
            root = _files.read(file, problems)
        else:
            root = _files.extended(_python_tree(source), problems)
    except InvalidProfileError as error:
        problems.extend(error.problems)
        root = Node({}, "")
    complete = not any(problem.key in ("", "extends") for problem in problems[earlier:])
    for layer in layers:
        root = merged(root, layer)

    reading = read_tree(root)
    problems += [*reading.problems, *breaches(reading, complete)]
    # The tests hold the ready profiles to the schema, which spares most runs the import of jsonschema.
    if layers or not (file and file.ready):
        problems += _schema_problems(reading)
    if problems:
        overriding = {each.origin for each in layers} | {each.origin for each in problems[:earlier]}
        blamed = {problem.origin for problem in problems}
        subject = "an override" if blamed <= overriding else file.label if file else ""
        raise InvalidProfileError(sorted(dict.fromkeys(problems), key=_place), subject)
    options = build(reading)
    log.debug("profile resolved", name=options.name, origins=reading.origins)
    return options


def _python_tree(source: object) -> Node:
    if isinstance(source, Mapping):
        return from_python(source, lambda _: "mapping")
    if not isinstance(source, ProfileOptions):
        remedy = "give a path, the name of a ready profile, a mapping or ProfileOptions"
        raise InvalidProfileError(
            [Problem("", f"a value of type {type(source).__name__} is not a profile", remedy)]
        )
    profile = source.to_mapping()
    if not source._validated:
        return from_python(profile, lambda _: "ProfileOptions")
    # `to_mapping` sorts names by bit, so their old positions mean nothing.
    by_name = {
        f"{key}[{index}]": f"{key}.{name}"
        for key in ("data_families", "flags")
        for index, name in enumerate(profile[key])
    }
    return from_python(profile, lambda key: source.origin(by_name.get(key, key)))


def _schema_problems(reading: Reading) -> list[Problem]:
    reported = {problem.key for problem in reading.problems}
    return [p for p in violations(reading.profile, profile_schema(), reading.origin) if p.key not in reported]


def _place(problem: Problem) -> tuple[bool, str, int]:
    """Files first, each from top to bottom."""
    match = re.fullmatch(r"(.*):([0-9]{1,9})", problem.origin)
    return (False, match[1], int(match[2])) if match else (True, "", 0)
