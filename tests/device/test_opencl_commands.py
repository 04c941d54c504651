"""`profspec run` on OpenCL programs, in C and in Python."""

import json
import signal
import sys
from pathlib import Path

import jsonschema
import pytest

import profspec

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@pytest.fixture
def plain(compile_c):
    return lambda mode: (compile_c("plain.c", "-lOpenCL"), HERE / "kernels.cl", mode)


@pytest.fixture
def launch(execute, driver_environment, tmp_path):
    def run(*command, settings=()):
        options = [
            "--profile-config",
            "device",
            "--set",
            "backends=cpu,opencl",
            "-f",
            "-q",
            "-o",
            "out.pspec",
        ]
        options += [word for setting in settings for word in ("--set", setting)]
        done = execute(
            sys.executable, "-m", "profspec", "run", *options, "--", *command, **driver_environment
        )
        path = tmp_path / "out.pspec"
        return done, profspec.open(path) if path.exists() else None

    return run


def test_a_c_program_is_captured_with_the_drivers_own_durations(launch, plain):
    done, bundle = launch(*plain("timed"))
    assert (done.returncode, done.stdout) == (7, "100\n")
    records = list(bundle.records("dispatch"))
    assert [record.wall_ns for record in records] == list(map(int, done.stderr.split()))
    assert {(each.name, each.device_ordinal, each.queue_ordinal) for each in records} == {("add_one", 1, 0)}
    assert all(record.start >= record.enqueued for record in records)
    report = bundle.report()
    jsonschema.validate(report, json.loads((ROOT / "schemas" / "report.schema.json").read_text()))
    assert report["health"]["complete"]
    assert report["health"]["problems"] == ["the command started no Python, so cpu captured nothing"]
    (process,) = report["processes"]
    assert (process["command"], process["exit_code"]) == (list(map(str, plain("timed"))), 7)
    assert "functions" not in report


def test_a_queues_properties_read_as_without_the_layer(launch, plain, execute, driver_environment):
    done, bundle = launch(*plain("properties"))
    assert done.stdout == execute(*plain("properties"), **driver_environment).stdout
    assert [record.queue_ordinal for record in bundle.records("dispatch")] == [1, 2, 3]


def test_images_shared_memory_and_the_old_barrier_are_seen(launch, plain):
    done, bundle = launch(*plain("images"))
    assert done.returncode == 0, done.stderr
    assert [(each.name, each.bytes) for each in bundle.records("device_queue_event")] == [
        ("copy_to_device", 128),
        ("barrier", None),
        ("copy_shared", 200),
        ("copy_to_host", 16),
    ]
    memory = [(each.event, each.bytes) for each in bundle.records("device_memory_event")]
    assert memory == [("allocate", 16), ("allocate", 512), ("allocate", 256), ("free", 256)]


def test_launches_of_command_buffers_are_timed_whole_and_selected_by_id(launch, plain):
    settings = ["backends=opencl", "data_families=command_region_events,executable_metadata"]
    done, bundle = launch(*plain("buffers"), settings=[*settings, "capture_filter.command_buffer_id=2"])
    assert (done.returncode, done.stdout) == (0, "604\n")
    launches = list(bundle.records("command_buffer_launch"))
    assert [(each.command_buffer_id, each.commands) for each in launches] == [(2, 300)] * 2
    for record, seen_by_host in zip(launches, map(int, done.stderr.split()[2:]), strict=True):
        # No driver starts and finishes a kernel in 200 ns; the launch's own event covers only the last moment.
        assert 300 * 200 < record.wall_ns <= seen_by_host * 1.001
    recorded = [
        (each.command_index, each.name)
        for each in bundle.records("command_buffer")
        if each.command_buffer_id == 1
    ]
    assert sorted(recorded) == [(0, "add_one"), (1, "add_one")]
    assert bundle.report()["command_buffers"][0]["name"] == "command_buffer 2"


def test_kernels_inside_a_command_buffer_are_counted_and_never_guessed(launch, plain):
    done, bundle = launch(*plain("buffers"))
    assert (done.returncode, done.stdout) == (125, "604\n")
    assert "OpenCL gives no times for the commands in one" in done.stderr
    report = bundle.report()
    assert report["health"]["dropped"] == [
        {"family": "dispatch_events", "cause": "no true times", "count": 604}
    ]
    assert report["dispatches"] == []
    assert sum(row["count"] for row in report["command_buffers"]) == 4
    assert "device_idle" not in report


def test_a_killed_c_program_leaves_a_bundle_that_says_so(launch, plain):
    done, bundle = launch(*plain("killed"))
    assert done.returncode == -signal.SIGKILL
    health = bundle.report()["health"]
    assert not health["complete"]
    assert "was killed by SIGKILL" in health["problems"][0]


@pytest.mark.parametrize(("children", "count"), [("true", 100), ("false", 0)])
def test_a_c_child_of_a_python_joins_its_bundle_if_children_are_wanted(launch, plain, children, count):
    script = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    done, bundle = launch(
        sys.executable, "-c", script, *plain("timed"), settings=[f"processes.children={children}"]
    )
    assert (done.returncode, done.stdout) == (0, "100\n")
    assert len(list(bundle.records("dispatch"))) == count


def test_a_command_that_never_uses_opencl_fails_by_name(launch):
    done, bundle = launch("true")
    assert (done.returncode, bundle) == (125, None)
    assert "no producer attached to 'true'" in done.stderr
    assert "opencl" in done.stderr


def test_the_examples_needless_copy_is_pointed_out(launch):
    done, bundle = launch(sys.executable, ROOT / "examples" / "needless_copy.py")
    assert done.returncode == 0, done.stderr
    report = bundle.report()
    assert [(row["name"], row["count"]) for row in report["dispatches"]] == [("look_up", 100)]
    (sent,) = (row for row in report["transfers"] if row["name"] == "copy_to_device")
    assert sent["most_repeated"] == {"count": 100, "bytes": 16 << 20}
    assert sent["bytes"] == 100 * ((16 << 20) + (64 << 10))
    explained = bundle.explain()
    assert sum(explained["breakdown"].values()) == pytest.approx(explained["wall_ms"], abs=0.01)
