"""Learns threads' names, also of those that end before the next flush."""

import sys
import threading
from typing import Any

from profspec.native import _native, callbacks
from profspec.native.patches import Patches

_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


def follow(patches: Patches) -> None:
    # A new thread calls this just before its target, and it has returned by the time the target runs.
    real = threading.Thread._set_ident  # type: ignore[attr-defined]

    def _set_ident(thread: Any) -> None:
        real(thread)
        _native.meet_thread(False)
        _native.name_thread(threading.get_native_id(), str(getattr(thread, "_name", "")))
        # From 3.14 a thread may inherit its starter's context. A worker outlives the run that made the pool grow.
        inherits = getattr(sys.flags, "thread_inherit_context", False) and getattr(thread, "_context", None)
        if inherits and getattr(getattr(thread, "_target", None), "__module__", None) in _POOLS:
            thread._context.run(_native.leave_runs)

    patches.replace(threading.Thread, "_set_ident", _set_ident)
    callbacks.greeters.append(greet)
    patches.on_undo(lambda: callbacks.greeters.remove(greet))


def greet() -> None:
    _native.meet_thread(False)


def name_threads() -> None:
    # `threading.enumerate` takes a lock that this thread may hold, if a finaliser got us here.
    for thread in list(threading._active.values()):  # type: ignore[attr-defined]
        if thread.native_id:
            _native.name_thread(thread.native_id, str(thread.name))
