import _thread
import contextvars
import ctypes
import os
import subprocess
import sys
import textwrap
import threading
import time

import pytest

import profspec
from profspec.bundle.reader import BundleReader
from profspec.capture.children.family import Family
from profspec.capture.delivery import Delivery


def stacks(session):
    """Each sample, with its frames as (function name, line), outermost first."""
    reader = BundleReader(session.sink.data)
    (stream,) = reader.streams
    return [
        (sample, [(function.name, line) for function, line in stream.stack(sample.stack)])
        for sample in reader.records("sample")
    ]


def await_ticks(session, count=5):
    """Returns once the sampler has looked at every thread that many more times."""

    def taken():
        session.flush()
        return session.records("progress")[-1].samples_taken

    wanted = taken() + count
    while taken() < wanted:
        time.sleep(0.005)


class Parked:
    """A thread that calls `target(park)`, and stays inside `park` for the length of the block."""

    def __init__(self, target):
        self.arrived, self.held = threading.Event(), _thread.allocate_lock()
        self.thread = threading.Thread(target=target, args=(self.park,))

    def park(self):
        self.arrived.set()
        self.held.acquire()

    def __enter__(self):
        self.held.acquire()
        self.thread.start()
        self.arrived.wait()
        return self.thread.native_id

    def __exit__(self, *exception):
        self.held.release()
        self.thread.join()


def frames_of(frame):
    while frame:
        yield f"{frame.f_globals['__name__']}.{frame.f_code.co_qualname}", frame.f_lineno
        frame = frame.f_back


def test_a_thread_older_than_the_session_has_the_stack_that_python_reports(capture):
    class Größe:
        def __init__(self, park):
            list(self.generate(park))

        def generate(self, park):
            yield sorted(
                [1],
                key=lambda _: park(),
            )

    parked = Parked(Größe)
    with parked as thread, capture("stack_samples") as session:
        await_ticks(session, 20)
        expected = list(frames_of(sys._current_frames()[parked.thread.ident]))[::-1]
        await_ticks(session)
        sample, frames = [each for each in stacks(session) if each[0].thread == thread][-1]
    assert frames == expected
    assert sample.state == "blocked"


def test_a_thread_started_in_c_is_sampled(capture):
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    arrived, release = threading.Event(), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    def from_c(_):
        arrived.set()
        release.wait()

    with capture("stack_samples") as session:
        assert libc.pthread_create(ctypes.byref(thread), None, from_c, None) == 0
        arrived.wait()
        await_ticks(session)
        release.set()
        libc.pthread_join(thread, None)
    assert any(frames[0][0].endswith("from_c") for _, frames in stacks(session))


def test_a_stack_that_is_too_deep_keeps_its_top_and_is_marked_as_cut(capture):
    def dive(park, depth=3000):
        return dive(park, depth - 1) if depth else park()

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    try:
        with Parked(dive) as thread, capture("stack_samples") as session:
            await_ticks(session)
    finally:
        sys.setrecursionlimit(limit)
    frames = [frames for sample, frames in stacks(session) if sample.thread == thread][-1]
    assert (frames[0][0], len(frames)) == ("<cut>", 2049)
    assert any(name.endswith("park") for name, _ in frames[-5:])


def test_code_made_and_freed_by_the_thousand_never_takes_another_name(capture):
    windows = {}
    with capture("stack_samples", sampling={"rate_hz": 10_000}) as session:
        for index in range(2000):
            scope = {"__name__": "made"}
            exec(f"def f{index}():\n    for _ in range(3000): pass", scope)
            start = time.monotonic_ns()
            scope.pop(f"f{index}")()
            windows[f"made.f{index}"] = start
        await_ticks(session, 1)
    seen = [
        (sample, frames[-1][0]) for sample, frames in stacks(session) if frames[-1][0].startswith("made.f")
    ]
    assert seen
    for sample, name in seen:
        # A stale name is one whose function had ended, and been freed, before the sampler looked.
        following = windows.get(f"made.f{int(name[6:]) + 1}", sample.time)
        assert sample.time <= following


def test_code_keeps_its_module_while_its_globals_grow(capture):
    code = compile("\n".join(f"name{index} = 0" for index in range(3000)), "growing.py", "exec")
    with capture("stack_samples", sampling={"rate_hz": 10_000}) as session:
        for _ in range(1000):
            exec(code.replace(), {"__name__": "growing"})  # A copy is named afresh.
        await_ticks(session, 1)
    assert "<module>" not in {name for _, frames in stacks(session) for name, _ in frames}


def test_a_context_entered_without_a_hook_still_names_its_run(capture):
    others = [contextvars.ContextVar(f"v{index}") for index in range(200)]

    def crowded_context():
        for variable in others:
            variable.set(1)
        with profspec.run("a"):
            return contextvars.copy_context()

    with capture("stack_samples") as session:
        context = contextvars.Context().run(crowded_context)
        with Parked(context.run) as thread:
            await_ticks(session)
    (run,) = {run.id for run in session.records("run")}
    inside = [s for s, frames in stacks(session) if s.thread == thread and frames[-1][0].endswith("park")]
    assert {sample.run for sample in inside} == {run}


@pytest.mark.statistical
def test_threads_that_wait_for_the_gil_are_told_from_those_that_sleep(capture):
    def spin():
        while not done:
            pass

    done = False
    with capture("stack_samples") as session, Parked(lambda park: park()) as sleeper:
        spinners = [threading.Thread(target=spin) for _ in range(2)]
        for spinner in spinners:
            spinner.start()
        time.sleep(0.6)
        done = True
        for spinner in spinners:
            spinner.join()

    def share(thread, state):
        own = [sample for sample in session.records("sample") if sample.thread == thread]
        return sum(each.wall_ns for each in own if each.state == state) / sum(each.wall_ns for each in own)

    assert share(sleeper, "blocked") > 0.7
    for spinner in spinners:
        assert share(spinner.native_id, "gil") > 0.15
        assert share(spinner.native_id, "blocked") < 0.1


@pytest.mark.statistical
def test_cpu_time_goes_to_what_runs_and_wall_time_to_what_sleeps(capture):
    def burn():
        start = time.thread_time()
        while time.thread_time() - start < 0.02:
            pass

    def nap():
        time.sleep(0.02)

    with capture("stack_samples") as session:
        for _ in range(10):
            burn()
            nap()
    functions = {row["name"].rsplit(".")[-1]: row for row in session.report()["functions"]}
    assert functions["burn"]["self_cpu_ms"] == pytest.approx(200, rel=0.25)
    assert functions["nap"]["self_cpu_ms"] < 30
    assert functions["nap"]["self_ms"] > 150


@pytest.mark.parametrize("rate", [1, 100, 20_000])
def test_every_tick_is_taken_or_counted_as_missed(capture, rate):
    with capture("stack_samples", sampling={"rate_hz": rate}) as session:
        time.sleep(0.3)
        await_ticks(session, 1 if rate > 1 else 0)
    report = session.report()
    ticks = report["health"]["samples_taken"] + report["health"]["samples_missed"]
    assert 0.3 * rate * 0.6 - 1 <= ticks <= report["wall_ms"] / 1000 * rate * 1.4 + 1


def test_the_sampler_exists_only_while_something_samples():
    def samplers():
        names = [open(f"/proc/self/task/{tid}/comm").read() for tid in os.listdir("/proc/self/task")]  # noqa: SIM115
        return names.count("profspec-sample\n")

    for _ in range(2):
        assert samplers() == 0
        with profspec.run("a", profile={"data_families": ["stack_samples"]}) as run:
            while not samplers():
                time.sleep(0.001)
            time.sleep(0.15)
        (record,) = (each for each in run.bundle.records("run") if each.finished)
        first = min(run.bundle.records("sample"), key=lambda sample: sample.time, default=None)
        assert first.time - first.wall_ns < record.start + 2_000_000


def test_sampling_works_where_process_vm_readv_is_forbidden(tmp_path):
    program = """
        import ctypes, errno, platform, struct, time, profspec

        number = {"x86_64": 310, "aarch64": 270}[platform.machine()]
        rules = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | errno.EPERM), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        libc, word = ctypes.CDLL(None), ctypes.c_ulong
        assert libc.prctl(38, word(1), word(0), word(0), word(0)) == 0
        assert libc.prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
        assert libc.syscall(number, 0, None, 0, None, 0, 0) == -1

        def waiting():
            time.sleep(0.3)

        with profspec.run("a", profile={"data_families": ["stack_samples"]}) as run:
            waiting()
        print([row["name"] for row in run.bundle.report()["functions"]])
    """
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, check=False
    )
    assert "__main__.waiting" in result.stdout, result.stderr


def test_a_sessions_own_begin_and_end_are_not_sampled(capture, monkeypatch):
    def slow(real):
        def dawdle(*arguments, **keywords):
            time.sleep(0.05)
            return real(*arguments, **keywords)

        return dawdle

    monkeypatch.setattr(Delivery, "start", slow(Delivery.start))
    monkeypatch.setattr(Family, "dismiss", slow(Family.dismiss))
    with capture("stack_samples") as session:
        await_ticks(session)
    names = {name.rpartition(".")[2] for _, frames in stacks(session) for name, _ in frames}
    assert "await_ticks" in names and "dawdle" not in names
