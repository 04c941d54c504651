"""Loading profiles.

The profiled program imports this module to `resolve` options that are valid already, so the rest of the loader
is imported only when there is something to load.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from profiling_spec._frozen import thaw
from profiling_spec.errors import Problem
from profiling_spec.options import ProfileOptions
from profiling_spec.switches import PREFIX, PROFILE_CONFIG, capture_disabled

if TYPE_CHECKING:
    from pathlib import Path

__all__ = [
    "ProfileSource",
    "capture_disabled",
    "check_plugin_settings",
    "load",
    "parse_settings",
    "ready_profiles",
    "resolve",
]

ProfileSource = str | os.PathLike[str] | Mapping[str, Any] | ProfileOptions
_DEFAULT_PROFILE = "cpu_light"


def load(
    source: ProfileSource | None = None, *, overrides: Mapping[str, Any] | None = None, env: bool = True
) -> ProfileOptions:
    """Resolve and validate a profile, or raise `InvalidProfileError` with all that is wrong with it.

    `source` is a path, the name of a ready profile, a mapping or options. Without one it is
    `PROFSPEC_PROFILE_CONFIG`, else `cpu_light`. The environment goes over it unless `env` is false, and
    `overrides`, whose keys are dotted as in `sampling.rate_hz`, go over both.
    """
    environment = {name: os.environ[name] for name in os.environ if name.startswith(PREFIX)} if env else {}
    origin = ""
    if source is None and environment.get(PROFILE_CONFIG):
        source, origin = environment[PROFILE_CONFIG], PROFILE_CONFIG
    source = _DEFAULT_PROFILE if source is None else source
    if (
        isinstance(source, str)
        and _is_no_file(source)
        and not overrides
        and environment.keys() <= {PROFILE_CONFIG}
    ):
        from profiling_spec._ready import looked_up

        if options := looked_up(source):
            return options
    from profiling_spec._resolution import resolved

    return resolved(source, origin, environment, overrides or {})


def _is_no_file(name: str) -> bool:
    return not os.path.exists(name) or os.path.isdir(name)


def resolve(source: ProfileSource | None) -> ProfileOptions:
    """Options for `source` as it is given, whatever the environment says."""
    if isinstance(source, ProfileOptions) and source._validated:
        return source
    source = _DEFAULT_PROFILE if source is None else source
    if isinstance(source, str) and _is_no_file(source):
        return _ready_options(source)
    return load(source, env=False)


@functools.cache
def _ready_options(name: str) -> ProfileOptions:
    # Any other name raises, so the cache is no larger than the ready profiles are many.
    return load(name, env=False)


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Turn the arguments of `--set`, each `a.b=value`, into overrides whose origin is that flag."""
    from profiling_spec._overrides import flag_overrides

    return flag_overrides(settings)


def ready_profiles() -> dict[str, "Path"]:
    """The profiles that ship with profspec, by name. The first comment line of each is its summary."""
    from profiling_spec._files import ready_paths

    return ready_paths()


def check_plugin_settings(
    options: ProfileOptions, backend_name: str, schema: Mapping[str, Any] | None
) -> list[Problem]:
    """What is wrong with a backend's entry under `plugins`. A backend without a schema takes no settings."""
    key = f"plugins.{backend_name}"
    settings = thaw(options.plugins.get(backend_name, {}))
    if schema is None:
        return (
            [Problem(key, "this backend takes no settings", "remove them", options.origin(key))]
            if settings
            else []
        )
    from profiling_spec._schema import violations

    return list(dict.fromkeys(violations(settings, thaw(schema), options.origin, key)))
