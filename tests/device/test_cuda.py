"""The CUDA collector without a GPU: against NVIDIA's headers, and on records built from them. See also on_gpu.py."""

import ctypes
import re
import sys
import time
import types

import pytest

import profspec

EVERYTHING = (
    "dispatch_events",
    "device_queue_events",
    "command_region_events",
    "memory_events",
    "queue_events",
)


@pytest.fixture(scope="session")
def with_headers(nvidia_folder, tmp_path_factory):
    """Compiler flags. cuda_records.h names the newest version of each record, which is the one that CUPTI gives."""
    text = (nvidia_folder / "include" / "cupti_activity.h").read_text()
    lines = ["typedef CUpti_CallbackData CallbackRecord;"]
    for record in ("Kernel", "Memcpy", "MemcpyPtoP", "Memset", "Memory"):
        version = max(map(int, re.findall(rf"}} CUpti_Activity{record}(\d+);", text)))
        lines.append(f"typedef CUpti_Activity{record}{version} {record}Record;")
    folder = tmp_path_factory.mktemp("records")
    (folder / "cuda_records.h").write_text("\n".join(lines) + "\n")
    return "-isystem", str(nvidia_folder / "include"), f"-I{folder}"


@pytest.fixture(scope="session")
def double(compile_c, with_headers, tmp_path_factory):
    """The environment in which the double stands in for the driver and for CUPTI."""
    folder = tmp_path_factory.mktemp("double")
    cupti = folder / "nvidia" / "cu13" / "lib" / "libcupti.so.13"
    cupti.parent.mkdir(parents=True)
    compile_c("cupti_double.c", *with_headers, "-shared", "-fPIC", output=cupti)
    (folder / "libcuda.so.1").symlink_to(cupti)
    return {"LD_LIBRARY_PATH": str(folder)}


def on_double(function):
    def test(apart, double):
        apart(function, "cuda_rig", **double)

    globals()[f"test_{function.__name__}"] = test
    return function


def test_the_collectors_declarations_match_nvidias_headers(compile_c, with_headers):
    assert compile_c("cuda_headers.c", *with_headers, "-c").exists()


@on_double
def activity_records_become_records_of_the_run_that_made_the_call(rig):
    double = rig.double
    with rig.capture(*EVERYTHING) as session:
        with profspec.run("kernels"):
            before = time.monotonic_ns()
            double.launch(b"_Z5scalePfi", 0, 7, 1234)
            after = time.monotonic_ns()
            double.launch(b"plain", 0, 15, 1)
            double.launch(b"plain", 1, 9, 2)
        with profspec.run("rest"):
            double.move(100)
            double.launch_graph(3)
            double.allocate(4096, 500, False)
            double.allocate(8192, 600, True)
        double.allocate(4096, 0, False)
    assert not rig.variable("subscriber", ctypes.c_void_p)
    runs = {run.id: run.name for run in session.records("run")}
    kernels = session.records("dispatch")
    assert [
        (
            each.name,
            each.wall_ns,
            each.device_ordinal,
            each.queue_ordinal,
            each.command_buffer_id,
            runs[each.run],
        )
        for each in kernels
    ] == [
        ("scale(float*, int)", 1234, 0, 0, 0, "kernels"),
        ("plain", 1, 0, 1, 0, "kernels"),
        ("plain", 2, 1, 0, 0, "kernels"),
        ("second", 1000, 0, 0, 3, "rest"),
        ("first", 2000, 0, 0, 3, "rest"),
    ]
    assert before <= kernels[0].enqueued <= kernels[0].start <= after + kernels[0].error_ns
    assert kernels[0].work_items == 2 * 3 * 5 * 7 * 11 * 13
    assert [
        (each.name, each.bytes, each.wall_ns, runs[each.run])
        for each in session.records("device_queue_event")
    ] == [
        ("copy_to_device", 100, 10, "rest"),
        ("copy_to_host", 101, 20, "rest"),
        ("copy_between_devices", 102, 30, "rest"),
        ("fill", 103, 40, "rest"),
    ]
    (graph,) = session.records("command_buffer_launch")
    assert (graph.command_buffer_id, graph.commands, graph.start) == (3, 2, kernels[4].start)
    assert graph.start + graph.wall_ns == max(each.start + each.wall_ns for each in kernels[3:])
    memory = [
        (each.event, each.bytes, each.device_ordinal, runs[each.run])
        for each in session.records("device_memory_event")
    ]
    assert memory == [("allocate", 500, 1, "rest"), ("free", 500, 1, "rest")]
    report = session.report()
    assert report["health"]["complete"]
    assert sum(row["stopped"] for row in report["queues"]) == 3 + 4 + 1
    assert {(row["name"], row["driver"]) for row in report["devices"]} == {("double", "13.2")}

    with rig.capture(capture_filter={"command_buffer_id": 3}) as session:
        for _ in range(3000):  # Several buffers.
            double.launch(b"outside", 0, 7, 1)
            double.launch_graph(3)
    assert len(session.records("dispatch")) == 6000


@on_double
def dropped_and_unfinished_records_are_counted(rig):
    from profspec.backends.device import library

    session = rig.capture()
    with pytest.raises(profspec.SessionFailedError, match="CUPTI dropped records"), session:
        rig.double.launch(b"kept", 0, 7, 1)
        rig.variable("dropped", ctypes.c_size_t).value = 5
    assert len(session.records("dispatch")) == 1
    assert [row["count"] for row in session.report()["health"]["dropped"]] == [5]

    with rig.capture() as session:
        rig.double.launch_without_record(True)
    assert session.report()["health"]["complete"]
    with pytest.raises(profspec.SessionFailedError, match="takes CUPTI over"), rig.capture():
        rig.double.launch_without_record(False)

    library.PATIENCE_NS = 10_000_000
    with rig.capture() as session:
        rig.variable("unfinished").value = 1
        rig.double.launch(b"endless", 0, 7, 1)
    health = session.report()["health"]
    assert health["dropped"] == [{"family": "dispatch_events", "cause": "unfinished at the end", "count": 1}]
    assert "gave up waiting" in health["problems"][0]


@on_double
def each_refusal_names_its_cause(rig):
    for error, cause in ((35, "for administrators"), (39, "another subscriber"), (999, "error 999")):
        rig.variable("subscribe_error").value = error
        with pytest.raises(profspec.UnsupportedSelectionError, match=cause):
            rig.capture().begin()
    with pytest.raises(profspec.UnsupportedSelectionError, match="no places in the graph"):
        rig.capture(capture_filter={"command_index": 0}).begin()
    with pytest.raises(profspec.UnsupportedSelectionError, match="offers counter_samples"):
        rig.capture(
            "counter_samples", counter_sets=[{"name": "sm", "counters": ["sm__cycles_active"]}]
        ).begin()
    with pytest.raises(profspec.UnsupportedSelectionError, match="offers executable_traces"):
        rig.capture("executable_traces", capture_filter={"executable_function_pattern": "*"}).begin()


@on_double
def nvml_is_read_through_nvidias_binding(rig):
    import pynvml

    def unsupported(gpu):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUtilizationRates": lambda gpu: pynvml.c_nvmlUtilization_t(gpu=40),
        "nvmlDeviceGetMemoryInfo": lambda gpu: pynvml.c_nvmlMemory_t(used=1024),
        "nvmlDeviceGetClockInfo": lambda gpu, clock: 1500 if clock == pynvml.NVML_CLOCK_SM else 900,
        "nvmlDeviceGetPowerUsage": unsupported,
        "nvmlDeviceGetTemperature": lambda gpu, sensor: 60,
    }
    for name, answer in answers.items():
        assert isinstance(getattr(pynvml, name), types.FunctionType)
        setattr(pynvml, name, answer)
    with rig.capture("device_metrics", metrics={"interval": "10 s"}) as session:
        pass
    report = session.report()
    assert {(row["name"], row["device"], row["last"]) for row in report["metrics"]} == {
        ("gpu_use", "nvml:0", 40),
        ("gpu_memory", "nvml:0", 1024),
        ("gpu_clock", "nvml:0", 1500),
        ("gpu_memory_clock", "nvml:0", 900),
        ("gpu_temperature", "nvml:0", 60),
    }
    assert report["health"]["problems"] == ["nvml:0 does not report gpu_power"]

    sys.modules["pynvml"] = None
    with pytest.raises(profspec.UnsupportedSelectionError, match=r"profspec\[cuda\]"):
        rig.capture("device_metrics").begin()


@on_double
def cuda_conforms(rig):
    from profspec.testing import check_backend

    def workload():
        rig.double.launch(b"plain", 0, 7, 1)
        rig.double.launch_graph(1)
        rig.double.move(100)
        rig.double.allocate(4096, 500, False)

    sys.modules["pynvml"] = None
    check_backend("cuda", workload, unavailable=["device_metrics"])


def test_a_c_program_is_captured_through_the_drivers_injection(execute, compile_c, double, tmp_path):
    program = compile_c("cuda_injected.c", "-ldl")
    options = ["--profile-config", "device", "--set", "backends=cpu,cuda", "-o", "out.pspec"]
    done = execute(sys.executable, "-m", "profspec", "run", *options, "--", program, **double)
    assert done.returncode == 0, done.stderr
    assert "scale(float*, int) (on a device, 1 time)" in done.stderr
    assert [record.wall_ns for record in profspec.open(tmp_path / "out.pspec").records("dispatch")] == [1234]


def test_list_says_that_cuda_is_unverified_and_what_is_missing(execute, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("no library")
    listed = execute(
        sys.executable, "-m", "profspec", "list", "backends", LD_LIBRARY_PATH=str(tmp_path)
    ).stdout
    assert "UNVERIFIED" in listed
    assert "no NVIDIA driver is installed" in listed
