"""The example service under load on loopback, with forks, short threads, and sessions that open and close.

It must not crash or hang, its memory must stay flat, and the bundle's counts must equal the client's.
Usage: soak.py [SECONDS]
"""

import faulthandler
import http.client
import os
import socket
import statistics
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

import profspec

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples" / "service"))
import shop

PATHS = ["/items/1", "/search?tag=tag1", "/thumbnails/3", "/stock/4"]
CLIENTS = 4
MOST_GROWTH_MIB = 8


def repeat(job: Callable[[], object], deadline: float, pause: float) -> int:
    times = 0
    while time.monotonic() < deadline:
        job()
        times += 1
        time.sleep(pause)
    return times


def client(port: int, deadline: float) -> int:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def get_each() -> None:
        for path in PATHS:
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.status == 200 and response.read()

    return repeat(get_each, deadline, 0.01) * len(PATHS)


def fork() -> None:
    if not (child := os.fork()):
        with profspec.op("in a child"):
            pass
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def short_thread() -> None:
    thread = threading.Thread(target=profspec.run("short")(lambda: None))
    thread.start()
    thread.join()


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def main(seconds: float) -> int:
    faulthandler.dump_traceback_later(seconds + 300, exit=True)
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    everything = profspec.load(Path(__file__).with_name("everything.yaml"), env=False)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(
        uvicorn.Config(shop.app, log_level="warning", lifespan="off", timeout_keep_alive=600)
    )
    serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
    resident: list[float] = []

    with tempfile.TemporaryDirectory() as folder:

        def brief_session() -> None:
            with profspec.session(everything, output=f"{folder}/brief.pspec", overwrite=True):
                time.sleep(0.3)

        jobs = {
            "forks": (fork, 0.5),
            "short threads": (short_thread, 0.01),
            "sessions": (brief_session, 0.7),
            "readings": (lambda: resident.append(resident_mib()), 0.5),
        }
        with (
            profspec.session("service", output=f"{folder}/all.pspec") as session,
            ThreadPoolExecutor(16) as pool,
        ):
            serving.start()
            deadline, port = time.monotonic() + seconds, listener.getsockname()[1]
            clients = [pool.submit(client, port, deadline) for _ in range(CLIENTS)]
            others = {name: pool.submit(repeat, job, deadline, pause) for name, (job, pause) in jobs.items()}
            done = {name: future.result() for name, future in others.items()}
            done["requests"] = sum(future.result() for future in clients)
            server.should_exit = True
            serving.join()
        report, size = profspec.open(session.path).report(), session.path.stat().st_size

    quarter = len(resident) // 4
    early, late = statistics.median(resident[quarter : 2 * quarter]), statistics.median(resident[-quarter:])
    runs = {run["name"]: run["count"] for run in report["runs"]}
    children = sum(op["count"] for op in report["ops"] if op["name"] == "in a child")
    checks = {
        "the bundle is complete": report["health"]["complete"],
        "every short thread's run is counted": runs.pop("short") == done["short threads"],
        "every request is counted": sum(runs.values()) == done["requests"],
        "every child's op is there": children == done["forks"],
        "every queue balances": not any(
            queue["pending"] or queue["unmatched_events"] for queue in report["queues"]
        ),
        f"memory is flat: {early:.1f} MiB in the second quarter, {late:.1f} in the last": late - early
        < MOST_GROWTH_MIB,
    }
    print(
        f"{seconds:g} s:",
        ", ".join(f"{count} {name}" for name, count in done.items()),
        f"; {size / 1e6:.1f} MB",
    )
    for name, held in checks.items():
        print("ok:" if held else "FAILED:", name)
    if not all(checks.values()):
        print(report["health"], report["queues"], sep="\n")
    return not all(checks.values())


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 600))
