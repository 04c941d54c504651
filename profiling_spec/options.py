"""A profile once it is resolved: frozen, and owning all that it holds.

The profiled program imports this module, so it stays clear of the loader's libraries.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

from profiling_spec._frozen import FrozenMap, thaw
from profiling_spec._keys import origin_in
from profiling_spec._units import DURATION, SIZE, with_unit
from profiling_spec.errors import InvalidProfileError, Problem
from profiling_spec.families import (
    COUNTED,
    FAMILY_BY_NAME,
    FLAG_BY_NAME,
    DataFamily,
    ProfileFlag,
    canonical_name,
)
from profiling_spec.filters import CaptureFilter
from profiling_spec.suggest import did_you_mean
from profiling_spec.values import as_dict, field, frozen

DEFAULT_BACKENDS = ("cpu", "memory")
METRIC_UNITS = {"wall": "ns", "cpu": "ns", "queue_wait": "ns", "count": "count", "peak_memory": "bytes"}
"""What a budget can limit besides a counter, and in what unit."""


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _mask(selection: int | Iterable[str], key: str, bits: Mapping[str, int]) -> int:
    if isinstance(selection, int):
        # IntFlag would read -1 as "all of them".
        if selection < 0:
            raise InvalidProfileError([Problem(key, "a mask cannot be negative", value=str(selection))])
        return selection
    mask, problems = 0, []
    for item in _names(selection):
        if isinstance(item, int):
            mask |= _mask(item, key, bits)
        elif canonical_name(item) in bits:
            mask |= bits[canonical_name(item)]
        else:
            problems.append(Problem(key, "no such name", did_you_mean(item, bits), value=item))
    if problems:
        raise InvalidProfileError(problems)
    return mask


def _families(selection: int | Iterable[str]) -> DataFamily:
    return DataFamily(_mask(selection, "data_families", FAMILY_BY_NAME))


def _flags(selection: int | Iterable[str]) -> ProfileFlag:
    return ProfileFlag(_mask(selection, "flags", FLAG_BY_NAME))


def _spelt_out(mask: int, bits: Mapping[str, int]) -> list[str] | int:
    """Names, unless the mask has an unknown bit, which validation must still see."""
    names = [name for name, bit in bits.items() if mask & bit]
    return names if len(names) == mask.bit_count() else int(mask)


@frozen
class CounterSet:
    name: str
    counters: tuple[str, ...] = field(converter=_names)


@frozen
class Sampling:
    rate_hz: int = 1000


@frozen
class Tracing:
    python_calls: bool = False


@frozen
class Memory:
    sample_bytes: int = 512 * 1024
    """0 records every allocation."""


@frozen
class Metrics:
    interval_ns: int = 100_000_000
    """Also the length of a counter range."""


@frozen
class Runs:
    one_in: int = 1
    skip_first: int = 0
    slower_than_ns: int = 0


@frozen
class Processes:
    children: bool = True


@frozen
class Output:
    path: str = "{program}-{time}-{pid}.pspec"
    buffer_bytes: int = 8 * 1024 * 1024
    flush_interval_ns: int = 250_000_000
    rotate_size_bytes: int = 0
    rotate_age_ns: int = 0
    max_total_bytes: int = 0
    """0, here and for the two before, means no such limit."""


@frozen
class Budget:
    """A limit on the runs, or on the ops, whose names match a pattern. Exactly one of the two is set."""

    run: str | None = None
    op: str | None = None
    metric: str = "wall"
    statistic: str = field()
    max: float = 0
    unit: str = field()
    """What `max` is in: `ns`, `bytes` or `count`. For a counter it is as written, and `count` if bare."""

    @statistic.default
    def _strictest_statistic(self) -> str:
        return "total" if self.metric == "count" else "max"

    @unit.default
    def _unit_of_metric(self) -> str:
        return METRIC_UNITS.get(self.metric, "count")

    def _to_mapping(self) -> dict[str, Any]:
        units = {"ns": DURATION, "bytes": SIZE}.get(self.unit)
        target = {key: name for key, name in (("run", self.run), ("op", self.op)) if name is not None}
        limit = with_unit(self.max, units) if units else self.max
        return {**target, "metric": self.metric, "statistic": self.statistic, "max": limit}


def _counter_sets(sets: Iterable[CounterSet | Mapping[str, Any]]) -> tuple[CounterSet, ...]:
    return tuple(CounterSet(**item) if isinstance(item, Mapping) else item for item in sets)


def _budgets(budgets: Iterable[Budget | Mapping[str, Any]]) -> tuple[Budget, ...]:
    return tuple(Budget(**item) if isinstance(item, Mapping) else item for item in budgets)


def _plain(value: Any) -> Any:
    return thaw(value) if isinstance(value, Mapping) else as_dict(value)


def _requests(families: DataFamily) -> property:
    return property(lambda options: bool(options.data_families & families))


_SECTIONS = {
    "capture_filter": CaptureFilter,
    "sampling": Sampling,
    "tracing": Tracing,
    "memory": Memory,
    "metrics": Metrics,
    "runs": Runs,
    "processes": Processes,
    "output": Output,
}


@frozen(kw_only=True)
class ProfileOptions:
    """What to capture. `load` makes these; ones built or evolved in Python are validated when they are used.

    The `requests_*` properties tell what the profile selects. The plan adds what that implies.
    """

    name: str = ""
    data_families: DataFamily = field(default=DataFamily(0), converter=_families)
    flags: ProfileFlag = field(default=ProfileFlag(0), converter=_flags)
    backends: tuple[str, ...] = field(default=DEFAULT_BACKENDS, converter=_names)
    backends_named: bool = False
    """False when `backends` is the default, whose members may serve nothing."""
    capture_filter: CaptureFilter = field(factory=CaptureFilter)
    counter_sets: tuple[CounterSet, ...] = field(default=(), converter=_counter_sets)
    sampling: Sampling = field(factory=Sampling)
    tracing: Tracing = field(factory=Tracing)
    memory: Memory = field(factory=Memory)
    metrics: Metrics = field(factory=Metrics)
    runs: Runs = field(factory=Runs)
    processes: Processes = field(factory=Processes)
    output: Output = field(factory=Output)
    budgets: tuple[Budget, ...] = field(default=(), converter=_budgets)
    plugins: Mapping[str, Any] = field(factory=dict, converter=FrozenMap)
    # Neither is an argument, so `attrs.evolve` gives options that are validated anew.
    _origins: Mapping[str, str] = field(default=FrozenMap({}), init=False, eq=False, repr=False)
    _validated: bool = field(default=False, init=False, eq=False, repr=False)

    requests_queue_events = _requests(DataFamily.QUEUE_EVENTS)
    requests_host_execution_events = _requests(DataFamily.HOST_EXECUTION_EVENTS)
    requests_device_queue_events = _requests(DataFamily.DEVICE_QUEUE_EVENTS)
    requests_dispatch_events = _requests(DataFamily.DISPATCH_EVENTS)
    requests_counter_samples = _requests(DataFamily.COUNTER_SAMPLES)
    requests_executable_metadata = _requests(DataFamily.EXECUTABLE_METADATA)
    requests_executable_traces = _requests(DataFamily.EXECUTABLE_TRACES)
    requests_memory_events = _requests(DataFamily.MEMORY_EVENTS)
    requests_device_metrics = _requests(DataFamily.DEVICE_METRICS)
    requests_command_region_events = _requests(DataFamily.COMMAND_REGION_EVENTS)
    requests_counter_ranges = _requests(DataFamily.COUNTER_RANGES)
    requests_stack_samples = _requests(DataFamily.STACK_SAMPLES)
    requests_counters = _requests(COUNTED)

    def __attrs_post_init__(self) -> None:
        if self.backends != DEFAULT_BACKENDS:
            object.__setattr__(self, "backends_named", True)
        for name, section in _SECTIONS.items():
            if not isinstance(value := getattr(self, name), section):
                reason = f"expected a {section.__name__}, not a {type(value).__name__}"
                raise InvalidProfileError(
                    [Problem(name, reason, "to use plain values, give load() a mapping")]
                )

    @property
    def requests_lightweight_statistics(self) -> bool:
        return ProfileFlag.LIGHTWEIGHT_STATISTICS in self.flags

    @property
    def requests_python_calls(self) -> bool:
        return self.tracing.python_calls

    @property
    def selects_nothing(self) -> bool:
        return not (self.data_families or self.flags or self.tracing.python_calls)

    def origin(self, key: str) -> str:
        """Where a value came from: `file:line`, a variable, a flag, or `default`.

        Keys are the profile's, such as `counter_sets[0].counters[1]`. `data_families.stack_samples` is one family.
        """
        return origin_in(self._origins, key)

    def to_mapping(self) -> dict[str, Any]:
        """A profile in plain JSON values that loads as these options. Default backends are left unnamed."""
        return {
            "version": 1,
            "name": self.name,
            "data_families": _spelt_out(self.data_families, FAMILY_BY_NAME),
            "flags": _spelt_out(self.flags, FLAG_BY_NAME),
            **({"backends": list(self.backends)} if self.backends_named else {}),
            "capture_filter": {
                name: getattr(self.capture_filter, name) for name in self.capture_filter.active_predicates
            },
            "counter_sets": [
                {"name": item.name, "counters": list(item.counters)} for item in self.counter_sets
            ],
            "sampling": as_dict(self.sampling),
            "tracing": as_dict(self.tracing),
            "memory": {"sample_bytes": with_unit(self.memory.sample_bytes, SIZE)},
            "metrics": {"interval": with_unit(self.metrics.interval_ns, DURATION)},
            "runs": {
                "one_in": self.runs.one_in,
                "skip_first": self.runs.skip_first,
                "slower_than": with_unit(self.runs.slower_than_ns, DURATION),
            },
            "processes": as_dict(self.processes),
            "output": {
                "path": self.output.path,
                "buffer": with_unit(self.output.buffer_bytes, SIZE),
                "flush_interval": with_unit(self.output.flush_interval_ns, DURATION),
                "rotate_size": with_unit(self.output.rotate_size_bytes, SIZE),
                "rotate_age": with_unit(self.output.rotate_age_ns, DURATION),
                "max_total": with_unit(self.output.max_total_bytes, SIZE),
            },
            "budgets": [budget._to_mapping() for budget in self.budgets],
            "plugins": thaw(self.plugins),
        }

    def to_json(self) -> str:
        """These options for another process, with their origins."""
        return json.dumps(self, default=_plain, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The reverse of `to_json`. It validates nothing."""
        fields = json.loads(text)
        origins, validated = fields.pop("_origins"), fields.pop("_validated")
        sections = {name: section(**fields[name]) for name, section in _SECTIONS.items()}
        return cls(**fields | sections)._stamped(origins, validated)

    def _stamped(self, origins: Mapping[str, str], validated: bool) -> Self:
        """Complete options that nobody else holds yet."""
        object.__setattr__(self, "_origins", FrozenMap(origins))
        object.__setattr__(self, "_validated", validated)
        return self
