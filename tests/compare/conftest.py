import itertools
import json
import math
import random

import jsonschema
import pytest
from planted import Planted

from profiling_spec import records as r
from profiling_spec.loading import load
from profiling_spec.resources import schemas_dir
from profspec.bundle.reader import BundleReader

MS = 1_000_000
_pids = itertools.count(100)


class Process(Planted):
    def __init__(self, profile=None, **begin):
        self.ids = itertools.count(1)
        profile = {"data_families": ["stack_samples", "host_execution_events"]} | (profile or {})
        usual = {"pid": next(_pids), "profile": profile, "plan": {"families": profile["data_families"]}}
        super().__init__(**usual | begin)

    def run(self, name, ms, **fields):
        id = next(self.ids)
        self.add(r.Run(id, name, 0, round(ms * MS), **fields))
        return id

    def op(self, name, ms, **fields):
        return self.put(r.Op(name, 0, round(ms * MS), **{"id": next(self.ids)} | fields))

    def sample(self, path, ms, state="running", run=0, line=1):
        """`path` is as in `main;parse`. A name that starts with `lib.` is library code."""
        names = path.split(";") if isinstance(path, str) else path
        frames = [
            (self.function(n, "/lib/l.py" if n.startswith("lib.") else "/app.py", line), line) for n in names
        ]
        wall = round(ms * MS)
        return self.put(r.Sample(wall, wall, wall * (state == "running"), self.stack(frames), state, run=run))

    def data(self, ms=1000, status="ok"):
        if status:
            self.end({"time": round(ms * MS), "status": status})
        else:
            self.flush()
        return b"".join(self.pieces)

    def read(self, **end):
        return BundleReader(self.data(**end))


@pytest.fixture
def process():
    return Process


@pytest.fixture
def side():
    """`side({path: ms})` gives processes whose pace varies by `noise`, and each function's share by `jitter`."""
    source = random.Random(8)

    def make(times, count=5, noise=0.1, jitter=0.03, waits=(), line=1, profile=None):
        readers = []
        for _ in range(count):
            pace, bundle = math.exp(source.gauss(0, noise)), Process(profile)
            spent = {
                path: ms if path in waits else ms * pace * math.exp(source.gauss(0, jitter))
                for path, ms in times.items()
            }
            run = bundle.run("request", sum(spent.values()))
            for path, ms in spent.items():
                bundle.sample(path, ms, "blocked" if path in waits else "running", run, line)
            readers.append(bundle.read())
        return readers

    return make


@pytest.fixture
def gate():
    from profspec.analysis.budgets import check_budgets

    def check(readers, **budget):
        readers = readers if isinstance(readers, list) else [readers]
        return check_budgets(readers, load({"budgets": [budget]}, env=False))["budgets"][0]

    return check


@pytest.fixture
def validate():
    return lambda name, value: jsonschema.validate(
        value, json.loads((schemas_dir() / f"{name}.schema.json").read_text())
    )
