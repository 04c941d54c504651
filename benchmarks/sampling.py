"""What the stack sampler costs the program, and in CPU time of its own beside py-spy's."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import WAKER, Variant, paired_ratios, show, waker
from workloads import WORKLOADS, richards

import profspec


def sampling(rate_hz: int) -> Variant:
    options = profspec.load({"data_families": ["stack_samples"], "sampling": {"rate_hz": rate_hz}}, env=False)
    return lambda: profspec.Session(options, sink=profspec.MemorySink())


@contextlib.contextmanager
def idle_threads(count: int) -> Iterator[None]:
    done = threading.Event()
    for _ in range(count):
        threading.Thread(target=done.wait).start()
    try:
        yield
    finally:
        done.set()


def deep(levels: int, then: Callable[[], object]) -> object:
    return deep(levels - 1, then) if levels else then()


async def among_suspended_tasks(count: int, variants: dict[str, Variant]) -> dict[str, float]:
    tasks = [asyncio.create_task(asyncio.sleep(3600)) for _ in range(count)]
    await asyncio.sleep(0)
    ratios = paired_ratios(richards, variants, pairs=15)
    for task in tasks:
        task.cancel()
    return ratios


def busy(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        richards()


def own_cost(seconds: int, rate_hz: int) -> tuple[float, float, int]:
    """The profiler's CPU time as a share of a core, the share of ticks taken, and the bundle's size."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "busy.pspec")
        with profspec.Session({"extends": "cpu_light", "sampling": {"rate_hz": rate_hz}}, output=path):
            busy(seconds)
        last = list(profspec.open(path).records("progress"))[-1]
        taken = last.samples_taken / (last.samples_taken + last.samples_missed)
        return last.profiler_cpu_ns / 1e9 / seconds, taken, path.stat().st_size


def py_spy_cost(seconds: int) -> float:
    """Its CPU time as a share of a core, less that of attaching, which is measured by a shorter recording."""

    def record(duration: int) -> float:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--nonblocking", "--rate", "1000"]
        command += [
            "--format",
            "raw",
            "--output",
            os.devnull,
            "--duration",
            str(duration),
            "--pid",
            str(os.getpid()),
        ]
        spy = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while not (ended := os.wait4(spy.pid, os.WNOHANG))[0]:
            richards()
        spy.returncode = ended[1]
        if spy.returncode:
            sys.exit("py-spy could not attach; it needs permission to trace this process")
        return ended[2].ru_utime + ended[2].ru_stime

    return (record(seconds + 1) - record(1)) / seconds


def slowdowns(one_khz: dict[str, Variant]) -> None:
    rates = {**one_khz, "10 kHz": sampling(10_000)}
    for name, work in WORKLOADS.items():
        show(f"slowdown of {name}", paired_ratios(work, rates, pairs=41), {"1 kHz": 1.02, "10 kHz": 1.10})

    target = {"1 kHz": 1.05}
    with idle_threads(200):
        show("richards beside 200 idle threads", paired_ratios(richards, one_khz, pairs=15), target)
    among_tasks = asyncio.run(among_suspended_tasks(10_000, one_khz))
    show("richards beside 10,000 suspended tasks", among_tasks, target)
    sys.setrecursionlimit(5000)
    show("richards 1,000 frames deep", paired_ratios(lambda: deep(1000, richards), one_khz, pairs=15), target)


def main() -> None:
    with waker(1000) as waking:
        slowdowns({"1 kHz": sampling(1000), WAKER: waking})

    (ours, _, size), (_, taken, _), theirs = own_cost(60, 1000), own_cost(3, 10_000), py_spy_cost(5)
    costs = {"profspec, % of a core": ours * 100, "py-spy --nonblocking, % of a core": theirs * 100}
    show("the profiler's own CPU time at 1 kHz", {**costs, "ratio": ours / theirs}, {"ratio": 0.5})
    figures = {"MB a minute at 1 kHz": size / 1e6, "% of ticks missed at 10 kHz": 100 - taken * 100}
    show("one busy thread", figures, dict(zip(figures, (1, 5), strict=True)))
