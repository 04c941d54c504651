"""Turns the names under `backends` and `plugins` into backends that this machine has."""

from collections.abc import Iterator

from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.loading import check_plugin_settings
from profiling_spec.options import ProfileOptions
from profiling_spec.producer import Backend
from profiling_spec.suggest import did_you_mean
from profiling_spec.values import frozen
from profspec.capture.registry import DEVICE_APIS, BrokenBackendError, backend_names, load_backend, why_absent

SEE_BACKENDS = "see `profspec list backends` for what this machine has"

_checked_by_launcher: list[ProfileOptions] = []


@frozen
class Selected:
    name: str
    backend: Backend
    position: int
    """Its place in `backends`. The members of `device` share one."""


def select_backends(options: ProfileOptions) -> tuple[list[Selected], list[Problem]]:
    """The selected backends that are present, and a problem for each that should be and is not."""
    selected, problems = [], []
    for position, entry in enumerate(options.backends):
        key, present, absences = f"backends[{position}]", False, []
        for name in DEVICE_APIS if entry == "device" else (entry,):
            try:
                backend = load_backend(name)
                absence = why_absent(backend) if backend else "no installed package provides this backend"
            except BrokenBackendError as error:
                problems.append(Problem(key, f"{name}: {error}", "repair or remove its package", value=entry))
                present = True
                continue
            if backend and not absence:
                selected.append(Selected(name, backend, position))
                present = True
            else:
                absences.append(f"{name}: {absence}")
        if not present and options.backends_named:
            known = [*backend_names(), "device"]
            remedy = SEE_BACKENDS if entry in known else did_you_mean(entry, known)
            problems.append(Problem(key, "\n".join(absences), remedy, value=entry))
    return selected, problems


def trust_plugin_settings(options: ProfileOptions) -> None:
    """Note that the launcher has checked these, so that the profiled program need not import jsonschema."""
    _checked_by_launcher.append(options)


def check_plugins(options: ProfileOptions, selected: list[Selected]) -> None:
    """Raise `InvalidProfileError` unless all that is under `plugins` is what an installed backend takes."""
    if options not in _checked_by_launcher and (problems := list(_plugin_problems(options, selected))):
        raise InvalidProfileError(problems, options.name)


def _plugin_problems(options: ProfileOptions, selected: list[Selected]) -> Iterator[Problem]:
    with_schema = [item.name for item in selected if item.backend.settings_schema is not None]
    for name in dict.fromkeys([*with_schema, *options.plugins]):
        key = f"plugins.{name}"
        try:
            backend = load_backend(name)
        except BrokenBackendError:
            continue  # Refused by name if it is selected, and harmless if not.
        if backend is None:
            # A selected one is refused as absent, which says more.
            if name not in options.backends:
                remedy = did_you_mean(name, backend_names())
                yield Problem(key, "no installed backend has this name", remedy, options.origin(key))
        else:
            yield from check_plugin_settings(options, name, backend.settings_schema)
