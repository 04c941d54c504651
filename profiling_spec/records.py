"""The records of a bundle. Each class is one table, and each field one column.

Times are CLOCK_MONOTONIC nanoseconds. Ids count from 1 within one process's stream, and 0 means "none".
`thread` is the kernel's thread id. None means that the figure is not known.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NewType, TypeVar

from profiling_spec._deferred import DeferredClasses

Text = NewType("Text", str)
"""A string that is stored in its row. Plain `str` fields are interned, so they suit names that repeat."""
StackId = NewType("StackId", int)
"""The id of a stack's innermost `Frame`."""
FunctionId = NewType("FunctionId", int)
Attributes = Mapping[str, Any] | None
"""Stored as JSON."""

RECORD_TYPES: dict[str, type[Any]]
"""Each record class, by the name of its table."""

_T = TypeVar("_T")
_CLASS_NAMES: dict[str, str] = {}
# A profiled program writes few of these from Python, and should not wait for the rest to be built.
_classes = DeferredClasses(globals())
if TYPE_CHECKING:
    from profiling_spec.values import frozen
else:
    frozen, __dir__ = _classes.frozen, _classes.names

    def __getattr__(name):
        if name == "RECORD_TYPES":
            return globals().setdefault(name, {kind: _classes.get(cls) for kind, cls in _CLASS_NAMES.items()})
        return _classes.get(name)


def _table(kind: str, family: str | None = None) -> Callable[[type[_T]], type[_T]]:
    """Register a table. `family` decides what a full buffer does; a table without one is never dropped."""

    def register(cls: type[_T]) -> type[_T]:
        cls.kind, cls.family_name = kind, family  # type: ignore[attr-defined]
        _CLASS_NAMES[kind] = cls.__name__
        return cls

    return register


# Definitions


@_table("function")
@frozen
class Function:
    id: int
    name: str
    """`module.qualname`."""
    file: str
    line: int


@_table("frame")
@frozen
class Frame:
    """A node of the prefix tree of stacks. A stack that was cut has the function `<cut>` as its outermost frame."""

    id: int
    parent: StackId
    function: FunctionId
    line: int


@_table("thread")
@frozen
class Thread:
    """A thread's name. A later record for the same thread replaces an earlier one."""

    thread: int
    name: Text


@_table("module")
@frozen
class Module:
    name: Text
    file: Text
    native: bool = False
    """A shared library, not a Python module."""


@_table("source")
@frozen
class Source:
    """The text of a function whose lines were traced."""

    function: FunctionId
    first_line: int
    text: Text


# Health


@_table("loss")
@frozen
class Loss:
    """An entry of the ledger. Entries add up."""

    family: str
    cause: str
    count: int
    chosen: bool = False
    """Left out because `runs` in the profile asked for it, so the bundle is still complete."""


@_table("problem")
@frozen
class HealthProblem:
    message: Text


@_table("unmatched")
@frozen
class Unmatched:
    """The name of an op that the filter rejected. Written at the end, if the filter matched nothing."""

    name: Text


@_table("progress")
@frozen
class Progress:
    """Totals since the session began, written with each flush. The last one counts."""

    time: int
    process_cpu_ns: int
    """CPU time of the whole process, the profiler's threads included."""
    profiler_cpu_ns: int
    """CPU time of the profiler's own threads."""
    samples_taken: int = 0
    samples_missed: int = 0
    samples_torn: int = 0


# Runs


@_table("run")
@frozen
class Run:
    """Written when a run's block ends. Its figures include those of the runs nested in it.

    A run that is open at a flush is also written then, with `finished` false. The last record of an id counts.
    """

    id: int
    name: str
    start: int
    wall_ns: int
    parent: int = 0
    thread: int = 0
    task: int = 0
    cpu_ns: int | None = None
    queue_wait_ns: int = 0
    """From enqueue to start, summed over its work items."""
    parallel_wait_ns: int = 0
    """How long its block waited for its own work items to finish."""
    pending: int = 0
    """Its work items that were still queued or running."""
    finished: bool = True
    discarded: bool = False
    detailed: bool = True
    """False if `runs` in the profile left out its other records."""
    attributes: Attributes = None


@_table("late_work")
@frozen
class LateWork:
    """What a run's work cost after its block had ended. It adds to the figures of that `Run` alone."""

    owner: int
    """The run's id."""
    cpu_ns: int = 0
    queue_wait_ns: int = 0


# Host families


@_table("sample", "stack_samples")
@frozen
class Sample:
    """A thread or a suspended task had this stack from `time - wall_ns` to `time`, as far as sampling can tell."""

    time: int
    wall_ns: int
    cpu_ns: int
    stack: StackId
    state: str
    """`running` (holds the GIL), `native` (runs without it), `gil` (waits for it), `blocked` (in a system call),
    `awaiting` (a suspended task, which occupies no thread) or `idle` (an event loop with only suspended tasks)."""
    thread: int = 0
    task: int = 0
    run: int = 0


@_table("op", "host_execution_events")
@frozen
class Op:
    """A `profspec.op` or a model's node. Written when it ends."""

    name: str
    start: int
    wall_ns: int
    id: int = 0
    parent: int = 0
    thread: int = 0
    task: int = 0
    run: int = 0
    category: str = ""
    """Empty for a `profspec.op`; else the backend that saw it."""
    attributes: Attributes = None


@_table("call", "host_execution_events")
@frozen
class Call:
    """A traced Python call, which reports treat as an op named after its function. Written when it ends."""

    function: FunctionId
    end: int
    wall_ns: int
    children_ns: int = 0
    """The part of `wall_ns` spent in traced calls that it made."""
    recursive: bool = False
    """An outer call of the same function was open, so totals must not count `wall_ns` again."""
    resumed: bool = False
    """A later stretch of a generator or coroutine: it adds time, and is not another call."""
    thread: int = 0
    task: int = 0
    run: int = 0


@_table("line", "executable_traces")
@frozen
class Line:
    """One execution of a source line, with the time of what it called."""

    function: FunctionId
    line: int
    end: int
    wall_ns: int
    hits: int = 1
    """0 for more time on a line that was already counted, as after a `yield`."""
    thread: int = 0
    run: int = 0
    recursive: bool = False
    """An outer execution of the same line was open, so totals must not count `wall_ns` again."""


@_table("queue_event", "queue_events")
@frozen
class QueueEvent:
    time: int
    item: int
    event: str
    """`enqueue`, then `start` and `stop`, or `abandon`."""
    queue: str
    queue_kind: str = "pool"
    """`pool`, `loop` (the item is an asyncio task, and `item` is its `task` id) or `device`."""
    queue_ordinal: int | None = None
    function: str = ""
    """The submitted callable."""
    thread: int = 0
    run: int = 0
    region: int = 0


@_table("region", "command_region_events")
@frozen
class Region:
    """A parallel region: a `profspec.region` or an `Executor.map`. Written when it ends."""

    name: str
    start: int
    wall_ns: int
    id: int = 0
    items: int = 0
    """The fan-out: work items enqueued inside it."""
    finished_items: int = 0
    work_ns: int = 0
    """Start to stop, summed over the finished items."""
    longest_ns: int = 0
    wait_ns: int = 0
    """How long its block waited for its items."""
    thread: int = 0
    run: int = 0
    attributes: Attributes = None


@_table("counter_set")
@frozen
class CounterSetRecord:
    id: int
    name: str


@_table("counter")
@frozen
class Counter:
    set: int
    name: str
    unit: str
    """`ns`, `bytes` or `count`."""
    source: str


@_table("counter_sample", "counter_samples")
@frozen
class CounterSample:
    """How far one counter moved during one op."""

    set: int
    counter: str
    value: int
    op_name: str
    time: int
    op: int = 0
    recursive: bool = False
    """An outer op of the same name was open, so totals must not count `value` again."""
    thread: int = 0
    run: int = 0
    continued: bool = False
    """A later stretch of a traced generator or coroutine: it adds to the value, and is not another op."""


@_table("counter_range", "counter_ranges")
@frozen
class CounterRange:
    """How far one counter moved for one run, or with `run` 0, for the whole process during one interval."""

    set: int
    counter: str
    value: int
    start: int
    wall_ns: int
    run: int = 0
    continued: bool = False
    """What the run's work added after its block had ended. A run's value is the sum of its records."""


@_table("metric")
@frozen
class Metric:
    name: str
    unit: str
    description: Text
    cumulative: bool = False


@_table("metric_sample", "device_metrics")
@frozen
class MetricSample:
    time: int
    metric: str
    value: float
    device: str = "host"


# Devices. `api` is the backend, such as `opencl`. Devices count from 0 in their API's order, and queues from 0 in
# order of creation on their device. `start` is on the host's clock, within `error_ns`; `wall_ns` is the device's own.


@_table("dispatch", "dispatch_events")
@frozen
class Dispatch:
    """One execution of a kernel. `thread`, `run` and `op` are those that enqueued it."""

    name: str
    start: int
    wall_ns: int
    enqueued: int | None = None
    error_ns: int | None = None
    api: str = ""
    device_ordinal: int | None = None
    queue_ordinal: int | None = None
    command_buffer_id: int = 0
    command_index: int | None = None
    item: int = 0
    """The `item` of its queue events."""
    thread: int = 0
    run: int = 0
    op: int = 0
    kernel: int = 0
    """The id of its `DeviceKernel`."""
    work_items: int | None = None


@_table("device_queue_event", "device_queue_events")
@frozen
class DeviceQueueEvent:
    """A command that is no kernel: `copy_to_device`, `copy_to_host`, `copy_on_device`, `fill`, `barrier` and so on."""

    name: str
    start: int
    wall_ns: int
    enqueued: int | None = None
    error_ns: int | None = None
    api: str = ""
    device_ordinal: int | None = None
    queue_ordinal: int | None = None
    command_buffer_id: int = 0
    command_index: int | None = None
    item: int = 0
    thread: int = 0
    run: int = 0
    op: int = 0
    buffer: int = 0
    """The device buffer that it writes, or else reads."""
    bytes: int | None = None


@_table("command_buffer_launch", "command_region_events")
@frozen
class CommandBufferLaunch:
    """One launch of a command buffer or a graph, from its first command's start to its last one's end."""

    name: str
    start: int
    wall_ns: int
    enqueued: int | None = None
    error_ns: int | None = None
    api: str = ""
    device_ordinal: int | None = None
    queue_ordinal: int | None = None
    command_buffer_id: int = 0
    item: int = 0
    thread: int = 0
    run: int = 0
    op: int = 0
    commands: int | None = None


@_table("device_memory_event", "memory_events")
@frozen
class DeviceMemoryEvent:
    """A device buffer began or ended. `run` is the one that allocated it."""

    time: int
    event: str
    """`allocate` or `free`."""
    buffer: int
    bytes: int
    api: str = ""
    device_ordinal: int | None = None
    """None if the buffer belongs to several devices."""
    thread: int = 0
    run: int = 0
    op: int = 0


@_table("device")
@frozen
class Device:
    api: str
    device_ordinal: int
    name: str
    driver: str = ""


@_table("device_program")
@frozen
class DeviceProgram:
    id: int
    api: str
    build_options: str = ""


@_table("device_kernel")
@frozen
class DeviceKernel:
    id: int
    api: str
    name: str
    program: int = 0
    arguments: int | None = None


@_table("command_buffer")
@frozen
class CommandBuffer:
    """Written once for each command that was recorded in a command buffer."""

    api: str
    device_ordinal: int
    command_buffer_id: int
    command_index: int
    name: str


# Host memory. With `memory.sample_bytes` above 0, requested and in-use bytes and all counts are estimates.


@_table("memory_site")
@frozen
class MemorySite:
    """What happened, since its last row, to the blocks that one stack allocated. Rows add up.

    What a site still holds is `allocated_bytes - freed_bytes`. What it held at the peak is that, less the
    `since_peak_bytes` of the rows with the stream's highest `peak`.
    """

    stack: StackId
    allocated_bytes: int
    freed_bytes: int = 0
    allocations: int = 0
    frees: int = 0
    padding_bytes: int = 0
    """What the allocator gave on top of `allocated_bytes`."""
    estimated_bytes: int = 0
    """The part of `allocated_bytes` that was scaled up from samples."""
    untouched_bytes: int = 0
    """Of its large blocks, what was not resident when they were freed or the session ended."""
    peak: int = 0
    """How many times requested bytes had reached a new high."""
    since_peak_bytes: int = 0
    """The part of this row's `allocated_bytes - freed_bytes` that came after that high."""
    allocator: str = "malloc"
    """What served the blocks: `pymalloc`, `malloc` or `mmap`."""
    native: bool = False
    """They were not asked for through Python's allocator domains."""
    op_name: str = ""
    """The innermost open op."""


@_table("run_memory_site")
@frozen
class RunMemorySite(MemorySite):
    """The same for one run and those nested in it, with that run's own peak. It is also in `memory_site`."""

    live_bytes: int = 0
    """What the run still holds from this site, after this row."""
    run: int = 0


@_table("allocator_statistics")
@frozen
class AllocatorStatistics:
    """An allocator's figures, written with each flush. The latest counts.

    For the built-in allocators and their sum, `total`, requested and in-use bytes cover the blocks that the
    session saw allocated. Held and resident bytes are always the whole process's.
    """

    time: int
    allocator: str
    bytes_requested_in_use: int | None = None
    bytes_in_use: int | None = None
    bytes_held: int | None = None
    peak_requested_bytes: int | None = None
    peak_in_use_bytes: int | None = None
    peak_held_bytes: int | None = None
    allocations: int | None = None
    frees: int | None = None
    bytes_resident: int | None = None
    peak_resident_bytes: int | None = None
    peak_resident_is_exact: bool = False
    """False if the process had been larger before the session, so that the peak is the highest reading."""
    registered: bool = False
    """A library's own arena, which is no part of `total`."""
    other: Attributes = None
    """The keys of a registered allocator that have no column."""
    profiler_bytes: int | None = None
    """The part of `bytes_resident` that is the profiler's own table of live blocks."""
    sample_bytes: int = 0
    """Blocks smaller than this were sampled."""


@_table("memory_level", "memory_events")
@frozen
class MemoryLevel:
    """A point of memory over time."""

    time: int
    requested_bytes: int
    in_use_bytes: int
    highest_requested_bytes: int
    """Since the point before."""
    held_bytes: int | None = None
    resident_bytes: int | None = None


@_table("op_memory", "memory_events")
@frozen
class OpMemory:
    """Written when an op ends. Fields named `process_` are the whole process's, so other threads move them too.

    The rest cover the blocks allocated inside the op, and the ops nested in it, alone.
    """

    name: str
    time: int
    allocated_bytes: int = 0
    allocations: int = 0
    frees: int = 0
    bytes_requested_in_use: int = 0
    bytes_in_use: int = 0
    peak_requested_bytes: int = 0
    peak_in_use_bytes: int = 0
    process_requested_before: int | None = None
    process_requested_after: int | None = None
    process_in_use_before: int | None = None
    process_in_use_after: int | None = None
    process_held_before: int | None = None
    process_held_after: int | None = None
    process_resident_before: int | None = None
    process_resident_after: int | None = None
    run: int = 0
    op: int = 0
    recursive: bool = False
    """An outer op of the same name was open, so totals must not count it again."""


@_table("run_memory")
@frozen
class RunMemory(OpMemory):
    """The same for a run, with its tasks, its pool work and the runs nested in it. `op` is 0."""

    has_sites: bool = True
    """False if its rows of `run_memory_site` were left out or dropped."""


@_table("allocator_change", "memory_events")
@frozen
class AllocatorChange:
    """How far a registered allocator's figures, which are the whole process's, moved during one op or run."""

    allocator: str
    name: str
    owner: int = 0
    """The run's id; for an op, that of the run around it."""
    op: int = 0
    """0 for a run."""
    requested_bytes: int | None = None
    in_use_bytes: int | None = None
    held_bytes: int | None = None


# Processes


@_table("child_process")
@frozen
class ChildProcess:
    """A child of this process. If it was captured, its stream's begin chunk has this `id` under `parent`."""

    id: int
    how: str
    """`fork`, `multiprocessing`, `command`, or `older` for one that was there before the session."""
    pid: int | None = None
    program: str = ""
    obstacle: str = ""
    """Why it could not be handed the capture. Empty if it was."""


IN_A_WORKER = " (in a worker)"
"""Follows the run's name where a record, such as `RunMemory`, names a visit."""


@_table("visit")
@frozen
class Visit:
    """A worker began a work item of a run in another process. Records of that work have `id` as their run."""

    id: int
    """Negative, so that it is never the id of a `Run`."""
    owner_stream: str
    """The id of the submitter's stream, in hexadecimal."""
    owner: int
    """The run's id there."""
    item: int = 0
    """The `item` of its queue events there."""
    start: int = 0
    thread: int = 0


# Models. A node is an `Op` whose category is its runtime, with the attributes `type` and, where the runtime has them,
# `model`, `provider`, `inputs` and `outputs`.


@_table("inference")
@frozen
class Inference:
    """One call of a model, as its runtime timed it."""

    model: str
    runtime: str
    start: int
    wall_ns: int
    thread: int = 0
    run: int = 0


@_table("node_memory", "memory_events")
@frozen
class NodeMemory:
    """What a runtime's allocator said of one execution of a node."""

    name: str
    runtime: str
    time: int
    model: str = ""
    requested_before: int | None = None
    requested_after: int | None = None
    in_use_before: int | None = None
    in_use_after: int | None = None
    held_before: int | None = None
    held_after: int | None = None
    allocated_bytes: int | None = None
    """By the node itself, without those nested in it. So is `freed_bytes`."""
    freed_bytes: int | None = None
    shared: bool = False
    """Other work was using the allocator, so the step from before to after is not this node's alone."""
    thread: int = 0
    run: int = 0


# Hosts


@_table("visit_work")
@frozen
class VisitWork(LateWork):
    """What a visit cost, where no report takes that back to the submitter. `owner` is the visit's id."""


@_table("clock_offset")
@frozen
class ClockOffset:
    """By one round trip that ended at `time`, another stream's clock was `offset_ns` ahead, within `error_ns`."""

    peer_stream: str
    """Its id, in hexadecimal."""
    time: int
    offset_ns: int
    error_ns: int


_classes.withdraw_drafts()  # Keep this last.
