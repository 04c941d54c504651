"""PyTorch's traces. Each thread's operators are written in the order of their starts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from profiling_spec.records import AllocatorStatistics, Op
from profspec.bundle.foreign.chrome import Event, arguments, integer, nanoseconds

RUNTIME = "torch"
_OPERATORS = ("cpu_op", "Operator")
_ANNOTATION = "user_annotation"


def is_own_event(event: Event) -> bool:
    """Whether `records` has a use for an event. The rest, such as kernels, are plain Chrome events."""
    return event.get("cat") in (*_OPERATORS, _ANNOTATION) or event.get("name") == "[memory]"


def operator_attributes(name: str, shapes: object, is_annotation: bool) -> dict[str, Any]:
    """A `record_function` block has no type, since it is no operator."""
    return {} if is_annotation else {"type": name, "inputs": shapes} if shapes else {"type": name}


def records(events: Iterable[Event], origin: int, ids: Iterator[int]) -> Iterator[Op | AllocatorStatistics]:
    """Each op after those nested in it, then each allocator's figures. `origin` is added to every time."""
    open_ops: dict[int, list[Op]] = defaultdict(list)
    allocators: dict[str, AllocatorStatistics] = {}
    for event in filter(is_own_event, events):
        name, start, wall = event.get("name"), nanoseconds(event.get("ts")), nanoseconds(event.get("dur"))
        if not isinstance(name, str) or start is None:
            continue
        start += origin
        if name == "[memory]":
            _note_memory(allocators, arguments(event), start)
        elif wall is not None and wall >= 0:
            thread = integer(event.get("tid")) or 0
            around = open_ops[thread]
            while around and not around[-1].start <= start <= around[-1].start + around[-1].wall_ns - wall:
                yield around.pop()
            shapes = arguments(event).get("Input Dims")
            attributes = operator_attributes(name, shapes, event["cat"] == _ANNOTATION) or None
            parent = around[-1].id if around else 0
            around.append(Op(name, start, wall, next(ids), parent, thread, 0, 0, RUNTIME, attributes))
    for around in open_ops.values():
        yield from reversed(around)
    yield from allocators.values()


def _note_memory(allocators: dict[str, AllocatorStatistics], figures: dict[str, Any], time: int) -> None:
    on_host = not integer(figures.get("Device Type"))
    name = "torch cpu" if on_host else f"torch device {integer(figures.get('Device Id'))}"
    in_use = integer(figures.get("Total Allocated"))
    held = None if on_host else integer(figures.get("Total Reserved"))  # The host's allocator writes 0 there.
    last = allocators.get(name) or AllocatorStatistics(time, name, registered=True)
    if time >= last.time:
        last = attrs.evolve(last, time=time, bytes_in_use=in_use, bytes_held=held)
    allocators[name] = attrs.evolve(
        last,
        peak_in_use_bytes=_higher(last.peak_in_use_bytes, in_use),
        peak_held_bytes=_higher(last.peak_held_bytes, held),
    )


def _higher(*figures: int | None) -> int | None:
    return max((figure for figure in figures if figure is not None), default=None)
