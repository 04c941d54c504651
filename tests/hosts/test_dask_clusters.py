"""Each test is one story of dask_stories.py, since starting a cluster costs more than all that is asked of it."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import profspec

STORIES = Path(__file__).with_name("dask_stories.py")
SHIFT_SECONDS = 5000


def tell(shell, story, *arguments):
    return json.loads(shell.python(STORIES, story, *arguments)[0])


def ops(bundle, run=None):
    return Counter({row["name"]: row["count"] for row in bundle.report(run)["ops"]})


def cpu_ms(report, run):
    return next(row["cpu_ms"] for row in report["runs"] if row["name"] == run)


def test_workers_in_processes_of_their_own(new_shell):
    shell = new_shell()
    seen = tell(shell, "apart")
    check_that_a_refusal_names_the_worker_and_leaves_nothing(shell, seen)
    check_that_each_task_is_an_op_in_the_submitting_run(shell, seen)
    check_that_workers_may_come_and_go(shell, seen)
    check_that_what_goes_wrong_is_named(shell, seen)


def check_that_a_refusal_names_the_worker_and_leaves_nothing(shell, seen):
    assert f"{seen['addresses']['disabled']} (disabled): PROFSPEC_DISABLE is set" in seen["refusal"]
    assert "steady" not in seen["refusal"]
    assert seen["after refusal"] == [[0, "function"]] * 4
    assert (shell.folder / "kept.pspec").read_text() == "precious"


def check_that_each_task_is_an_op_in_the_submitting_run(shell, seen):
    assert [seen[key] for key in ("sum", "error", "nap", "delegated")] == [10, "as planned", "rested", 42]
    assert seen["after end"] == [[0, "function"]] * 3
    bundle = profspec.open(shell.folder / "work.pspec")
    assert ops(bundle, "burning") == ops(bundle, "outer") == {"burn": 1, "inside": 1}
    assert ops(bundle, "graph") == {"add": 3}
    assert ops(bundle, "failing") == {"fail": 1}
    assert ops(bundle, "napping") == {"nap": 1}
    assert ops(bundle, "delegating") == {"delegate": 1, "add": 1}
    assert ops(bundle)["pow"] == 1

    report = shell.report("work.pspec")
    assert report["health"]["complete"]
    assert len(report["processes"]) == 3
    assert "clocks" not in report
    assert 1000 * seen["burnt"] <= cpu_ms(report, "burning") <= report["cpu_ms"]
    assert bundle.report("outer")["cpu_ms"] == pytest.approx(cpu_ms(report, "outer"))
    assert not [path for name in seen["pids"] for path in (shell.folder / name).rglob("*.pspec")]


def check_that_workers_may_come_and_go(shell, seen):
    bundle = profspec.open(shell.folder / "changes.pspec")
    report, addresses = bundle.report(), seen["addresses"]
    assert seen["flushed"] == ["add"]
    assert ops(bundle, "doomed") == ops(bundle, "late") == {"add": 1}
    assert not ops(bundle, "bare")
    statuses = {row["pid"]: row["status"] for row in report["processes"]}
    endings = {name: statuses.get(seen["pids"][name]) for name in ("steady", "late", "doomed", "bare")}
    assert endings == {"steady": "ok", "late": "ok", "doomed": "cut_off", "bare": None}
    assert not report["health"]["complete"]
    lost, bare = sorted((text for text in report["health"]["problems"] if "Dask" in text), key=len)
    assert f"{addresses['doomed']} (doomed) was lost" in lost
    assert f"{addresses['bare']} (bare) joined later, and was not profiled: it cannot import profspec" in bare
    assert seen["plugins"] == []


def check_that_what_goes_wrong_is_named(shell, seen):
    steady = f"Dask worker {seen['addresses']['steady']} (steady)"
    assert steady in seen["failure"]
    assert "a producer broke" in seen["failure"]
    health = profspec.open(shell.folder / "failed.pspec").report()["health"]
    assert not health["complete"]
    assert any("the executor 'inline'" in text for text in health["problems"])
    health = profspec.open(shell.folder / "cut.pspec").report()["health"]
    assert not health["complete"]
    assert any(f"{steady} was cut off" in text for text in health["problems"])
    assert seen["after silence"] == [[0, "function"]]


def test_a_local_clusters_workers_are_captured_once(new_shell):
    shell = new_shell()
    seen = tell(shell, "local")
    child = profspec.open(shell.folder / "child.pspec")
    pids = [row["pid"] for row in child.report()["processes"]]
    assert len(pids) == len(set(pids)) == 2
    assert ops(child, "request") == {"abs": 5}
    for name in ("threads.pspec", "second.pspec"):
        bundle = profspec.open(shell.folder / name)
        assert len(bundle.report()["processes"]) == 1
        assert ops(bundle, "request") == {"abs": 5, "burn": 1, "inside": 1}
        assert cpu_ms(bundle.report(), "request") >= 1000 * seen["burnt"]
    assert profspec.open(shell.folder / "closed.pspec").report()["health"]["complete"]
    assert "the client is closed" in seen["refusal"]
    assert "a cluster's bundle cannot be rotated" in seen["refusal"]
    assert not (shell.folder / "never.pspec").exists()


def time_namespace():
    for privilege in ([], ["--map-root-user"]):
        command = ["unshare", *privilege, "--time", "--kill-child", "--monotonic", str(SHIFT_SECONDS)]
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return pytest.skip("needs the privilege to make a time namespace")


def test_a_worker_whose_clocks_are_both_wrong_is_placed_by_measurement(new_shell):
    shell = new_shell()
    seen = tell(shell, "shifted", *time_namespace())
    bundle = profspec.open(shell.folder / "shifted.pspec")
    readings = list(bundle.records("clock_offset"))
    assert readings
    assert all(abs(each.offset_ns - SHIFT_SECONDS * 10**9) <= each.error_ns for each in readings)

    report = shell.report("shifted.pspec")
    clocks = {row["aligned_by"]: row for row in report["clocks"]}
    assert clocks.keys() == {"reference", "measurement"}
    error_ms = clocks["measurement"]["error_ms"]
    # Each process reads its two clocks one after the other, and may stall in between.
    assert clocks["measurement"]["wall_clock_ahead_ms"] == pytest.approx(-3_600_000, abs=error_ms + 200)
    assert report["wall_ms"] < sum(row["wall_ms"] for row in report["processes"]) - 1000 * seen["burnt"] / 2
    assert "burn" in [row["name"] for row in bundle.explain("request")["ops"]]

    _, notes = shell.python("-m", "profspec", "export", "shifted.pspec", "--format", "chrome", "-o", "t.json")
    assert "measured clock offsets, to within" in notes
    events = json.loads((shell.folder / "t.json").read_text())["traceEvents"]
    task = next(event for event in events if event["name"] == "burn" and event["cat"] == "op")
    run = next(event for event in events if event["name"] == "request" and event["cat"] == "run")
    assert run["ts"] - 1000 * error_ms <= task["ts"] <= run["ts"] + run["dur"] + 1000 * error_ms - task["dur"]
