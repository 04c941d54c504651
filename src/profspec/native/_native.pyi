from array import array
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, final

_F = TypeVar("_F", bound=Callable[..., Any])

# Reading: see `profspec.bundle.words`

def decode_words(data: memoryview, into: array[int], /) -> bool:
    """Fill the array with a column's values. False if the column is malformed."""

def group_words(keys: array[int], values: array[int], where: array[int] | None, /) -> dict[int, bytes]: ...
def sum_words(words: array[int], /) -> int | None:
    """None if it takes more than 64 bits."""

def bucket_words(words: array[int], /) -> tuple[dict[int, int], int, int]: ...

# Recording

@final
class Recorder:
    """Buffers one session's rows and encodes them. It receives runs from the moment it is made."""

    began: int
    of_one_run: bool
    failure: str | None

    def __init__(
        self,
        stream: int,
        capacity: int,
        flush_interval: int,
        of_one_run: bool,
        pattern: bytes | None,
        queue_ordinal: int,
        device_only: bool,
        skip_first: int,
        one_in: int,
        slower_than: int,
    ) -> None: ...
    def serve(self, path: bytes | None, paced: bool, watch_signals: bool, /) -> None:
        """Start periodic flushes: to the file, or else for `take`. If paced, each waits until the last is taken."""
    def rotate(
        self, size: int, age: int, max_total: int, leads: bool, header: bytes, begin: bytes, /
    ) -> None:
        """Before `serve`. The process that leads starts each new piece of the file, and the others follow it."""
    def flush(self) -> None: ...
    def finish(self) -> None: ...
    def take(self) -> bytes: ...
    def wait(self) -> None:
        """Return when there may be something to take, or after `wake`."""
    def wake(self) -> None: ...
    def admit_samples(self, admit: bool, /) -> None:
        """Samples count for the time from the call with True to the one with False."""
    def subscribe(self, feed: str, subscribed: bool, /) -> None: ...
    def write(self, table: int, values: list[Any], run: object, /) -> None: ...
    def count_loss(self, family: str, cause: str, count: int, /) -> None: ...
    def note_unmatched(self, name: str, /) -> None: ...
    def fail(self, cause: str, /) -> None: ...
    def hears(self, run: object, /) -> bool:
        """Whether it keeps the detail of this run; for None, of work outside any run."""

def layout_matches() -> bool: ...
def pattern_matches(pattern: bytes, name: bytes, /) -> bool: ...
def define_table(name: str, columns: str, family: str | None, lossy: bool, /) -> int: ...
def tables() -> list[tuple[str, str, str | None, bool]]: ...

# Devices

def host_devices(connect: int, /) -> None:
    """Lend the recorders to the device library, given the address of its `profspec_connect`."""

def recorder_address(recorder: Recorder, /) -> int: ...

# Runtimes

def open_memory_file() -> int: ...
def close_memory_file(descriptor: int, /) -> bytes:
    """Returns what this thread wrote to it. Neither that nor the reading counts as the program's I/O."""

def write_onnx_inference(
    recorder: Recorder, run: object, profile: bytes, origin: int, parent: int, model: str, as_json: str, /
) -> bool:
    """Writes the inference and its nodes. False, with nothing written, for an unusual profile."""

def write_node(
    recorder: Recorder,
    run: object,
    name: str,
    start: int,
    wall_ns: int,
    id: int,
    parent: int,
    thread: int,
    category: str,
    attributes_as_json: str,
    /,
) -> None: ...
def run_is_within(run: object, outer: object, /) -> bool: ...
def watch_moves(watcher: object, /) -> None:
    """Calls its `moved(run, in_item, parting)`, `run_ended()` and `tick()`. None ends that."""

# Forking

def park_threads() -> None: ...
def resume_threads() -> None: ...
def die_with_parent() -> None: ...
def await_thread_exit(tid: int, /) -> None: ...
def start_afresh() -> object:
    """In a forked child: leave the parent's run."""

# Children

_Before = Callable[[list[Any], dict[str, Any]], Callable[..., Any] | None]

def intercept(builtin: object, before: _Before | None, /) -> bool:
    """Change a built-in function in place, or with None, change it back. False if it is no built-in.

    `before` may change the arguments, and may return `after`. That is called with the result, which it replaces,
    or with nothing after an error. An `Exception` from either is dropped.
    """

def wrap(function: object, before: _Before, /) -> Callable[..., Any]:
    """As `intercept`, for any callable, which stays as it is."""

def hold_signals(hold: bool, /) -> None:
    """Block the ending signals on this thread. If that is done for an intercepted call, its return undoes it."""

def before_signal(args: list[Any], kwargs: dict[str, Any], /) -> Callable[..., Any]:
    """For `intercept`: watches again for a signal that the call has set back to its default."""

def watch_signals_again(over_handler: bool, /) -> None: ...
def environment() -> list[bytes]: ...
def memory_file() -> int: ...
def free_range(fd: int, start: int, end: int, /) -> bool: ...

@final
class Board:
    def __init__(self, fd: int, keeps: bool, /) -> None: ...
    def post(self, end: bool, /) -> int:
        """Order every child to flush, or to end. Returns the order's number."""
    def awaited(self, order: int, /) -> list[int]:
        """The pids that have yet to obey."""
    def take_seat(self) -> bool:
        """False if the session has ended."""
    def leave_seat(self) -> None: ...
    def listen(self, obey: Callable[[bool], bool], ends_with_keeper: bool, /) -> None:
        """`obey(end)` is called on a thread of its own, and again for as long as it returns False."""
    def stop_listening(self) -> None: ...

class Visit:
    id: int
    def end(self) -> int | None:
        """Returns its CPU time, if it is for a run and that is known."""

def begin_visit(run_name: str | None, muting: list[Recorder], queue_ordinal: int, /) -> Visit: ...
def describe_item(item: WorkItem, /) -> tuple[int, int, RunHandle | None, str] | None:
    """Its id, its queue's ordinal, its run and that run's name. None unless it is queued."""

def item_ran_elsewhere(item: WorkItem, thread: int, started: int, stopped: int, cpu: int, /) -> None: ...

# Following

class op:
    def __init__(self, name: str, attributes: Mapping[str, Any] | None = None) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def __call__(self, function: _F, /) -> _F: ...

class region:
    def __init__(self, name: str, attributes: Mapping[str, Any] | None = None) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def __call__(self, function: _F, /) -> _F: ...

@final
class RunHandle:
    id: int
    pending: int

@final
class RunBlock:
    handle: RunHandle
    def end(self, name: str, attributes: Mapping[str, Any] | None, discarded: bool, /) -> int:
        """Returns the run's wall time."""

def begin_run(name: str, own: Recorder | None, nested: bool, /) -> RunBlock | None:
    """None if no session is open."""

def current_run() -> RunHandle | None: ...
def current_op() -> int: ...
def current_task() -> int: ...
def meet_thread(hidden: bool, /) -> None:
    """Give this thread a track, which lets the sampler read it faster. Nothing of a hidden one is recorded."""

def name_thread(tid: int, name: str, /) -> None: ...
def follow_tasks(on: bool, /) -> None: ...
def follow_task_type(task_type: type, /) -> None: ...
def adopt_task(coroutine: object, /) -> bool:
    """Follow an older task. True if it is in mid-step, whose end `settle_task` must then be called after."""

def settle_task() -> None: ...
def leave_runs() -> object:
    """Make no run current in this context."""

@final
class WorkItem:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def abandon(self) -> None: ...
    def keep(self, anything: object, /) -> None:
        """Hold a reference for as long as the item is queued."""

@final
class FanOut:
    """The region of one map. It ends once it has been closed and its items are over."""

    def enqueue(self, pool: object, function: Callable[..., Any], /) -> WorkItem:
        """On any thread, for the run that began the map."""
    def detach(self) -> None:
        """What its thread submits from now on is not part of it."""
    def close(self) -> None: ...

def follow_pools(
    queues: dict[int, tuple[str, int]] | None, find: Callable[[Any], tuple[str, int] | None] | None, /
) -> None:
    """A pool's name and ordinal come from `queues`, by its id, or else from `find`. None ends following."""

def listen_to_work(on_enqueue: Callable[[], Callable[[int], None]] | None, /) -> None:
    """What it returns for an item is called with 0 at the start and 1 at the stop, or with 2 for abandon."""

def enqueue(pool: object, function: Callable[..., Any], arguments: tuple[Any, ...] = (), /) -> WorkItem:
    """The arguments only help to name the function. With no session open the item just calls it."""

def begin_fan_out(function: object, /) -> FanOut | None: ...
def stand_in_submit(real: object, /) -> object: ...
def stand_in_cancel(real: object, /) -> object: ...
def stand_in_wait(real: object, /) -> object: ...
def stand_in_around(
    real: object, before: Callable[[list[Any], dict[str, Any]], Callable[[Any], object] | None], /
) -> object:
    """`before` may change the arguments. What it returns is called with the result, or with None after an error."""

# Counters and metrics

def start_counting(
    recorder: Recorder, members: list[tuple[int, str]], samples: bool, interval_ns: int, /
) -> None:
    """A member is a set's id and a counter. An interval of 0 means no ranges."""

def stop_counting(recorder: Recorder, /) -> bool:
    """False if another thread was still working for a run that had ended."""

def probe_events(counters: list[str], ranges: bool, /) -> int:
    """0 if perf_event_open counts these together, else an errno."""

def excuse_io(beginning: bool, /) -> None:
    """Between True and False, what this thread reads and writes is not counted as the program's."""

def count_collection(phase: str, info: dict[str, int], /) -> None: ...
def watch_greenlets(greenlet: object, /) -> bool:
    """Takes the module, or None to stop. False if its switches cannot be seen."""

def start_metrics(
    recorder: Recorder, interval_ns: int, files: list[tuple[str, bytes, str, float]], /
) -> None:
    """A file is a metric's name, a path, the start of the line that holds its number, and a factor."""

def stop_metrics(recorder: Recorder, /) -> None: ...

# Sampling

def start_sampling(recorder: Recorder, period_ns: int, /) -> None: ...
def stop_sampling(recorder: Recorder, /) -> bool:
    """False if the kernel would not say which threads waited for the GIL."""

def sample_waiting_tasks(recorder: Recorder, /) -> None: ...

# Tracing

def start_tracing(recorder: Recorder, of_lines: bool, by_evaluator: bool, count_cycles: bool, /) -> bool:
    """True if no other session is tracing with its pattern."""

def flush_tracing(recorder: Recorder, of_lines: bool, /) -> list[tuple[int, str, int, int]]:
    """Both return the traced functions whose source was not found: id, file, first line and last line."""

def stop_tracing(recorder: Recorder, of_lines: bool, /) -> list[tuple[int, str, int, int]]: ...
def evaluator_rival() -> str | None:
    """The library that holds the frame-evaluation hook, if another does."""

def line_rival() -> str | None:
    """On 3.11, another tool's trace function, if a thread has one."""

def monitor_with(tool: int, set_local_events: object, disable: object, /) -> dict[str, object]:
    """From 3.12. Returns the callback for each event. A tool of -1 means that the id has been given up."""

# Memory

def start_memory(
    recorder: Recorder,
    sample_bytes: int,
    arenas: dict[str, Any],
    on_edge: Callable[[bool, str, int, int], None],
    /,
) -> int:
    """While `arenas` has entries, `on_edge(begins, name, run, op)` is called around each op and run.

    This and `stop_memory` return how many libraries have calls to malloc that cannot be hooked.
    """

def stop_memory(recorder: Recorder, /) -> int: ...
def memory_hooks_are_reached() -> bool: ...
