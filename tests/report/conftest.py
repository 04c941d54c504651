import pytest
from planted import Planted

from profiling_spec import records as r
from profspec.analysis.report import build_report
from profspec.bundle.reader import BundleReader

MS = 1_000_000


class Synthetic(Planted):
    def report(self, run=None, **end):
        return build_report([BundleReader(self.finish(**end))], run)


@pytest.fixture
def synthetic():
    return Synthetic


@pytest.fixture
def everything(tmp_path):
    """Writes a bundle that has every section, with one name used for everything."""

    def write(name="work"):
        bundle = Synthetic(
            command=["app.py", name], host=name, python="3.11", plan={"families": ["stack_samples"]}
        )
        function = bundle.function(name, name, 1)
        bundle.sample(["app.main", "lib.call", name], 0, 400, run=1)
        bundle.sample(["app.main", "lib.wait"], 400, 900, "blocked").sample(["lib.idle"], 0, 900, "blocked")
        bundle.put(
            r.Progress(900 * MS, 500 * MS, 5 * MS, 900, 2, 1),
            r.Loss("queue_events", name, 3),
            r.Loss("stack_samples", name, 3, chosen=True),
            r.HealthProblem(name),
            r.Thread(1, name),
            r.Run(1, name, 0, 400 * MS, cpu_ns=300 * MS, queue_wait_ns=MS, attributes={name: name}),
            r.Run(2, name, 0, 100 * MS, cpu_ns=MS, parallel_wait_ns=MS),
            r.Run(3, name, 0, 100 * MS, finished=False),
            r.Op(name, 0, 7 * MS, id=1, run=1, attributes={"k": name}),
            r.Call(function, 9 * MS, 2 * MS, run=1),
            r.Call(function, 19 * MS, 2 * MS, resumed=True),
            *(
                r.QueueEvent(n * MS, 1, event, name, run=1)
                for n, event in enumerate(["enqueue", "start", "stop"])
            ),
            r.Region(
                name, 0, 9 * MS, items=2, finished_items=2, work_ns=8 * MS, longest_ns=6 * MS, wait_ns=MS
            ),
            r.CounterSetRecord(1, name),
            r.Counter(1, name, "bytes", "test"),
            r.CounterSample(1, name, 4096, name, 0),
            r.CounterRange(1, name, 4096, 0, MS),
            r.CounterRange(1, name, 4096, 0, MS, run=1),
            r.Metric(name, name, name),
            r.Metric("read", "bytes", "", cumulative=True),
            *(
                r.MetricSample(MS, name, 2.5),
                r.MetricSample(MS, name, float("nan")),
                r.MetricSample(MS, "read", 1),
            ),
            r.Source(function, 1, f"def f():\n    {name}\n"),
            r.Line(function, 2, 5 * MS, 3 * MS),
        )
        path = tmp_path / "everything.pspec"
        path.write_bytes(bundle.finish())
        return path

    return write
