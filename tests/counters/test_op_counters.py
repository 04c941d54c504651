import asyncio
import gc
import os
import resource
import threading
import time

import greenlet
import pytest

import profspec
from profspec.backends.cpu.counter_catalog import CATALOG


def test_fresh_pages_are_counted(counting, touch, totals):
    with counting("minor_faults") as session:
        with profspec.op("touch"):
            touch(5000)
        with profspec.op("idle"):
            pass
    faults = totals(session, "minor_faults")
    assert faults["touch"] == pytest.approx(5000, rel=0.02)
    assert faults["idle"] < 20


@pytest.mark.statistical
def test_sleeps_are_counted(counting, totals):
    with counting("voluntary_switches") as session, profspec.op("sleep"):
        for _ in range(300):
            time.sleep(0.001)
    assert totals(session, "voluntary_switches")["sleep"] == pytest.approx(300, rel=0.02)


def test_switches_lie_between_the_programs_own_readings(counting, totals):
    def switches():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    with counting("voluntary_switches") as session:
        before = switches()
        with profspec.op("sleep"):
            start = switches()
            while (end := switches()) < start + 50:
                time.sleep(0.0005)
        after = switches()
    assert end - start <= totals(session, "voluntary_switches")["sleep"] <= after - before


def test_cpu_time_lies_between_the_programs_own_readings(counting, totals):
    with counting("cpu_time", "user_time", "system_time") as session:
        before = time.thread_time()
        with profspec.op("work"):
            start = time.thread_time()
            while (end := time.thread_time()) < start + 0.03:
                pass
            time.sleep(0.02)
        after = time.thread_time()
    cpu, user, system = (
        totals(session, name)["work"] / 1000 for name in ("cpu_time", "user_time", "system_time")
    )
    assert end - start - 1e-5 <= cpu <= after - before + 1e-5
    assert end - start - 1e-3 <= user + system <= after - before + 1e-3


def test_bytes_are_exact_however_often_counters_are_read(counting, totals, write):
    fd = os.open("/dev/zero", os.O_RDONLY)
    with counting("read_bytes", "write_bytes") as session, profspec.op("outer"):
        for _ in range(50):
            with profspec.op("inner"):
                os.read(fd, 1000)
                write(7)
        session.flush()
    os.close(fd)
    assert totals(session, "read_bytes") == {"outer": 50_000, "inner": 50_000}
    assert totals(session, "write_bytes") == {"outer": 350, "inner": 350}


@pytest.mark.parametrize("family", ["memory_events", "executable_traces"])
def test_what_other_producers_read_is_not_the_ops_reading(counting, totals, family):
    def watched():
        with profspec.op("watched inner"):
            time.sleep(0.01)
            return len(b"x" * 5_000_000)

    selection = {"executable_function_pattern": "*watched*"}
    session = counting("read_bytes", families=["counter_samples", family], capture_filter=selection)
    with session, profspec.op("watched outer"):
        watched()
        watched()
    assert totals(session, "read_bytes") == {"watched outer": 0, "watched inner": 0}


def test_writing_the_bundle_is_not_the_ops_writing(tmp_path, write):
    profile = {
        "data_families": ["counter_samples", "executable_metadata"],
        "counter_sets": [{"name": "io", "counters": ["read_bytes", "write_bytes"]}],
        "output": {"buffer": "64 KiB"},
    }
    with profspec.session(profile, output=tmp_path / "a.pspec") as session, profspec.op("outer"):
        for _ in range(3000):
            with profspec.op("inner"):
                write(1)
        session.flush()
    rows = profspec.open(tmp_path / "a.pspec").report()["counters"]
    assert {row["counter"]: row["value"] for row in rows if row["op"] == "outer"} == {
        "read_bytes": 0,
        "write_bytes": 3000,
    }


def test_collections_are_charged_to_the_thread_that_runs_them(counting, totals):
    def elsewhere():
        with profspec.op("other thread"):
            gc.collect(0)

    with counting("gc_collections", "gc_time") as session, profspec.op("main"):
        for _ in range(3):
            gc.collect(0)
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
    assert totals(session, "gc_collections") == {"main": 3, "other thread": 1}
    walls = {row["name"]: row["total_ms"] for row in session.report()["ops"]}
    assert 0 < totals(session, "gc_time")["main"] <= walls["main"]
    assert sum(row.value for row in session.records("counter_range") if row.counter == "gc_collections") == 4


def test_clearing_the_gc_callbacks_fails_the_session(counting):
    usual = list(gc.callbacks)
    with pytest.raises(profspec.SessionFailedError, match=r"gc\.callbacks"), counting("gc_time"):
        gc.callbacks[:] = usual


def test_an_op_that_awaits_is_not_charged_for_other_tasks(counting, totals, write):
    async def worker(name, count):
        with profspec.op(name):
            for _ in range(5):
                write(count)
                await asyncio.sleep(0)

    async def unmarked():
        for _ in range(5):
            write(10_000)
            await asyncio.sleep(0)

    async def main():
        with profspec.op("gathering"):
            await asyncio.gather(worker("a", 1), worker("b", 100), unmarked())

    with counting("write_bytes") as session, profspec.op("around the loop"):
        asyncio.run(main())
    assert totals(session, "write_bytes") == {"a": 5, "b": 500, "gathering": 0, "around the loop": 50_505}


def test_traced_calls_have_counters_and_only_in_sessions_that_trace(counting, totals, write):
    def traced_descend(depth):
        write(10)
        return depth and traced_descend(depth - 1)

    def traced_steps():
        for _ in range(3):
            yield write(1)

    tracing = {
        "tracing": {"python_calls": True},
        "capture_filter": {"executable_function_pattern": "*.traced_*"},
    }
    with counting("write_bytes") as plain, counting("write_bytes", **tracing) as session:
        traced_descend(3)
        for _ in traced_steps():
            write(1000)
    rows = {
        row["op"].rpartition(".")[2]: (row["value"], row["count"]) for row in session.report()["counters"]
    }
    assert rows == {"traced_descend": (40, 4), "traced_steps": (3, 1)}
    assert totals(plain, "write_bytes") == {}


def test_recursion_is_counted_once(counting, totals, write):
    def descend(depth):
        with profspec.op("descend"):
            write(10)
            if depth:
                descend(depth - 1)

    with counting("write_bytes") as session:
        descend(3)
    assert totals(session, "write_bytes") == {"descend": 40}


def test_a_greenlet_switch_makes_a_value_absent_and_says_so(counting, totals, write):
    other = greenlet.greenlet(lambda: write(1000))
    with counting("write_bytes") as session:
        with profspec.run("mixed"), profspec.op("mixed"):
            other.switch()
        with profspec.run("clean"), profspec.op("clean"):
            write(5)
    assert totals(session, "write_bytes") == totals(session, "write_bytes", "run") == {"clean": 5}
    dropped = session.report()["health"]["dropped"]
    assert {(row["family"], row["count"]) for row in dropped} == {
        ("counter_samples", 1),
        ("counter_ranges", 1),
    }
    assert all("greenlet" in row["cause"] for row in dropped)


def test_an_op_that_ends_on_another_thread_has_no_value(counting, totals):
    def steps():
        with profspec.op("wandering"):
            yield

    with counting("cpu_time") as session:
        generator = steps()
        next(generator)
        thread = threading.Thread(target=generator.close)
        thread.start()
        thread.join()
    assert totals(session, "cpu_time") == {}
    assert "another thread" in session.report()["health"]["dropped"][0]["cause"]


def test_sets_are_described_and_samples_carry_their_ids(capture):
    sets = [
        {"name": "one", "counters": ["cpu_time", "read_bytes"]},
        {"name": "two", "counters": ["cpu_time"]},
    ]
    with capture("counter_samples", counter_sets=sets) as session, profspec.op("work"):
        pass
    assert [(row.id, row.name) for row in session.records("counter_set")] == [(1, "one"), (2, "two")]
    assert [(row.set, row.name, row.unit, row.source) for row in session.records("counter")] == [
        (1, "cpu_time", "ns", "clock_gettime"),
        (1, "read_bytes", "bytes", "/proc/self/io"),
        (2, "cpu_time", "ns", "clock_gettime"),
    ]
    (op,) = session.records("op")
    assert [(row.set, row.counter, row.op) for row in session.records("counter_sample")] == [
        (1, "cpu_time", op.id),
        (1, "read_bytes", op.id),
        (2, "cpu_time", op.id),
    ]


def test_sessions_that_overlap_each_get_their_own_counters_and_filter(counting, totals, write):
    with counting("write_bytes") as first, profspec.op("long"):
        write(1)
        with counting(
            "cpu_time", "write_bytes", capture_filter={"executable_function_pattern": "b"}
        ) as second:
            for name in "ab":
                with profspec.op(name):
                    write(10)
        write(100)
    assert totals(first, "write_bytes") == {"long": 121, "a": 10, "b": 10}
    assert totals(first, "cpu_time") == {}
    assert totals(second, "write_bytes") == {"b": 10}


def test_ranges_do_not_hide_that_the_filter_matched_nothing(counting):
    with (
        counting("cpu_time", capture_filter={"executable_function_pattern": "rnak"}) as session,
        profspec.op("rank"),
    ):
        pass
    assert [row.name for row in session.records("unmatched")] == ["rank"]


def test_the_catalog_names_the_native_counters():
    from profspec.native import _native

    assert all(isinstance(_native.probe_events([name], False), int) for name in CATALOG)
    with pytest.raises(ValueError, match="no counter is named"):
        _native.probe_events(["apples"], False)
