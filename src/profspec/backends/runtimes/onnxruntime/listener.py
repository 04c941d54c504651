"""One session's share of the inferences."""

import io
import json
from collections.abc import Callable

import attrs

from profiling_spec.producer import ProducerContext, RunHandle
from profspec.backends.runtimes.offer import MEMORY, NODES, node_ids
from profspec.bundle.foreign import onnxruntime as profiles
from profspec.bundle.foreign.chrome import TraceEvents
from profspec.native import _native
from profspec.native.feeds import native_recorder

_UNFINISHED = "inferences that had not returned when the capture ended"
WITHHELD = "inferences of a model with its own enable_profiling, whose end_profiling came too late"


@attrs.define
class Caller:
    """Whom an inference was for."""

    model: str
    model_as_json: str
    run: RunHandle | None
    op: int


class Listener:
    def __init__(self, context: ProducerContext, leave: Callable[["Listener"], None]) -> None:
        self._recorder, self._native, self._leave = context.recorder, native_recorder(context), leave
        self._families = context.assignment.families
        self._filter = context.assignment.options.capture_filter
        self._wants_nodes, self.wants_memory = NODES in self._families, MEMORY in self._families
        self.hears = self._native.hears
        self.unfinished = 0
        self.withheld = 0
        """Inferences whose nodes are in the program's own profile."""

    def take_profile(self, profile: bytes, origin: int, caller: Caller, shared: bool) -> None:
        """That of one inference."""
        if not self.wants_memory and _native.write_onnx_inference(
            self._native, caller.run, profile, origin, caller.op, caller.model, caller.model_as_json
        ):
            return
        events = TraceEvents(io.BytesIO(profile))
        calls = profiles.Calls(events)
        for call in calls:
            call.shared |= shared
            self.take_call(call, origin, caller)
        if calls.dropped:
            self.lose("events past ONNX Runtime's cap for one profile", calls.dropped)
        if not events.closed:
            self.fail(
                f"the profile of an inference of {caller.model} is unreadable: {events.damage or 'it is cut off'}"
            )

    def take_call(self, call: profiles.Call, origin: int, caller: Caller) -> None:
        write, run = self._recorder.write, caller.run
        if self._wants_nodes:
            ops = profiles.ops(call, origin, caller.model, node_ids, caller.op)
            rejected = {op.id: op.parent for op in ops if not self._filter.matches(op.name)}
            for op in ops:
                if op.id in rejected:
                    self._recorder.report_unmatched(op.name)
                    continue
                parent = op.parent
                while parent in rejected:
                    parent = rejected[parent]
                place = op.name, op.start, op.wall_ns, op.id, parent, op.thread
                _native.write_node(self._native, run, *place, op.category, json.dumps(op.attributes))
            if whole := profiles.inference(call, origin, caller.model):
                write(whole, run)
        if self.wants_memory:
            levels = list(profiles.memory(call, origin, caller.model))
            for level in levels:
                write(level, run)
            if unknown := len(call.nodes) - len(levels):
                cause = "nodes whose allocator is no arena, as with enable_cpu_mem_arena off"
                self._recorder.count_loss(MEMORY, cause, unknown)

    def lose(self, cause: str, count: int = 1) -> None:
        for family in self._families if count else ():
            self._recorder.count_loss(family, cause, count)

    def fail(self, cause: str) -> None:
        self._recorder.fail(f"onnxruntime: {cause}")

    def flush(self) -> None:
        """Each inference is handed over as it returns."""

    def stop(self) -> None:
        self._leave(self)
        self.lose(_UNFINISHED, self.unfinished)
        self.lose(WITHHELD, self.withheld)

    def abandon(self) -> None:
        self._leave(self)
