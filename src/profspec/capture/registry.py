"""Finds backends, built in or not, through the entry-point group `profspec.backends`."""

import functools
import os
import sys
from collections.abc import Iterator
from importlib import import_module

from profiling_spec.errors import ProfspecError
from profiling_spec.producer import Backend

GROUP = "profspec.backends"
DEVICE_APIS = ("opencl", "cuda")
"""The backends that the name `device` stands for."""


class BrokenBackendError(ProfspecError):
    """A backend is installed, but cannot be used."""


def backend_names() -> list[str]:
    """The names of all installed backends. Imports none of them."""
    path = tuple(sys.path)
    return sorted({*_declared_in_folders(path), *_declared_anywhere(path)})


def load_backend(name: str) -> Backend | None:
    """Import one backend. None if no package declares it; `BrokenBackendError` if one does, and it fails."""
    path = tuple(sys.path)
    targets = _declared_in_folders(path).get(name) or _declared_anywhere(path).get(name)
    if not targets:
        return None
    if len(targets) > 1:
        raise BrokenBackendError(f"more than one package declares it: {' and '.join(sorted(targets))}")
    (target,) = targets
    module, _, attributes = target.partition("[")[0].partition(":")
    try:
        backend: object = import_module(module.strip())
        for attribute in filter(None, attributes.strip().split(".")):
            backend = getattr(backend, attribute)
    except (Exception, SystemExit) as error:
        raise BrokenBackendError(f"{target} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(backend, Backend):
        raise BrokenBackendError(f"{target} is a {type(backend).__name__}, not a profiling_spec.Backend")
    return backend


def why_absent(backend: Backend) -> str | None:
    """What this machine lacks for the backend, if anything."""
    try:
        return backend.absent() if backend.absent else None
    except Exception as error:
        raise BrokenBackendError(f"its probe failed: {type(error).__name__}: {error}") from error


@functools.lru_cache(maxsize=4)
def _declared_in_folders(path: tuple[str, ...]) -> dict[str, set[str]]:
    """The usual case, read directly: importlib.metadata costs a profiled program ten times as much."""
    declared: dict[str, set[str]] = {}
    seen = set()
    for folder in path:
        try:
            entries = os.listdir(folder or ".")
        except (OSError, ValueError):
            continue
        for entry in entries:
            if not entry.endswith((".dist-info", ".egg-info")):
                continue
            # Of two copies of a package, only the first on the path can be imported.
            package = entry.rpartition(".")[0].partition("-")[0].lower()
            if package not in seen:
                seen.add(package)
                for name, target in _entry_points(f"{folder or '.'}/{entry}/entry_points.txt"):
                    declared.setdefault(name, set()).add(target)
    return declared


def _entry_points(file: str) -> Iterator[tuple[str, str]]:
    try:
        with open(file, "rb", buffering=0) as stream:
            text = stream.read().decode(errors="replace")
    except OSError:
        return
    for line in map(str.strip, text.partition(f"[{GROUP}]")[2].splitlines()):
        if line.startswith("["):
            return
        name, equals, target = line.partition("=")
        if equals and not line.startswith(("#", ";")):
            yield name.strip(), target.strip()


@functools.lru_cache(maxsize=4)
def _declared_anywhere(path: tuple[str, ...]) -> dict[str, set[str]]:
    """Also sees packages in zip files and behind custom finders."""
    from importlib.metadata import entry_points

    declared: dict[str, set[str]] = {}
    try:
        for point in entry_points(group=GROUP):
            declared.setdefault(point.name, set()).add(point.value)
    except (OSError, TypeError, ValueError):
        pass  # An unrelated package's damaged metadata must not hide what the folders declare.
    return declared
