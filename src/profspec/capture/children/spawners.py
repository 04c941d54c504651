"""Notices each way to start a process, records the child, and hands it the sessions if it is a Python."""

import _posixsubprocess
import functools
import os
import posix
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from profspec.capture.children import pythons
from profspec.capture.children.family import Birth
from profspec.capture.children.intercepting import After, intercept
from profspec.capture.children.members import families
from profspec.capture.children.orders import Orders
from profspec.native import _native, patches

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_VARIABLE = b"_PROFSPEC_ORDERS"
_LONGEST_VARIABLE = 100_000
"""The kernel refuses to start a program with one of 128 KiB."""
_Environment = dict[bytes, bytes]

# Run by a worker as it unpickles its preparation data. Its own `sys.path` is not yet the program's.
_ARRIVAL = """
import sys
path, modules = sys.path[:], set(sys.modules)
try:
    sys.path[:] = [entry for entry in path if entry] + search
    from profspec.capture.children.arrival import arrive
    arrive(orders, modules, search[0] or ".")
except Exception:
    pass
finally:
    sys.path[:] = path
"""


def follow(changes: patches.Patches) -> None:
    for builtin, before in (
        (posix.fork, _before_fork),
        (posix.forkpty, _before_fork),
        (_posixsubprocess.fork_exec, _before_fork_exec),
        (posix.posix_spawn, functools.partial(_before_posix_spawn, False)),
        (posix.posix_spawnp, functools.partial(_before_posix_spawn, True)),
        (posix.execv, _before_exec),
        (posix.execve, _before_exec),
        (posix.system, _before_system),
    ):
        intercept(changes, builtin, before)

    def patch(module: Any) -> None:
        changes.replace(
            module, "get_preparation_data", _native.wrap(module.get_preparation_data, _before_worker)
        )

    changes.when_imported("multiprocessing.spawn", patch)


def _expect(*, executing: bool = False) -> list[Birth]:
    return [family.expect(executing=executing) for family in list(families)]


def _orders(births: Iterable[Birth]) -> list[Orders]:
    return [birth.descent.orders for birth in births if birth.descent]


def _before_fork(args: list[Any], kwargs: dict[str, Any]) -> After:
    births = _expect()

    def after(result: Any = None) -> Any:
        pid = result[0] if isinstance(result, tuple) else result
        if pid:
            for birth in births:
                birth.record("fork", pid, os.path.basename(sys.executable or "python"))
        elif pid == 0 and _orders(births):
            _native.hold_signals(True)
            _native.start_afresh()
            with patches.other_threads_gone():
                for birth in births:
                    if birth.descent:
                        birth.family.host.carry_on(birth.descent)
        return result

    return after


class _Arrival:
    """A fork server outlives sessions, so a worker's orders cannot come through its environment."""

    def __init__(self, orders: list[Orders], search: list[str]) -> None:
        self._names = {"orders": Orders.to_text(orders), "search": search}

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_ARRIVAL, self._names)


def _before_worker(args: list[Any], kwargs: dict[str, Any]) -> After:
    def after(data: Any = None) -> Any:
        # The fork server asks under this name, only to learn the program's path.
        births = _expect() if data and data["name"] != "ignore" else []
        for birth in births:
            birth.record("multiprocessing", None, str(data["name"]).rstrip("-:0123456789"))
        if orders := _orders(births):
            data["profspec"] = _Arrival(orders, list(data["sys_path"]))
        return data

    return after


class _Spawn:
    """One command that is about to start."""

    def __init__(self, path: str, command: Sequence[Any], given: Any, *, executing: bool = False) -> None:
        words = list(map(os.fsdecode, command))
        self._program, self._obstacle = os.path.basename(path), pythons.why_unreachable(path, words)
        self._births: list[Birth] = []
        self.environment: _Environment = {}
        """What to start it with, if it is to be handed the sessions."""
        if pythons.is_plumbing(words) or pythons.is_spawned_worker(words):
            for family in list(families):
                family.noticed = True
            return
        self._births = _expect(executing=executing)
        if not self._obstacle and (orders := _orders(self._births)):
            self._hand_over(Orders.to_text(orders).encode(), _environment(given))

    def _hand_over(self, orders: bytes, environment: _Environment) -> None:
        if len(orders) > _LONGEST_VARIABLE or os.pathsep in _STARTUP:
            self._obstacle = "the session does not fit in an environment variable"
            return
        own_path = environment.get(b"PYTHONPATH")
        self.environment = environment | {
            b"PYTHONPATH": b":".join(filter(None, (os.fsencode(_STARTUP), own_path))),
            # The first byte says whether it had a PYTHONPATH, since an empty one leaves no other trace.
            _VARIABLE: b"%d" % (own_path is not None) + orders,
        }

    def started(self, pid: int | None = None) -> int | None:
        for birth in self._births if pid else ():
            birth.record("command", pid, self._program, self._obstacle)
        return pid


def _environment(given: Mapping[Any, Any] | Sequence[bytes] | None) -> _Environment:
    if isinstance(given, Mapping):
        return {os.fsencode(name): os.fsencode(value) for name, value in given.items()}
    entries = (entry.partition(b"=") for entry in (_native.environment() if given is None else given))
    return {name: value for name, equals, value in entries if equals}


def _first_runnable(candidates: Iterable[Any], folder: Any = None) -> str | None:
    paths = (os.path.join(os.fsdecode(folder or ""), os.fsdecode(candidate)) for candidate in candidates)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def _before_fork_exec(args: list[Any], kwargs: dict[str, Any]) -> After:
    command, candidates, _, _, folder, given = args[:6]
    if not (path := _first_runnable(candidates, folder)):
        return None
    spawn = _Spawn(path, command, given)
    if spawn.environment:
        args[5] = list(map(b"=".join, spawn.environment.items()))
    return spawn.started


def _before_posix_spawn(searches: bool, args: list[Any], kwargs: dict[str, Any]) -> After:
    name, command, given = args
    folders = os.get_exec_path() if searches and "/" not in os.fsdecode(name) else [""]
    path = _first_runnable(os.path.join(folder, os.fsdecode(name)) for folder in folders)
    if not path or not isinstance(command, list | tuple) or not isinstance(given, Mapping | None):
        return None
    spawn = _Spawn(path, command, given)
    if spawn.environment:
        args[2] = spawn.environment
    return spawn.started


def _before_system(args: list[Any], kwargs: dict[str, Any]) -> After:
    for birth in _expect():
        birth.record("command", None, "sh", pythons.NO_PYTHON)
    return None


def _before_exec(args: list[Any], kwargs: dict[str, Any]) -> After:
    given = dict(zip(("path", "argv", "env"), args, strict=False)) | kwargs
    name = f"/proc/self/fd/{given['path']}" if isinstance(given["path"], int) else given["path"]
    # `os.execvp` tries each folder of PATH in turn.
    if not (path := _first_runnable([name])) or not isinstance(given["argv"], list | tuple):
        return None
    spawn = _Spawn(path, given["argv"], given.get("env"), executing=True)
    spawn.started(os.getpid())
    inherited = _environment(None) if spawn.environment and "env" not in given else None
    if inherited is not None:
        _put_variables(spawn.environment)
    elif spawn.environment and "env" in kwargs:
        kwargs["env"] = spawn.environment
    elif spawn.environment:
        args[2] = spawn.environment
    leaving = list(families)
    for family in leaving:
        family.host.end_with_process(executing=True)

    def failed() -> None:
        if inherited is not None:
            _put_variables(inherited)
        for family in leaving:
            if family.descent:
                _native.hold_signals(True)
                family.host.carry_on(family.descent)

    return failed


def _put_variables(environment: _Environment) -> None:
    for name in (b"PYTHONPATH", _VARIABLE):
        if name in environment:
            os.putenv(name, environment[name])
        else:
            os.unsetenv(name)
