"""What a command costs, with all the processes that it starts."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import attrs

PR_SET_CHILD_SUBREAPER = 36
POLL_SECONDS = 0.1


@attrs.frozen
class Usage:
    began: float
    ended: float
    cpu: float
    resident_bytes: int
    """The sum of each process's peak."""
    failure: str | None


def run(command, *, cwd=None, env=None, limit=120.0):
    """The caller must have no other children."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # So that an orphan's CPU time counts too.
    peaks = {}
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=cwd, env=env, process_group=0, **streams)
        handle = os.pidfd_open(process.pid)
        try:
            while not (done := select.select([handle], [], [], POLL_SECONDS)[0]):
                if time.monotonic() > began + limit:
                    break
                peaks.update(_peaks(process.pid))
            ended = time.monotonic()
        finally:
            os.close(handle)
            os.killpg(process.pid, signal.SIGKILL)
        cpu, largest = 0.0, 0
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, 0)
                cpu, largest = cpu + usage.ru_utime + usage.ru_stime, max(largest, usage.ru_maxrss * 1024)
                if pid == process.pid:
                    process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        last_words = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    failure = f"exit status {process.returncode}: {last_words}" if process.returncode else None
    # Polling misses a peak just before the end. The kernel has it, but only for the largest process.
    resident = sum(sorted(peaks.values())[:-1]) + largest
    return Usage(began, ended, cpu, resident, failure if done else f"not finished after {limit:g} s")


def _peaks(pid):
    with contextlib.suppress(OSError, IndexError):
        yield pid, int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _peaks(int(child))
