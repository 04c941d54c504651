"""The OpenCL layer on PoCL, in a process that has its own session."""

import asyncio
import contextlib
import contextvars
import ctypes
import itertools
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import profspec

COMMANDS = ("dispatch_events", "device_queue_events")
PER_RUN = {"data_families": [*COMMANDS, "memory_events"], "backends": ["opencl"]}


def on_pocl(function):
    """Makes a test of a function that takes a rig. The function keeps its name, so that it can be found."""

    def test(apart, driver_environment):
        apart(function, **driver_environment)

    globals()[f"test_{function.__name__}"] = test
    return function


def in_threads(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


@on_pocl
def ten_thousand_dispatches_from_four_threads_have_the_drivers_own_durations(rig):
    rig.open(profiling=True)
    together = threading.Barrier(4)

    def work(queue):
        buffer = rig.new_buffer()
        kernel, launches = rig.kernel(buffer=buffer), []
        together.wait()
        for _ in range(2500):
            launches.append((time.monotonic_ns(), rig.launch(kernel, queue), time.monotonic_ns()))
        queue.finish()
        return threading.get_native_id(), launches, time.monotonic_ns(), buffer

    with rig.capture("dispatch_events", "queue_events") as session:
        queues = [rig.queue, rig.queue, rig.queues[0][1], rig.queues[1][0]]
        results = in_threads(*(lambda queue=queue: work(queue) for queue in queues))
    records = sorted(session.records("dispatch"), key=lambda record: record.enqueued)
    assert len(records) == 10_000
    for thread, launches, finished, buffer in results:
        assert rig.read(buffer) == [2500] * 4
        own = [record for record in records if record.thread == thread]
        for record, (before, event, after) in zip(own, launches, strict=True):
            assert record.wall_ns == event.profile.end - event.profile.start
            assert before <= record.enqueued <= after
            assert record.enqueued <= record.start <= finished + record.error_ns - record.wall_ns
            assert (record.name, record.api, record.work_items) == ("add_one", "opencl", 4)
    report = session.report()
    assert report["health"]["complete"]
    assert [(row["name"], row["count"]) for row in report["dispatches"]] == [("add_one", 10_000)]
    assert {row["name"]: (row["enqueued"], row["stopped"]) for row in report["queues"]} == {
        "opencl:0 queue 0": (5000, 5000),
        "opencl:0 queue 1": (2500, 2500),
        "opencl:1 queue 0": (2500, 2500),
    }


@on_pocl
def starts_are_within_their_error_of_the_true_time(rig):
    """PoCL reads CLOCK_MONOTONIC_RAW, so the test can read the device's clock too."""
    rig.open(profiling=True)
    truths = []
    with rig.capture() as session:
        for _ in range(200):
            event = rig.launch()
            event.wait()
            before, raw, after = (
                time.monotonic_ns(),
                time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW),
                time.monotonic_ns(),
            )
            since = raw - event.profile.start
            truths.append((before - since * 1001 // 1000, after - since * 999 // 1000))
    records = session.records("dispatch")
    for record, (earliest, latest) in zip(records, truths, strict=True):
        assert record.start - record.error_ns <= latest
        assert earliest <= record.start + record.error_ns
    assert all(one.start + one.wall_ns <= two.start for one, two in itertools.pairwise(records))


@on_pocl
def the_program_cannot_tell_that_profiling_is_on(rig):
    variables = dict(os.environ)
    with rig.capture() as session:
        rig.open_plainly()
        event = rig.launch()
        event.wait()
        assert rig.queue.properties == 0
        with pytest.raises(rig.cl.RuntimeError, match="PROFILING_INFO_NOT_AVAILABLE"):
            event.profile.start  # noqa: B018
        with pytest.raises(rig.cl.LogicError, match="INVALID_KERNEL_ARGS"):
            rig.launch(rig.cl.Kernel(rig.program, "twice"))
        assert dict(os.environ) == variables
    assert len(session.records("dispatch")) == 1


@on_pocl
def work_belongs_to_the_run_and_op_that_enqueued_it_even_if_it_ends_later(rig):
    rig.open()
    gate, open_gate = rig.gate()
    together = threading.Barrier(2)

    def request(name, count):
        with profspec.run(name), profspec.op(f"{name} op"):
            for _ in range(count):
                together.wait()
                rig.launch(name, wait_for=[gate])

    async def task(name):
        with profspec.run(name):
            await asyncio.sleep(0)
            await asyncio.to_thread(rig.read)
            rig.read()

    async def tasks():
        await asyncio.gather(task("first task"), task("second task"))

    profile = {"backends": ["cpu", "opencl"]}
    with rig.capture(*COMMANDS, "host_execution_events", **profile) as session:
        in_threads(lambda: request("add_one", 20), lambda: request("twice", 20))
        open_gate()
        asyncio.run(tasks())
        with profspec.run("by context"):
            context = contextvars.copy_context()
        context.run(rig.read)
        rig.read()
    runs = {run.id: run for run in session.records("run")}
    ops = {op.id: op.name for op in session.records("op")}
    dispatches = session.records("dispatch")
    assert Counter((each.name, runs[each.run].name, ops[each.op]) for each in dispatches) == {
        ("add_one", "add_one", "add_one op"): 20,
        ("twice", "twice", "twice op"): 20,
    }
    assert all(
        each.start + each.error_ns >= runs[each.run].start + runs[each.run].wall_ns for each in dispatches
    )
    copiers = Counter(each.run and runs[each.run].name for each in session.records("device_queue_event"))
    assert copiers == {"first task": 2, "second task": 2, "by context": 1, 0: 1}
    assert [row["name"] for row in session.report("twice")["dispatches"]] == ["twice"]


@on_pocl
def concurrent_runs_on_one_queue_each_get_their_own_bundle_of_kernels(rig):
    rig.open()
    together = threading.Barrier(3)

    def request(name, size):
        with profspec.run(name, profile=PER_RUN) as run:
            rig.cl.Buffer(rig.context, 0, size).release()
            for _ in range(50):
                together.wait()
                rig.launch(name)
        return run.bundle

    def bystander():
        for _ in range(50):
            together.wait()
            rig.read()

    *bundles, _ = in_threads(lambda: request("add_one", 64), lambda: request("twice", 128), bystander)
    for bundle, name, size in zip(bundles, ("add_one", "twice"), (64, 128), strict=True):
        report = bundle.report()
        assert report["health"]["complete"]
        assert [(row["name"], row["count"]) for row in report["dispatches"]] == [(name, 50)]
        assert report["transfers"] == []
        assert {record.bytes for record in bundle.records("device_memory_event")} == {size}


@on_pocl
def the_filter_selects_by_name_device_and_queue(rig):
    rig.open()
    everything = [
        (name, device, queue) for name in ("add_one", "twice") for device in (0, 1) for queue in (0, 1)
    ]
    filters = [
        {"executable_function_pattern": "tw?c*"},
        {"physical_device_ordinal": 1},
        {"queue_ordinal": 1},
        {"executable_function_pattern": "add_one", "physical_device_ordinal": 0, "queue_ordinal": 1},
        {"executable_function_pattern": "add"},
    ]
    with contextlib.ExitStack() as stack:
        sessions = [
            stack.enter_context(rig.capture("dispatch_events", "queue_events", capture_filter=each))
            for each in filters
        ]
        for name, device, queue in everything:
            rig.launch(name, rig.queues[device][queue]).wait()
    for session, wanted in zip(sessions, filters, strict=True):
        matches = profspec.CaptureFilter(**wanted).matches
        found = [(each.name, each.device_ordinal, each.queue_ordinal) for each in session.records("dispatch")]
        assert found == [each for each in everything if matches(each[0], 0, None, *each[1:])]
        assert len(session.records("queue_event")) == 3 * len(everything)
    assert [len(session.records("dispatch")) for session in sessions] == [4, 4, 4, 1, 0]
    assert "the nearest names seen are 'add_one'" in sessions[-1].report()["health"]["problems"][-1]


@on_pocl
def transfers_buffers_and_metadata_are_recorded(rig):
    import numpy

    cl = rig.open(profiling=True).cl
    host = numpy.arange(1024, dtype=numpy.uint8)
    with rig.capture(*COMMANDS, "memory_events") as session:
        first, second = cl.Buffer(rig.context, 0, 1024), cl.Buffer(rig.context, 0, 4096)
        events = [
            cl.enqueue_copy(rig.queue, first, host),
            cl.enqueue_fill_buffer(rig.queue, second, numpy.uint8(7), 0, 4096),
            cl.enqueue_copy(rig.queue, second, first, byte_count=512),
            cl.enqueue_barrier(rig.queue),
            cl.enqueue_copy(rig.queue, host, second),
            cl.enqueue_copy(rig.queue, host, first, buffer_origin=(0, 0), host_origin=(0, 0), region=(16, 3)),
        ]
        view, mapping = cl.enqueue_map_buffer(rig.queue, first, cl.map_flags.READ, 0, (8,), numpy.uint8)
        events += [mapping, view.base.release(rig.queue)]
        for _ in range(2):
            rig.launch()
        rig.queue.finish()
        durations = [event.profile.end - event.profile.start for event in events]
        cl.Buffer(rig.context, 0, 100).release()
        while len(session.records("device_memory_event")) < 4:  # Some drivers free it on a thread of theirs.
            session.flush()
    assert (host[511], host[512]) == (255, 7)
    transfers = session.records("device_queue_event")
    memory = session.records("device_memory_event")
    assert [(each.event, each.bytes) for each in memory] == [
        ("allocate", 1024),
        ("allocate", 4096),
        ("allocate", 100),
        ("free", 100),
    ]
    one, two = (each.buffer for each in memory[:2])
    assert [(each.name, each.bytes, each.buffer) for each in transfers] == [
        ("copy_to_device", 1024, one),
        ("fill", 4096, two),
        ("copy_on_device", 512, two),
        ("barrier", None, 0),
        ("copy_to_host", 1024, two),
        ("copy_to_host", 48, one),
        ("map", None, one),
        ("unmap", None, one),
    ]
    assert [each.wall_ns for each in transfers] == durations
    (kernel,), (program,), (device,) = map(session.records, ("device_kernel", "device_program", "device"))
    assert (kernel.name, kernel.arguments, kernel.program) == ("add_one", 1, program.id)
    assert {each.kernel for each in session.records("dispatch")} == {kernel.id}
    assert "-DUNUSED=1" in program.build_options
    assert (device.name, device.driver) == (rig.devices[0].name, rig.devices[0].driver_version)


@on_pocl
def flush_waits_for_the_device_and_says_when_it_gives_up(rig):
    from profspec.backends.device import library

    rig.open()
    with rig.capture() as session:
        for _ in range(100):
            rig.launch()
        session.flush()
        assert len(session.records("dispatch")) == 100

    library.PATIENCE_NS = 50_000_000
    gate, open_gate = rig.gate()
    with rig.capture() as late:
        with rig.capture("dispatch_events", "queue_events") as session:
            rig.launch().wait()
            rig.launch(wait_for=[gate])
        late.flush()
        open_gate()
        rig.queue.finish()
    health = session.report()["health"]
    assert not health["complete"]
    assert health["dropped"] == [{"family": "dispatch_events", "cause": "unfinished at the end", "count": 1}]
    assert "opencl: gave up waiting after 0.05 s, with device commands unfinished: 1" in health["problems"]
    assert session.report()["queues"][0]["pending"] == 1
    assert len(late.records("dispatch")) == 2
    assert late.report()["health"]["complete"]


class SlowSink:
    def __init__(self, wait):
        self.chunks, self.wait = [], wait

    def begin_session(self, info):
        pass

    def write(self, chunk):
        if self.chunks:
            self.wait()
        self.chunks.append(chunk)

    def end_session(self, status):
        pass

    @property
    def data(self):
        return b"".join(self.chunks)


def count_all(session, kind, family):
    dropped = sum(row["count"] for row in session.report()["health"]["dropped"] if row["family"] == family)
    return len(session.records(kind)), dropped


@on_pocl
def a_slow_sink_costs_no_dispatch_and_a_stuck_one_fails_the_session(rig):
    rig.open()
    kernel, tiny = rig.kernel(), {"buffer": "4 KiB"}
    slow = SlowSink(lambda: time.sleep(0.002))
    with rig.capture("dispatch_events", "queue_events", output=tiny, sink=slow) as session:
        for _ in range(1000):
            rig.launch(kernel).wait()
    assert count_all(session, "dispatch", "dispatch_events") == (1000, 0)
    assert sum(count_all(session, "queue_event", "queue_events")) == 3000

    unstuck = threading.Event()
    session = rig.capture(output=tiny, sink=SlowSink(unstuck.wait))
    with pytest.raises(profspec.SessionFailedError, match="the sink took nothing"), session:
        for _ in range(1000):
            rig.launch(kernel).wait()
        unstuck.set()
    assert sum(count_all(session, "dispatch", "dispatch_events")) == 1000
    assert rig.read() == [2000] * 4


@on_pocl
def begin_refuses_once_opencl_is_initialised_and_its_remedy_names_the_layer(rig):
    from profspec.backends.device import library

    getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    with rig.capture():
        assert getenv(b"OPENCL_LAYERS") == os.fsencode(library.PATH)
    assert getenv(b"OPENCL_LAYERS") is None
    rig.cl.get_platforms()
    with pytest.raises(profspec.UnsupportedSelectionError, match="already initialised") as refusal:
        rig.capture().begin()
    assert f"OPENCL_LAYERS={library.PATH}" in str(refusal.value)


@on_pocl
def a_program_that_bypasses_the_layer_fails_the_session(rig):
    with pytest.raises(profspec.SessionFailedError, match="without the layer"), rig.capture():
        os.environ["OPENCL_LAYERS"] = ""
        rig.cl.get_platforms()


def layer_named_in_advance(rig):
    rig.open_plainly()
    rig.launch().wait()
    count = ctypes.c_uint()  # The system's loader is a second one, beside the one in pyopencl's wheel.
    assert ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(count)) == 0
    with profspec.run("late", profile=PER_RUN) as run:
        rig.launch("twice")
    assert [record.name for record in run.bundle.records("dispatch")] == ["twice"]
    assert rig.read() == [2] * 4


def test_with_the_variable_set_a_session_may_begin_at_any_time(apart, driver_environment):
    from profspec.backends.device import library

    apart(layer_named_in_advance, OPENCL_LAYERS=library.PATH, **driver_environment)


@on_pocl
def a_forked_child_leaves_the_parents_capture_alone(rig):
    rig.open()
    with rig.capture() as session:
        rig.launch().wait()
        if not (child := os.fork()):
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        rig.launch().wait()
    assert len(session.records("dispatch")) == 2


@on_pocl
def opencl_conforms(rig):
    from profspec.testing import check_backend

    def extension(name, result):
        find = ctypes.CDLL("libOpenCL.so.1").clGetExtensionFunctionAddressForPlatform
        find.restype = ctypes.c_void_p
        return ctypes.CFUNCTYPE(result)(find(ctypes.c_void_p(rig.devices[0].platform.int_ptr), name))

    def workload():
        rig.launch()
        rig.read(rig.new_buffer())
        assert extension(b"clEnqueueCommandBufferKHR", ctypes.c_int)(0, None, empty, 0, None, None) == 0
        rig.queue.finish()

    rig.open()
    # Empty, since any command in it would rightly fail the other families. It may be launched while it is pending.
    queues, properties = (ctypes.c_void_p * 1)(rig.queue.int_ptr), (ctypes.c_uint64 * 3)(0x1293, 1, 0)
    empty = ctypes.c_void_p(
        extension(b"clCreateCommandBufferKHR", ctypes.c_void_p)(1, queues, properties, None)
    )
    assert extension(b"clFinalizeCommandBufferKHR", ctypes.c_int)(empty) == 0
    check_backend("opencl", workload)


@pytest.mark.parametrize(
    ("families", "wanted", "reason"),
    [
        (["dispatch_events"], {"command_index": 0}, "no times for the commands in a command buffer"),
        (["dispatch_events"], {"command_buffer_id": 1}, "no times for the commands in a command buffer"),
        (["executable_traces"], {"executable_function_pattern": "*"}, "offers executable_traces"),
        (["dispatch_events", "device_metrics"], {}, "offers device_metrics"),
    ],
)
def test_what_opencl_cannot_give_is_refused(families, wanted, reason):
    profile = {"data_families": families, "backends": ["opencl"], "capture_filter": wanted}
    with pytest.raises(profspec.UnsupportedSelectionError, match=reason):
        profspec.Session(profile, sink=profspec.MemorySink()).begin()


def test_opencl_is_absent_without_a_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    with pytest.raises(profspec.UnsupportedSelectionError, match="no OpenCL driver is installed"):
        profspec.Session(PER_RUN, sink=profspec.MemorySink()).begin()


def test_the_layers_declarations_match_opencls_headers(compile_c):
    assert compile_c("opencl_headers.c", "-c").exists()
