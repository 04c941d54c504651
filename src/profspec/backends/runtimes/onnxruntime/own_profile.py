"""A model that the program profiles itself. The runtime then ignores a request to profile one inference."""

import bisect
import contextlib
import os
from collections import defaultdict
from typing import Any, NamedTuple

import attrs

from profspec.backends.runtimes.offer import wall_clock_lead
from profspec.backends.runtimes.onnxruntime.listener import WITHHELD, Caller, Listener
from profspec.bundle.foreign.chrome import TraceEvents
from profspec.bundle.foreign.onnxruntime import Calls

_MOST_WITHHELD = 250_000
"""By then the runtime has reached its cap of a million events, as an inference has at least three."""


class _Withheld(NamedTuple):
    start: int
    end: int
    caller: Caller
    listeners: list[Listener]


def is_profiling(session: Any) -> bool:
    """The option stays on after `end_profiling`, but the file is open only until then."""
    if not session.session_options.enable_profiling:
        return False
    prefix = os.path.basename(session.session_options.profile_file_prefix) + "_"
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            name = os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}"))
            if name.startswith(prefix) and ".json" in name:
                return True
    return False


class OwnProfile:
    """Remembers whom each inference was for, until the program has the runtime write its file."""

    def __init__(self) -> None:
        self._by_thread: dict[int, list[_Withheld]] = defaultdict(list)

    def note(self, thread: int, start: int, end: int, caller: Caller, listeners: list[Listener]) -> None:
        if len(self._by_thread[thread]) >= _MOST_WITHHELD:
            for listener in listeners:
                listener.lose(WITHHELD)
            return
        # The op around it will have been written long before, and a reader expects its children first.
        self._by_thread[thread].append(_Withheld(start, end, attrs.evolve(caller, op=0), listeners))
        for listener in listeners:
            listener.withheld += 1

    def read(self, path: str, began: int) -> None:
        """`began` is on the wall clock."""
        origin = began - wall_clock_lead()
        found: set[tuple[int, int]] = set()
        with contextlib.suppress(OSError), open(path, "rb") as file:
            for call in Calls(TraceEvents(file)):
                if not call.whole:
                    continue
                noted = self._by_thread.get(call.whole.thread, [])
                middle = origin + call.whole.start + call.whole.wall_ns // 2
                index = bisect.bisect(noted, middle, key=lambda each: each.start) - 1
                if index >= 0 and middle <= noted[index].end:
                    found.add((call.whole.thread, index))
                    for listener in noted[index].listeners:
                        listener.take_call(call, origin, noted[index].caller)
        for thread, noted in self._by_thread.items():
            for index, each in enumerate(noted):
                for listener in each.listeners:
                    listener.withheld -= 1
                    if (thread, index) not in found:
                        listener.lose(
                            "inferences missing from the program's own profile, as past its cap on events"
                        )
