"""`.ireeprof`, as IREE's own iree-profile reads it."""

from profiling_spec import records as r
from profspec.output.text import printable

MS = 1_000_000


def groups(rows, type):
    return {row["key"]: (row["count"], row["total_ns"]) for row in rows if row["type"] == type}


def test_kernels_and_ops_have_their_counts_and_times(iree_profile, export, varied, report):
    path = varied()
    rows = iree_profile("dispatch", export("ireeprof", path))
    assert groups(rows, "dispatch_group") == {"work": (1, 5 * MS + 3), "saxpy": (2, 6 * MS)}
    ops = {op["name"]: (op["count"], round(op["total_ms"] * MS)) for op in report(path)["ops"]}
    assert groups(rows, "host_dispatch_group") == ops | {"app.fib": (2, 40 * MS)}  # With its inner call.


def test_copies_command_buffers_and_memory_arrive(iree_profile, export, varied, writer):
    path = export("ireeprof", varied())
    rows = iree_profile("export", path, format="ireeperf-jsonl")
    fields = ("op", "physical_device_ordinal", "command_buffer_id", "payload_length", "duration_ns")
    commands = [tuple(map(row.get, fields)) for row in rows if row["record_type"] == "queue_device_event"]
    assert sorted(commands) == [("copy", 1, 0, 4096, MS), ("execute", 1, 1, 0, 2 * MS)]
    last = [row for row in rows if row["record_type"] == "dispatch_event"][-1]
    assert (last["command_buffer_id"], last["command_index"]) == (1, 0)
    assert last["start_driver_host_cpu_time_ns"] == writer().at(82)
    (pool,) = (row for row in iree_profile("memory", path) if row["type"] == "memory_pool")
    assert (pool["lifecycle_high_water_bytes"], pool["lifecycle_current_bytes"]) == (5096, 1000)


def test_two_processes_keep_their_devices_apart(iree_profile, export, varied, capsys):
    rows = iree_profile("dispatch", export("ireeprof", varied(), varied(file="other.pspec", pid=42)))
    saxpy = [(row["physical_device_ordinal"], row["count"]) for row in rows if row.get("key") == "saxpy"]
    assert saxpy == [(1, 2), (2, 2)]
    assert "2 is opencl:1 of process 42" in capsys.readouterr().err


def test_loss_is_in_its_health(iree_profile, export, writer):
    path = writer().put(r.Op("step", 5, 5), r.Loss("queue_events", "buffer full", 17)).finish()
    path.write_bytes(path.read_bytes()[:-5])
    summary = iree_profile("summary", export("ireeprof", path), format="text")
    assert "dropped_records=17" in summary and "non_ok_session_end=1" in summary


def test_hostile_names_stay_text(iree_profile, export, varied, hostile):
    path = export("ireeprof", varied(hostile))
    assert printable(hostile) in groups(iree_profile("dispatch", path), "dispatch_group")
    assert "\x1b" not in iree_profile("explain", path, format="text")
