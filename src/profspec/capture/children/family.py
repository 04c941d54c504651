"""One capture's part in a tree of processes: what it tells its children, and how it hears from its session."""

import contextlib
import itertools
import os
import threading
from typing import Protocol

from profiling_spec.options import ProfileOptions
from profiling_spec.records import ChildProcess
from profiling_spec.values import evolve, frozen
from profspec.capture.children import kin
from profspec.capture.children.orders import Orders
from profspec.capture.children.post import PATIENCE_SECONDS, Post
from profspec.capture.recording import SessionRecorder
from profspec.native import _native


@frozen
class Descent:
    """How a child's capture is tied to its session."""

    orders: Orders
    board: _native.Board | None


class Host(Protocol):
    def carry_on(self, descent: Descent) -> None:
        """Begin a child's capture under the same plan, in a process where this one is over."""

    def end_with_process(self, *, executing: bool) -> None: ...


class Family:
    def __init__(
        self,
        host: Host,
        options: ProfileOptions,
        recorder: SessionRecorder,
        *,
        path: str | None,
        until_exit: bool,
        work_callbacks: bool,
        descent: Descent | None,
    ) -> None:
        """`path` is None if the sink is no file. With `until_exit`, children outlast this capture."""
        self.host, self.recorder, self.descent = host, recorder, descent
        self.stream = f"{recorder.stream:x}"
        self.session = descent.orders.session if descent else self.stream
        self.of_one_run = recorder.native.of_one_run
        self.noticed = False
        """Some hook has seen a child."""
        self.items_elsewhere = 0
        self._options, self._path = options, path
        self._until_exit, self._work_callbacks = until_exit, work_callbacks
        self._ids = itertools.count(1)
        self._lock = threading.RLock()
        self._post: Post | None = None
        self._for_children = descent
        self._dismissed = False
        self._usage = None if self.of_one_run or kin.has_children() else kin.usage_of_ended_children()

    def name_older_children(self) -> None:
        if self._usage is None and not self.of_one_run:
            for pid, program in kin.live_pythons():
                self.recorder.write(
                    ChildProcess(next(self._ids), "older", pid, program, "older than the session")
                )

    def expect(self, *, executing: bool = False) -> "Birth":
        """A child is about to start. If `executing`, it takes the place of this process."""
        self.noticed = True
        id = next(self._ids)
        if self.of_one_run:
            ours = self.recorder.native.hears(_native.current_run())
            return Birth(self, id, None, "a run's own bundle holds one process" if ours else None)
        if executing and not (self.descent or self._until_exit):
            return Birth(self, id, None, "the session did not outlive the exec")
        try:
            common = self._common_descent()
        except Exception as error:
            return Birth(self, id, None, f"the session could not be handed over ({error})")
        if common is None:
            return Birth(self, id, None, "the session was ending")
        parent: dict[str, str | int] = {"stream": self.stream, "child": id, "pid": os.getpid()}
        return Birth(self, id, Descent(evolve(common.orders, parent=parent), common.board), "")

    def _common_descent(self) -> Descent | None:
        with self._lock:
            if self._dismissed:
                return None
            if self._for_children is None:
                self._for_children = self._first_descent()
            return self._for_children

    def _first_descent(self) -> Descent:
        known = self.session, self._options.to_json(), self._work_callbacks
        if self._until_exit and self._path:
            rotates = self._options.output.rotate_size_bytes or self._options.output.rotate_age_ns
            return Descent(
                Orders(*known, self._path, inode=None if rotates else os.stat(self._path).st_ino), None
            )
        post = self._post = Post()
        return Descent(Orders(*known, self._path or post.path, post.path, post.inode), post.board)

    def take_chunks(self) -> bytes:
        return self._post.take() if self._post and self._path is None else b""

    def flush(self) -> None:
        self._order("flush")

    def dismiss(self) -> None:
        """The capture is about to end. If it is the session's own, so do those of its children."""
        with self._lock:
            self._dismissed = True
        self._order("end")
        if self._post and self._path is None and not self._post.is_open():
            self.recorder.fail("the program closed the descriptor through which its children's records came")
        if self.items_elsewhere:
            self.recorder.report_problem(
                f"{self.items_elsewhere} of the run's work items went to other processes; "
                "their times count here, but their samples and ops need a session"
            )
        # An older child would blur the kernel's answer.
        unexplained = self._usage is not None and not self.noticed
        if unexplained and (kin.has_children() or kin.usage_of_ended_children() != self._usage):
            self.recorder.report_problem("native code started child processes, which were not profiled")

    def _order(self, verb: str) -> None:
        for pid in self._post.order(end=verb == "end") if self._post else ():
            self.recorder.report_problem(
                f"child process {pid} did not {verb} within {PATIENCE_SECONDS} s, so its latest records "
                "may be missing; it was stopped, or held the GIL"
            )

    def close(self) -> None:
        if self._post:
            with contextlib.suppress(OSError):
                self._post.close()


@frozen
class Birth:
    family: Family
    id: int
    descent: Descent | None
    """None if the child cannot be captured."""
    reason: str | None
    """Why not. None if the child is no concern of this capture."""

    def record(self, kind: str, pid: int | None, program: str, obstacle: str | None = None) -> None:
        if self.reason is not None:
            self.family.recorder.write(ChildProcess(self.id, kind, pid, program, obstacle or self.reason))
