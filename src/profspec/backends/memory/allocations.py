"""The producer of `memory_events` on the host. Its hooks and sums are in native/memory/."""

import os
import sys
from collections.abc import Iterator

from profiling_spec.errors import Problem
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
        self._unreachable = 0
        stride = context.assignment.options.memory.sample_bytes
        unreachable = _native.start_memory(
            self._native_recorder, stride, arenas.REGISTERED, self._arenas.at_edge
        )
        self._arenas.open()
        self._note_unreachable(unreachable)

    def flush(self) -> None:
        self._arenas.write()
        if not self._native.memory_hooks_are_reached():
            self._recorder.fail(
                "another tool that hooks Python's allocators, such as memray, removed profspec's hooks when it "
                "ended; end the session before that tool, or begin the session first"
            )

    def stop(self) -> None:
        self._arenas.close()
        self._note_unreachable(self._native.stop_memory(self._native_recorder))

    def abandon(self) -> None:
        self._arenas.close()
        self._native.stop_memory(self._native_recorder)

    def _note_unreachable(self, libraries: int) -> None:
        if libraries and not self._unreachable:
            self._unreachable = libraries
            self._recorder.fail(
                f"another tool, such as memray or heaptrack, has redirected the calls to malloc in {libraries} "
                "of the loaded libraries, so their allocations and frees cannot be seen; use one tool at a time"
            )
