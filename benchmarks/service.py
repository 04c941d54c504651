"""What the always-on profile costs the example service, beside pyinstrument's middleware.

The service runs under uvicorn on loopback. Another process keeps it saturated with a mix of an async route and a sync
one, so the time of a batch of requests is the inverse of its throughput.
"""

import contextlib
import multiprocessing
import selectors
import socket
import sys
import tempfile
import threading
from pathlib import Path

import uvicorn
from measure import paired_ratios, show
from pyinstrument import Profiler

import profspec

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples" / "service"))
import shop

CONNECTIONS = 8
BATCH = 400
PATHS = [b"/items/1", b"/items/2", b"/items/3", b"/search?tag=tag1"]


def generate_load(port, orders):
    """Bare sockets: an HTTP client library would be slower than the service."""
    selector = selectors.DefaultSelector()
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(CONNECTIONS)]
    for connection in connections:
        selector.register(connection, selectors.EVENT_READ, bytearray())
    while count := orders.recv():
        requests = [b"GET %s HTTP/1.1\r\nHost: shop\r\n\r\n" % PATHS[n % len(PATHS)] for n in range(count)]
        for connection in connections:
            connection.sendall(requests.pop())
        while count:
            for key, _ in selector.select():
                key.data.extend(key.fileobj.recv(65536) or sys.exit("the service hung up"))
                head, found, body = key.data.partition(b"\r\n\r\n")
                if found and len(body) == int(head.split(b"content-length: ")[1].split()[0]):
                    assert head.startswith(b"HTTP/1.1 200"), head
                    key.data.clear()
                    count -= 1
                    if requests:
                        key.fileobj.sendall(requests.pop())
        orders.send("done")


async def under_pyinstrument(scope, receive, send):
    """The middleware that pyinstrument's guide gives, less the rendering of each profile."""
    with Profiler(async_mode="enabled"):
        await shop.api(scope, receive, send)


class Switch:
    """The application that is being served."""

    app = shop.api

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    @contextlib.contextmanager
    def to(self, app, warm_up, profile=None):
        """An always-on session has long since met the service's code, so `warm_up` is not timed."""
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            self.app = app
            if profile:
                stack.enter_context(profspec.session(profile, output=f"{folder}/a.pspec"))
            warm_up(BATCH // 2)
            yield
            self.app = shop.api


@contextlib.contextmanager
def saturated(switch):
    """Gives a function that has one batch of requests served."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    orders, theirs = multiprocessing.Pipe()
    client = multiprocessing.get_context("fork").Process(
        target=generate_load, args=(listener.getsockname()[1], theirs), daemon=True
    )
    client.start()
    theirs.close()
    config = uvicorn.Config(switch, log_level="warning", lifespan="off", timeout_keep_alive=600)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()

    def batch(requests=BATCH):
        orders.send(requests)
        orders.recv()

    try:
        yield batch
    finally:
        client.terminate()
        server.should_exit = True
        thread.join()


def main():
    # A batch is shorter than the profile's flush interval, and must still pay for writing its records.
    switch, service = (
        Switch(),
        profspec.load("service", overrides={"output.flush_interval": "80 ms"}, env=False),
    )
    with saturated(switch) as batch:

        def serving(app, profile=None):
            return lambda: switch.to(app, batch, profile)

        variants = {"middleware, no session": serving(shop.app), "service.yaml": serving(shop.app, service)}
        ratios = paired_ratios(batch, variants, pairs=51, base=serving(shop.api))
        peer = paired_ratios(
            batch, {"pyinstrument": serving(under_pyinstrument)}, pairs=7, base=serving(shop.api)
        )
    ratios["pyinstrument's middleware"] = peer["pyinstrument"]
    lost = {name: 100 * (1 - 1 / ratio) for name, ratio in ratios.items()}
    show("Throughput lost, in percent", lost, {"service.yaml": 5})
