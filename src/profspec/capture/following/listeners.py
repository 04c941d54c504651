"""Calls the `WorkCallbacks` of the sessions that were open when an item was enqueued."""

import functools
import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from profiling_spec.log import debug
from profspec.capture.work_callbacks import WorkCallbacks
from profspec.native import _native

_EVENTS = ("on_start_work", "on_stop_work", "on_abandon")  # In the order of follow/item.c.
_listeners: tuple["Listener", ...] = ()


class Listener:
    """One session's callbacks, as a capture that the session flushes and stops."""

    def __init__(self, callbacks: WorkCallbacks, report_problem: Callable[[str], None]) -> None:
        self._callbacks = callbacks
        self._report_problem: Callable[[str], None] | None = report_problem
        self._pid = os.getpid()
        self._counting = threading.RLock()
        self._raised: Counter[str] = Counter()
        self._first_errors: dict[str, str] = {}
        _listen((*_listeners, self))

    def call(self, event: str, *data: Any) -> Any:
        callback = getattr(self._callbacks, event)
        # A forked child has copies of the queued items, but their events are the parent's.
        if callback is None or os.getpid() != self._pid:
            return None
        try:
            return callback(self._callbacks.user_context, *data)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            description = _describe(error)
            debug("a work callback raised", callback=event, error=description)
            with self._counting:
                self._raised[event] += 1
                self._first_errors.setdefault(event, description)
            return None

    def flush(self) -> None:
        with self._counting:
            raised, self._raised = self._raised, Counter()
            errors, self._first_errors = self._first_errors, {}
        for event, count in raised.items():
            if self._report_problem:
                times = "once" if count == 1 else f"{count} times"
                self._report_problem(f"the work callback {event} raised {times}, first with {errors[event]}")

    def stop(self) -> None:
        self.flush()
        self.abandon()

    def abandon(self) -> None:
        self._report_problem = None
        _listen(tuple(listener for listener in _listeners if listener is not self))


def _describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


def _listen(listeners: tuple[Listener, ...]) -> None:
    global _listeners
    _listeners = listeners
    _native.listen_to_work(_on_enqueue if listeners else None)


def _on_enqueue() -> Callable[[int], None]:
    given: list[tuple[Listener, Any]] = []
    try:
        for listener in _listeners:
            given.append((listener, listener.call("on_enqueue")))
    except KeyboardInterrupt:
        _tell(given, _EVENTS.index("on_abandon"))
        raise
    return functools.partial(_tell, given)


def _tell(given: list[tuple[Listener, Any]], event: int) -> None:
    for listener, data in given:
        listener.call(_EVENTS[event], data)
