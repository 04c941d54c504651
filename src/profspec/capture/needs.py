"""What a profile asks of the backends, with all that this implies, and each producer's share of it."""

from collections.abc import Iterator, Mapping

from profiling_spec.families import COUNTED, DataFamily, family_names
from profiling_spec.options import ProfileOptions
from profiling_spec.producer import Backend, Producer
from profiling_spec.values import frozen
from profspec.capture.selection import Selected

NO_FAMILIES = DataFamily(0)
_REFER_TO_CODE = (
    DataFamily.HOST_EXECUTION_EVENTS
    | DataFamily.DISPATCH_EVENTS
    | DataFamily.COUNTER_SAMPLES
    | DataFamily.EXECUTABLE_TRACES
    | DataFamily.MEMORY_EVENTS
    | DataFamily.STACK_SAMPLES
)
SWITCHES = {"tracing.python_calls": DataFamily.HOST_EXECUTION_EVENTS}
"""The settings that select something by themselves, and the family that each brings."""
_HOST_BACKEND = "cpu"


@frozen
class Need:
    """A family that must be served, and the part of the profile that asks for it."""

    family: DataFamily
    key: str
    value: str
    implied_by: str = ""
    backend: str | None = None
    """The one backend that must serve it. None means every backend that offers it, and at least one."""


def offered_families(backend: Backend) -> DataFamily:
    families = NO_FAMILIES
    for producer in backend.producers:
        families |= producer.capabilities.families
    return families


def listed(family: DataFamily) -> str:
    return ", ".join(family_names(family))


def needs_of(options: ProfileOptions, selected: list[Selected], work_callbacks: bool) -> list[Need]:
    needs = list(_stated_needs(options, selected, work_callbacks))
    return needs + _metadata_needs(options, selected, needs)


def _stated_needs(options: ProfileOptions, selected: list[Selected], work_callbacks: bool) -> Iterator[Need]:
    for family in options.data_families:
        yield Need(family, "data_families", listed(family))
    if options.requests_counter_samples:
        yield Need(DataFamily.HOST_EXECUTION_EVENTS, "data_families", "counter_samples", "counter_samples")
    for key, family in SWITCHES.items():
        if is_on(options, key):
            yield Need(family, key, "true", key)
    if work_callbacks:
        yield Need(DataFamily.QUEUE_EVENTS, "work_callbacks", "", "work_callbacks")
    if options.requests_lightweight_statistics:
        for item in selected:
            for family in item.backend.lightweight_families:
                yield Need(family, "flags", "lightweight_statistics", "lightweight_statistics", item.name)


def _metadata_needs(options: ProfileOptions, selected: list[Selected], needs: list[Need]) -> list[Need]:
    """A backend describes the code that its records refer to. The host's does so for one that cannot."""
    metadata = DataFamily.EXECUTABLE_METADATA
    describers = {item.name for item in selected if metadata in offered_families(item.backend)}
    added = []
    for item in selected:
        referring = wanted_of(item.name, needs) & offered_families(item.backend) & _REFER_TO_CODE
        describer = item.name if item.name in describers else _HOST_BACKEND
        if referring and describer in describers:
            added.append(Need(metadata, "data_families", listed(referring), listed(referring), describer))
    return added


def wanted_of(backend: str, needs: list[Need]) -> DataFamily:
    wanted = NO_FAMILIES
    for need in needs:
        if need.backend in (None, backend):
            wanted |= need.family
    return wanted


def is_on(options: ProfileOptions, key: str) -> bool:
    section, *rest = key.split(".")
    value = getattr(options, section, None)
    for part in rest:
        value = value.get(part) if isinstance(value, Mapping) else getattr(value, part, None)
    return bool(value)


def share_of(options: ProfileOptions, producer: Producer, wanted: DataFamily) -> DataFamily:
    """The part of `wanted` that this producer is to capture."""
    offer = producer.capabilities
    if offer.settings and not any(is_on(options, key) for key in offer.settings):
        return NO_FAMILIES
    families = offer.families & wanted
    if not any(offer.counters.intersection(each.counters) for each in options.counter_sets):
        families ^= families & COUNTED
    return families
