"""One capture, from its begin to its end."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from profiling_spec.errors import (
    OutputError,
    Problem,
    ProfspecError,
    SessionFailedError,
    UnsupportedSelectionError,
)
from profiling_spec.log import debug
from profiling_spec.producer import Capture
from profiling_spec.sink import SessionInfo, SessionStatus, Sink
from profspec.bundle.sinks import SharedFileSink
from profspec.capture import following, open_sessions
from profspec.capture.children import hooks
from profspec.capture.children.family import Descent, Family
from profspec.capture.delivery import Delivery
from profspec.capture.plan import Plan, Step
from profspec.capture.preamble import child_preamble, preamble
from profspec.capture.recording import Context, SessionRecorder
from profspec.native import _native
from profspec.native.feeds import own_io

if TYPE_CHECKING:
    from profspec.capture.work_callbacks import WorkCallbacks


class LiveCapture:
    """Making one is a transaction: if it raises, no hook, thread or file is left."""

    def __init__(
        self,
        plan: Plan,
        sink: Sink,
        *,
        run: str | None,
        whole_program: bool,
        work_callbacks: "WorkCallbacks | None" = None,
        descent: Descent | None = None,
    ) -> None:
        """With a `descent`, this is a child's part of another process's session."""
        self._plan, self._descent = plan, descent
        self._family: Family | None = None
        self._successor: LiveCapture | None = None
        self._is_copy = False
        self._work_callbacks = work_callbacks
        self._sink, self._whole_program = sink, whole_program
        self._captures: list[tuple[str, Capture]] = []
        self._busy = threading.RLock()
        self.is_open = False
        if not _native.layout_matches():
            reason = "this interpreter is a subinterpreter, or is not the one that profspec was built for"
            remedy = "capture from the main interpreter, or build profspec from source with this Python"
            raise UnsupportedSelectionError([Problem("", reason, remedy)], plan.options.name)
        with _blaming_the_sink():
            sink.begin_session(
                SessionInfo(plan.options.name, os.getpid(), os.uname().nodename, time.time_ns())
            )
        try:
            self._start(plan, run)
        except BaseException as error:
            with contextlib.suppress(Exception):
                sink.end_session(SessionStatus(False, str(error)))
            raise
        debug("session began", profile=plan.options.name, producers=[name for name, _ in self._captures])
        self.recorder.native.admit_samples(True)

    def _start(self, plan: Plan, run: str | None) -> None:
        with open_sessions.changing, own_io(), contextlib.ExitStack() as undo:
            open_sessions.join(self)
            undo.callback(open_sessions.leave, self)
            try:
                self.recorder = SessionRecorder(plan.options, of_one_run=run is not None)
            except OverflowError as error:
                raise UnsupportedSelectionError([Problem("", str(error))], plan.options.name) from None
            self._delivery = Delivery(self.recorder.native, self._sink)
            undo.callback(self._leave_family)
            undo.callback(self.recorder.native.finish)
            undo.callback(self._stop_producers)
            following.meet_program(whole_process=run is None)
            if plan.options.processes.children:
                self._join_family()
            for step in plan.steps:
                self._captures.append((step.producer.name, self._start_producer(step)))
            if self._work_callbacks is not None:
                from profspec.capture.following.listeners import Listener

                listener = Listener(self._work_callbacks, self.recorder.report_problem)
                self._captures.append(("work_callbacks", listener))
            descent, known = self._descent, (plan, self.recorder.stream, self.recorder.native.began)
            start = child_preamble(*known, descent.orders.parent) if descent else preamble(*known, run)
            self._delivery.rotate(plan.options, start, leads=not descent)
            with _blaming_the_sink():
                self._delivery.start(start, watch_signals=self._whole_program or bool(descent))
            self.is_open = True
            undo.pop_all()

    def _join_family(self) -> None:
        family = self._family = Family(
            self,
            self._plan.options,
            self.recorder,
            path=self._delivery.path,
            until_exit=self._whole_program,
            work_callbacks=self._work_callbacks is not None,
            descent=self._descent,
        )
        self._delivery.from_children = family.take_chunks
        family.name_older_children()
        hooks.join(family)

    def _leave_family(self) -> None:
        if self._family:
            hooks.leave(self._family)

    def _start_producer(self, step: Step) -> Capture:
        try:
            return step.producer.start(Context(step.assignment, self.recorder))
        except ProfspecError:
            raise
        except Exception as error:
            reason = f"{step.backend}: {step.producer.name} could not start: {type(error).__name__}: {error}"
            problem = Problem("backends", reason, value=step.backend)
            raise UnsupportedSelectionError([problem], step.assignment.options.name) from error

    def _guarded(self, name: str, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            self.recorder.fail(f"the producer {name} failed: {type(error).__name__}: {error}")

    def _stop_producers(self) -> None:
        while self._captures:
            name, capture = self._captures.pop()
            self._guarded(name, capture.stop)

    def flush(self) -> None:
        if self._successor:
            self._successor.flush()
        with self._busy, own_io():
            if not self.is_open or self._delivery.is_writing_here:
                return
            if self._family:
                self._guarded("children", self._family.flush)
            for name, capture in self._captures:
                self._guarded(name, capture.flush)
            following.name_threads()
            self.recorder.native.flush()
        with own_io():  # Not under `_busy`, which a sink that ends its session needs.
            self._delivery.hand_over()

    def end(self, *, executing: bool = False) -> None:
        if self._successor:
            self._successor.end_with_process(executing=False)
        board = self._descent.board if self._descent and not self._is_copy else None
        if board:
            board.stop_listening()
        with own_io(), contextlib.ExitStack() as last, self._busy:
            if not self.is_open:
                return
            last.callback(self._end_sink)
            self.is_open = False
            self.recorder.native.admit_samples(False)
            try:
                if self._family:
                    self._guarded("children", self._family.dismiss)
                # Draining a device may take long, and should not hold up other sessions.
                for name, capture in self._captures:
                    # Listing the modules would cost a fork that only execs more than all the rest.
                    if not (executing and name == "metadata"):
                        self._guarded(name, capture.flush)
            except BaseException as error:
                self.recorder.fail(f"its end was interrupted by {type(error).__name__}")
                raise
            finally:
                # A KeyboardInterrupt in one step must not skip the others.
                with open_sessions.changing, contextlib.ExitStack() as rest:
                    rest.callback(open_sessions.leave, self)
                    rest.callback(self._leave_family)
                    rest.callback(self.recorder.native.finish)
                    rest.callback(self._stop_producers)
                    following.name_threads()
                    self._stop_producers()
                if board:
                    board.leave_seat()
        cause = self.recorder.native.failure
        debug("session ended", cause=cause)
        if cause:
            raise SessionFailedError(f"the capture failed: {cause}")

    def _end_sink(self) -> None:
        with contextlib.ExitStack() as rest:  # The sink hears of the end even if Ctrl-C stops its last write.
            rest.callback(self._tell_sink)
            if self._family:
                rest.callback(self._family.close)
            self._delivery.close()

    def _tell_sink(self) -> None:
        cause = self.recorder.native.failure
        try:
            self._sink.end_session(SessionStatus(cause is None, cause))
        except Exception as error:
            self.recorder.fail(f"the sink failed at the end: {type(error).__name__}: {error}")

    def park(self) -> None:
        if self.is_open:
            self._delivery.park()

    def resume(self) -> None:
        if self.is_open:
            self._delivery.resume()

    def abandon(self) -> None:
        """In a forked child, where the bundle and the sink are the parent's."""
        self.is_open, self._is_copy = False, True
        self._busy = threading.RLock()
        while self._captures:
            with contextlib.suppress(Exception):
                getattr(self._captures.pop()[1], "abandon", lambda: None)()
        self.recorder.native.finish()
        self._leave_family()
        if self._family:
            self._family.close()
        open_sessions.leave(self)

    def carry_on(self, descent: Descent) -> None:
        self._successor = begin_in_child(self._plan, descent)

    def end_with_process(self, *, executing: bool) -> None:
        """Only a child's capture ends here. The session's own has no end, so that health says how it went."""
        if not self._descent:
            self.recorder.native.flush()
            return
        with contextlib.suppress(SessionFailedError):  # The bundle has the cause.
            self.end(executing=executing)

    def obey(self, end: bool) -> bool:
        """On the board's thread. It must not wait for a lock, since a fork holds one while it waits for this thread."""
        _native.meet_thread(True)
        with contextlib.ExitStack() as held:
            for lock in (self._busy, open_sessions.changing):
                if not lock.acquire(blocking=False):
                    return False
                held.callback(lock.release)
            self.end_with_process(executing=False) if end else self.flush()
        return True

    def end_at_exit(self) -> None:
        if not self._whole_program:  # The launcher ends its own later, and hears how it went.
            self.end()


def begin_in_child(plan: Plan, descent: Descent) -> LiveCapture | None:
    """None if the session is over, or this process cannot meet the plan. The bundle then says why."""
    orders, board, capture = descent.orders, descent.board, None
    try:
        if not (board.take_seat() if board else orders.still_stand()):
            return None
        capture = LiveCapture(
            plan, SharedFileSink(orders.output), run=None, whole_program=False, descent=descent
        )
        _native.name_thread(threading.get_native_id(), "MainThread")
        if board:
            # If the session's process dies, nobody will ever read or free what goes to its memory.
            board.listen(capture.obey, orders.output == orders.board)
    except Exception as error:
        if capture:
            capture.recorder.fail(f"it could not listen to its session: {error}")
            capture.end_with_process(executing=False)
        else:
            orders.refuse(str(error))
        if board:
            board.leave_seat()
        return None
    return capture


@contextlib.contextmanager
def _blaming_the_sink() -> Iterator[None]:
    try:
        yield
    except ProfspecError:
        raise
    except Exception as error:
        raise OutputError(f"the sink could not begin: {type(error).__name__}: {error}") from error
