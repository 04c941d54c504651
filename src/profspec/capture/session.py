"""The session as a program sees it."""

import os
import sys
from typing import TYPE_CHECKING, Self

from profiling_spec.errors import SessionFailedError, SessionStateError
from profiling_spec.loading import ProfileSource, capture_disabled, resolve
from profiling_spec.options import ProfileOptions
from profiling_spec.sink import Sink
from profspec.bundle.output_file import output_path
from profspec.bundle.sinks import NewFileSink
from profspec.capture.interpreter import require_extension
from profspec.capture.plan import Plan, make_plan

if TYPE_CHECKING:
    from pathlib import Path

    from profspec.capture.live import LiveCapture
    from profspec.capture.work_callbacks import WorkCallbacks


def plan_capture(options: ProfileOptions, *, work_callbacks: bool = False) -> Plan | None:
    """None if there is nothing to do: capture is disabled, nothing is selected, or the interpreter is exiting."""
    if capture_disabled() or (options.selects_nothing and not work_callbacks):
        return None
    plan = make_plan(options, work_callbacks=work_callbacks)
    require_extension(options.name)
    from profspec.capture.open_sessions import too_late

    return None if too_late() else plan


class Session:
    """One capture of the whole process: `begin`, any number of `flush`, `end`. Also a context manager.

    The bundle goes to `sink`, or to the file `output`, or else to the profile's `output.path`.
    """

    def __init__(
        self,
        options: ProfileSource | None = None,
        *,
        output: str | os.PathLike[str] | None = None,
        sink: Sink | None = None,
        overwrite: bool = False,
        work_callbacks: "WorkCallbacks | None" = None,
        _whole_program: bool = False,
    ) -> None:
        if output is not None and sink is not None:
            raise TypeError("give a session `output` or `sink`, not both")
        if work_callbacks is not None:
            from profspec.capture.work_callbacks import WorkCallbacks

            if not isinstance(work_callbacks, WorkCallbacks):
                raise TypeError(
                    f"`work_callbacks` takes a WorkCallbacks, not {type(work_callbacks).__name__}"
                )
        self._work_callbacks = work_callbacks
        self._options = resolve(options)
        self._output, self._sink, self._overwrite = output, sink, overwrite
        self._whole_program = _whole_program
        self._written: NewFileSink | None = None
        self._live: LiveCapture | None = None

    @property
    def options(self) -> ProfileOptions:
        return self._options

    @property
    def path(self) -> "Path | None":
        """The bundle's file, once the session has begun. None if it writes none."""
        from pathlib import Path  # A program that never asks is spared the import.

        return Path(self._written._file) if self._written else None

    def begin(self) -> Self:
        """Capture exactly what the options select, or raise and leave nothing behind."""
        if self._live and self._live.is_open:
            raise SessionStateError("this session is already open; end it first, or make another")
        plan = plan_capture(self._options, work_callbacks=self._work_callbacks is not None)
        if plan is None:
            return self
        from profspec.capture.live import LiveCapture

        sink = self._sink if self._sink is not None else self._file_sink()
        self._live = LiveCapture(
            plan, sink, run=None, whole_program=self._whole_program, work_callbacks=self._work_callbacks
        )
        self._written = sink if isinstance(sink, NewFileSink) else None
        return self

    def _file_sink(self) -> NewFileSink:
        path = self._output
        if path is None:
            path = output_path(self._options.output.path, sys.argv[0] if sys.argv else "")
        return NewFileSink(path, overwrite=self._overwrite)

    def flush(self) -> None:
        """Write all that has been recorded so far."""
        if live := self._live:
            live.flush()

    def end(self) -> None:
        """Close the bundle. Raises `SessionFailedError` if the capture could not keep its promise."""
        live, self._live = self._live, None
        if live:
            live.end()

    def __enter__(self) -> Self:
        return self.begin()

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        try:
            self.end()
        except SessionFailedError:
            if error_type is None:  # The program's own exception comes first. The bundle has the cause.
                raise


session = Session
