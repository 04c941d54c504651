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
        self._written: set[_Row] = set()

    def flush(self) -> None:
        if not self._wanted:
            return
        from profspec.native.feeds import write_rows

        new = [row for row in dict.fromkeys(_modules() + _libraries()) if row not in self._written]
        self._written.update(new)
        write_rows(self._context, records.Module, new)

    def stop(self) -> None:
        pass  # A flush always comes just before.


def _modules() -> list[_Row]:
    rows: list[_Row] = []
    for name, module in list(sys.modules.items()):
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
    return [(os.path.basename(file), file, True) for file in map(os.fsdecode, files)]
