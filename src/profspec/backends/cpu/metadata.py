"""Which modules and shared libraries are loaded. Functions are described along with the records that use them."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext, Recorder
from profiling_spec.records import Module, Text


class Metadata:
    name = "metadata"
    capabilities = Capabilities(DataFamily.EXECUTABLE_METADATA)

    def refusals(self, assignment: Assignment) -> Iterable[Problem]:
        return ()

    def start(self, context: ProducerContext) -> Capture:
        options = context.assignment.options
        # Where the family is only implied, by records that refer to code, the functions are all that is needed.
        return _Inventory(
            context.recorder, options.requests_executable_metadata or options.requests_lightweight_statistics
        )


class _Inventory:
    def __init__(self, recorder: Recorder, wanted: bool) -> None:
        self._recorder, self._wanted = recorder, wanted
        self._written: set[Module] = set()

    def flush(self) -> None:
        if not self._wanted:
            return
        for module in (*_modules(), *_libraries()):
            if module not in self._written:
                self._written.add(module)
                self._recorder.write(module)

    def stop(self) -> None:
        pass  # A flush always comes just before.


def _modules() -> Iterator[Module]:
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute, even `__class__`, would import it.
        if issubclass(type(module), ModuleType):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            yield Module(Text(str(name)), Text(file if isinstance(file, str) else ""))


def _libraries() -> Iterator[Module]:
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            fields = line.rstrip(b"\n").split(maxsplit=5)
            if len(fields) == 6 and b"x" in fields[1] and fields[5].startswith(b"/"):
                file = os.fsdecode(fields[5])
                yield Module(Text(os.path.basename(file)), Text(file), native=True)
