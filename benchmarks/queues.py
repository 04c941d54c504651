"""What queue events add to a pool's task, empty or of 1 ms, outside a run and inside one."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from measure import paired_ratios, show

import profspec


def empty() -> None:
    pass


def one_millisecond() -> None:
    end = time.perf_counter() + 0.001
    while time.perf_counter() < end:
        pass


def all_at_once(pool: ThreadPoolExecutor, task: Callable[[], None], count: int) -> None:
    for future in [pool.submit(task) for _ in range(count)]:
        future.result()


def one_by_one(pool: ThreadPoolExecutor, task: Callable[[], None], count: int) -> None:
    for _ in range(count):
        pool.submit(task).result()


@contextlib.contextmanager
def queue_events(path: str, in_run: bool) -> Iterator[None]:
    with (
        profspec.session(profile(), output=path, overwrite=True),
        profspec.run("batch") if in_run else contextlib.nullcontext(),
    ):
        yield


@functools.cache
def profile() -> profspec.ProfileOptions:
    return profspec.load({"data_families": ["queue_events"]}, env=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        path = os.path.join(folder, "queues.pspec")
        variants = {
            "queue events": functools.partial(queue_events, path, False),
            "queue events, in a run": functools.partial(queue_events, path, True),
        }
        for title, submit, task, count, target in (
            ("empty tasks, submitted all at once", all_at_once, empty, 2000, 1.10),
            ("empty tasks, each awaited", one_by_one, empty, 1000, 1.10),
            ("1 ms tasks, each awaited", one_by_one, one_millisecond, 15, 1.02),
        ):
            ratios = paired_ratios(functools.partial(submit, pool, task, count), variants, pairs=101)
            show(title, ratios, dict.fromkeys(variants, target))
