"""What holds for all open sessions together: the shared hooks, forks, and the interpreter's exit."""

import atexit
import contextlib
import os
import threading
from typing import Protocol

from profspec.capture import following
from profspec.native import _native
from profspec.native.patches import Patches


class Member(Protocol):
    def park(self) -> None: ...
    def resume(self) -> None: ...
    def abandon(self) -> None: ...
    def end_at_exit(self) -> None: ...


changing = threading.RLock()
"""Held while hooks are put in or taken out, so producers need no lock for that, and a fork never sees it half done."""

_members: dict[Member, None] = {}
_patches = Patches()
_exiting = False


def join(member: Member) -> None:
    with changing:
        if not _members:
            try:
                following.follow(_patches)
            except BaseException:
                _patches.undo()
                raise
        _members[member] = None


def leave(member: Member) -> None:
    with changing:
        _members.pop(member, None)
        if not _members:
            _patches.undo()


def too_late() -> bool:
    """A daemon thread that began a session now would never end it, and the sampler would outlive the interpreter."""
    return _exiting and threading.current_thread() is not threading.main_thread()


def _before_fork() -> None:
    changing.acquire()
    for member in list(_members):
        member.park()
    _native.park_threads()


def _in_parent() -> None:
    try:
        _native.resume_threads()
        for member in list(_members):
            member.resume()
    finally:
        changing.release()


def _in_child() -> None:
    # A server that forks in C may call these hooks in the child alone, and another thread may have held the lock.
    changing._at_fork_reinit()  # type: ignore[attr-defined]
    for member in list(_members):
        member.abandon()


def _at_exit() -> None:
    global _exiting
    with changing:
        _exiting = True
        members = list(_members)
    for member in members:
        with contextlib.suppress(Exception):  # The bundle says how it failed, and nobody is left to tell.
            member.end_at_exit()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
atexit.register(_at_exit)
