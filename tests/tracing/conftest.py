import collections
import importlib.util
import itertools
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

_serial = itertools.count()


def _load(name, path):
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def program(tmp_path):
    """Make a module named `shop` from source, in a file of its own."""

    def make(source):
        path = tmp_path / f"shop{next(_serial)}.py"
        path.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).lstrip().encode())
        return _load("shop", path)

    return make


@pytest.fixture(params=["richards", "raytrace"])
def workload(request):
    """One of pyperformance's programs, as a module named `shop`, and a call that runs it briefly."""
    folder = Path(importlib.util.find_spec("pyperformance").origin).parent / "data-files" / "benchmarks"
    module = _load("shop", folder / f"bm_{request.param}" / "run_benchmark.py")

    def richards():
        module.taskWorkArea.taskList = None  # Else each run also walks the tasks of those before it.
        module.Richards().run(1)

    return module, richards if request.param == "richards" else lambda: module.bench_raytrace(1, 10, 10, None)


@pytest.fixture
def trace(capture):
    """A session that traces calls, or lines, and can count them by qualname."""

    class Trace(capture):
        def __init__(self, pattern=None, *, lines=False, families=(), capture_filter=(), **profile):
            selection = dict(capture_filter, **({"executable_function_pattern": pattern} if pattern else {}))
            families = ("executable_traces", *families) if lines else families
            super().__init__(
                *families, tracing={"python_calls": not lines}, capture_filter=selection, **profile
            )

        def ops(self, run=None):
            rows = self.report(run)["ops"]
            return {row["name"][5:]: row for row in rows if row["name"].startswith("shop.")}

        def counts(self, run=None):
            return {name: row["count"] for name, row in self.ops(run).items()}

        def calls(self):
            names = {function.id: function.name for function in self.records("function")}
            found = collections.defaultdict(list)
            for call in self.records("call"):
                found[names[call.function].removeprefix("shop.")].append(call)
            return found

        def lines(self, name, run=None):
            (function,) = (
                each for each in self.report(run)["traced_lines"] if each["name"] == f"shop.{name}"
            )
            return {line["line"]: line for line in function["lines"]}

        def hits(self, name, run=None):
            return {number: line["hits"] for number, line in self.lines(name, run).items() if line["hits"]}

    return Trace


@pytest.fixture(params=[None, "shop.*"], ids=["everything", "by-pattern"])
def pattern(request):
    """From 3.12 the two are served by different hooks."""
    return request.param


@pytest.fixture
def python(tmp_path):
    """Run a script in an interpreter of its own, with `CALLS` and `LINES` as profiles for its functions."""

    def run(source, status=0):
        head = """
            import profspec
            CALLS = {"tracing": {"python_calls": True}}
            NARROW = {"capture_filter": {"executable_function_pattern": "__main__.*"}}
            LINES = {"data_families": ["executable_traces"], **NARROW}
        """
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(head) + textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout

    return run
