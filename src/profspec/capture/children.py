"""Notices that the program has started child processes, so that health can say they were not profiled."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

NOT_PROFILED = "the program started child processes, which were not profiled"

# `subprocess` keeps its own reference to `fork_exec`, taken when it is imported.
_SPAWNERS = (
    ("_posixsubprocess", "fork_exec"),
    ("subprocess", "_fork_exec"),
    ("os", "posix_spawn"),
    ("os", "posix_spawnp"),
)

_waiting: dict[object, Callable[[str], None]] = {}
"""Who has not been told yet. Each is told once, and the spawners are wrapped only while someone waits."""


def watch_children(report_problem: Callable[[str], None]) -> Callable[[], None]:
    """Call `report_problem` once if a child is started. The undo may call it too, so undo while it still works."""
    token = object()
    had_children, usage = _has_children(), _usage_of_ended_children()
    _watch_forks()
    _waiting[token] = report_problem
    _wrap_spawners()

    def undo() -> None:
        untold = _waiting.pop(token, None)
        if not _waiting:
            _unwrap_spawners()
        # `os.system` and C libraries pass no hook, but the kernel knows. An older child would blur its answer.
        if untold and not had_children and (_has_children() or _usage_of_ended_children() != usage):
            untold(NOT_PROFILED)

    return undo


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _usage_of_ended_children() -> tuple[float, ...]:
    import resource

    return tuple(resource.getrusage(resource.RUSAGE_CHILDREN))


@functools.cache
def _watch_forks() -> None:
    # These cannot be unregistered, and do nothing while nobody waits.
    os.register_at_fork(after_in_parent=_tell, after_in_child=_forget)


def _tell() -> None:
    for token in list(_waiting):
        if report_problem := _waiting.pop(token, None):
            report_problem(NOT_PROFILED)
    if not _waiting:
        _unwrap_spawners()


def _forget() -> None:
    _waiting.clear()
    _unwrap_spawners()


class _Watched:
    """A spawner that tells at once, since a signal may end the program before the undo runs."""

    def __init__(self, spawn: Callable[..., int]) -> None:
        self.spawn = spawn
        functools.update_wrapper(self, spawn)

    def __call__(self, /, *args: Any, **kwargs: Any) -> int:
        try:
            pid = self.spawn(*args, **kwargs)
        except BaseException as error:
            # Keep this frame out of the program's traceback.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        _tell()
        return pid


def _wrap_spawners() -> None:
    import _posixsubprocess  # noqa: F401

    for module, name in _SPAWNERS:
        spawn = getattr(sys.modules.get(module), name, None)
        if spawn is not None and not isinstance(spawn, _Watched):
            setattr(sys.modules[module], name, _Watched(spawn))


def _unwrap_spawners() -> None:
    for module, name in _SPAWNERS:
        if isinstance(spawn := getattr(sys.modules.get(module), name, None), _Watched):
            setattr(sys.modules[module], name, spawn.spawn)
