import json
import re

import pytest
from planted import Planted

from profiling_spec import records as r
from profspec.cli import main

MS = 1_000_000
MIB = 1 << 20


class Drawn(Planted):
    def sample(self, *what, thread=1, **fields):
        return super().sample(*what, thread=thread, **fields)

    def item(self, item, function, run, enqueued_ms, start_ms, stop_ms):
        events = (("enqueue", enqueued_ms, 1), ("start", start_ms, 2), ("stop", stop_ms, 2))
        for event, ms, thread in events:
            self.put(r.QueueEvent(ms * MS, item, event, "images", function=function, thread=thread, run=run))
        return self

    def save(self, path):
        path.write_bytes(self.finish(time=2000 * MS))
        return str(path)


@pytest.fixture
def planted():
    return Drawn


@pytest.fixture
def shop(tmp_path):
    """Ten runs of `view`, of which the last queues for 400 ms behind `export`, and a little of everything else."""
    bundle = Drawn().put(r.Thread(1, "main"), r.Thread(2, "worker"), r.Thread(3, "batch"))
    for id in range(1, 10):
        bundle.put(r.Run(id, "view", id * 10 * MS, 10 * MS, thread=1, cpu_ns=10 * MS))
        bundle.sample(["app.main", "app.view"], id * 10, id * 10 + 10, run=id)
    bundle.put(
        r.Run(10, "view", 200 * MS, 500 * MS, thread=1), r.Run(11, "export", 100 * MS, 500 * MS, thread=3)
    )
    bundle.put(r.Run(12, "part", 650 * MS, 50 * MS, parent=10, thread=1))
    bundle.item(1, "app.archive", 11, 100, 100, 600).item(2, "app.shrink", 10, 200, 600, 650)
    bundle.sample(["app.main", "app.view", "lib.wait"], 200, 650, "blocked", run=10)
    bundle.sample(["lib.work", "app.archive", "lib.pack"], 100, 600, thread=2, run=11)
    bundle.sample(["lib.work", "app.shrink", "lib.pack"], 600, 650, thread=2, run=10)
    bundle.sample(["app.main", "app.view"], 650, 700, run=12)
    bundle.put(r.Op("render", 660 * MS, 2 * MS, id=1, thread=1, run=12))
    bundle.put(r.Dispatch("blur", 610 * MS, 30 * MS, api="opencl", device_ordinal=0, queue_ordinal=0, run=10))
    big, small = bundle.frames("app.main", "app.load"), bundle.frames("app.main", "app.view")
    bundle.put(r.MemorySite(big, 6 * MIB, 6 * MIB, 1, 1), r.MemorySite(small, 2 * MIB, 0, 1))
    bundle.put(r.RunMemorySite(small, MIB, run=10))
    bundle.put(
        *(r.MemoryLevel(ms * MS, mib * MIB, mib * MIB, mib * MIB) for ms, mib in ((0, 1), (300, 8), (700, 2)))
    )
    bundle.put(
        r.Metric("threads", "count", ""),
        r.MetricSample(MS, "threads", 2),
        r.MetricSample(9 * MS, "threads", 3),
    )
    view = bundle.function("app.view", "/app/app.py", 1)
    bundle.put(r.Source(view, 1, "def view():\n    wait()\n    draw()\n"))
    bundle.put(r.Line(view, 2, 650 * MS, 450 * MS), r.Line(view, 3, 700 * MS, 50 * MS))
    bundle.put(r.Loss("device_metrics", "buffer_full", 3))
    return bundle.save(tmp_path / "shop.pspec")


@pytest.fixture
def write_page(tmp_path):
    def write(*arguments, status=0):
        path = tmp_path / "page.html"
        assert main([*arguments, "--html", str(path), "-f"]) == status
        return path

    return write


@pytest.fixture
def page_data(write_page):
    """What the page of a report holds, read without a browser."""

    def read(*arguments):
        text = write_page("report", *arguments).read_text("utf-8")
        return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])

    return read
