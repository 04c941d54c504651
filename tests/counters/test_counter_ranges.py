import asyncio
import ctypes
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import profspec


def intervals(records, counter):
    return [row for row in records if not row.run and row.counter == counter]


def test_a_run_has_its_nested_runs_and_its_pool_work(counting, totals, write):
    with counting("write_bytes") as session, ThreadPoolExecutor(2) as pool:
        with profspec.run("outer"):
            write(1)
            with profspec.run("inner"):
                write(10)
                pool.submit(write, 100).result()
            list(pool.map(write, [1000] * 3))
        pool.submit(write, 10_000).result()
    assert totals(session, "write_bytes", "run") == {"outer": 3111, "inner": 110}


def test_concurrent_runs_on_one_thread_are_kept_apart(counting, totals, write):
    async def child(count):
        await asyncio.sleep(0)
        write(count)

    async def request(name, count):
        with profspec.run(name):
            await asyncio.gather(*(child(count) for _ in range(3)))
            write(count)

    async def main():
        await asyncio.gather(request("a", 1), request("b", 100))

    with counting("write_bytes") as session:
        asyncio.run(main())
    assert totals(session, "write_bytes", "run") == {"a": 4, "b": 400}


def test_work_after_the_block_adds_to_the_run_and_is_not_another_run(counting, write):
    ended = threading.Event()
    with counting("write_bytes") as session, ThreadPoolExecutor(1) as pool:
        with profspec.run("request"):
            write(1)
            pool.submit(lambda: ended.wait() and write(20))
        ended.set()
    (row,) = session.report()["run_counters"]
    assert (row["value"], row["count"], "max" in row) == (21, 1, False)


def test_work_that_outlives_the_session_is_reported(counting):
    started, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with counting("cpu_time") as session, profspec.run("request"):
            pool.submit(lambda: started.set() or done.wait())
            started.wait()
        done.set()
    assert any("last stretch" in problem for problem in session.report()["health"]["problems"])


def test_a_runs_own_bundle_has_its_counters_alone(write):
    profile = {
        "data_families": ["counter_ranges"],
        "counter_sets": [{"name": "io", "counters": ["write_bytes"]}],
    }
    with ThreadPoolExecutor(1) as pool:
        stranger = threading.Thread(target=lambda: begun.wait() and write(1000))
        begun = threading.Event()
        stranger.start()
        with profspec.run("alone", profile=profile) as run:
            begun.set()
            stranger.join()
            pool.submit(write, 7).result()
    assert [(row["run"], row["value"]) for row in run.bundle.report()["run_counters"]] == [("alone", 7)]


def test_runs_that_the_profile_leaves_out_have_no_range(counting):
    with counting("cpu_time", runs={"one_in": 2}) as session:
        for _ in range(4):
            with profspec.run("request"):
                pass
    assert len([row for row in session.records("counter_range") if row.run]) == 2
    assert session.report()["health"]["complete"]


def test_intervals_tile_the_session_and_hold_the_programs_bytes_alone(fresh_python):
    printed = fresh_python("""
        import threading, time
        profile = {
            "data_families": ["counter_ranges", "counter_samples", "stack_samples", "device_metrics"],
            "counter_sets": [{"name": "io", "counters": ["read_bytes", "write_bytes"]}],
            "metrics": {"interval": "10 ms"},
            "output": {"flush_interval": "10 ms"},
        }
        op = profspec.op
        with profspec.session(profile, output="a.pspec") as open_session:
            for _ in range(10):
                with op("step"):
                    thread = threading.Thread(target=write, args=[1000])
                    thread.start()
                    thread.join()
                    time.sleep(0.01)
                open_session.flush()
        rows = list(profspec.open("a.pspec").records("counter_range"))
        for counter in ("read_bytes", "write_bytes"):
            own = [row for row in rows if row.counter == counter]
            print(sum(row.value for row in own), all(a.start + a.wall_ns == b.start for a, b in zip(own, own[1:])))
    """)
    (read, read_tiled), (written, written_tiled) = (line.split() for line in printed)
    assert read_tiled == written_tiled == "True"
    # The sampler reads tens of kilobytes meanwhile. One read or write of ours may be caught half accounted for.
    assert int(read) < 1000
    assert 10_000 <= int(written) < 10_000 + 2000


def test_intervals_leave_out_the_samplers_switches(fresh_python):
    printed = fresh_python("""
        import resource, time
        def switches(who):
            return resource.getrusage(who).ru_nvcsw
        before = switches(resource.RUSAGE_THREAD)
        with session(["counter_ranges", "stack_samples"], ["voluntary_switches"], sampling={"rate_hz": 2000}) as s:
            start = switches(resource.RUSAGE_THREAD)
            while switches(resource.RUSAGE_SELF) - switches(resource.RUSAGE_THREAD) < 400:
                time.sleep(0.05)
            end = switches(resource.RUSAGE_THREAD)
        after = switches(resource.RUSAGE_THREAD)
        print(end - start, sum(row.value for row in s.records("counter_range")), after - before)
    """)
    least, counted, most = map(int, printed[0].split())
    # A thread of ours switches a last few times as it ends.
    assert least - 20 <= counted <= most + 20


def test_intervals_and_metrics_are_taken_while_the_gil_is_held(counting):
    sleep_with_gil = ctypes.PyDLL(None).usleep
    for pause in (100_000, 400_000, 1_600_000):  # A longer one is needed only on a machine that stalls.
        families = ("counter_ranges", "device_metrics")
        with counting("cpu_time", families=families, metrics={"interval": "10 ms"}) as session:
            start = time.monotonic_ns()
            sleep_with_gil(pause)
            end = time.monotonic_ns()
        rows = intervals(session.records("counter_range"), "cpu_time")
        inside = [row.start for row in rows if start < row.start < end]
        if len(inside) >= 4:
            break
    assert len(inside) >= 4
    assert len({row.time for row in session.records("metric_sample") if start < row.time < end}) >= 3
    assert all(a.start + a.wall_ns == b.start for a, b in itertools.pairwise(rows))


def test_a_fork_leaves_the_parent_counting_and_the_child_clean(fresh_python):
    printed = fresh_python("""
        import gc
        def held():
            return len(os.listdir("/proc/self/fd")), len(gc.callbacks)
        usual = held()
        families = ["counter_samples", "counter_ranges", "device_metrics"]
        with session(families, ["write_bytes", "gc_time"], processes={"children": False}) as parent:
            with profspec.op("forking"):
                write(5)
                if not (pid := os.fork()):
                    clean = held() == usual
                    with session(families, ["write_bytes"]) as child, profspec.op("child"):
                        write(300)
                    os._exit(not (clean and [row.value for row in child.records("counter_sample")] == [300]))
                status = os.waitpid(pid, 0)[1]
                write(5)
        print(status, [row.value for row in parent.records("counter_sample") if row.counter == "write_bytes"])
        print(parent.records("loss"), held() == usual)
    """)
    assert printed == ["0 [10]", "[] True"]
