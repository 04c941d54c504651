import gc
import mmap
import os
import subprocess
import sys
import textwrap

import pytest

import profspec
from profspec.capture.plan import make_plan


@pytest.fixture(autouse=True)
def no_stray_work(monkeypatch):
    """A finaliser of another test's garbage, or a new .pyc file, would be counted too, and rightly."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def touch():
    """Causes one minor fault for each page."""

    def touch(pages):
        with mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
            if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
                memory.madvise(mmap.MADV_NOHUGEPAGE)
            for page in range(pages):
                memory[page * mmap.PAGESIZE] = 1

    return touch


@pytest.fixture
def write():
    """Adds exactly so many bytes to this thread's write_bytes, which no scheduler can disturb."""
    fd = os.open(os.devnull, os.O_WRONLY)
    yield lambda count: os.write(fd, bytes(count))
    os.close(fd)


@pytest.fixture
def counting(capture):
    def counting(*counters, families=("counter_samples", "counter_ranges"), **profile):
        return capture(*families, counter_sets=[{"name": "set", "counters": list(counters)}], **profile)

    return counting


@pytest.fixture
def totals():
    """A counter's totals in a report, by op or by run."""

    def totals(session, counter, owner="op"):
        rows = session.report()["counters" if owner == "op" else "run_counters"]
        return {row[owner]: row["value"] for row in rows if row["counter"] == counter}

    return totals


@pytest.fixture
def perf_events():
    sets = [{"name": "probe", "counters": ["page_faults"]}]
    try:
        make_plan(profspec.load({"data_families": ["counter_ranges"], "counter_sets": sets}, env=False))
    except profspec.UnsupportedSelectionError as error:
        pytest.skip(f"needs the privilege to use perf_event_open: {error.problems[0].reason}")


@pytest.fixture
def fresh_python(tmp_path):
    """Runs a program that has `session(families, counters)` and `write(count)`, and returns what it prints."""
    preamble = """
        import os, profspec
        def session(families, counters, **profile):
            sets = [{"name": "set", "counters": counters}] if counters else []
            made = profspec.Session(
                {"data_families": families, "counter_sets": sets, **profile}, sink=(sink := profspec.MemorySink())
            )
            made.records = lambda kind: list(profspec.Bundle(sink.data).records(kind))
            return made
        def write(count):
            with open(os.devnull, "wb", buffering=0) as null:
                null.write(bytes(count))
    """

    def run(program):
        source = textwrap.dedent(preamble) + textwrap.dedent(program)
        done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run
