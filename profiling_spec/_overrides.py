"""The layers that go over a profile: the environment, `--set`, and overrides given in Python."""

from collections.abc import Iterable, Iterator, Mapping

from profiling_spec import switches
from profiling_spec._schema import key_schemas, kind_of
from profiling_spec._tree import Node, check_limits, from_python
from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.suggest import did_you_mean, nearest

_SWITCHES = (switches.PROFILE_CONFIG, switches.DISABLE, switches.LOG)


class _Text(str):
    """The value of a variable or of `--set`, whose type the schema gives."""

    __slots__ = ()


def flag_overrides(settings: Iterable[str]) -> dict[str, object]:
    overrides: dict[str, object] = {}
    problems = []
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if key and equals:
            # Overrides apply in order, so a repeated key moves to the end.
            overrides.pop(key, None)
            overrides[key] = _Text(text)
        else:
            remedy = "write it as in --set sampling.rate_hz=250"
            problems.append(Problem("", "expected KEY=VALUE", remedy, "--set", setting))
    if problems:
        raise InvalidProfileError(problems)
    return overrides


def override_layers(overrides: Mapping[str, object], problems: list[Problem]) -> Iterator[Node]:
    for key, value in overrides.items():
        yield from _layer(
            str(key), value, f"--set {key}" if isinstance(value, _Text) else "overrides", problems
        )


def environment_layers(environment: Mapping[str, str], problems: list[Problem]) -> Iterator[Node]:
    # Sorted, so that PROFSPEC_SAMPLING__RATE_HZ wins over PROFSPEC_SAMPLING.
    for variable in sorted(name for name in environment if name.startswith(switches.PREFIX)):
        text = environment[variable].strip()
        key = variable.removeprefix(switches.PREFIX).lower().replace("__", ".")
        if variable in _SWITCHES:
            if variable == switches.DISABLE and text.lower() not in (
                "",
                *switches.TRUE_WORDS,
                *switches.FALSE_WORDS,
            ):
                problems.append(Problem("", "expected 1 or 0", "1 turns all capture off", variable, text))
        elif key in key_schemas() or key.startswith("plugins."):
            yield from _layer(key, _Text(text), variable, problems)
        else:
            problems.append(
                Problem("", "profspec has no such variable", _nearest_variable(variable), variable)
            )


def _nearest_variable(variable: str) -> str:
    known = [key.upper().replace(".", "__") for key in key_schemas() if key != "extends"]
    known += [name.removeprefix(switches.PREFIX) for name in _SWITCHES]
    if near := nearest(variable.removeprefix(switches.PREFIX), known):
        return f"did you mean {' or '.join(switches.PREFIX + name for name in near)}?"
    return "unset it; a key's variable is written as in PROFSPEC_SAMPLING__RATE_HZ"


def _layer(key: str, value: object, origin: str, problems: list[Problem]) -> Iterator[Node]:
    """A tree with this one key in it, unless the key or the value is wrong."""
    steps = key.split(".")
    try:
        _check_key(key, origin)
        check_limits(len(steps), 0, origin)
        if isinstance(value, _Text):
            node = _from_text(key, str(value), origin, problems)
        else:
            node = from_python(value, lambda _: origin)
    except InvalidProfileError as error:
        problems.extend(error.problems)
        return
    for step in reversed(steps):
        node = Node({step: node}, origin)
    yield node


def _check_key(key: str, origin: str) -> None:
    schemas = key_schemas()
    top = key.replace("[", ".").partition(".")[0]
    if key == "extends":
        reason, remedy = "only a profile can extend another", "choose the profile with --profile-config"
    elif key in schemas or key.startswith("plugins."):
        return
    elif top in schemas and "array" in schemas[top]["type"]:
        reason, remedy = "a list is replaced whole", f"give all of it, as in {top}=[...]"
    else:
        siblings = [name for name in schemas if name.startswith(f"{top}.")]
        reason, remedy = "no such key", did_you_mean(key, siblings or schemas)
    raise InvalidProfileError([Problem(key, reason, remedy, origin)])


def _from_text(key: str, text: str, origin: str, problems: list[Problem]) -> Node:
    """Text is YAML only where it must be, so that `*` and `{pid}.pspec` need no quotes beyond the shell's."""
    is_text = key in key_schemas() and kind_of(key_schemas()[key]) == "string"
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if quoted or (text.startswith(("[", "{")) and not is_text):
        from profiling_spec._yaml import parse

        return parse(text, lambda _: origin, problems, key)
    return Node(None if text == "null" else text, origin, bare=True)
