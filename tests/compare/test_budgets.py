import pytest

import profspec
from profiling_spec import records as r
from profspec.bundle.reader import BundleReader

MS = 1_000_000
COUNTED = {
    "data_families": ["counter_ranges", "counter_samples", "host_execution_events"],
    "counter_sets": [{"name": name, "counters": ["cpu_time", "read_bytes"]} for name in "ab"],
}


def outcome(budget):
    return budget["verdict"], budget["checks"][0].get("value") if budget["checks"] else None


def reasons(budget):
    return " ".join(budget["reasons"] + [text for check in budget["checks"] for text in check["reasons"]])


def counted(process):
    units = {"cpu_time": "ns", "read_bytes": "bytes"}
    return process(COUNTED).put(
        *(r.Counter(id, name, unit, "") for id in (1, 2) for name, unit in units.items())
    )


@pytest.mark.parametrize(
    ("statistic", "value"),
    [("mean", 50.5), ("p50", 50), ("p95", 95), ("p99", 99), ("max", 100), ("total", 5050)],
)
@pytest.mark.parametrize("target", ["run", "op"])
def test_each_statistic_passes_at_its_limit_and_breaks_above(process, gate, target, statistic, value):
    bundles = [process(), process()]
    for ms in range(1, 101):
        getattr(bundles[ms % 2], target)("work", ms)
    bundles[0].op("work", 9999, run=bundles[0].run("work", 9999, discarded=True))
    readers, budget = [bundle.read() for bundle in bundles], {target: "work", "statistic": statistic}
    assert outcome(gate(readers, **budget, max=f"{value} ms")) == ("passed", value)
    assert outcome(gate(readers, **budget, max=f"{value - 0.001} ms")) == ("broken", value)


def test_a_slow_name_cannot_hide_among_fast_ones_and_a_total_is_of_them_all(process, gate):
    bundle = process()
    for name, ms in [("GET /[a]", 1)] * 99 + [("GET /b", 50), ("POST /b", 900)]:
        bundle.run(name, ms)
    reader = bundle.read()
    checks = gate(reader, run="GET *", statistic="p95", max="10 ms")["checks"]
    assert [(check["name"], check["verdict"]) for check in checks] == [
        ("GET /b", "broken"),
        ("GET /[a]", "passed"),
    ]
    assert outcome(gate(reader, run="GET *", statistic="total", max="100 ms")) == ("broken", 149)
    assert outcome(gate(reader, run="GET /[a]", metric="count", max=99)) == ("passed", 99)


def test_work_after_the_block_counts(process, gate):
    bundle = process()
    reader = bundle.put(r.LateWork(bundle.run("a", 1, cpu_ns=MS, queue_wait_ns=MS), 4 * MS, 2 * MS)).read()
    assert outcome(gate(reader, run="a", metric="cpu", max="2 ms")) == ("broken", 5)
    assert outcome(gate(reader, run="a", metric="queue_wait", max="3 ms")) == ("passed", 3)


def test_a_runs_counter_is_the_sum_of_its_rows_and_its_workers_in_one_set(process, gate):
    bundle, worker = counted(process), counted(process)
    run = bundle.run("a", 1, parent=bundle.run("outer", 1))
    worker.put(r.Visit(-1, f"{bundle.stream:x}", run))
    for id in (1, 2):
        bundle.put(*(r.CounterRange(id, "read_bytes", 100, 0, 1, owner) for owner in (0, 1, run)))
        bundle.put(r.CounterRange(id, "read_bytes", 20, 0, 1, run, continued=True))
        worker.put(r.CounterRange(id, "read_bytes", 3, 0, 1, -1))
    readers = [bundle.read(), worker.read()]
    assert outcome(gate(readers, run="a", metric="read_bytes", max=122)) == ("broken", 123)
    assert outcome(gate(readers, run="outer", metric="read_bytes", max="1 KiB")) == ("passed", 103)


@pytest.mark.parametrize(
    ("metric", "limit"), [("cpu_time", 5), ("cpu_time", "5 MiB"), ("read_bytes", "5 ms")]
)
def test_a_limit_in_the_wrong_unit_is_invalid(process, gate, metric, limit):
    with pytest.raises(profspec.InvalidProfileError, match=rf"budgets\[0\].max\n.*no limit for {metric}"):
        gate(counted(process).read(), run="a", metric=metric, max=limit)


def test_ops_are_counted_in_all_or_in_each_outermost_run(process, gate):
    bundle = process()
    for queries in (1, 4):
        outer = bundle.run("request", 1)
        bundle.op("db.write", 1, run=outer)
        for _ in range(queries):
            bundle.op("db.read", 1, run=bundle.run("inner", 1, parent=outer))
    reader = bundle.read()
    assert outcome(gate(reader, op="db.*", metric="count", max=7)) == ("passed", 7)
    assert outcome(gate(reader, op="db.*", metric="count", statistic="max", max=4)) == ("broken", 5)


def test_calls_and_kernels_are_ops(process, gate):
    bundle = process()
    walk, stream = bundle.function("app.walk"), bundle.function("app.stream")
    reader = bundle.put(
        r.Call(walk, 0, 2 * MS, recursive=True),
        r.Call(walk, 0, 5 * MS),
        r.Call(stream, 0, 2 * MS),
        r.Call(stream, 0, 2 * MS, resumed=True),
        r.Dispatch("conv", 0, 7 * MS),
    ).read()
    assert outcome(gate(reader, op="app.walk", statistic="total", max="5 ms")) == ("passed", 5)
    assert outcome(gate(reader, op="app.stream", statistic="mean", max="3 ms")) == ("broken", 4)
    assert gate(reader, op="app.stream", statistic="max", max="3 ms")["verdict"] == "unknown"
    assert outcome(gate(reader, op="conv", max="6 ms")) == ("broken", 7)


@pytest.mark.parametrize(
    ("budget", "why"),
    [
        ({"run": "requst"}, "the nearest are 'request'"),
        ({"op": "quer", "metric": "count", "max": 9}, "the nearest are 'query'"),
        ({"run": "request", "metric": "cpu"}, "1 of 2 runs have no value"),
        ({"run": "request", "metric": "peak_memory", "max": "1 GiB"}, "needs memory_events"),
        ({"run": "request", "metric": "cycles", "max": 9}, "needs counter_ranges with the counter cycles"),
        ({"op": "query", "metric": "cpu"}, "needs counter_samples with the counter cpu_time"),
        ({"op": "query", "metric": "queue_wait"}, "only runs"),
        ({"run": "hung"}, "never finished"),
        ({"run": "probe"}, "outside discarded runs"),
    ],
)
def test_missing_data_never_passes(process, gate, budget, why):
    bundle = process().op("query", 1)
    bundle.run("request", 1, cpu_ns=1)
    bundle.run("request", 1)
    bundle.run("hung", 1, finished=False)
    bundle.run("probe", 1, discarded=True)
    result = gate(bundle.read(), **{"max": "1 s"} | budget)
    assert result["verdict"] == "unknown" and why in reasons(result)


@pytest.mark.parametrize("status", [None, "failed", "continued"])
def test_a_cut_bundle_can_break_a_maximum_but_pass_nothing(process, gate, status):
    bundle = process()
    bundle.run("a", 10)
    reader = bundle.read(status=status)
    assert gate(reader, run="a", max="1 s")["verdict"] == "unknown"
    assert gate(reader, run="a", statistic="p50", max="1 ms")["verdict"] == "unknown"
    assert gate(reader, run="a", max="1 ms")["verdict"] == "broken"


def test_a_run_that_hung_past_the_limit_breaks_it(process, gate):
    bundle = process()
    bundle.run("a", 900, finished=False)
    assert outcome(gate(bundle.read(), run="a", max="100 ms")) == ("broken", 900)


@pytest.mark.parametrize("gap", ["undetailed", "left_out", "dropped", "other_bundle"])
def test_runs_stay_whole_when_ops_do_not(process, gate, gap):
    bundle = process().op("query", 1)
    bundle.run("request", 1, detailed=gap != "undetailed")
    if gap in ("left_out", "dropped"):
        bundle.put(r.Loss("host_execution_events", "why", 1, chosen=gap == "left_out"))
    readers = [
        bundle.read(),
        *[process({"data_families": ["stack_samples"]}).read()] * (gap == "other_bundle"),
    ]
    assert gate(readers, run="request", max="1 s")["verdict"] == "passed"
    assert gate(readers, op="query", max="1 s")["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("admitted", "verdict"), [("*", "passed"), ("db.*", "passed"), ("db.r*", "unknown"), ("db.?", "unknown")]
)
def test_a_filter_must_admit_all_that_the_budget_limits(process, gate, admitted, verdict):
    reader = process({"capture_filter": {"executable_function_pattern": admitted}}).op("db.r", 1).read()
    assert gate(reader, op="db.*", max="1 s")["verdict"] == verdict


def test_sampled_memory_cannot_judge_a_limit_below_its_stride(process, gate):
    bundle = process({"data_families": ["memory_events"]})
    bundle.put(r.AllocatorStatistics(0, "total", sample_bytes=1 << 19))
    for name, peak in (("none", 0), ("one", 1 << 19), ("many", 1 << 25)):
        bundle.put(r.RunMemory(name, 0, peak_requested_bytes=peak, run=bundle.run(name, 1)))
    checks = gate(bundle.read(), run="*", metric="peak_memory", max="1 KiB")["checks"]
    assert {check["name"]: check["verdict"] for check in checks} == {
        "none": "unknown",
        "one": "unknown",
        "many": "broken",
    }


def test_a_real_capture(capture, gate):
    families = ("host_execution_events", "memory_events", "counter_ranges", "counter_samples")
    with capture(*families, counter_sets=[{"name": "io", "counters": ["read_bytes", "cpu_time"]}]) as session:
        for size in (1, 8):
            with profspec.run("load"), profspec.op("read"), open("/dev/zero", "rb", buffering=0) as zeros:
                zeros.read(size << 22)
    reader = BundleReader(session.sink.data)
    for target in ({"run": "load"}, {"op": "read"}):
        assert outcome(gate(reader, **target, metric="read_bytes", max="32 MiB")) == ("passed", 32 << 20)
        assert gate(reader, **target, metric="cpu", max="60 s")["verdict"] == "passed"
        assert gate(reader, **target, metric="peak_memory", max="31 MiB")["verdict"] == "broken"
        assert gate(reader, **target, metric="peak_memory", max="48 MiB")["verdict"] == "passed"


def test_real_runs_that_were_not_chosen_leave_ops_unknown(capture, gate):
    with capture("host_execution_events", runs={"one_in": 2}) as session:
        for _ in range(4):
            with profspec.run("load"), profspec.op("read"):
                pass
    reader = BundleReader(session.sink.data)
    assert outcome(gate(reader, run="load", metric="count", max=4)) == ("passed", 4)
    assert outcome(gate(reader, op="read", metric="count", max=3)) == ("unknown", 2)
