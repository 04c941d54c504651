"""What a backend is: a named group of producers, each of which states what it can capture."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.options import ProfileOptions
from profiling_spec.values import field, frozen


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset(names)


def _producers(producers: Iterable["Producer"]) -> tuple["Producer", ...]:
    return tuple(producers)


@frozen
class Capabilities:
    """What a producer offers on a machine that has all it needs."""

    families: DataFamily
    predicates: frozenset[str] = field(default=frozenset(), converter=_names)
    """The `capture_filter` keys that its ops can satisfy."""
    counters: frozenset[str] = field(default=frozenset(), converter=_names)
    settings: frozenset[str] = field(default=frozenset(), converter=_names)
    """Switches, such as `tracing.python_calls`, of which one must be on for this producer to be planned."""
    counter_summaries: Mapping[str, str] = field(factory=dict, hash=False, kw_only=True)
    """A few words on each counter, for `profspec list counters`."""


@frozen
class Assignment:
    """One producer's part of a plan."""

    options: ProfileOptions
    families: DataFamily
    """The families to capture: those that were selected or implied, and that this producer offers."""
    command: tuple[str, ...] | None = None
    """The program that `profspec run` is about to start. None when the session is in this process."""


class RunHandle(Protocol):
    """A run, which a producer may keep for records that it only learns of later."""

    @property
    def id(self) -> int: ...


class Recorder(Protocol):
    """A session's intake. Safe on any thread; after the session's end, it ignores what it is given."""

    def write(self, record: Any, run: RunHandle | None = None) -> None:
        """Store a record of `profiling_spec.records`.

        A record with a `run` field gets it from `run`, and is stored only if this session keeps that run's detail.
        """

    def count_loss(self, family: DataFamily, cause: str, count: int = 1) -> None:
        """Enter records that were lost before they got here in the ledger. The bundle is then not complete."""

    def report_problem(self, message: str) -> None:
        """Add a sentence to the bundle's health."""

    def report_unmatched(self, name: str) -> None:
        """Note an op that the filter rejected, in case it matches nothing and the nearest names are wanted."""

    def fail(self, cause: str) -> None:
        """Fail the session. The program runs on, and `end` raises."""


class ProducerContext(Protocol):
    """What a producer is handed when it starts. Valid until its capture has stopped."""

    @property
    def assignment(self) -> Assignment: ...

    @property
    def recorder(self) -> Recorder: ...

    def now(self) -> int:
        """The clock of every record: CLOCK_MONOTONIC, in nanoseconds."""

    def current_run(self) -> RunHandle | None:
        """The run that the calling thread or task is working for."""

    def current_op(self) -> int:
        """The id of the innermost open `profspec.op` of the calling thread or task, or 0."""


class Capture(Protocol):
    """A started producer.

    A forked child has a copy, on which neither method is called. If the capture also has a method `abandon()`,
    that is called there: it removes hooks, and leaves files and devices to the parent.
    """

    def flush(self) -> None:
        """Hand over all that is pending. Also called just before `stop`, so slow waits belong here."""

    def stop(self) -> None:
        """Hand over the rest and undo all that `start` did. Called exactly once."""


class Producer(Protocol):
    """One source of records. It serves any number of sessions at once, each through its own `Capture`."""

    @property
    def name(self) -> str: ...

    @property
    def capabilities(self) -> Capabilities: ...

    def refusals(self, assignment: Assignment) -> Iterable[Problem]:
        """Every reason why this machine cannot capture the assignment exactly. Starts nothing."""

    def start(self, context: ProducerContext) -> Capture:
        """Begin to capture. If it raises, it has left nothing behind."""


class ProcessRecorder(Recorder, Protocol):
    """The intake for one process of a launched command. Its ids, such as those of runs, are the producer's to choose.

    Unless told otherwise, the launcher takes the process to have been captured whole, until the command ended.
    """

    def ended(self, time: int) -> None:
        """The capture of this process ended then."""

    def cut_off(self) -> None:
        """The process died before it had handed over everything. The bundle is then not complete."""


class CommandContext(Protocol):
    """What a `CommandProducer` is handed, in the launcher. Valid until its `collect` has returned."""

    @property
    def assignment(self) -> Assignment: ...

    @property
    def environment(self) -> Mapping[str, str]:
        """The command's variables so far."""

    @property
    def folder(self) -> str:
        """An empty, private folder for the command to leave its data in. It is removed afterwards."""

    def open_process(
        self, pid: int | None = None, command: Sequence[str] | None = None, began: int | None = None
    ) -> ProcessRecorder:
        """During `collect` or `follow`: add a process to the bundle. What is left out is that of the command itself."""


@frozen
class CommandCapture:
    """How to make a command record itself, and how to fetch what it recorded."""

    collect: Callable[[], None]
    """Called once the command has ended, however it did. If it opens no process, the producer did not attach.
    If it raises, the capture fails with that message."""
    environment: Mapping[str, str] = field(factory=dict, hash=False)
    """Variables to set for the command."""
    arguments: Sequence[str] = ()
    """Arguments to put right after the command's first word."""
    follow: Callable[[], bool] | None = None
    """Does a little of `collect`'s work early, and says whether it found any.

    It is for a producer whose `start` adds nothing. If all of a profile's are such, no session begins in the command's
    Pythons, and the launcher calls this on another thread whenever a core is free: perhaps never."""


class CommandProducer(Producer, Protocol):
    """A producer that can also capture a program that is no Python, under `profspec run`.

    If the command does start a Python, `start` is called there as well: the two must not record the same work.
    """

    def prepare(self, context: CommandContext) -> CommandCapture | None:
        """Called in the launcher before the command starts. None leaves the command alone. Raising refuses it."""


@frozen
class Backend:
    """The object that an entry point of the group `profspec.backends` names."""

    name: str
    summary: str
    producers: Sequence[Producer] = field(converter=_producers)
    lightweight_families: DataFamily = DataFamily(0)
    """What the flag `lightweight_statistics` adds for this backend."""
    settings_schema: Mapping[str, Any] | None = None
    """A JSON Schema for this backend's entry under `plugins`."""
    absent: Callable[[], str | None] | None = None
    """Says why this machine lacks what the backend profiles, such as a driver, or returns None if it has it."""
