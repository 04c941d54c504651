import itertools
import json

import jsonschema
import pytest

from profiling_spec import records as r
from profiling_spec.resources import schemas_dir
from profspec.analysis.explain import explain
from profspec.bundle.reader import BundleReader
from profspec.bundle.writer import BundleWriter

_SCHEMA = jsonschema.Draft202012Validator(json.loads((schemas_dir() / "explain.schema.json").read_text()))


def _ns(ms):
    return round((100_000 + ms) * 1_000_000)


class Story(BundleWriter):
    """A bundle whose truth the test tells, in milliseconds. It is sampled every millisecond."""

    def __init__(self, families=("stack_samples", "queue_events", "host_execution_events"), rate_hz=1000):
        self._pieces, self._items = [], itertools.count(1000)
        super().__init__(self._pieces.append)
        begin = {"pid": 41, "began": _ns(0), "library_paths": ["/lib"], "plan": {"families": list(families)}}
        self.begin(begin | {"profile": {"sampling": {"rate_hz": rate_hz}}})

    def run(self, id, name, start, end, cpu=0, queue_wait=0, thread=1, **fields):
        cpu_ns = None if cpu is None else round(cpu * 1e6)
        fields |= {"thread": thread, "cpu_ns": cpu_ns, "queue_wait_ns": round(queue_wait * 1e6)}
        self.add(r.Run(id, name, _ns(start), _ns(end) - _ns(start), **fields))

    def sample(self, stack, start, end, state="running", thread=1, **fields):
        """`stack` is names, outermost first. Those of `app.` are the program's own."""
        files = {name: "/lib/lib.py" if "app." not in name else "/app/app.py" for name in stack.split()}
        id = self.stack([(self.function(name, files[name], 1), 5) for name in stack.split()])
        self.add(r.Sample(_ns(end), _ns(end) - _ns(start), 0, id, state, thread, **fields))

    def item(
        self, function, enqueue, start, stop, thread, run=0, queue="pool", kind="pool", id=0, abandon=None
    ):
        """An event whose time is None is not in the bundle. Thread 1 is the submitter."""
        id = id or next(self._items)
        for event, time in {"enqueue": enqueue, "start": start, "stop": stop, "abandon": abandon}.items():
            if time is not None:
                on = thread if event in ("start", "stop") else 1
                self.add(r.QueueEvent(_ns(time), id, event, queue, kind, None, function, on, run))

    def span(self, record, name, start, end, **fields):
        self.add(record(name=name, start=_ns(start), wall_ns=_ns(end) - _ns(start), **fields))

    def data(self):
        if not self._pieces[-1].endswith(b'"ok"}'):
            self.end({"time": _ns(100_000), "status": "ok"})
        return b"".join(self._pieces)

    def explain(self, name=None):
        explanation = explain([BundleReader(self.data())], name)
        _SCHEMA.validate(explanation)
        assert sum(explanation["breakdown"].values()) == pytest.approx(explanation["wall_ms"], abs=1e-5)
        return explanation


@pytest.fixture(scope="session")
def new_story():
    return Story


@pytest.fixture
def story():
    return Story()
