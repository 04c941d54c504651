"""The workers of real servers and libraries."""

import http.client
import signal
import socket
import sys
import time
from collections import Counter

import pytest


@pytest.mark.parametrize("worker_class", ["sync", "gthread"])
def test_gunicorn_workers_and_their_restarts(house, worker_class):
    house.write("""
        def application(environ, start_response):
            with profspec.run("request"):
                body = str(mark("handled")).encode()
            start_response("200 OK", [("Content-Length", str(len(body)))])
            return [body]
    """)
    (house.folder / "gunicorn.conf.py").write_text(
        "def post_worker_init(worker): open(f'ready-{worker.pid}', 'w').close()\n"
        "def child_exit(server, worker): open(f'gone-{worker.pid}', 'w').close()\n"
    )
    pids = []

    def settle(reloads):
        """A worker that is signalled before it has its own handlers misses the signal, and is killed later."""
        gone = 2 * reloads + (list(Counter(pids).values()).count(3) if recycling else 0)
        while [len(list(house.folder.glob(f"{state}-*"))) for state in ("ready", "gone")] != [gone + 2, gone]:
            assert server.poll() is None, server.communicate()
            time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        # A threaded worker that reaches its limit may drop a connection that it has accepted.
        recycling = ["--max-requests", "3"] if worker_class == "sync" else []
        server = house.start(
            *house.launcher(),
            *("-m", "gunicorn", "-w", "2", "-k", worker_class, *recycling, "--log-level", "critical"),
            *("--no-control-socket", "--timeout", "150", "-b", f"fd://{listener.fileno()}", "app"),
            pass_fds=[listener.fileno()],
        )

        def ask():
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=150)
            try:
                connection.request("GET", "/", headers={"Connection": "close"})
                return int(connection.getresponse().read())
            finally:
                connection.close()

        pids += [ask() for _ in range(10)]
        settle(reloads=0)
        server.send_signal(signal.SIGHUP)
        settle(reloads=1)
        pids += [ask() for _ in range(5)]
        settle(reloads=1)
        server.terminate()
        assert server.communicate(timeout=150) == ("", "")
    assert server.returncode == 0
    assert len(set(pids)) >= (6 if recycling else 2)
    assert house.ops() == {"handled": len(pids)}
    assert house.problems() == []
    report = house.report()
    assert report["runs"][0]["count"] == len(pids)
    assert set(pids) < {row["pid"] for row in report["processes"]}


def test_pytest_xdist_workers(house):
    house.write(
        """
        import pytest

        @pytest.mark.parametrize("index", range(6))
        def test_marks(index):
            mark(os.environ["PYTEST_XDIST_WORKER"])
        """,
        "test_inner.py",
    )
    (house.folder / "pytest.ini").write_text("[pytest]\n")
    plugins = ["--disable-plugin-autoload", "-p", "xdist"]
    house.call(
        *house.launcher(), "-m", "pytest", *plugins, "-q", "-n", "2", "--dist", "each", "test_inner.py"
    )
    assert house.ops() == {"gw0": 6, "gw1": 6}
    # execnet asks `platform`, which may run `uname` or `file`.
    assert [problem for problem in house.problems() if "not a Python" not in problem] == []


def test_dataloader_workers_that_finish_and_that_are_terminated_at_exit(house):
    house.write("""
        import warnings
        warnings.simplefilter("ignore")
        from torch.utils.data import DataLoader

        class Rows:
            def __init__(self, name): self.name = name
            def __len__(self): return 8
            def __getitem__(self, index): return mark(self.name)

        options = {"num_workers": 2, "multiprocessing_context": "fork", "batch_size": 2, "collate_fn": list}
        lasting = DataLoader(Rows("persistent"), persistent_workers=True, **options)
        for loader in (DataLoader(Rows("epoch"), **options), lasting, lasting):
            print(*(pid for batch in loader for pid in batch))
    """)
    pids = set(map(int, house.call(*house.launcher(), "--", sys.executable, "app.py").split()))
    assert house.ops() == {"epoch": 8, "persistent": 16}
    assert [problem for problem in house.problems() if "not a Python" not in problem] == []
    assert len(pids) == 4
    statuses = {row["pid"]: row["status"] for row in house.report()["processes"]}
    assert [statuses[pid] for pid in pids].count("signalled") >= 2
