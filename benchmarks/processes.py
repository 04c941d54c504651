"""What following children adds to a fork, to a command that is no Python, and to a process pool's item."""

import multiprocessing
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable

from measure import seconds, show

import profspec

TIMES = 40
ITEMS = 4000


def fork_and_exit() -> None:
    os.wait() if os.fork() else os._exit(0)


def fork_and_exec() -> None:
    os.wait() if os.fork() else os.execv("/bin/true", ["true"])


def command() -> None:
    subprocess.run(["/bin/true"], check=True)


def _milliseconds(work: Callable[[], None]) -> float:
    return 1000 * statistics.median(seconds(work) for _ in range(TIMES))


def _item_milliseconds() -> float:
    with multiprocessing.get_context("fork").Pool(1) as pool, profspec.run("items"):
        return 1000 * min(seconds(lambda: pool.map(abs, range(ITEMS), 1)) for _ in range(3)) / ITEMS


def _costs() -> dict[str, float]:
    costs = {work.__name__: _milliseconds(work) for work in (fork_and_exit, fork_and_exec, command)}
    return costs | {"pool item": _item_milliseconds()}


def main() -> None:
    show("Milliseconds each, with no session", _costs())
    for children in (False, True):
        options = profspec.load("cpu_light", overrides={"processes.children": children})
        with tempfile.TemporaryDirectory() as folder, profspec.session(options, output=f"{folder}/out.pspec"):
            costs = _costs()
        show(f"Milliseconds each, under cpu_light with processes.children {str(children).lower()}", costs)
