"""Works every native part at once, for the sanitizers: threads, pools, tasks and code come and go, and so do sessions.

Usage: churn.py SECONDS [--fork]
"""

import asyncio
import contextlib
import itertools
import os
import sys
import tempfile
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import profspec

EVERYTHING = Path(__file__).with_name("everything.yaml")
VARIATIONS = [
    {},
    {"output.buffer": "16 KiB", "sampling.rate_hz": 5000, "memory.sample_bytes": 0},
    {"runs.slower_than": "2 ms", "runs.one_in": 2},
    {"output.rotate_size": "32 KiB", "output.max_total": "128 KiB", "processes.children": False},
    {
        "capture_filter.executable_function_pattern": "*",
        "data_families": ["stack_samples"],
        "counter_sets": None,
    },
]


class SlowSink:
    def begin_session(self, info):
        self.chunks = []

    def write(self, chunk):
        time.sleep(0.001)
        self.chunks.append(chunk)

    def end_session(self, status):
        pass


def descend(depth):
    yield from descend(depth - 1) if depth else range(3)


def work(index):
    with profspec.op(f"__main__.work{index % 50}", {"index": index}):
        scope = {"__name__": "__main__"}
        exec(f"def made{index % 500}(n): return made{index % 500}(n - 1) if n else bytes(70_000)", scope)
        return len(zlib.compress(scope[f"made{index % 500}"](index % 300))) + sum(descend(5))


async def request(index, pool):
    with profspec.run(f"request {index % 3}"):
        waiting = asyncio.create_task(asyncio.sleep(1))
        await asyncio.get_running_loop().run_in_executor(pool, work, index)
        waiting.cancel()


async def requests(pool):
    await asyncio.gather(*(request(index, pool) for index in range(6)))


def keep_doing(job, done):
    for index in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
        job(index)


def main(seconds, forking):
    profiles = [
        profspec.load(EVERYTHING, overrides={"output.flush_interval": "10 ms", **variation}, env=False)
        for variation in VARIATIONS
    ]
    # What the hooks set up once reaches other threads through the linker's tables, which no sanitizer follows.
    with profspec.session(profiles[0], sink=profspec.MemorySink()):
        work(0)
    done, pool = threading.Event(), ThreadPoolExecutor(2)

    def short_thread(index):
        thread = threading.Thread(target=work, args=(index,))
        thread.start()
        thread.join()

    def own_bundle(index):
        with profspec.run("own", profile=profiles[0]), profspec.region("__main__.fan"):
            list(pool.map(work, range(3)))

    jobs = [short_thread, own_bundle, lambda _: asyncio.run(requests(pool))]
    sessions = 0
    with tempfile.TemporaryDirectory() as folder, pool, ThreadPoolExecutor(len(jobs)) as drivers:
        futures = [drivers.submit(keep_doing, job, done) for job in jobs]
        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline or sessions < len(profiles):
                sink, profile = SlowSink(), profiles[sessions % len(profiles)]
                with contextlib.ExitStack() as stack:
                    on_disk = stack.enter_context(
                        profspec.session(profile, output=f"{folder}/{sessions}.pspec")
                    )
                    if sessions % 2:
                        stack.enter_context(profspec.session("cpu_light", sink=sink))
                    work(sessions)
                    time.sleep(0.05)
                    on_disk.flush()
                    if forking:
                        if not (child := os.fork()):
                            os._exit(work(0) < 0)
                        assert os.waitpid(child, 0)[1] == 0
                sessions += 1
        finally:
            done.set()
        for future in futures:
            future.result()
        # A session that failed has raised already. Reading is slow under a sanitizer, so one bundle will do.
        assert any(op.name == "__main__.work0" for op in profspec.open(f"{folder}/0.pspec").records("op"))
    print(f"ok: {sessions} sessions")


if __name__ == "__main__":
    main(float(sys.argv[1]), "--fork" in sys.argv)
