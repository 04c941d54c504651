"""Perfetto's format and Chrome's JSON, as Perfetto's trace processor reads them."""

import asyncio
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import profspec
from profiling_spec import records as r
from profspec.bundle import sorting

MS = 1_000_000


@pytest.fixture(params=["perfetto", "chrome"])
def timeline(request, export, trace_processor):
    return lambda *arguments: trace_processor.load(export(request.param, *arguments))


def totals(query, category):
    rows = query(f"select name, count(*), sum(dur) from slice where category = '{category}' group by name")
    return {name: (count, ns / MS) for name, count, ns in rows}


def self_times(query):
    rows = query("""
        select name, sum(dur - (select ifnull(sum(dur), 0) from slice child where child.parent_id = slice.id))
        from slice where category = 'stack' group by name""")
    return {name: ns / MS for name, ns in rows}


def test_totals_are_the_reports(timeline, varied, report):
    path = varied()
    query, expected = timeline(path), report(path)
    ops = [op for op in expected["ops"] if op["category"] != "call"]
    assert totals(query, "op") == {op["name"]: (op["count"], op["total_ms"]) for op in ops}
    assert totals(query, "run") == {run["name"]: (run["count"], run["wall_ms"]) for run in expected["runs"]}
    assert self_times(query) == {function["name"]: function["self_ms"] for function in expected["functions"]}
    (queue,) = expected["queues"]
    assert totals(query, "queued") == {"app.job": (1, queue["wait_ms"])}
    assert totals(query, "work") == {"app.job": (1, queue["work_ms"])}
    assert totals(query, "abandoned") == {"app.job": (1, 18)}
    assert totals(query, "call") == {"app.fib": (2, 40)}
    assert totals(query, "line") == {"app.fib:10": (1, 1)}
    assert totals(query, "dispatch") == {"work": (1, 5.000003), "saxpy": (2, 6)}
    assert totals(query, "device_queue_event") == {"copy_to_host": (1, 1)}
    assert totals(query, "state")["idle"] == (1, expected["sampled"]["idle_ms"])


def test_slices_keep_their_time_thread_parent_and_details(timeline, varied, writer):
    query = timeline(varied())
    assert query("""
        select s.ts, thread.name thread, tid, pid, process.name process, p.name, (
            select int_value from args where arg_set_id = p.arg_set_id and key like '%attributes.rows')
        from slice s join slice p on p.id = s.parent_id join thread_track on thread_track.id = s.track_id
        join thread using (utid) join process using (upid) where s.name = 'inner'""") == [
        (writer().at(1), "MainThread", 7, 41, "app.py work", "work", 200)
    ]
    parents = "select s.dur own, p.dur from slice s join slice p on p.id = s.parent_id where s.name = 'fetch'"
    assert sorted(query(parents)) == [(20 * MS, 200 * MS), (100 * MS, 120 * MS)]


def test_flows_lead_from_enqueue_to_work_and_to_kernel(timeline, varied):
    assert timeline(varied())("""
        select a.name, b.category, b.ts - a.ts from flow
        join slice a on a.id = slice_out join slice b on b.id = slice_in order by a.ts, b.category""") == [
        ("enqueue app.job", "work", 9 * MS),
        ("enqueue work", "dispatch", 2 * MS),
        ("enqueue saxpy", "dispatch", 4 * MS),
        ("enqueue graph", "command_buffer_launch", 2 * MS),
        ("enqueue saxpy", "dispatch", 2 * MS),
        ("enqueue copy_to_host", "device_queue_event", 1),
    ]


def test_counters_hold_each_known_point(timeline, varied):
    points = timeline(varied())("""
        select name, value from counter join process_counter_track t on t.id = track_id order by ts""")
    for start, values in {
        "load": [2.5],
        "sched.work per op inner": [5, 5],
        "sched.work per interval": [9],
        "memory in use": [9600],
        "memory resident": [],
        "opencl:1 memory": [4096, 5096, 1000],
    }.items():
        assert [value for name, value in points if name.startswith(start)] == values


def test_hostile_names_stay_text(timeline, varied, hostile, capsys):
    query = timeline(varied(hostile))
    escaped = hostile.replace("\0", r"\x00").replace("\ud800", r"\ud800")
    for category in ("op", "run", "region", "stack", "dispatch"):
        assert escaped in totals(query, category)
    assert query("select name from thread where tid = 8") == [(escaped,)]
    assert (escaped,) in query("select string_value from args")
    said = capsys.readouterr().err
    assert "written as escapes" in said and "\x1b" not in said


def test_any_overlap_keeps_every_duration_even_when_sorted_on_disk(timeline, writer, monkeypatch):
    monkeypatch.setattr(sorting, "_ROWS_IN_MEMORY", 100)
    monkeypatch.setattr(sorting, "_BLOCK_ROWS", 7)
    bundle, pick = writer(), random.Random(1).randrange
    ops = [
        r.Op(f"op{n}", bundle.at(0) + pick(60), pick(20), thread=pick(3), task=pick(3)) for n in range(600)
    ]
    found = timeline(bundle.put(*ops).finish())("select name, ts, dur from slice")
    assert sorted(found) == sorted((op.name, op.start, op.wall_ns) for op in ops)


def test_a_very_deep_stack_loses_no_frame(timeline, writer):
    path = writer().sample(["app.down"] * 1500, 0, 1).finish()
    assert totals(timeline(path), "stack") == {"app.down": (1500, 1500)}


def test_hosts_are_aligned_by_their_wall_clocks_and_keep_apart(timeline, varied, capsys):
    later = varied(file="far.pspec", host="far", began_unix_ns=18 * 10**17 + 5 * MS)
    (near, first), (far, second) = timeline(later, varied())("""
        select process.name, ts from slice join thread_track t on t.id = track_id join thread using (utid)
        join process using (upid) where slice.name = 'inner' order by ts""")
    assert (near, far, second - first) == ("app.py work on box", "app.py work on far (pid 41)", 5 * MS)
    assert "aligned by their wall clocks" in capsys.readouterr().err


def test_a_process_pools_work_is_drawn_in_its_worker(timeline, writer):
    parent, worker = writer(), writer("worker.pspec", pid=42)
    for time, event, thread in [(10, "enqueue", 41), (20, "start", 42), (50, "stop", 42)]:
        parent.put(r.QueueEvent(time, 1, event, "pool", thread=thread))
    assert timeline(parent.finish(), worker.put(r.Op("job", 25, 10, thread=42)).finish())("""
        select slice.name, pid, depth from slice join thread_track t on t.id = track_id
        join thread using (utid) join process using (upid) where category != 'queued' order by ts""") == [
        ("enqueue pool", 41, 0),
        ("pool", 42, 0),
        ("job", 42, 1),
    ]


def test_a_real_capture_of_a_device(export, trace_processor, iree_profile, tmp_path, report):
    path, example = tmp_path / "real.pspec", Path(__file__).parents[2] / "examples/needless_copy.py"
    run = [sys.executable, "-m", "profspec", "run", "-q", "--profile-config", "device", "-o", path]
    caches = {"POCL_CACHE_DIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([*run, example, "--fixed"], env=os.environ | caches, check=True)
    expected = report(path)
    kernels, copies = (
        {row["name"]: (row["count"], row["device_ms"]) for row in expected[key]}
        for key in ("dispatches", "transfers")
    )
    assert kernels["look_up"][0] == 100
    for format in ("perfetto", "chrome"):
        query = trace_processor.load(export(format, path))
        assert (totals(query, "dispatch"), totals(query, "device_queue_event")) == (kernels, copies)
        assert query(
            "select count(*) from flow join slice on slice.id = slice_in where name = 'look_up'"
        ) == [(100,)]
    rows = [
        row for row in iree_profile("dispatch", export("ireeprof", path)) if row["type"] == "dispatch_group"
    ]
    assert {row["key"]: (row["count"], row["total_ns"] / MS) for row in rows} == kernels


def test_one_run_can_be_chosen(timeline, varied):
    assert totals(timeline(varied(), "--run", "get"), "op") == {"fetch": (2, 120)}


def test_a_real_capture_of_tasks_and_a_pool(timeline, tmp_path, report):
    async def request():
        with profspec.run("request"), profspec.op("handle"):
            await asyncio.get_running_loop().run_in_executor(None, sum, range(200_000))

    async def serve():
        await asyncio.gather(*(request() for _ in range(5)))

    path = tmp_path / "real.pspec"
    families = ["stack_samples", "host_execution_events", "queue_events"]
    with profspec.session({"data_families": families, "backends": ["cpu"]}, output=path):
        asyncio.run(serve())
    query, expected = timeline(path), report(path)
    assert totals(query, "op") == {"handle": (5, expected["ops"][0]["total_ms"])}
    assert totals(query, "run") == {"request": (5, expected["runs"][0]["wall_ms"])}
    sampled = sum(function["self_ms"] for function in expected["functions"])
    assert sum(self_times(query).values()) == pytest.approx(sampled)
    assert query("select count(*) from flow") == [(sum(queue["started"] for queue in expected["queues"]),)]


def test_chrome_json_is_strict_and_says_what_it_lacks(export, varied, hostile, capsys):
    trace = json.loads(export("chrome", varied(hostile)).read_text("utf-8"), parse_constant=pytest.fail)
    assert {event["ph"] for event in trace["traceEvents"]} == {"M", "X", "C"}
    assert "does not hold these records: memory_site" in capsys.readouterr().err
