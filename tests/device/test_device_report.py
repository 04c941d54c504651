"""The report's device sections, on records whose answers can be worked out by hand."""

import io
import json
from pathlib import Path

import jsonschema
import pytest

import profspec
from profiling_spec import records
from profspec.bundle.writer import BundleWriter
from profspec.output.terminal.render import print_report

MS = 1_000_000
HOSTILE = "[red]k\x1b[2J\n</script>"
ON = {"api": "opencl", "device_ordinal": 0, "thread": 5}


def bundle_of(families=("dispatch_events", "device_queue_events"), capture_filter=None):
    chunks = []
    writer = BundleWriter(chunks.append)
    writer.begin(
        {"pid": 1, "began": 0, "plan": {"families": families}, "profile": {"capture_filter": capture_filter}}
    )
    prepare = writer.stack([(writer.function("app.prepare", "app.py", 1), 3)])
    other = writer.stack([(writer.function("app.other", "app.py", 9), 10)])
    for record in [
        records.Device("opencl", 0, "chip"),
        records.Run(1, "first", 0, 30 * MS),
        records.Run(2, "second", 30 * MS, 30 * MS),
        records.DeviceQueueEvent("copy_to_device", 0, 10 * MS, 0, 7, buffer=1, bytes=1000, run=1, **ON),
        records.Dispatch(HOSTILE, 14 * MS, 2 * MS, 13 * MS, 9, run=1, **ON),
        records.Dispatch(HOSTILE, 15 * MS, 3 * MS, 12 * MS, 8, queue_ordinal=1, run=1, **ON),
        records.DeviceQueueEvent(
            "copy_to_device", 40 * MS, 10 * MS, 40 * MS, buffer=1, bytes=1000, run=2, **ON
        ),
        records.DeviceQueueEvent("barrier", 50 * MS, 0, 41 * MS, run=2, **ON),
        records.Sample(39 * MS, 23 * MS, 0, prepare, "running", thread=5),
        records.Sample(60 * MS, 60 * MS, 0, other, "running", thread=6),
        records.Op("load", 9 * MS, 3 * MS, thread=5),
        records.DeviceMemoryEvent(3, "free", 1, 1000, **ON),
        records.DeviceMemoryEvent(1, "allocate", 1, 1000, **ON),
        records.DeviceMemoryEvent(2, "allocate", 2, 50, **ON),
        records.DeviceMemoryEvent(4, "allocate", 3, 70, **ON),
    ]:
        writer.add(record)
    writer.end({"time": 60 * MS, "status": "ok"})
    return profspec.Bundle(b"".join(chunks))


def test_kernels_transfers_and_memory_add_up():
    report = bundle_of().report()
    schema = Path(__file__).parents[2] / "schemas" / "report.schema.json"
    jsonschema.validate(report, json.loads(schema.read_text()))
    (kernel,) = report["dispatches"]
    assert (kernel["name"], kernel["count"], kernel["device_ms"]) == (HOSTILE, 2, 5)
    assert (kernel["delay_p50_ms"], kernel["delay_max_ms"]) == (1, 3)
    copy, barrier = report["transfers"]
    assert (copy["bytes"], copy["bytes_per_second"]) == (2000, 100_000)
    assert copy["most_repeated"] == {"count": 2, "bytes": 1000}
    assert "bytes" not in barrier
    (device,) = report["devices"]
    assert (device["name"], device["busy_ms"], device["idle_ms"], device["clock_error_ms"]) == (
        "chip",
        24,
        26,
        9e-6,
    )
    assert (device["peak_bytes"], device["allocated_bytes"], device["unfreed_bytes"]) == (1050, 1120, 120)


def test_a_gap_is_explained_by_the_thread_that_ended_it():
    long, short = bundle_of().report()["device_idle"]
    assert (long["after"], long["before"], long["ms"]) == (HOSTILE, "copy_to_device", 22)
    assert long["host_lines"] == [{"name": "app.prepare", "file": "app.py", "line": 3, "ms": 21}]
    assert (short["ms"], short["host_ops"]) == (4, [{"name": "load", "ms": 2}])


def test_a_runs_gaps_lie_between_its_own_commands():
    report = bundle_of().report("first")
    assert [gap["ms"] for gap in report["device_idle"]] == [4]
    assert report["devices"][0]["busy_ms"] == 14


@pytest.mark.parametrize(
    "profile", [{"families": ["dispatch_events"]}, {"capture_filter": {"executable_function_pattern": "k*"}}]
)
def test_idle_time_is_absent_when_commands_may_have_been_left_out(profile):
    report = bundle_of(**profile).report()
    assert "device_idle" not in report
    assert "idle_ms" not in report["devices"][0]


def test_the_text_points_at_a_repeated_copy_and_escapes_names():
    text = io.StringIO()
    print_report(bundle_of().report(), text)
    assert "copy_to_device took 4.0 times as long as all kernels" in text.getvalue()
    assert "the same 1000 B buffer was copied 2 times" in text.getvalue()
    assert "app.py:3 (21.0 ms)  app.prepare" in text.getvalue()
    assert r"[red]k\x1b[2J\n</script>" in text.getvalue()


def test_explain_gives_the_devices_share():
    assert bundle_of().explain("first")["breakdown"]["device_ms"] == 14
