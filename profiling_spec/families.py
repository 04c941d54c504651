"""The kinds of data that a profile can select."""

import enum

from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.suggest import did_you_mean


class DataFamily(enum.IntFlag):
    """Bits 0 to 10 are those of IREE's HAL profiling options. 11 to 31 are kept free for IREE."""

    QUEUE_EVENTS = 1 << 0
    HOST_EXECUTION_EVENTS = 1 << 1
    DEVICE_QUEUE_EVENTS = 1 << 2
    DISPATCH_EVENTS = 1 << 3
    COUNTER_SAMPLES = 1 << 4
    EXECUTABLE_METADATA = 1 << 5
    EXECUTABLE_TRACES = 1 << 6
    MEMORY_EVENTS = 1 << 7
    DEVICE_METRICS = 1 << 8
    COMMAND_REGION_EVENTS = 1 << 9
    COUNTER_RANGES = 1 << 10
    STACK_SAMPLES = 1 << 32


class ProfileFlag(enum.IntFlag):
    LIGHTWEIGHT_STATISTICS = 1 << 0


LOSSY = (
    DataFamily.QUEUE_EVENTS | DataFamily.MEMORY_EVENTS | DataFamily.DEVICE_METRICS | DataFamily.STACK_SAMPLES
)
"""The families whose records are dropped and counted when a buffer is full."""

FILTERED = (
    DataFamily.HOST_EXECUTION_EVENTS
    | DataFamily.DEVICE_QUEUE_EVENTS
    | DataFamily.DISPATCH_EVENTS
    | DataFamily.COUNTER_SAMPLES
    | DataFamily.EXECUTABLE_TRACES
    | DataFamily.COMMAND_REGION_EVENTS
)
"""The families that the capture filter applies to."""

COUNTED = DataFamily.COUNTER_SAMPLES | DataFamily.COUNTER_RANGES
"""The families that need counter sets."""

SUMMARIES = {
    DataFamily.QUEUE_EVENTS: "enqueue, start, stop and abandon of pool work and tasks; device submissions",
    DataFamily.HOST_EXECUTION_EVENTS: "op spans, traced Python calls and model nodes",
    DataFamily.DEVICE_QUEUE_EVENTS: "copies, fills and barriers, in device time",
    DataFamily.DISPATCH_EVENTS: "kernels, in device time",
    DataFamily.COUNTER_SAMPLES: "counter deltas per op",
    DataFamily.EXECUTABLE_METADATA: "code objects, modules and libraries; device programs and kernels",
    DataFamily.EXECUTABLE_TRACES: "line-by-line traces of the filtered functions",
    DataFamily.MEMORY_EVENTS: "allocations, frees and allocator statistics; device buffers",
    DataFamily.DEVICE_METRICS: "CPU use, resident memory, threads and I/O; device clocks, power and use",
    DataFamily.COMMAND_REGION_EVENTS: "parallel regions and their waits; command buffer and graph launches",
    DataFamily.COUNTER_RANGES: "counter deltas per time interval and per run",
    DataFamily.STACK_SAMPLES: "sampled Python stacks of every thread and task",
}

FAMILY_BY_NAME = {name.lower(): family for name, family in DataFamily.__members__.items()}
FLAG_BY_NAME = {name.lower(): flag for name, flag in ProfileFlag.__members__.items()}

# The modes of iree-run-module that differ from a family's name by more than `-` for `_`.
_IREE_MODES = {"host_execution": "host_execution_events", "counters": "counter_samples"}


def canonical_name(name: str) -> str:
    """The usual spelling of a family or flag, from `stack-samples`, `STACK_SAMPLES` or an IREE mode."""
    folded = name.strip().lower().replace("-", "_")
    return _IREE_MODES.get(folded, folded)


def family_names(mask: int) -> tuple[str, ...]:
    """The names of the families in a mask, lowest bit first."""
    return tuple(name for name, family in FAMILY_BY_NAME.items() if int(mask) & int(family))


def family_named(name: str) -> DataFamily:
    """The family with this name, in any accepted spelling. Raises `InvalidProfileError` if there is none."""
    try:
        return FAMILY_BY_NAME[canonical_name(name)]
    except KeyError:
        problem = Problem("data_families", "no such family", did_you_mean(name, FAMILY_BY_NAME), value=name)
        raise InvalidProfileError([problem]) from None
