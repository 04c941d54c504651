"""What PyTorch's operators and memory events become, in a live capture and in an import."""

from typing import Any

import attrs

from profiling_spec.records import AllocatorStatistics
from profspec.bundle.foreign.chrome import integer

RUNTIME = "torch"
OPERATORS = ("cpu_op", "Operator")
ANNOTATION = "user_annotation"


def operator_attributes(name: str, shapes: object, is_annotation: bool) -> dict[str, Any]:
    """A `record_function` block has no type, since it is no operator."""
    return {} if is_annotation else {"type": name, "inputs": shapes} if shapes else {"type": name}


def note_memory(allocators: dict[str, AllocatorStatistics], figures: dict[str, Any], time: int) -> None:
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
