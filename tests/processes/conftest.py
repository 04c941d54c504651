"""Each case is a program of its own, since any child of the test runner would count."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from collections import Counter

import pytest

import profspec

PRELUDE = """
import concurrent.futures as futures, multiprocessing, os, signal, subprocess, sys, time
import profspec

OPS = {"data_families": ["host_execution_events", "queue_events"], "output": {"flush_interval": "1 h"}}

def mark(name):
    with profspec.op(name):
        return os.getpid()

def burn(seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        pass
    return time.thread_time() - start
"""


class Household:
    """Runs `main()` of a script. No periodic flush helps it, so what is in the bundle was put there on purpose."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "out.pspec"
        self._started = []

    def write(self, source, name="app.py"):
        ending = '\nif __name__ == "__main__":\n    main()\n' if "def main(" in source else ""
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(source) + ending)

    def start(self, *command, **options):
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        self._started.append(
            subprocess.Popen(command, cwd=self.folder, text=True, start_new_session=True, **pipes | options)
        )
        return self._started[-1]

    def call(self, *command, **options):
        process = self.start(*command, **options)
        out, err = process.communicate(timeout=170)
        assert (process.returncode, err) == (0, "")
        return out

    def python(self, *arguments, **options):
        return self.call(sys.executable, "app.py", *arguments, **options)

    def launcher(self, *settings):
        overrides = [
            word for setting in ("output.flush_interval=1h", *settings) for word in ("--set", setting)
        ]
        return [sys.executable, "-m", "profspec", "run", "-q", "-f", "-o", self.path.name, *overrides]

    def launch(self, *arguments, settings=(), **options):
        return self.call(*self.launcher(*settings), "app.py", *arguments, **options)

    def report(self, run=None):
        return profspec.open(self.path).report(run)

    def records(self, kind):
        return list(profspec.open(self.path).records(kind))

    def ops(self):
        return Counter(op.name for op in self.records("op"))

    def problems(self):
        """Those of a bundle that is complete all the same."""
        health = self.report()["health"]
        assert health["complete"], health
        return health["problems"]

    def close(self):
        for process in self._started:
            with process, contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def house(tmp_path):
    made = Household(tmp_path)
    yield made
    made.close()
