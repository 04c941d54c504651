import asyncio
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

from profspec.bundle.reader import BundleReader


@pytest.fixture(params=["asyncio", "uvloop"])
def run_loop(request):
    return {"asyncio": asyncio.run, "uvloop": uvloop.run}[request.param]


@pytest.fixture
def pool():
    """One worker, made before any session."""
    with ThreadPoolExecutor(1, thread_name_prefix="pool") as made:
        made.submit(int).result()
        yield made


@pytest.fixture
def gate():
    """A work item that holds its worker until it is opened."""

    class Gate:
        def __init__(self):
            self._entered, self._open = threading.Event(), threading.Event()

        def hold(self):
            self._entered.set()
            assert self._open.wait(60)

        def wait_until_held(self):
            assert self._entered.wait(60)

        def open(self):
            self._open.set()

    made = Gate()
    yield made
    made.open()


@pytest.fixture
def burn():
    def burn(milliseconds):
        """Use this much of the thread's CPU time, and return the nanoseconds that it really took."""
        start = time.thread_time_ns()
        while time.thread_time_ns() - start < milliseconds * 1e6:
            sum(range(200))
        return time.thread_time_ns() - start

    return burn


@pytest.fixture
def items():
    def items(session, kind="pool"):
        """For each work item, in order of enqueue, its events by name."""
        found = defaultdict(dict)
        for event in session.records("queue_event"):
            if event.queue_kind == kind:
                assert event.event not in found[event.item]
                found[event.item][event.event] = event
        return [found[item] for item in sorted(found)]

    return items


@pytest.fixture
def runs():
    return lambda session: {run.name: run for run in session.records("run")}


@pytest.fixture
def samples():
    def samples(session):
        """Each sample, with the bare names of the functions on its stack."""
        for batch in BundleReader(session.sink.data).batches("sample"):
            for sample in batch.records():
                stack = batch.stream.stack(sample.stack)
                yield sample, {function.name.rpartition(".")[2] for function, _ in stack}

    return samples
