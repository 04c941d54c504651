import asyncio
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import profspec

OPS = "host_execution_events"
ONLY_OPS = {"data_families": [OPS]}


def burn(seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        pass


def in_threads(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


def test_concurrent_runs_each_report_their_own_wall_and_cpu_time(capture):
    def measured(name, work):
        outer, outer_cpu = time.monotonic_ns(), time.thread_time_ns()
        with profspec.run(name):
            inner, inner_cpu = time.monotonic_ns(), time.thread_time_ns()
            work(0.1)
            inner, inner_cpu = time.monotonic_ns() - inner, time.thread_time_ns() - inner_cpu
        return name, (inner, time.monotonic_ns() - outer, inner_cpu, time.thread_time_ns() - outer_cpu)

    with capture(OPS) as session:
        own = dict(in_threads(lambda: measured("sleep", time.sleep), lambda: measured("burn", burn)))
    runs = [run for run in session.records("run") if run.finished]
    assert len(runs) == 2
    for run in runs:
        inner, outer, inner_cpu, outer_cpu = own[run.name]
        assert inner <= run.wall_ns <= outer
        assert inner_cpu <= run.cpu_ns <= outer_cpu


def test_a_run_includes_those_nested_in_it(capture):
    with capture(OPS) as session, profspec.run("outer"), profspec.run("inner"):
        burn(0.02)
    inner, outer = (run for run in session.records("run") if run.finished)
    assert inner.parent == outer.id
    assert outer.wall_ns >= inner.wall_ns
    assert outer.cpu_ns >= inner.cpu_ns >= 20e6


def test_a_discarded_run_stays_out_of_the_averages(capture):
    with capture(OPS) as session:
        with profspec.run("step") as warm_up:
            time.sleep(0.01)
            warm_up.discard()
        with profspec.run("step"):
            pass
    kept = next(run for run in session.records("run") if run.finished and not run.discarded)
    (row,) = session.report()["runs"]
    assert row["count"] == 1
    assert row["wall_ms"] == pytest.approx(kept.wall_ns / 1e6, abs=1e-3)


def test_name_and_attributes_can_change_until_the_end(capture):
    with capture(OPS) as session, profspec.run("GET") as run:
        run.name, run.attributes = "GET /users/{id}", {"status": 200}
    last = session.records("run")[-1]
    assert (last.name, last.attributes) == ("GET /users/{id}", {"status": 200})


def test_a_run_leaves_the_context_as_it_was(capture):
    before = dict(contextvars.copy_context())
    with profspec.run("no session"):
        assert dict(contextvars.copy_context()) == before
    with capture(OPS), profspec.run("a"):
        pass
    assert dict(contextvars.copy_context()) == before


def test_marks_decorate_functions_coroutines_and_generators(capture):
    @profspec.run("plain")
    def plain(value):
        """Documented."""
        return value + 1

    @profspec.run("coroutine")
    @profspec.op("inside")
    async def coroutine():
        await asyncio.sleep(0.01)
        return 5

    @profspec.op("generator")
    def generator():
        yield 1
        time.sleep(0.01)

    async def twice():
        return await asyncio.gather(coroutine(), coroutine())

    with capture(OPS) as session:
        assert (plain(1), asyncio.run(twice()), list(generator())) == (2, [5, 5], [1])
    assert plain.__doc__ == "Documented."
    assert {run["name"]: run["count"] for run in session.report()["runs"]} == {"plain": 1, "coroutine": 2}
    assert [op.name for op in session.records("op") if op.wall_ns > 9e6] == ["inside", "inside", "generator"]


def test_an_open_run_cannot_be_entered_again():
    with profspec.run("a") as run, pytest.raises(profspec.SessionStateError, match="already open"), run:
        pass


def test_profiling_on_off_and_on_gives_two_bundles_with_only_their_own_records(tmp_path):
    together = threading.Barrier(3)
    profile = {"data_families": [OPS, "stack_samples"]}

    def infer(name, profile):
        with profspec.run(name, profile=profile, output_prefix=tmp_path / "infer") as run:
            together.wait()
            with profspec.op(f"{name} op"):
                time.sleep(0.2)
            together.wait()
        return run, threading.get_native_id()

    results = in_threads(lambda: infer("a", profile), lambda: infer("b", None), lambda: infer("c", profile))
    assert results.pop(1)[0].bundle is None
    assert sorted(tmp_path.iterdir()) == sorted(run.bundle.path for run, _ in results)
    for run, thread in results:
        assert [op.name for op in run.bundle.records("op")] == [f"{run.name} op"]
        assert {record.name for record in run.bundle.records("run")} == {run.name}
        assert {sample.thread for sample in run.bundle.records("sample")} == {thread}
        assert run.bundle.report()["health"]["complete"]


def test_a_profiled_run_inside_a_session_gives_two_whole_bundles(capture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with capture(OPS) as session:
        with profspec.op("before"):
            pass
        with profspec.run("own", profile=ONLY_OPS) as run, profspec.run("nested"), profspec.op("inside"):
            pass
    assert [op.name for op in session.records("op")] == ["before", "inside"]
    assert [op.name for op in run.bundle.records("op")] == ["inside"]
    for report in (session.report(), run.bundle.report()):
        assert report["health"]["complete"]
        assert {row["name"] for row in report["runs"]} == {"own", "nested"}
    assert run.bundle.path is None
    assert not list(tmp_path.iterdir())


def test_nested_profiled_runs_have_their_own_rates_and_filters():
    def profile(rate, pattern):
        return {
            "data_families": [OPS, "stack_samples"],
            "sampling": {"rate_hz": rate},
            "capture_filter": {"executable_function_pattern": pattern},
        }

    with profspec.run("a", profile=profile(50, "x*")) as outer:
        with profspec.run("b", profile=profile(1000, "y*")) as inner, profspec.op("x1"), profspec.op("y1"):
            time.sleep(0.3)
        with profspec.op("y2"):
            pass
    assert [op.name for op in outer.bundle.records("op")] == ["x1"]
    assert [op.name for op in inner.bundle.records("op")] == ["y1"]
    for run, rate in ((outer, 50), (inner, 1000)):
        report = run.bundle.report()
        ticks = report["health"]["samples_taken"] + report["health"]["samples_missed"]
        assert 0.3 * rate / 3 <= ticks <= report["wall_ms"] / 1000 * rate * 2 + 1


def test_a_thousand_runs_with_one_prefix_give_a_thousand_files(tmp_path):
    options = profspec.load(ONLY_OPS, env=False)

    async def request(together):
        with profspec.run("../r", profile=options, output_prefix=tmp_path / "r"):
            await together.wait()

    async def main():
        together = asyncio.Barrier(1000)
        await asyncio.gather(*(request(together) for _ in range(1000)))

    asyncio.run(main())
    files = list(tmp_path.iterdir())
    assert len(files) == 1000
    assert all(profspec.open(file).report()["runs"][0]["count"] == 1 for file in files[::50])


def test_runs_in_the_profile_choose_which_own_bundles_are_made(tmp_path):
    def kept(name, runs, work=lambda run: None):
        with profspec.run(name, profile={**ONLY_OPS, "runs": runs}, output_prefix=tmp_path / "r") as run:
            work(run)
        return run.bundle is not None

    name = str(tmp_path)
    assert [kept(name, {"skip_first": 1, "one_in": 2}) for _ in range(4)] == [False, True, False, True]
    assert not kept(name, {"slower_than": "1 h"})
    assert kept(name, {"slower_than": "5 ms"}, lambda run: time.sleep(0.01))
    assert not kept(name, {}, profspec.run.discard)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_refused_run_runs_nothing_and_leaves_no_file(tmp_path):
    profile = {"data_families": ["stack_samples"], "sampling": {"rate_hz": 500_000}}
    with (
        pytest.raises(profspec.UnsupportedSelectionError, match="rate_hz"),
        profspec.run("a", profile=profile, output_prefix=tmp_path / "r"),
    ):
        pytest.fail("the block ran")
    assert not list(tmp_path.iterdir())


def test_a_run_counts_its_unfinished_work_in_health():
    release = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with profspec.run("a", profile=ONLY_OPS) as run:
            pool.submit(release.wait)
        release.set()
    assert any(
        "1 of the run's work items" in problem for problem in run.bundle.report()["health"]["problems"]
    )
