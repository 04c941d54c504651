"""Runs the program as a shell would have, and ends the launcher as the program ended."""

import contextlib
import errno
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NoReturn

from profiling_spec.values import frozen
from profspec.capture.launch import signals
from profspec.capture.launch.program import CannotStartError


@frozen
class Ending:
    """One of `exit_code` and `signal` is None."""

    pid: int
    exit_code: int | None
    signal: int | None


@contextlib.contextmanager
def signals_held() -> Iterator[set[int]]:
    """Keep signals from ending the launcher before the bundle is closed. Gives the mask that the program is due."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals.AWAITED)
    try:
        yield set(mask)
    finally:
        # What came after the program's end was meant for the program.
        while signal.sigtimedwait(signals.AWAITED - mask, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def run_to_end(
    command: Sequence[str],
    environment: Mapping[str, str],
    mask: Iterable[int],
    started: Callable[[int], None],
) -> Ending:
    """Start the command, tell `started` its process id, and wait for it, inside `signals_held`."""
    from profspec.native._native import die_with_parent

    launcher = os.getpid()
    # An ignored SIGCHLD would throw the program's status away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    failures, report_failure = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            # SIGKILL cannot be forwarded, so the kernel is asked to do it.
            die_with_parent()
            if os.getppid() == launcher:
                _undo_python_dispositions()
                signal.signal(
                    signal.SIGCHLD, signal.SIG_IGN if on_child is signal.SIG_IGN else signal.SIG_DFL
                )
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                _execute(command, environment)
        except OSError as error:
            os.write(report_failure, b"%d" % (error.errno or errno.EINVAL))
        finally:
            os._exit(126)
    os.close(report_failure)
    failure = os.read(failures, 16)
    os.close(failures)
    if failure:
        os.waitpid(pid, 0)
        raise CannotStartError(command[0], int(failure))
    started(pid)
    code = os.waitstatus_to_exitcode(signals.forward_until_exit(pid))
    return Ending(pid, code, None) if code >= 0 else Ending(pid, None, -code)


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace the launcher with the program, when there is nothing to capture."""
    _undo_python_dispositions()
    try:
        _execute(command, environment)
    except OSError as error:
        raise CannotStartError(command[0], error.errno or errno.EINVAL) from None


def die_of(number: int) -> int:
    """End by this signal. Returns a shell's status for it where that cannot be done, as in a container's PID 1."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):
            stream.flush()
    # The launcher's core would replace the program's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    return 128 + number


def _undo_python_dispositions() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _execute(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # As a shell does with a script that has no `#!` line.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)
