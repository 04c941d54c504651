"""Ops, regions and queue events. The hooks that follow a run's work write them; a session only subscribes."""

from collections.abc import Iterable

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext

_FEEDS = {
    DataFamily.HOST_EXECUTION_EVENTS: "ops",
    DataFamily.COMMAND_REGION_EVENTS: "regions",
    DataFamily.QUEUE_EVENTS: "queue_events",
}


class HostEvents:
    name = "events"
    capabilities = Capabilities(
        DataFamily(sum(_FEEDS)), predicates={"executable_function_pattern", "queue_ordinal"}
    )

    def refusals(self, assignment: Assignment) -> Iterable[Problem]:
        return ()

    def start(self, context: ProducerContext) -> Capture:
        from profspec.native.feeds import subscribe

        return subscribe(context, *(_FEEDS[family] for family in context.assignment.families))
