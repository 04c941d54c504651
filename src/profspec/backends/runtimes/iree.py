"""IREE, through the profiling flags of its command-line tools. Its Python API cannot profile."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

from profiling_spec import records
from profiling_spec.errors import Problem, ProfspecError
from profiling_spec.families import FILTERED, DataFamily, family_named, family_names
from profiling_spec.filters import CaptureFilter
from profiling_spec.producer import (
    Assignment,
    Backend,
    Capabilities,
    Capture,
    CommandCapture,
    CommandContext,
    ProcessRecorder,
    ProducerContext,
)

if TYPE_CHECKING:
    from profspec.bundle.foreign.iree import IreeProfile

_TOOL = "iree-run-module"
_MODES = {
    DataFamily.QUEUE_EVENTS: ("queue-events", "host-execution"),  # Only its execution says when an item ran.
    DataFamily.HOST_EXECUTION_EVENTS: ("host-execution",),
    DataFamily.EXECUTABLE_METADATA: ("executable-metadata",),
    DataFamily.MEMORY_EVENTS: ("memory-events",),
    DataFamily.COMMAND_REGION_EVENTS: ("command-region-events",),
}
_DRIVERS = ("local-task", "local-sync")
_OWN_FLAGS = ("--device_profiling_", "--print_device_statistics")
_FLUSH = "--device_profiling_flush_interval_ms=10"
"""IREE holds 4,096 events of a family between flushes and drops the rest. By default it flushes only at its end."""
_BYTES_A_STEP = 1 << 18
_USAGE = f"use `profspec run --profile-config P -- {_TOOL} ...`"


def _is_the_tool(command: Sequence[str] | None) -> bool:
    return bool(command) and os.path.basename(command[0]) == _TOOL  # type: ignore[index]


def _absent() -> str | None:
    folders = os.path.dirname(sys.executable), *os.get_exec_path()
    if any(map(_is_the_tool, zip(sys.argv))) or any(os.path.isfile(f"{each}/{_TOOL}") for each in folders):
        return None
    return f"{_TOOL} is not installed; pip install 'profspec[iree]'"


def _flags(arguments: Sequence[str], depth: int = 0) -> Iterator[str]:
    for argument in arguments:
        yield argument
        path = argument.removeprefix("--flagfile=")
        if path != argument and depth < 8 and os.path.isfile(path):  # A pipe could be read only once.
            with open(path, errors="replace") as file:
                yield from _flags([line.strip() for line in file], depth + 1)


def _drivers(command: Sequence[str]) -> list[str]:
    devices = (flag.removeprefix("--device=") for flag in _flags(command[1:]) if flag.startswith("--device="))
    return list(dict.fromkeys(device.strip("\"'").partition(":")[0].partition("?")[0] for device in devices))


def _is_the_tools_own_python() -> bool:
    """The tool on PATH is a Python script that starts the real one. With another backend, a session begins there."""
    return _is_the_tool(sys.orig_argv[1:2])


class Tool:
    name = "tool"
    capabilities = Capabilities(
        DataFamily(sum(_MODES)),
        predicates=[field.name for field in CaptureFilter.__attrs_attrs__],
    )

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        command = assignment.command
        if command is None and _is_the_tools_own_python():
            return
        if command is None or not _is_the_tool(command):
            reason = f"IREE's Python API cannot profile, so the command itself must be {_TOOL}"
            yield Problem("backends", reason, _USAGE, value="iree")
            return
        for flag in _flags(command[1:]):
            if flag.startswith(_OWN_FLAGS) and not flag.endswith("=false"):
                reason = f"the command has {flag.partition('=')[0]}, and IREE has room for one profile"
                yield Problem(
                    "backends",
                    reason,
                    "remove the flag, or use `profspec import` on its output",
                    value="iree",
                )
        for driver in _drivers(command):
            if driver not in _DRIVERS:
                reason = (
                    f"what the driver {driver} gives is not known; only {' and '.join(_DRIVERS)} are captured"
                )
                remedy = "pass IREE's own --device_profiling_ flags, and use `profspec import` on the output"
                yield Problem("backends", reason, remedy, value="iree")

    def start(self, context: ProducerContext) -> Capture:
        """In the tool's own Python there is nothing to do: the launcher collects the profile."""
        from profspec.native.feeds import HookCapture

        return HookCapture(stop=lambda: None)

    def prepare(self, context: CommandContext) -> CommandCapture:
        path = os.path.join(context.folder, "profile.ireeprof")
        modes = dict.fromkeys(mode for family in context.assignment.families for mode in _MODES[family])
        flags = [f"--device_profiling_mode={','.join(modes)}", f"--device_profiling_output={path}"]
        conversion = _Conversion(context, path)
        return CommandCapture(conversion.finish, arguments=[*flags, _FLUSH], follow=conversion.advance)


class _Conversion:
    """Brings the tool's profile into the bundle, in part while the tool is still writing it."""

    def __init__(self, context: CommandContext, path: str) -> None:
        self._context, self._path = context, path
        self._wanted = set(family_names(context.assignment.families))
        self._opened: tuple[IO[bytes], IreeProfile, ProcessRecorder] | None = None

    def advance(self) -> bool:
        if not (opened := self._open()):
            return False
        _, profile, recorder = opened
        return self._write(profile.settled(_BYTES_A_STEP), recorder)

    def finish(self) -> None:
        if not (opened := self._open()):
            raise ProfspecError(
                f"{_TOOL} wrote no profile: it ended before it had run a function on a device"
            )
        file, profile, recorder = opened
        with file:
            self._write(profile, recorder)
        if not profile.whole:
            recorder.cut_off()
        for family in sorted(self._wanted - profile.delivered):
            drivers = " and ".join(_drivers(self._context.assignment.command or ())) or "its default driver"
            recorder.report_problem(f"iree: {drivers} accepted {family}, and delivered none")

    def _open(self) -> "tuple[IO[bytes], IreeProfile, ProcessRecorder] | None":
        from profspec.bundle.foreign.iree import IreeProfile

        if not self._opened and os.path.exists(self._path) and os.path.getsize(self._path):
            recorder, file = self._context.open_process(), open(self._path, "rb")  # noqa: SIM115
            self._opened = file, IreeProfile(file), recorder
        return self._opened

    def _write(self, found: Iterable[Any], recorder: ProcessRecorder) -> bool:
        """Whether there were any."""
        wanted, selection = self._wanted, self._context.assignment.options.capture_filter
        filtered, record = family_names(FILTERED) if selection.active_predicates else (), None
        for record in found:
            if isinstance(record, records.Loss):
                if record.family in wanted:
                    recorder.count_loss(family_named(record.family), record.cause, record.count)
            elif record.family_name and record.family_name not in wanted:
                continue
            elif record.family_name in filtered and not _matches(selection, record):
                recorder.report_unmatched(record.name)
            else:
                recorder.write(record)
        return record is not None


def _matches(selection: CaptureFilter, record: Any) -> bool:
    keys = "command_buffer_id", "command_index", "device_ordinal", "queue_ordinal"
    place = (
        record.attributes
        if isinstance(record, records.Op)
        else {key: getattr(record, key, None) for key in keys}
    )
    return selection.matches(record.name, *map((place or {}).get, keys))  # type: ignore[arg-type]


backend = Backend(
    name="iree",
    summary=f"dispatches, submissions and buffers of {_TOOL} on the CPU",
    producers=[Tool()],
    lightweight_families=DataFamily.HOST_EXECUTION_EVENTS,
    absent=_absent,
)
