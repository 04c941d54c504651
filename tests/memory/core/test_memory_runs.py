"""What belongs to a run or an op, and what grows from run to run."""

import asyncio
import collections
import contextvars
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import profspec

MB = 1_000_000


def by_name(rows):
    return {row["name"]: row for row in rows}


def hold_together(**run_options):
    """Two runs on two threads, which hold 50 MB and 200 MB at the same moment."""
    together, runs = threading.Barrier(2), {}

    def request(name, size):
        with profspec.run(name, **run_options) as runs[name]:
            together.wait()
            block = bytes(size)
            together.wait()
            del block

    threads = [
        threading.Thread(target=request, args=args) for args in (("small", 50 * MB), ("large", 200 * MB))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return runs


@pytest.mark.parametrize("sample_bytes", [0, "64 KiB"])
def test_concurrent_runs_report_their_own(capture, site, sample_bytes):
    with capture("memory_events", memory={"sample_bytes": sample_bytes}) as session:
        hold_together()
    memory = session.report()["memory"]
    assert memory["peak_requested_bytes"] == pytest.approx(250 * MB, abs=2 * MB)
    for name, size in (("small", 50 * MB), ("large", 200 * MB)):
        alone = session.report(name)
        assert by_name(memory["runs"])[name]["peak_requested_bytes"] == pytest.approx(size, abs=MB)
        assert alone["memory"]["peak_requested_bytes"] == pytest.approx(size, abs=MB)
        assert site(alone, "request")["peak_bytes"] == pytest.approx(size, abs=MB)
        assert not {"peak_held_bytes", "peak_resident_bytes"} & alone["memory"].keys()


def test_concurrent_runs_with_their_own_sessions_report_their_own():
    runs = hold_together(profile="memory")
    for name, size in (("small", 50 * MB), ("large", 200 * MB)):
        memory = runs[name].bundle.report()["memory"]
        assert memory["peak_requested_bytes"] == pytest.approx(size, abs=MB)
        assert memory["peak_held_bytes"] > 250 * MB
        assert "requested_delta_bytes" not in memory["runs"][0]["process"]


def test_a_block_freed_by_another_run_returns_to_its_own(exact):
    with exact() as session, profspec.run("maker", profile="memory_exact") as maker:
        blocks = [bytes(10 * MB), bytes(3 * MB)]

        def take():
            with profspec.run("taker"):
                del blocks[0]

        thread = threading.Thread(target=contextvars.Context().run, args=[take])
        thread.start()
        thread.join()
    blocks.clear()
    assert maker.bundle.report()["memory"]["leaked_bytes"] // MB == 3
    runs = by_name(session.report()["memory"]["runs"])
    assert (runs["maker"]["kept_bytes"] // MB, runs["maker"]["peak_requested_bytes"] // MB) == (3, 13)
    assert 0 <= runs["taker"]["kept_bytes"] < MB
    assert round(runs["taker"]["process"]["requested_delta_bytes"] / MB) == -10


def test_a_run_s_memory_follows_it_through_tasks_pools_callbacks_and_nested_runs(exact):
    async def request(name, size, pool):
        async def in_task():
            return bytes(size)

        with profspec.run(name):
            loop, kept = asyncio.get_running_loop(), []
            loop.call_soon(lambda: kept.append(bytes(size)))
            kept += [await asyncio.create_task(in_task()), await loop.run_in_executor(pool, bytes, size)]
            with profspec.run("inner"):
                kept.append(bytes(size))

    async def main():
        with ThreadPoolExecutor(1) as pool:
            await asyncio.gather(request("a", 2 * MB, pool), request("b", 5 * MB, pool))

    with exact() as session:
        asyncio.run(main())
    runs = by_name(session.report()["memory"]["runs"])
    assert {name: row["peak_requested_bytes"] // MB for name, row in runs.items()} == {
        "a": 8,
        "b": 20,
        "inner": 5,
    }
    assert session.report("a")["memory"]["allocated_bytes"] // MB == 8
    assert session.report("inner")["memory"]["allocated_bytes"] // MB == 7


def test_ops_have_true_peaks_and_figures_before_and_after(exact):
    def filled(size):
        """Unlike malloc, mmap has no reserve that earlier tests may have left."""
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        memory[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))
        return memory

    with exact() as session, profspec.op("outer"):
        with profspec.op("spike"):
            filled(40 * MB).close()
        with profspec.op("keep"), profspec.op("keep"):
            kept = filled(50 * MB)
    ops = by_name(session.report()["memory"]["ops"])
    figures = {
        name: (row["peak_requested_bytes"] // MB, row["kept_bytes"] // MB) for name, row in ops.items()
    }
    assert figures == {"spike": (40, 0), "keep": (50, 50), "outer": (50, 50)}
    assert (ops["outer"]["allocated_bytes"] // MB, ops["keep"]["count"]) == (90, 2)
    for key in ("requested", "in_use", "held", "resident"):
        assert ops["keep"]["process"][f"{key}_delta_bytes"] == pytest.approx(len(kept), rel=0.2)
        assert ops["spike"]["process"][f"{key}_delta_bytes"] == pytest.approx(0, abs=10 * MB)
    assert {row.op_name for row in session.records("memory_site") if row.allocated_bytes > MB} == {
        "spike",
        "keep",
    }


@pytest.mark.parametrize("sample_bytes", [0, "512 KiB"])
def test_a_leak_is_named_by_its_line_and_caches_are_not(capture, sample_bytes):
    leaked, recent, warm = [], collections.deque(maxlen=20), []

    def request():
        leaked.append(bytes(100_000))
        recent.append(bytes(200_000))
        if len(warm) < 20:
            warm.append(bytes(300_000))
        return bytes(400_000)

    with capture("memory_events", memory={"sample_bytes": sample_bytes}) as session:
        for index in range(200):
            with profspec.run("GET /"):
                request()
            if index % 70 == 0:
                session.flush()
    (leak,) = session.report()["memory"]["leaks"]
    assert (leak["run"], leak["line"], leak["runs"]) == ("GET /", request.__code__.co_firstlineno + 1, 200)
    assert leak["bytes_per_run"] == pytest.approx(100_000, rel=0.1)


def test_runs_that_the_profile_leaves_out_keep_their_totals(exact):
    leaked = []
    with exact(runs={"one_in": 4}) as session:
        for _ in range(40):
            with profspec.run("request"), profspec.op("step"):
                leaked.append(bytes(100_000))
    report = session.report()
    memory = report["memory"]
    assert report["health"]["complete"]
    assert (memory["runs"][0]["count"], memory["ops"][0]["count"]) == (40, 10)
    assert memory["leaked_bytes"] // 100_000 == memory["runs"][0]["kept_bytes"] // 100_000 == 40
    assert memory["leaks"][0]["bytes_per_run"] == pytest.approx(100_000, rel=0.01)
    assert "left out" in memory["uncertain"][0]


def test_a_full_buffer_drops_and_counts_and_spares_the_peaks(planter, native_rows):
    class Stalled(profspec.MemorySink):
        flowing, stalling = threading.Event(), False

        def write(self, chunk):
            if self.stalling:
                self.flowing.wait()
            super().write(chunk)

    sink = Stalled()
    profile = {
        "data_families": ["memory_events"],
        "memory": {"sample_bytes": 0},
        "output": {"buffer": "64 KiB"},
    }
    with profspec.session(profile, sink=sink):
        sink.stalling = True
        try:
            for _ in range(5000):
                with profspec.run("request"), profspec.op("step"):
                    planter.churn(1, 1000)
        finally:
            sink.flowing.set()
    bundle = profspec.Bundle(sink.data)
    report = bundle.report()
    (dropped,) = report["health"]["dropped"]
    missing_ops = 5000 - report["memory"]["ops"][0]["count"]
    missing_sites = sum(not row.has_sites for row in bundle.records("run_memory"))
    assert (dropped["family"], dropped["cause"]) == ("memory_events", "buffer full")
    assert missing_ops and missing_sites
    assert (
        0 <= dropped["count"] - missing_ops - missing_sites < 100
    )  # The rest are points of memory over time.
    assert "dropped" in report["memory"]["uncertain"][0]
    assert report["memory"]["runs"][0]["count"] == 5000
    assert sum(row.allocated_bytes for row in native_rows(bundle)) == 5000 * 1000
