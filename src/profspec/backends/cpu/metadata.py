"""Which modules and shared libraries are loaded. Functions are described along with the records that use them."""

import functools
import os
import re
import sys
from collections.abc import Iterable
from types import ModuleType

from profiling_spec import records
from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext

_Row = tuple[str, str, bool]
"""The fields of a `Module`. A profiled run of its own lists hundreds, and making records would treble its cost."""
_EXECUTABLE_FILE = rb"x[ps] [0-9a-f]+ [0-9a-f:]+ [0-9]+ +(/.*)"
_namespace_of = vars(ModuleType)["__dict__"].__get__
_last_listing: tuple[object, list[_Row]] = None, []


class Metadata:
    name = "metadata"
    capabilities = Capabilities(DataFamily.EXECUTABLE_METADATA)

    def refusals(self, assignment: Assignment) -> Iterable[Problem]:
        return ()

    def start(self, context: ProducerContext) -> Capture:
        options = context.assignment.options
        # Where the family is only implied, by records that refer to code, the functions are all that is needed.
        return _Inventory(
            context, options.requests_executable_metadata or options.requests_lightweight_statistics
        )


class _Inventory:
    def __init__(self, context: ProducerContext, wanted: bool) -> None:
        self._context, self._wanted = context, wanted
        self._written: list[_Row] = []

    def flush(self) -> None:
        if not self._wanted:
            return
        from profspec.native.feeds import write_rows

        loaded = _modules() + _libraries()
        written = set(self._written)
        new = [row for row in loaded if row not in written] if written else loaded
        self._written += new
        write_rows(self._context, records.Module, new)

    def stop(self) -> None:
        pass  # A flush always comes just before.


def _modules() -> list[_Row]:
    """Runs with a profile of their own each list the modules, which seldom change between them."""
    global _last_listing
    loaded = sys.modules.copy()
    identities = list(loaded), list(map(id, loaded.values()))
    known, rows = _last_listing
    if identities != known:
        rows = _module_rows(loaded)
        _last_listing = identities, rows
    return rows


def _module_rows(loaded: dict[str, ModuleType]) -> list[_Row]:
    rows: list[_Row] = []
    for name, module in loaded.items():
        # Asking a lazy module for an attribute, even `__class__`, would import it.
        if issubclass(type(module), ModuleType):
            file = _namespace_of(module).get("__file__")
            rows.append((str(name), file if isinstance(file, str) else "", False))
    return rows


def _libraries() -> list[_Row]:
    try:
        with open("/proc/self/maps", "rb", buffering=0) as maps:
            return _library_rows(tuple(re.findall(_EXECUTABLE_FILE, maps.read())))
    except OSError:
        return []


@functools.lru_cache(maxsize=1)
def _library_rows(files: tuple[bytes, ...]) -> list[_Row]:
    return [(os.path.basename(file), file, True) for file in map(os.fsdecode, dict.fromkeys(files))]
