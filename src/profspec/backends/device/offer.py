"""What the device APIs have in common to offer, and to refuse."""

from collections.abc import Iterator

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities

CAPABILITIES = Capabilities(
    DataFamily.QUEUE_EVENTS
    | DataFamily.DEVICE_QUEUE_EVENTS
    | DataFamily.DISPATCH_EVENTS
    | DataFamily.EXECUTABLE_METADATA
    | DataFamily.MEMORY_EVENTS
    | DataFamily.COMMAND_REGION_EVENTS,
    predicates={
        "executable_function_pattern",
        "command_buffer_id",
        "physical_device_ordinal",
        "queue_ordinal",
    },
)
LIGHTWEIGHT = DataFamily.QUEUE_EVENTS | DataFamily.DISPATCH_EVENTS | DataFamily.EXECUTABLE_METADATA


def refuse_predicate(assignment: Assignment, name: str, reason: str, remedy: str) -> Iterator[Problem]:
    value = getattr(assignment.options.capture_filter, name)
    if value is not None:
        yield Problem(f"capture_filter.{name}", reason, remedy, value=str(value))
