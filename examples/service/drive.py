"""Runs shop.py under uvicorn on loopback, loads it, sets off its three faults, and explains each.

    python examples/service/drive.py [BUNDLE]

It needs fastapi, uvicorn and httpx, and takes a few seconds.
"""

import asyncio
import contextlib
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import httpx

PROFSPEC = [sys.executable, "-m", "profspec"]
VICTIMS = ("GET /thumbnails/{item}", "GET /stock/{item}", "GET /prices/{item}")
CLIENTS = 4
MOST_REQUESTS_EACH = 500
TIME_LIMIT = 60


@contextlib.contextmanager
def serving(bundle: str) -> Iterator[str]:
    """The service's address, on a port that the kernel chose. Connections wait there until it is up."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        profile = [*PROFSPEC, "run", "-q", "--profile-config", "service", "-o", bundle]
        uvicorn = [
            "-m",
            "uvicorn",
            "shop:app",
            "--app-dir",
            str(Path(__file__).parent),
            "--log-level",
            "warning",
        ]
        # The listener goes to the server as its standard input.
        server = subprocess.Popen(
            [*profile, *uvicorn, "--fd", "0", "--timeout-keep-alive", "60"], stdin=listener
        )
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield address
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(TIME_LIMIT)


async def load(address: str) -> None:
    async with httpx.AsyncClient(base_url=address, timeout=TIME_LIMIT, trust_env=False) as client:

        async def call(method: str, path: str) -> httpx.Response:
            return (await client.request(method, path)).raise_for_status()

        async def browse(shopper: int) -> None:
            for turn in range(MOST_REQUESTS_EACH):
                if done.is_set():
                    return
                await call("GET", f"/items/{turn % 200}" if turn % 2 else f"/search?tag=tag{shopper}")
                await asyncio.sleep(0.05)

        async def clash(first: list[tuple[str, str]], begun: str, second: tuple[str, str]) -> None:
            """Send `second` once all of `first` are under way."""
            async with asyncio.TaskGroup() as group:
                for request in first:
                    group.create_task(call(*request))
                while (await call("GET", "/under-way")).json().count(begun) < len(first):
                    await asyncio.sleep(0.005)
                await call(*second)

        done = asyncio.Event()
        await call("GET", "/search?tag=tag0")  # The first request imports much.
        async with asyncio.timeout(TIME_LIMIT), asyncio.TaskGroup() as shoppers:
            for shopper in range(CLIENTS):
                shoppers.create_task(browse(shopper))
            for item in range(9):  # Typical requests, for the slow ones to be set beside.
                for route in ("thumbnails", "stock", "prices"):
                    await call("GET", f"/{route}/{item}")
            await clash([("POST", "/exports")] * 2, "export", ("GET", "/thumbnails/1"))
            await clash([("GET", "/stock/1?until_rates=true")], "stock", ("GET", "/rates"))
            await clash([("POST", "/reindex")], "reindex", ("GET", "/prices/1"))
            done.set()


def main() -> None:
    bundle = sys.argv[1] if len(sys.argv) > 1 else "shop.pspec"
    if Path(bundle).exists():
        sys.exit(f"{bundle} exists; remove it, or name another file")
    with serving(bundle) as address:
        asyncio.run(load(address))
    for victim in VICTIMS:
        print(f"\n$ profspec explain {bundle} --run '{victim}'", flush=True)
        subprocess.run([*PROFSPEC, "explain", bundle, "--run", victim], check=True)


if __name__ == "__main__":
    main()
