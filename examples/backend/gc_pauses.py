"""A profspec backend: each pause of the garbage collector is an op, billed to the run that it held up.

pip install ./examples/backend
profspec run --profile-config ops --set 'backends=[cpu, gc_pauses]' examples/word_counts.py
"""

import contextlib
import gc
import threading
from collections.abc import Iterable

from profiling_spec import Assignment, Backend, Capabilities, DataFamily, Problem, ProducerContext
from profiling_spec.records import Op


class Pauses:
    name = "pauses"
    capabilities = Capabilities(DataFamily.HOST_EXECUTION_EVENTS, predicates={"executable_function_pattern"})

    def refusals(self, assignment: Assignment) -> Iterable[Problem]:
        return ()

    def start(self, context: ProducerContext) -> "PauseCapture":
        return PauseCapture(context)


class PauseCapture:
    """One session's hook. Several sessions may be open at once, and each has its own."""

    def __init__(self, context: ProducerContext) -> None:
        options = context.assignment.options
        self._context = context
        self._filter = options.capture_filter
        self._first_generation = options.plugins.get("gc_pauses", {}).get("from_generation", 0)
        self._start: int | None = None
        gc.callbacks.append(self._on_collection)  # Last, so that nothing can fail with the hook in place.

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        now = self._context.now()
        start, self._start = self._start, now if phase == "start" else None
        if phase == "start" or start is None or info["generation"] < self._first_generation:
            return
        name, recorder = f"gc.generation{info['generation']}", self._context.recorder
        if not self._filter.matches(name):
            recorder.report_unmatched(name)
            return
        pause = Op(
            name,
            start,
            now - start,
            parent=self._context.current_op(),
            thread=threading.get_native_id(),
            category="gc_pauses",
            attributes={"collected": info["collected"]},
        )
        recorder.write(pause, self._context.current_run())

    def flush(self) -> None:
        if self._on_collection not in gc.callbacks:
            self._context.recorder.fail("the program cleared gc.callbacks, so pauses were missed")

    def stop(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._on_collection)

    abandon = stop  # A forked child takes the hook out in the same way.


backend = Backend(
    name="gc_pauses",
    summary="pauses of Python's garbage collector",
    producers=[Pauses()],
    lightweight_families=DataFamily.HOST_EXECUTION_EVENTS,
    settings_schema={
        "type": "object",
        "additionalProperties": False,
        "properties": {"from_generation": {"type": "integer", "minimum": 0, "maximum": 2}},
    },
)
