"""ONNX Runtime's profiles. Their times are microseconds since profiling began, and an event is written at its end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import attrs

from profiling_spec.records import Inference, NodeMemory, Op
from profspec.bundle.foreign.chrome import Event, arguments, integer, nanoseconds

RUNTIME = "onnxruntime"
_SUFFIX = "_kernel_time"
_ATTRIBUTES = {
    "type": "op_name",
    "provider": "provider",
    "inputs": "input_type_shape",
    "outputs": "output_type_shape",
}
_LEVELS = {
    "requested": ("mem_bytes_requested_in_use", "mem_requested_in_use_delta"),
    "in_use": ("mem_bytes_in_use", "mem_in_use_delta"),
    "held": ("mem_arena_held", "mem_arena_held_delta"),
}
WITH_SUBGRAPHS = ("If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")


class Span(NamedTuple):
    name: str
    start: int
    wall_ns: int
    thread: int
    arguments: dict[str, Any]

    @property
    def end(self) -> int:
        return self.start + self.wall_ns


@attrs.define
class Call:
    """One inference and its nodes, in the order of their ends."""

    whole: Span | None
    """None for nodes whose inference the file does not hold."""
    nodes: list[Span]
    shared: bool = False
    """Another inference ran meanwhile, or its own nodes ran side by side."""


def is_own_event(event: Event) -> bool:
    """Whether an event shows that its trace is ONNX Runtime's."""
    return event.get("cat") in ("Session", "Node")


class Calls:
    """The inferences of a profile. Iterate once; only those in progress are held in memory."""

    def __init__(self, events: Iterable[Event]) -> None:
        self._events = events
        self.dropped = 0
        """Events that the runtime left out once it had reached its cap."""

    def __iter__(self) -> Iterator[Call]:
        pending: dict[int, list[Span]] = defaultdict(list)
        held: list[Call] = []
        last_end = -1
        for event in self._events:
            if event.get("name") == "profile_truncated":
                self.dropped += integer(arguments(event).get("dropped_event_count")) or 1
            elif (span := span_of(event)) is None:
                continue
            elif event.get("cat") == "Node" and span.name.endswith(_SUFFIX):
                pending[span.thread].append(span._replace(name=span.name.removesuffix(_SUFFIX)))
            elif span.name == "model_run":
                call = Call(span, pending.pop(span.thread, []) or _take_within(pending, span))
                others = any(nodes[0].start < span.end for nodes in pending.values())
                call.shared = others or span.start < last_end or _side_by_side(call.nodes)
                last_end = max(last_end, span.end)
                # An inference whose first node is still running shows only when it ends.
                for earlier in held:
                    earlier.shared |= earlier.whole is not None and span.start < earlier.whole.end
                held.append(call)
                if len(held) > 64:
                    yield held.pop(0)
        yield from held
        yield from (Call(None, nodes, shared=True) for nodes in pending.values())


def span_of(event: Event) -> Span | None:
    name, start, wall = event.get("name"), nanoseconds(event.get("ts")), nanoseconds(event.get("dur"))
    if not isinstance(name, str) or start is None or wall is None or wall < 0:
        return None
    return Span(name, start, wall, integer(event.get("tid")) or 0, arguments(event))


def _take_within(pending: dict[int, list[Span]], whole: Span) -> list[Span]:
    """In the parallel execution mode, nodes run on the runtime's own threads."""
    threads = [thread for thread, nodes in pending.items() if nodes[0].start >= whole.start]
    return sorted((node for thread in threads for node in pending.pop(thread)), key=lambda node: node.end)


def _side_by_side(nodes: list[Span]) -> bool:
    return len({node.thread for node in nodes}) > 1


def inference(call: Call, origin: int, model: str, run: int = 0) -> Inference | None:
    """`origin` is the time at which profiling began, here and below."""
    whole = call.whole
    return whole and Inference(model, RUNTIME, origin + whole.start, whole.wall_ns, whole.thread, run)


def ops(call: Call, origin: int, model: str, ids: Iterator[int], parent: int = 0, run: int = 0) -> list[Op]:
    """The nodes of a subgraph have the node that ran it as their parent."""
    numbers = [next(ids) for _ in call.nodes]
    parents = [parent] * len(numbers)
    unclaimed: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(call.nodes):
        before = unclaimed[node.thread]
        if node.arguments.get("op_name") in WITH_SUBGRAPHS:
            while before and call.nodes[before[-1]].start >= node.start:
                parents[before.pop()] = numbers[index]
        before.append(index)
    return [
        Op(
            node.name,
            origin + node.start,
            node.wall_ns,
            id,
            above,
            node.thread,
            run=run,
            category=RUNTIME,
            attributes={"model": model}
            | {
                key: node.arguments[theirs] for key, theirs in _ATTRIBUTES.items() if theirs in node.arguments
            },
        )
        for node, id, above in zip(call.nodes, numbers, parents, strict=True)
    ]


def memory(call: Call, origin: int, model: str, run: int = 0) -> Iterator[NodeMemory]:
    """Nothing for a node whose allocator is no arena, of which the runtime keeps no figures."""
    for node in call.nodes:
        levels: dict[str, Any] = {}
        for level, keys in _LEVELS.items():
            after, change = (integer(node.arguments.get(key)) for key in keys)
            if after is not None:
                levels[f"{level}_after"] = after
                levels[f"{level}_before"] = None if change is None else after - change
        if levels:
            known = node.name, RUNTIME, origin + node.end, model
            yield NodeMemory(*known, **levels, shared=call.shared, thread=node.thread, run=run)
