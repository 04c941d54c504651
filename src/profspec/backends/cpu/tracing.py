"""Every call, or every line, of the Python functions that match the filter. The hooks are in native/trace/."""

import functools
import os
import sys
from collections.abc import Callable, Iterator

from profiling_spec import records
from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.options import ProfileOptions
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext
from profiling_spec.records import FunctionId, Text
from profspec.backends.cpu.monitoring import tool

_PREDICATES = frozenset({"executable_function_pattern", "queue_ordinal"})
_VERSION = sys.version_info[:2]
_HAS_MONITORING = _VERSION >= (3, 12)
_CLOCK_SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"


class Calls:
    name = "calls"
    capabilities = Capabilities(
        DataFamily.HOST_EXECUTION_EVENTS, predicates=_PREDICATES, settings={"tracing.python_calls"}
    )

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        for reason in _rivals(assignment, of_lines=False):
            yield Problem("tracing.python_calls", reason, "run without that tool", value="true")

    def start(self, context: ProducerContext) -> Capture:
        return _Trace(context, of_lines=False)


class Lines:
    name = "lines"
    capabilities = Capabilities(DataFamily.EXECUTABLE_TRACES, predicates=_PREDICATES)

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        remedy = "run without that tool" + ("" if _HAS_MONITORING else ", or use Python 3.12 or later")
        for reason in _rivals(assignment, of_lines=True):
            yield Problem("data_families", reason, remedy, value="executable_traces")

    def start(self, context: ProducerContext) -> Capture:
        return _Trace(context, of_lines=True)


def _uses_evaluator(options: ProfileOptions, of_lines: bool) -> bool:
    """Whether calls are to come from the frame-evaluation hook, which is cheapest if every function matches."""
    from profspec.native import _native

    pattern = options.capture_filter.executable_function_pattern or "*"
    return not of_lines and not (_HAS_MONITORING and (pattern.strip("*") or _native.evaluator_rival()))


def _uses_monitoring(options: ProfileOptions, of_lines: bool) -> bool:
    # On 3.13 the hook would miss calls of `__init__`.
    return _VERSION == (3, 13) or (_HAS_MONITORING and not _uses_evaluator(options, of_lines))


def _rivals(assignment: Assignment, of_lines: bool) -> Iterator[str]:
    if assignment.command is not None:
        return  # The tools of the launcher's interpreter are not the program's, which is asked when it starts.
    from profspec.native import _native

    if _HAS_MONITORING:
        if _uses_monitoring(assignment.options, of_lines) and (obstacle := tool.obstacle()):
            yield obstacle
        return
    if rival := _native.evaluator_rival():
        yield f"{rival} holds the interpreter's one frame-evaluation hook"
    if of_lines and (rival := _native.line_rival()):
        yield f"{rival} holds a thread's one trace function"


@functools.cache
def _kernel_counts_cycles() -> bool:
    """If it keeps time by the TSC, it has found that counter steady, and the same on every processor."""
    try:
        with open(_CLOCK_SOURCE, "rb") as source:
            return source.read().strip() == b"tsc" and os.uname().machine == "x86_64"
    except OSError:
        return False


class _Trace:
    def __init__(self, context: ProducerContext, of_lines: bool) -> None:
        from profspec.native import _native
        from profspec.native.feeds import native_recorder

        options = context.assignment.options
        self._recorder, self._native, self._of_lines = context.recorder, native_recorder(context), of_lines
        self._looked_for: set[int] = set()
        self._lines_of = _source_reader() if of_lines else None
        self._monitored = _uses_monitoring(options, of_lines)
        if self._monitored:
            tool.acquire()
        try:
            new_pattern = _native.start_tracing(
                self._native, of_lines, _uses_evaluator(options, of_lines), _kernel_counts_cycles()
            )
        except BaseException:
            self._release()
            raise
        if self._monitored and new_pattern:
            try:
                tool.look_again()
            except BaseException:
                self.abandon()
                raise

    def flush(self) -> None:
        from profspec.native import _native

        if self._monitored and (cause := tool.displacement()):
            self._recorder.fail(cause)
        if self._of_lines and not _HAS_MONITORING and (rival := _native.line_rival()):
            self._recorder.fail(f"{rival} replaced the trace function that line tracing relies on")
        self._describe(_native.flush_tracing(self._native, self._of_lines))

    def stop(self) -> None:
        self._describe(self._unhook())

    def abandon(self) -> None:
        self._unhook()

    def _unhook(self) -> list[tuple[int, str, int, int]]:
        from profspec.native import _native

        try:
            return _native.stop_tracing(self._native, self._of_lines)
        finally:
            self._release()

    def _release(self) -> None:
        if self._monitored:
            tool.release()

    def _describe(self, functions: list[tuple[int, str, int, int]]) -> None:
        """Write the source that is no plain file's: a notebook's cell, or a file in another encoding."""
        for function, file, first, last in functions:
            if self._lines_of and function not in self._looked_for:
                self._looked_for.add(function)
                if text := "".join(self._lines_of(file)[first - 1 : last]):
                    self._recorder.write(records.Source(FunctionId(function), first, Text(text)))


def _source_reader() -> Callable[[str], list[str]]:
    # Imported at begin. By the end a program's own token.py may be in the way, and an import can make the
    # interpreter forget that it is exiting for a KeyboardInterrupt.
    import linecache
    import tokenize  # noqa: F401

    def lines_of(file: str) -> list[str]:
        if os.path.exists(file) and not os.path.isfile(file):
            return []  # Opening a pipe could wait for ever.
        try:
            return linecache.getlines(file)
        except Exception:  # Whatever a loader raises, the hits and times stand without the text.
            return []

    return lines_of
