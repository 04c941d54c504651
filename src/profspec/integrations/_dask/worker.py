"""A worker's part in a cluster session: its capture, and the chunks that wait for the client to fetch them."""

import asyncio
import contextlib
import os
import threading
import time
from collections import deque
from typing import Any

from profiling_spec.errors import SessionFailedError
from profiling_spec.options import ProfileOptions
from profiling_spec.sink import SessionInfo, SessionStatus
from profspec.capture.children.members import families
from profspec.capture.live import LiveCapture
from profspec.capture.selection import trust_plugin_settings
from profspec.capture.session import plan_capture
from profspec.integrations._dask import tasks

_LEASE_SECONDS = 600
"""A client that has been silent for so long is taken for dead."""
_FAREWELL_SECONDS = 5
_MOST_UNFETCHED_BYTES = 256 << 20


class Outbox:
    """A sink that keeps each write, numbered, until the client says that it has it."""

    def __init__(self) -> None:
        self._writes: deque[bytes] = deque()
        self._first = self._bytes = 0
        self._lock = threading.Lock()

    def begin_session(self, info: SessionInfo) -> None:
        pass

    def write(self, chunk: bytes) -> None:
        with self._lock:
            if self._bytes > _MOST_UNFETCHED_BYTES:
                raise BufferError(f"the client left more than {_MOST_UNFETCHED_BYTES >> 20} MiB unfetched")
            self._writes.append(chunk)
            self._bytes += len(chunk)

    def end_session(self, status: SessionStatus) -> None:
        pass

    def after(self, received: int) -> dict[str, Any]:
        with self._lock:
            while self._first < received and self._writes:
                self._bytes -= len(self._writes.popleft())
                self._first += 1
            return {"first": self._first, "writes": list(self._writes)}


class Attendant:
    """Lives on the worker's event loop. Making one begins the capture, or raises the reason why it cannot."""

    def __init__(self, worker: Any, session: str, options: str, host: str, output: str) -> None:
        self._worker, self._session = worker, session
        self._outbox = Outbox()
        self._capture: LiveCapture | None = None
        self._failure: str | None = None
        self._strange_executors: set[str] = set()
        self._has_said_all = False
        if reason := tasks.obstacle():
            raise RuntimeError(reason)
        self._has_joined = session not in tasks.clients and session not in tasks.recorders
        if not self._has_joined:
            return
        # A local cluster's new worker is a child of the client, and must not be captured a second time.
        for family in families if host == os.uname().nodename else ():
            if family.descent and family.descent.orders.output == output:
                tasks.join(session, family.recorder)
                return
        resolved = ProfileOptions.from_json(options)
        trust_plugin_settings(resolved)
        plan = plan_capture(resolved)
        if plan is None:
            raise RuntimeError("PROFSPEC_DISABLE is set in its environment")
        self._capture = LiveCapture(plan, self._outbox, run=None, whole_program=False)
        tasks.join(session, self._capture.recorder)
        worker.handlers[session] = self._answer
        self._lease = self._new_lease()

    def greeting(self) -> dict[str, Any]:
        if self._capture is None:
            return {}
        return {"stream": f"{self._capture.recorder.stream:x}", **self._outbox.after(0)}

    def check_executor(self, key: Any) -> None:
        name = (self._worker.state.tasks[key].annotations or {}).get("executor", "default")
        executor = self._worker.executors.get(name)
        # Dask's own test of whether a task stays in this process.
        if executor is None or "ThreadPoolExecutor" in str(type(executor)) or name in self._strange_executors:
            return
        self._strange_executors.add(name)
        if recorder := tasks.recorders.get(self._session):
            recorder.report_problem(
                f"Dask tasks on the executor {name!r}, which is no thread pool, are not ops and are in no run"
            )

    def _answer(self, verb: str, received: int) -> dict[str, Any]:
        now = time.monotonic_ns()
        self._lease.cancel()
        self._lease = self._new_lease()
        if verb == "time":
            return {"time": now}
        if verb == "flush" and self._capture:
            self._capture.flush()
        elif verb == "end":
            self._end()
            self._has_said_all = True
        return {"time": now, **self._news(received)}

    def _news(self, received: int) -> dict[str, Any]:
        ended = not (self._capture and self._capture.is_open)
        return {"ended": ended, "failure": self._failure, **self._outbox.after(received)}

    def _new_lease(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_LEASE_SECONDS, self._give_up)

    def _give_up(self) -> None:
        if self._capture and self._capture.is_open:
            self._capture.recorder.fail(f"the client was silent for {_LEASE_SECONDS} s")
        self._worker.loop.add_callback(self._withdraw_plugin)

    async def _withdraw_plugin(self) -> None:
        """Or every worker that ever joins would begin a capture for nobody."""
        self._end()
        with contextlib.suppress(Exception):  # Another worker was first.
            await self._worker.scheduler.unregister_worker_plugin(name=self._session)

    def _end(self) -> None:
        if self._has_joined:
            self._has_joined = False
            tasks.leave(self._session)
        try:
            if self._capture:
                self._capture.end()
        except SessionFailedError as error:
            self._failure = str(error)

    async def leave(self) -> None:
        """The session is over, or the worker is closing and will not be there to be asked."""
        self._end()
        if self._capture is None:
            return
        self._lease.cancel()
        self._worker.handlers.pop(self._session, None)
        if not self._has_said_all:
            farewell = {"worker": self._worker.address, **self._news(0)}
            with contextlib.suppress(OSError):  # The scheduler went first.
                said = self._worker.scheduler.log_event(topic=self._session, msg=farewell)
                await asyncio.wait_for(said, _FAREWELL_SECONDS)
