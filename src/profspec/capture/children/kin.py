"""Asks the kernel about children that passed no hook: older ones, and those that C code started."""

import contextlib
import os
import resource
import sys
from collections.abc import Iterator

from profspec.capture.children import pythons


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def usage_of_ended_children() -> tuple[float, ...]:
    return tuple(resource.getrusage(resource.RUSAGE_CHILDREN))


def live_pythons() -> Iterator[tuple[int, str]]:
    """The pid and the program of each child that is a Python."""
    workers = _workers()
    for pid in sorted(workers | _children()):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            command, program = os.fsdecode(file.read()).split("\0"), os.readlink(f"/proc/{pid}/exe")
            if pid in workers or (pythons.is_interpreter(program) and not pythons.is_plumbing(command)):
                yield pid, os.path.basename(program)


def _workers() -> set[int]:
    """Those of a fork server are its children, not ours."""
    started = list(getattr(sys.modules.get("multiprocessing.process"), "_children", ()))
    return {each._popen.pid for each in started if each._parent_pid == os.getpid() and each._popen}


def _children() -> set[int]:
    pids: set[int] = set()
    with contextlib.suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/children", "rb") as file:
                pids.update(map(int, file.read().split()))
    return pids
