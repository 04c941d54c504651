"""The program that peers.py puts under each profiler. It times its own workloads, and writes the times to a file."""

import time

FIRST_LINE = time.monotonic()

import asyncio  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

FOLDER = Path(__file__).resolve().parent
sys.path += [str(FOLDER), str(FOLDER.parent / "examples" / "service")]

import workloads  # noqa: E402


def pyperformance(name, call):
    def prepare():
        module = workloads.load(name)
        return lambda: call(module)

    return prepare


def numpy_job():
    import numpy

    def work():
        """Steps of k-means: many short calls into C, each with arrays to allocate."""
        points = numpy.random.default_rng(0).normal(size=(2000, 16))
        centres = points[:8]
        for _ in range(20):
            nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
            centres = numpy.array([points[nearest == each].mean(axis=0) for each in range(8)])

    return work


def service():
    """The example service, called as its server would call it. service.py measures it behind a real one."""
    import shop

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        assert message.get("status", 200) == 200, message

    def request(number):
        path, query = (f"/items/{number}", b"") if number % 4 else ("/search", b"tag=tag1")
        scope = {"type": "http", "method": "GET", "path": path, "query_string": query, "headers": []}
        return shop.app(scope, receive, send)

    async def serve():
        for _ in range(15):
            await asyncio.gather(*map(request, range(8)))

    return lambda: asyncio.run(serve())


PROGRAMS = {
    "richards": pyperformance("richards", lambda module: module.Richards().run(1)),
    "raytrace": pyperformance("raytrace", lambda module: module.bench_raytrace(1, 30, 30, None)),
    "deltablue": pyperformance("deltablue", lambda module: module.delta_blue(600)),
    "nbody": pyperformance("nbody", lambda module: module.bench_nbody(1, "sun", 5000)),
    "nqueens": pyperformance("nqueens", lambda module: [module.bench_n_queens(7) for _ in range(2)]),
    "float": pyperformance("float", lambda module: module.benchmark(30_000)),
    "numpy": numpy_job,
    "service": service,
}


def time_programs(repeats):
    seconds = {}
    for name, prepare in PROGRAMS.items():
        try:
            work = prepare()
        except ModuleNotFoundError:  # A very new Python may have no wheel for it.
            continue
        work()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        seconds[name] = time.perf_counter() - start
    return seconds


if __name__ == "__main__":
    times = {"seconds": time_programs(int(os.environ["PEERS_REPEATS"])), "first_line": FIRST_LINE}
    Path(os.environ["PEERS_TIMES"]).write_text(json.dumps({**times, "last_line": time.monotonic()}))
