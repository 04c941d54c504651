"""Each matching call is an op, counted once and timed as itself."""

import asyncio
import cProfile
import threading
import time

import greenlet
import pytest

import profspec


def test_counts_equal_cprofiles(trace, workload, pattern):
    module, run = workload
    with cProfile.Profile() as theirs:
        run()
    with trace(pattern) as session:
        run()
    expected = {}
    for entry in theirs.getstats():
        if getattr(entry.code, "co_filename", None) == module.__file__:
            expected[entry.code.co_qualname] = expected.get(entry.code.co_qualname, 0) + entry.callcount
    # cProfile counts each resumption of a generator as a call.
    assert {name: op["count"] + op.get("resumes", 0) for name, op in session.ops().items()} == expected
    assert sum(expected.values()) > 5000
    assert len(session.sink.data) < 8 * sum(expected.values()) + 20_000


_SPECIALISED = """
    class Box:
        def __init__(self): self.size = 1
        def __getitem__(self, index): return index
        def __getattribute__(self, name): return 1
    class Plain:
        def reset(self): self.size = 1
        __init__ = reset
        @property
        def weight(self): return 2
        def method(self): pass
    def pair():
        yield 1
    def delegate():
        yield from pair()
    def keywords(*, key): pass
    def star(*arguments): pass
    def work(times, kind=Box):
        for _ in range(times):
            box, plain = kind(), Plain()
            box[0], box.anything, plain.weight, plain.method(), keywords(key=1), star(*(1, 2))
            for _ in delegate(): pass
    def make_late_class():
        class Late(Box):
            def __getitem__(self, index): return index
        return Late
"""


@pytest.mark.parametrize("warm", [0, 3000])
def test_calls_that_the_interpreter_specialises_are_counted(trace, program, pattern, warm):
    shop = program(_SPECIALISED)
    for _ in range(20):
        shop.work(warm // 20)
    with trace(pattern) as session:
        for _ in range(30):
            shop.work(100)
        shop.work(3000, shop.make_late_class())
    counts = session.counts()
    halves = {"Box.__getitem__", "make_late_class.<locals>.Late.__getitem__"}
    assert {counts.pop(name) for name in halves} == {3000}
    assert {name: count for name, count in counts.items() if count != 6000} == {
        "work": 31,
        "make_late_class": 1,
        "make_late_class.<locals>.Late": 1,
    }
    assert len(counts) == 12


@pytest.mark.parametrize("plain_clock", [False, True])
def test_a_call_lies_between_the_programs_own_clock_readings(
    trace, program, pattern, plain_clock, monkeypatch
):
    if plain_clock:
        monkeypatch.setattr("profspec.backends.cpu.tracing._kernel_counts_cycles", lambda: False)
    shop = program("""
        from time import monotonic_ns, sleep
        def inner():
            start = monotonic_ns()
            sleep(0.005)
            return start, monotonic_ns()
        def outer():
            return inner(), inner()
    """)
    with trace(pattern) as session:
        before = time.monotonic_ns()
        inside = shop.outer()
        after = time.monotonic_ns()
    calls, slack = session.calls(), 200_000  # For the kernel's steering of its clock.
    (outer,) = calls["outer"]
    for call, (start, end) in zip(calls["inner"], inside, strict=True):
        assert before - slack <= call.end - call.wall_ns <= start + slack
        assert end - slack <= call.end <= after + slack
    assert outer.children_ns == pytest.approx(sum(call.wall_ns for call in calls["inner"]), abs=2000)
    assert outer.children_ns <= outer.wall_ns <= after - before + slack
    assert outer.thread == threading.get_native_id()


def test_recursion_counts_every_call_and_its_time_once(trace, program, pattern):
    shop = program("""
        def even(n): return n == 0 or odd(n - 1)
        def odd(n): return n != 0 and even(n - 1)
    """)
    with trace(pattern) as session:
        shop.even(100)
    assert session.counts() == {"even": 51, "odd": 50}
    for calls in (session.calls()["even"], session.calls()["odd"]):
        assert [call.recursive for call in calls] == [True] * (len(calls) - 1) + [False]
    assert session.ops()["even"]["total_ms"] == pytest.approx(
        session.calls()["even"][-1].wall_ns / 1e6, abs=1e-3
    )


def test_recursion_is_told_apart_among_many_names(trace, program, pattern):
    shop = program(
        "".join(f"def f{n}(k): return f{n + 1}(k)\n" for n in range(150)) + "def f150(k): k and f0(k - 1)"
    )
    with trace(pattern) as session:
        shop.f0(1)
    calls = session.calls()
    assert all([call.recursive for call in calls[f"f{n}"]] == [True, False] for n in range(151))


def test_an_exception_ends_each_call_that_it_leaves(trace, program, pattern):
    shop = program("""
        def fall(n):
            if n: fall(n - 1)
            raise KeyError(n)
        def catch():
            try: fall(3)
            except KeyError as error: return error
    """)
    with trace(pattern) as session:
        errors = [shop.catch() for _ in range(5)]
    assert [error.args for error in errors] == [(0,)] * 5
    assert session.counts() == {"fall": 20, "catch": 5}
    assert not any(call.recursive for call in session.calls()["catch"])


def test_a_call_that_the_recursion_limit_stops_is_not_counted(trace, program, pattern):
    shop = program("""
        entered = 0
        def fall():
            global entered
            entered += 1
            fall()
    """)
    with trace(pattern) as session, pytest.raises(RecursionError):
        shop.fall()
    assert session.counts() == {"fall": shop.entered}


def test_a_generator_is_one_call_without_its_suspended_time(trace, program, pattern):
    shop = program("""
        def numbers():
            try:
                yield 1
                yield 2
            except KeyError:
                yield 3
    """)
    with trace(pattern) as session:
        shop.numbers().close()  # Never started.
        generator = shop.numbers()
        next(generator)
        suspended = time.monotonic_ns()
        time.sleep(0.01)
        resumed = time.monotonic_ns()
        assert generator.throw(KeyError()) == 3
        assert list(generator) == []
    first, second, third = session.calls()["numbers"]
    assert [call.resumed for call in (first, second, third)] == [False, True, True]
    assert first.end <= suspended + 200_000
    assert second.end - second.wall_ns >= resumed - 200_000


def test_interleaved_coroutines_keep_their_own_runs_and_tasks(trace, program, pattern):
    shop = program("""
        import asyncio, profspec
        def leaf(): pass
        async def step():
            await asyncio.sleep(0)
            leaf()
        async def handle(steps):
            for _ in range(steps): await step()
    """)

    async def request(name, steps):
        with profspec.run(name):
            await shop.handle(steps)

    async def serve():
        await asyncio.gather(request("a", 3), request("b", 5))

    with trace(pattern) as session:
        asyncio.run(serve())
    assert session.counts("a") == {"handle": 1, "step": 3, "leaf": 3}
    assert session.counts("b") == {"handle": 1, "step": 5, "leaf": 5}
    tasks = {run.id: run.task for run in session.records("run")}
    assert all(call.task == tasks[call.run] != 0 for call in session.calls()["step"])
    assert not any(call.recursive for call in session.calls()["handle"])


def test_greenlets_have_their_own_nests_and_runs(trace, program, pattern):
    shop = program("""
        def pause(hub): hub.switch()
        def work(hub, times):
            for _ in range(times): pause(hub)
    """)
    hub = greenlet.getcurrent()

    def request(name, times):
        with profspec.run(name):
            shop.work(hub, times)

    with trace(pattern) as session:
        workers = [greenlet.greenlet(lambda n=n: request(f"r{n}", n)) for n in (2, 3, 4)]
        while workers := [worker for worker in workers if not worker.dead]:
            for worker in workers:
                worker.switch()
    assert [session.counts(f"r{n}") for n in (2, 3, 4)] == [{"work": 1, "pause": n} for n in (2, 3, 4)]
    calls = session.calls()
    assert not any(call.recursive for call in calls["work"] + calls["pause"])
    for work in calls["work"]:
        own = sum(pause.wall_ns for pause in calls["pause"] if pause.run == work.run)
        assert work.children_ns == pytest.approx(own, rel=1e-3, abs=100)


def test_older_threads_are_traced_and_frames_already_open_are_not(trace, program, pattern):
    shop = program("""
        def leaf(): pass
        def work(ready, go):
            ready.wait()
            go.wait()
            for _ in range(30_000): leaf()
    """)
    ready, go = threading.Barrier(4), threading.Event()
    threads = [threading.Thread(target=shop.work, args=(ready, go)) for _ in range(3)]
    for thread in threads:
        thread.start()
    ready.wait()
    with trace(pattern) as session:
        go.set()
        for thread in threads:
            thread.join()
    assert session.counts() == {"leaf": 90_000}
    assert {call.thread for call in session.calls()["leaf"]} == {thread.native_id for thread in threads}


def test_a_call_that_is_open_at_the_end_is_cut_there(trace, program, pattern):
    shop = program("""
        def wait(inside, done):
            inside.release()
            done.acquire()
        def work(*locks): wait(*locks)
    """)
    inside, done = threading.Lock(), threading.Lock()
    inside.acquire(), done.acquire()
    thread = threading.Thread(target=shop.work, args=(inside, done))
    with trace(pattern) as longer:
        with trace(pattern) as shorter:
            thread.start()
            inside.acquire()
        done.release()
        thread.join()
    assert shorter.counts() == longer.counts() == {"work": 1, "wait": 1}
    (work,), (wait,) = shorter.calls()["work"], shorter.calls()["wait"]
    assert work.children_ns == wait.wall_ns <= longer.calls()["wait"][0].wall_ns


def test_the_profilers_own_work_is_never_traced(trace, program):
    shop = program("""
        import profspec
        @profspec.run("request", attributes={"user": [1]})
        @profspec.op("step", attributes={"size": 1.5})
        def work(session):
            session.flush()
    """)

    class Sink:
        def begin_session(self, info): ...
        def write(self, chunk): ...
        def end_session(self, status): ...

    other = profspec.Session({"data_families": ["host_execution_events"]}, sink=Sink())
    with trace() as session:
        other.begin()
        shop.work(other)
        other.end()
    assert set(session.calls()) == {"work"}


def test_code_that_is_made_and_freed_keeps_its_own_name(trace, pattern):
    with trace(pattern) as session:
        for number in range(500):
            space = {"__name__": "shop"}
            exec(f"def f{number}(): pass\nf{number}()", space)
            space.clear()
    assert session.counts() == {"<module>": 500} | {f"f{number}": 1 for number in range(500)}


def test_each_call_has_its_counters_once_in_each_session(trace, program):
    shop = program("""
        import mmap
        def touch(pages):
            with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
                memory.madvise(mmap.MADV_NOHUGEPAGE)
                for page in range(pages): memory[page * mmap.PAGESIZE] = 1
        def work(): touch(1000), touch(1000)
    """)
    counted = {"families": ["counter_samples"], "counter_sets": [{"name": "m", "counters": ["minor_faults"]}]}
    with trace(**counted) as broad, trace("shop.touch", **counted) as narrow, trace("shop.*") as uncounted:
        shop.work()
    about = pytest.approx(1000, rel=0.02)
    assert [(each.op_name, each.value) for each in narrow.records("counter_sample")] == [
        ("shop.touch", about)
    ] * 2
    assert [each.value for each in broad.records("counter_sample") if each.op_name == "shop.work"] == [
        pytest.approx(2000, rel=0.05)
    ]
    assert not uncounted.records("counter_sample")
