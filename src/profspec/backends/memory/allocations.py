"""The producer of `memory_events` on the host. Its hooks and sums are in native/memory/."""

import os
import sys
from collections.abc import Iterator

from profiling_spec.errors import Problem, UnsupportedSelectionError
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext

_MACHINES = ("x86_64", "aarch64")


class Allocations:
    name = "allocations"
    capabilities = Capabilities(DataFamily.MEMORY_EVENTS)

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        if sys.platform == "linux" and (os.uname().machine not in _MACHINES or sys.maxsize < 2**32):
            yield Problem(
                "data_families",
                f"native allocations can be captured only in a 64-bit Python on {' or '.join(_MACHINES)}",
                "leave this family out",
                value="memory_events",
            )

    def start(self, context: ProducerContext) -> Capture:
        return _Book(context)


class _Book:
    def __init__(self, context: ProducerContext) -> None:
        from profspec.backends.memory import arenas
        from profspec.native import _native
        from profspec.native.feeds import native_recorder

        self._native = _native
        self._recorder, self._native_recorder = context.recorder, native_recorder(context)
        self._arenas = arenas.ArenaReader(context)
        options = context.assignment.options
        if libraries := _native.start_memory(
            self._native_recorder, options.memory.sample_bytes, arenas.REGISTERED, self._arenas.at_edge
        ):
            _native.stop_memory(self._native_recorder)
            problem = Problem(
                "data_families", _rival(libraries), "use one tool at a time", value="memory_events"
            )
            raise UnsupportedSelectionError([problem], options.name)
        self._arenas.open()

    def flush(self) -> None:
        self._arenas.write()
        if not self._native.memory_hooks_are_reached():
            self._recorder.fail(
                "another tool that hooks Python's allocators, such as memray, removed profspec's hooks when it "
                "ended; end the session before that tool, or begin the session first"
            )

    def stop(self) -> None:
        self._arenas.close()
        if libraries := self._native.stop_memory(self._native_recorder):
            self._recorder.fail(_rival(libraries))

    def abandon(self) -> None:
        self._arenas.close()
        self._native.stop_memory(self._native_recorder)


def _rival(libraries: int) -> str:
    return (
        f"another tool, such as memray, has redirected the calls to malloc in {libraries} of the loaded libraries, "
        "so their allocations and frees cannot be seen"
    )
