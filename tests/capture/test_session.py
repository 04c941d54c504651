import asyncio
import concurrent.futures.thread
import gc
import os
import sys
import threading
import time
import weakref

import hypothesis.strategies as st
import pytest
from hypothesis import given

import profspec
from profiling_spec.records import CounterRange
from profspec.capture.plan import make_plan

OPS = "host_execution_events"
HOST = {"data_families": [OPS, "stack_samples", "queue_events", "executable_metadata"]}
ONLY_OPS = profspec.load({"data_families": [OPS]}, env=False)


class ListSink:
    def __init__(self, fail_at=None, gate=None):
        self.calls, self.chunks, self.fail_at, self.gate = [], [], fail_at, gate

    def _called(self, step):
        self.calls.append(step)
        if step == self.fail_at:
            raise OSError(f"no {step}")

    def begin_session(self, info):
        self._called("begin")

    def write(self, chunk):
        self._called("write" if self.chunks else "first write")
        if self.gate and self.chunks:
            self.gate()
        self.chunks.append(chunk)

    def end_session(self, status):
        self.status = status
        self._called("end")

    @property
    def bundle(self):
        return profspec.Bundle(b"".join(self.chunks))


def traces():
    """Everything that a session could leave behind."""
    owners = (threading.Thread, threading.Condition, concurrent.futures.thread.ThreadPoolExecutor, os)
    return (
        len(os.listdir("/proc/self/task")),
        sorted(os.listdir("/proc/self/fd")),
        list(sys.meta_path),
        [dict(vars(owner)) for owner in owners],
    )


def do_ops(count):
    for _ in range(count):
        with profspec.op("step"):
            pass


@pytest.fixture
def before():
    """The traces, once whatever earlier tests left to die has gone."""
    gc.collect()
    with profspec.Session(HOST, sink=profspec.MemorySink()):
        pass
    return traces()


def test_begin_flush_end(tmp_path, before):
    session = profspec.Session(HOST, output=tmp_path / "a.pspec")
    session.flush()
    session.end()
    assert not list(tmp_path.iterdir())
    session.begin()
    with pytest.raises(profspec.SessionStateError):
        session.begin()
    do_ops(3)
    session.flush()
    assert len(list(profspec.open(session.path).records("op"))) == 3
    assert not profspec.open(session.path).report()["health"]["complete"]
    session.end()
    session.end()
    assert profspec.open(session.path).report()["health"]["complete"]
    assert traces() == before


def test_sessions_overlap_and_end_in_any_order(capture):
    first = capture(OPS).begin()
    do_ops(1)
    second = capture(OPS, "stack_samples").begin()
    do_ops(2)
    first.end()
    do_ops(4)
    second.end()
    assert (len(first.records("op")), len(second.records("op"))) == (3, 6)


def test_too_many_sessions_are_refused(capture):
    for _ in range(64):
        capture(OPS).begin()
    with pytest.raises(profspec.UnsupportedSelectionError, match="64 sessions"):
        capture(OPS).begin()


def test_a_profile_that_selects_nothing_and_disabled_capture_write_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with profspec.session({}) as session:
        assert session.path is None
    monkeypatch.setenv("PROFSPEC_DISABLE", "1")
    with profspec.session(HOST), profspec.run("a", profile=HOST, output_prefix="a") as run:
        pass
    assert run.bundle is None
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_kept_unless_asked(tmp_path):
    path = tmp_path / "a.pspec"
    path.write_text("mine")
    with pytest.raises(profspec.OutputError, match="exists"):
        profspec.Session(HOST, output=path).begin()
    assert path.read_text() == "mine"
    with profspec.Session(HOST, output=path, overwrite=True):
        pass
    assert profspec.open(path).report()["health"]["complete"]


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("failing", range(len(make_plan(profspec.load(HOST, env=False)).steps)))
def test_a_producer_that_fails_to_start_leaves_nothing(failing, existing, tmp_path, monkeypatch, before):
    def start(self, context):
        raise RuntimeError("cannot")

    producer = make_plan(profspec.load(HOST, env=False)).steps[failing].producer
    monkeypatch.setattr(type(producer), "start", start)
    path = tmp_path / "a.pspec"
    if existing:
        path.write_text("mine")
    with pytest.raises(profspec.UnsupportedSelectionError, match=f"{producer.name} could not start"):
        profspec.Session(HOST, output=path, overwrite=True).begin()
    assert traces() == before
    assert [file.read_text() for file in tmp_path.iterdir()] == (["mine"] if existing else [])


@pytest.mark.parametrize("step", ["flush", "stop"])
def test_a_producer_that_fails_later_fails_the_session(step, monkeypatch, before):
    monkeypatch.setattr(f"profspec.backends.cpu.metadata._Inventory.{step}", lambda self: 1 / 0)
    sink = ListSink()
    with (
        pytest.raises(profspec.SessionFailedError, match="metadata failed"),
        profspec.Session(HOST, sink=sink),
    ):
        do_ops(1)
    assert not sink.status.ok
    assert not sink.bundle.report()["health"]["complete"]
    assert len(list(sink.bundle.records("op"))) == 1
    assert traces() == before


@pytest.mark.parametrize(
    ("step", "calls"), [("begin", ["begin"]), ("first write", ["begin", "first write", "end"])]
)
def test_a_sink_that_fails_at_begin_leaves_nothing(step, calls, before):
    sink = ListSink(fail_at=step)
    with pytest.raises(profspec.OutputError, match=f"no {step}"):
        profspec.Session(HOST, sink=sink).begin()
    assert sink.calls == calls
    assert traces() == before


@pytest.mark.parametrize("step", ["write", "end"])
def test_a_sink_that_fails_later_fails_the_session_and_not_the_program(step, before):
    sink = ListSink(fail_at=step)
    session = profspec.Session(HOST, sink=sink).begin()
    do_ops(3)
    session.flush()
    do_ops(3)
    with pytest.raises(profspec.SessionFailedError, match=f"no {step}"):
        session.end()
    assert sink.calls.count("end") == 1
    assert traces() == before


@pytest.mark.parametrize("interrupted", ["flush", "end"])
def test_ctrl_c_in_a_sink_reaches_the_program_and_the_sink_hears_of_the_loss(
    interrupted, before, monkeypatch
):
    def interrupt():
        raise KeyboardInterrupt

    # With no thread to feed the sink, the chunks can only reach it through the call under test.
    monkeypatch.setattr("profspec.capture.delivery.Delivery.resume", lambda delivery: None)
    sink = ListSink(gate=interrupt)
    session = profspec.Session(ONLY_OPS, sink=sink).begin()
    do_ops(3)
    with pytest.raises(KeyboardInterrupt):
        getattr(session, interrupted)()
    if interrupted == "flush":
        with pytest.raises(profspec.SessionFailedError):
            session.end()
    assert sink.status == profspec.SessionStatus(False, "the sink failed: KeyboardInterrupt")
    assert traces() == before


def test_the_programs_exception_comes_before_the_sessions():
    with pytest.raises(KeyError), profspec.Session(HOST, sink=ListSink(fail_at="end")):
        raise KeyError


def test_the_session_holds_its_sink():
    sink = ListSink()
    alive = weakref.ref(sink)
    session = profspec.Session(HOST, sink=sink).begin()
    del sink
    gc.collect()
    session.end()
    assert alive().status.ok


def test_a_sink_gets_chunks_without_being_flushed_and_its_thread_is_not_shown():
    written = threading.Event()
    sink = ListSink(gate=lambda: (do_ops(1), written.set()))
    threads = threading.enumerate()
    with profspec.Session({**HOST, "output": {"flush_interval": "5 ms"}}, sink=sink):
        assert written.wait(30)
        assert threading.enumerate() == threads
        assert not list(sink.bundle.records("op"))


def test_a_precise_family_waits_for_a_slow_sink_and_is_complete():
    sink = ListSink(gate=lambda: time.sleep(0.002))
    with profspec.Session({"data_families": [OPS], "output": {"buffer": "8 KiB"}}, sink=sink):
        do_ops(5000)
    assert len(list(sink.bundle.records("op"))) == 5000
    assert sink.bundle.report()["health"]["complete"]


def test_a_stuck_sink_fails_a_precise_family_and_the_loss_is_counted():
    release = threading.Event()
    sink = ListSink(gate=release.wait)
    session = profspec.Session({"data_families": [OPS], "output": {"buffer": "8 KiB"}}, sink=sink).begin()
    do_ops(5000)
    release.set()
    with pytest.raises(profspec.SessionFailedError, match="buffer was full"):
        session.end()
    health = sink.bundle.report()["health"]
    assert len(list(sink.bundle.records("op"))) + sum(loss["count"] for loss in health["dropped"]) == 5000
    assert not health["complete"]


def test_with_a_stuck_sink_a_lossy_familys_kept_and_dropped_add_up():
    async def nothing():
        pass

    release = threading.Event()
    sink = ListSink(gate=release.wait)
    loop = asyncio.new_event_loop()
    with profspec.Session({"data_families": ["queue_events"], "output": {"buffer": "8 KiB"}}, sink=sink):
        for _ in range(1000):
            loop.run_until_complete(nothing())
        release.set()
    loop.close()
    (loss,) = sink.bundle.report()["health"]["dropped"]
    assert (loss["family"], loss["cause"]) == ("queue_events", "buffer full")
    assert len(list(sink.bundle.records("queue_event"))) + loss["count"] == 3000


def test_one_damaged_chunk_costs_only_its_own_records(capture):
    with capture(OPS, output={"flush_interval": "1 h"}) as session:
        do_ops(2)
        session.flush()
        end_of_first = len(session.sink.data)
        do_ops(3)
    data = bytearray(session.sink.data)
    data[end_of_first - 1] ^= 1
    bundle = profspec.Bundle(bytes(data))
    assert [op.name for op in bundle.records("op")] == ["step"] * 3
    assert not bundle.report()["health"]["complete"]


def test_metadata_lists_modules_and_libraries(capture):
    with capture("executable_metadata") as session:
        pass
    modules = session.records("module")
    assert any((module.name, module.file) == ("threading", threading.__file__) for module in modules)
    assert any(module.native and module.name.startswith("_native") for module in modules)


WORDS = st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(-300, 70_000) | st.sampled_from([255, 2**32 - 1])
COLUMNS = st.lists(st.tuples(WORDS, st.sampled_from([1, 1, 1, 40]), st.integers(-3, 300)), max_size=30)


@given(COLUMNS)
def test_the_native_encoder_round_trips_through_the_reader(stretches):
    values = [
        max(-(2**63) + 1, min(2**63 - 1, first + step * index))
        for first, length, step in stretches
        for index in range(length)
    ]
    sink = profspec.MemorySink()
    with profspec.Session(ONLY_OPS, sink=sink) as session:
        recorder = session._live.recorder
        for value in values:
            recorder.write(CounterRange(1, "c", value, start=value // 2**20, wall_ns=abs(value)))
    read = list(profspec.Bundle(sink.data).records("counter_range"))
    assert [(row.value, row.start, row.wall_ns) for row in read] == [(v, v // 2**20, abs(v)) for v in values]


def test_a_file_sink_writes_to_its_path_attribute(tmp_path):
    class Own(profspec.FileSink):
        path = None

    for sink in (profspec.FileSink(tmp_path / "unused"), Own(tmp_path / "unused")):
        assert vars(sink)["path"] == tmp_path / "unused"
        sink.path = tmp_path / type(sink).__name__
        with profspec.Session(ONLY_OPS, sink=sink) as session, profspec.op("work"):
            pass
        assert session.path == sink.path
        assert [op.name for op in profspec.open(sink.path).records("op")] == ["work"]
    assert not (tmp_path / "unused").exists()
