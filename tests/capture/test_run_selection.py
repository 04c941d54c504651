"""`runs.skip_first`, `one_in` and `slower_than` choose which runs keep their detail. The rest are counted."""

import collections
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import profspec

OPS = "host_execution_events"
NEVER = {"flush_interval": "1 h"}


def serve(name, index, seconds=0):
    with profspec.run(name, attributes={"index": index}), profspec.op(f"{name} {index}"):
        time.sleep(seconds)


def op_names(session):
    return sorted(op.name for op in session.records("op"))


def final_runs(session):
    return list({run.id: run for run in session.records("run")}.values())


def left_out(session):
    return sum(loss.count for loss in session.records("loss") if loss.chosen)


def test_skip_first_and_one_in_count_each_name_apart(capture):
    with capture(OPS, runs={"skip_first": 2, "one_in": 3}) as session:
        for index in range(9):
            serve("a", index)
            serve("b", index)
    assert op_names(session) == ["a 2", "a 5", "a 8", "b 2", "b 5", "b 8"]
    assert left_out(session) == 12
    assert sum(run.detailed for run in final_runs(session)) == 6
    report = session.report()
    assert {run["name"]: run["count"] for run in report["runs"]} == {"a": 9, "b": 9}
    assert report["health"]["complete"]


def test_each_session_chooses_for_itself(capture):
    with capture(OPS, runs={"one_in": 2}) as some, capture(OPS) as every:
        for index in range(4):
            serve("a", index)
    assert op_names(some) == ["a 0", "a 2"]
    assert op_names(every) == ["a 0", "a 1", "a 2", "a 3"]


def test_a_nested_run_shares_the_choice_of_the_outer_one(capture):
    with capture(OPS, runs={"one_in": 2}) as session:
        for index in range(4):
            with profspec.run("outer"):
                serve("inner", index)
                serve("inner", index + 10)
    assert op_names(session) == ["inner 0", "inner 10", "inner 12", "inner 2"]


def test_slower_than_keeps_the_slow_runs_and_one_typical_run_of_each_name(capture):
    with capture(OPS, runs={"slower_than": "100 ms"}, output={"flush_interval": "5 ms"}) as session:
        for index in range(40):
            serve("a", index, 0.12 if index in (3, 30) else 0.001)
            serve("b", index)
    runs = final_runs(session)
    slow = [run for run in runs if run.wall_ns >= 100e6]
    typical = [run for run in runs if run.detailed and run not in slow]
    assert len(runs) == 80
    assert {3, 30} <= {run.attributes["index"] for run in slow}
    assert sorted(run.name for run in typical) == ["a", "b"]
    assert op_names(session) == sorted(f"{run.name} {run.attributes['index']}" for run in slow + typical)
    assert left_out(session) == 80 - len(slow + typical)
    assert session.report()["health"]["complete"]


def test_the_typical_run_is_the_median(capture):
    with capture(OPS, runs={"slower_than": "1 h"}, output=NEVER) as session:
        for index, seconds in enumerate((0.03, 0, 0.01, 0, 0.02)):
            serve("a", index, seconds)
    runs = sorted(final_runs(session), key=lambda run: run.wall_ns)
    assert [run.detailed for run in runs] == [False, False, True, False, False]


def test_a_run_that_is_open_at_the_end_is_kept_with_those_inside_it(capture):
    session = capture(OPS, runs={"slower_than": "1 h"}).begin()
    with profspec.run("open"):
        serve("nested", 0)
        session.flush()
        serve("nested", 1)
        session.end()
    assert op_names(session) == ["nested 0", "nested 1"]
    assert [run.finished for run in final_runs(session) if run.name == "open"] == [False]


def test_a_run_that_outgrows_the_buffer_is_kept(capture):
    with capture(OPS, runs={"slower_than": "1 h"}, output={"buffer": "16 KiB"}) as session:
        serve("a", 0)
        session.flush()
        serve("a", 1)
        with profspec.run("a"):
            for _ in range(5000):
                with profspec.op("step"):
                    pass
    assert collections.Counter(op_names(session)) == {"a 0": 1, "step": 5000}


def test_what_overlaps_a_slow_run_is_kept_and_the_rest_is_not(capture):
    def before():
        time.sleep(0.05)

    def holder():
        started.set()
        release.wait()

    started, release = threading.Event(), threading.Event()
    session = capture("stack_samples", "queue_events", runs={"slower_than": "100 ms"})
    with session, ThreadPoolExecutor(1) as pool:
        pool.submit(before).result()
        held = pool.submit(holder)
        started.wait()
        time.sleep(0.05)
        session.flush()
        with profspec.run("slow"):
            time.sleep(0.3)
        session.flush()
        release.set()
        held.result()
        pool.submit(before).result()
    events = [(event.function.rsplit(".")[-1], event.event) for event in session.records("queue_event")]
    assert events == [("holder", "enqueue"), ("holder", "start"), ("holder", "stop")]
    (run,) = final_runs(session)
    samples = session.records("sample")
    assert any(not sample.run for sample in samples)
    for sample in samples:
        assert sample.run or (
            sample.time >= run.start and sample.time - sample.wall_ns <= run.start + run.wall_ns
        )
