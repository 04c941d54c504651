import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import profspec
from profspec.backends.cpu import cgroups
from profspec.backends.cpu.cgroups import cgroup_figures


def test_metrics_follow_the_program_and_leave_out_the_profiler(fresh_python):
    printed = fresh_python("""
        import json, threading, time
        done = threading.Event()
        descriptors = len(os.listdir("/proc/self/fd")) - 1
        profile = {"data_families": ["device_metrics", "stack_samples"], "metrics": {"interval": "1 h"}}
        before = time.process_time_ns()
        with profspec.session(profile, output="a.pspec"):
            ballast = b"x" * (40 << 20)
            files = [open(os.devnull) for _ in range(5)]
            for _ in range(3):
                threading.Thread(target=done.wait).start()
            write(12345)
            start = time.thread_time_ns()
            while (burnt := time.thread_time_ns() - start) < 60_000_000:
                pass
        most = time.process_time_ns() - before
        done.set()
        for file in files:
            file.close()
        bundle, readings = profspec.open("a.pspec"), {}
        for row in bundle.records("metric_sample"):
            readings.setdefault(row.metric, []).append(row.value)
        times = sorted({row.time for row in bundle.records("metric_sample")})
        described = {row.name: bool(row.unit and row.description) for row in bundle.records("metric")}
        print(json.dumps([readings, described, descriptors, burnt, most, times]))
    """)
    readings, described, descriptors, burnt, most, (first, last) = json.loads(printed[0])
    assert all(described[name] for name in readings)
    assert readings["threads"] == [1, 4]
    assert readings["descriptors"] == [descriptors, descriptors + 5]
    assert 12345 <= readings["write_bytes"][1] < 12345 + 2000
    assert 36 << 20 < readings["resident_memory"][1] - readings["resident_memory"][0] < 60 << 20
    assert burnt <= readings["cpu_time"][1] <= most
    assert readings["cpu_use"] == [pytest.approx(100 * readings["cpu_time"][1] / (last - first))]


def machine(folder, groups, mounts, files):
    """A /proc/self and the cgroup files that it leads to."""
    lines = [f"30 20 0:30 {root} {folder}/{point} rw shared:4 - {kind}" for root, point, kind in mounts]
    for name, text in {"cgroup": groups, "mountinfo": "\n".join(lines), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return str(folder)


VERSION_2 = (
    "0::/pod/app",
    [("/", "all\\040groups", "cgroup2 cgroup2 rw")],
    {
        "all groups/pod/cgroup.controllers": "cpu memory",
        "all groups/pod/cpu.max": "150000 100000",
        "all groups/pod/cpu.stat": "usage_usec 9\nnr_periods 50\nnr_throttled 4\nthrottled_usec 7000",
        "all groups/pod/memory.max": "max",
        "all groups/pod/memory.current": "5",
        "all groups/pod/app/cgroup.controllers": "cpu memory",
        "all groups/pod/app/cpu.max": "max 100000",
        "all groups/pod/app/cpu.stat": "usage_usec 9\nnr_periods 0\nnr_throttled 0\nthrottled_usec 0",
        "all groups/pod/app/memory.max": "4096",
        "all groups/pod/app/memory.current": "1024",
    },
)
VERSION_1 = (
    "3:cpuset:/\n2:cpu,cpuacct:/docker/1\n1:memory:/docker/1\n0::/",
    [
        ("/", "cpuset", "cgroup cgroup rw,cpuset"),
        ("/docker/1", "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        ("/", "memory", "cgroup cgroup rw,memory"),
        ("/", "unified", "cgroup2 cgroup2 rw"),
    ],
    {
        "cpu/cpu.cfs_quota_us": "75000",
        "cpu/cpu.cfs_period_us": "50000",
        "cpu/cpu.stat": "nr_periods 50\nnr_throttled 4\nthrottled_time 7000000",
        "memory/docker/memory.limit_in_bytes": "4096",
        "memory/docker/memory.usage_in_bytes": "1024",
        "memory/docker/1/memory.limit_in_bytes": "9223372036854771712",
        "memory/docker/1/memory.usage_in_bytes": "5",
    },
)
LIMITED = {
    "cgroup_cpu_limit": pytest.approx(1.5),
    "cgroup_periods": 50,
    "cgroup_throttled_periods": 4,
    "cgroup_throttled_time": 7_000_000,
    "cgroup_memory": 1024,
    "cgroup_memory_limit": 4096,
}
UNLIMITED = (
    "1:cpu:/\n0::/",
    [("/", "cpu", "cgroup cgroup rw,cpu"), ("/", "v2", "cgroup2 cgroup2 rw")],
    {
        "cpu/cpu.cfs_quota_us": "-1",
        "cpu/cpu.cfs_period_us": "100000",
        "v2/cgroup.controllers": "memory",
        "v2/memory.max": "max",
        "v2/memory.current": "1024",
    },
)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [(VERSION_1, LIMITED), (VERSION_2, LIMITED), (UNLIMITED, {"cgroup_memory": 1024}), (("", [], {}), {})],
    ids=["version 1", "version 2", "no limits", "no groups"],
)
def test_the_tightest_control_group_is_read(capture, monkeypatch, tmp_path, layout, expected):
    process = machine(tmp_path, *layout)
    monkeypatch.setattr(cgroups, "cgroup_figures", lambda: cgroup_figures(process))
    with capture("device_metrics", backends=["cpu"]) as session:
        pass
    rows = session.records("metric_sample")
    assert {row.metric: row.value for row in rows if row.metric.startswith("cgroup")} == expected
    assert session.report()["health"]["complete"]


def test_a_file_that_goes_away_is_a_loss_and_not_a_zero(capture, monkeypatch, tmp_path):
    process = machine(tmp_path, *UNLIMITED)
    monkeypatch.setattr(cgroups, "cgroup_figures", lambda: cgroup_figures(process))
    with capture("device_metrics", backends=["cpu"], metrics={"interval": "1 h"}) as session:
        (tmp_path / "v2/memory.current").unlink()
    assert [row.value for row in session.records("metric_sample") if row.metric == "cgroup_memory"] == [1024]
    assert [(row.family, row.count) for row in session.records("loss")] == [("device_metrics", 1)]


def test_lightweight_statistics_captures_its_three_families_and_check_shows_them(capture, tmp_path):
    with (
        capture(flags=["lightweight_statistics"]) as session,
        ThreadPoolExecutor(1) as pool,
        profspec.op("work"),
    ):
        pool.submit(int).result()
    records = list(session.bundle.records())
    assert {row.family_name for row in records} == {None, "queue_events", "host_execution_events"}
    assert any(row.kind == "module" for row in records)

    (tmp_path / "light.yaml").write_text("version: 1\nflags: [lightweight_statistics]\n")
    command = [sys.executable, "-m", "profspec", "check", "--profile-config", tmp_path / "light.yaml"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for family in ("queue_events", "host_execution_events", "executable_metadata"):
        assert any(family in line and "lightweight_statistics" in line for line in shown)
