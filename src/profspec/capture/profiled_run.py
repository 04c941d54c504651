"""The capture behind `run(profile=...)`: a session that hears one run alone."""

import contextlib
import itertools
import os

from profiling_spec.loading import ProfileSource, resolve
from profiling_spec.options import Runs
from profspec.bundle.output_file import unique_output
from profspec.bundle.sinks import MemorySink, NewFileSink
from profspec.capture.plan import Plan
from profspec.capture.session import plan_capture

_MAX_NAMES_COUNTED = 100_000
_runs_seen: dict[tuple[str, Runs], "itertools.count[int]"] = {}


def _is_chosen(name: str, choice: Runs) -> bool:
    if not choice.skip_first and choice.one_in == 1:
        return True
    key = (name if (name, choice) in _runs_seen or len(_runs_seen) < _MAX_NAMES_COUNTED else "", choice)
    before = next(_runs_seen.setdefault(key, itertools.count())) - choice.skip_first
    return before >= 0 and before % choice.one_in == 0


def begin_profiled_run(
    name: str, profile: ProfileSource, prefix: str | os.PathLike[str] | None
) -> "ProfiledRun | None":
    """None if this run is not to be captured."""
    options = resolve(profile)
    plan = plan_capture(options) if _is_chosen(name, options.runs) else None
    return ProfiledRun(name, plan, prefix) if plan else None


class ProfiledRun:
    def __init__(self, name: str, plan: Plan, prefix: str | os.PathLike[str] | None) -> None:
        from profspec.capture.live import LiveCapture

        self._slower_than = plan.options.runs.slower_than_ns
        self._sink = MemorySink() if prefix is None else NewFileSink(unique_output(prefix), overwrite=True)
        self.result: str | bytes | None = None
        """The bundle, once the run has ended, if it was kept."""
        try:
            self._live = LiveCapture(plan, self._sink, run=name, whole_program=False)
        except BaseException:
            self._drop()
            raise
        self.recorder = self._live.recorder.native
        self._pid = os.getpid()

    def end(self, wall_ns: int, pending: int, discarded: bool) -> None:
        if os.getpid() != self._pid:
            return
        if pending:
            self._live.recorder.report_problem(
                f"{pending} of the run's work items had not finished when it ended; the rest of them is not here"
            )
        try:
            self._live.end()
        finally:
            if discarded or wall_ns < self._slower_than:
                self._drop()
            else:
                self.result = self._sink._file if isinstance(self._sink, NewFileSink) else self._sink.data

    def _drop(self) -> None:
        if isinstance(self._sink, NewFileSink):
            with contextlib.suppress(OSError):
                os.unlink(self._sink._file)
