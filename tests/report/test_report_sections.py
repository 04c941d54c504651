import itertools
import random

import pytest

from profiling_spec import records as r
from profspec.analysis.distribution import EXACT_LIMIT, RELATIVE_ERROR, Distribution

MS = 1_000_000


def pick(rows, *keys):
    return [tuple(row.get(key) for key in keys) for row in rows]


@pytest.mark.parametrize(("count", "error"), [(EXACT_LIMIT, 0), (EXACT_LIMIT * 5, RELATIVE_ERROR)])
def test_percentiles_are_exact_then_within_the_stated_error(count, error):
    source = random.Random(1)
    values = [int(source.lognormvariate(12, 3)) for _ in range(count)]
    distribution = Distribution()
    for start in range(0, count, 700):
        distribution.extend(values[start : start + 700])
    values.sort()
    true = [values[count * percent // 100 - 1] for percent in range(5, 100)]
    assert distribution.percentiles(*range(5, 100)) == pytest.approx(true, rel=error, abs=0)
    assert (distribution.percentiles(100), distribution.total) == ([values[-1]], sum(values))


def test_an_ops_self_time_leaves_out_only_children_on_its_own_task(synthetic):
    bundle = synthetic().put(
        r.Op("child", 0, 3 * MS, id=2, parent=1, thread=9),
        r.Op("child", 0, 8 * MS, id=3, parent=1, thread=9, task=5),
    )
    bundle.flush()
    ops = bundle.put(r.Op("parent", 0, 10 * MS, id=1, thread=9), r.Op("imported", 0, MS)).report()["ops"]
    expected = [("child", 2, 11, 11), ("parent", 1, 10, 7), ("imported", 1, 1, None)]
    assert pick(ops, "name", "count", "total_ms", "self_ms") == expected


def test_an_op_nested_in_its_own_name_is_not_counted_twice(synthetic):
    nested = [
        r.Op("a", 0, 2 * MS, id=3, parent=2),
        r.Op("b", 0, 5 * MS, id=2, parent=1),
        r.Op("a", 0, 9 * MS, id=1),
    ]
    ops = synthetic().put(*nested).report()["ops"]
    assert pick(ops, "name", "count", "total_ms", "self_ms") == [("a", 2, 9, 6), ("b", 1, 5, 3)]


def test_calls_count_recursion_and_resumes_rightly(synthetic):
    bundle = synthetic()
    fib, numbers = bundle.function("m.fib"), bundle.function("m.numbers")
    bundle.put(r.Call(fib, 0, 4 * MS, recursive=True), r.Call(fib, 0, 10 * MS, children_ns=4 * MS))
    ops = bundle.put(r.Call(numbers, 0, MS), r.Call(numbers, 0, 2 * MS, resumed=True)).report()["ops"]
    expected = [("m.fib", 2, 10, 10, None), ("m.numbers", 1, 3, 3, 1)]
    assert pick(ops, "name", "count", "total_ms", "self_ms", "resumes") == expected


def test_queues_balance_whatever_the_order_of_their_events(synthetic):
    lives = [*itertools.permutations(["enqueue", "start", "stop"]), ["enqueue", "abandon"], ["enqueue"]]
    lives += [["enqueue", "start"], ["start", "stop"]]
    times = {"enqueue": 0, "start": 2 * MS, "stop": 7 * MS, "abandon": MS}
    events = [
        r.QueueEvent(times[event], item, event, "pool") for item, life in enumerate(lives) for event in life
    ]
    queues = synthetic().put(*events).report()["queues"]
    assert pick(queues, "enqueued", "started", "stopped", "abandoned", "pending") == [(9, 7, 6, 1, 2)]
    assert pick(queues, "unmatched_events", "wait_ms", "work_ms") == [(2, 14, 30)]


def test_regions(synthetic):
    uneven = r.Region(
        "map", 0, 8 * MS, items=4, finished_items=4, work_ns=8 * MS, longest_ns=5 * MS, wait_ns=3 * MS
    )
    regions = synthetic().put(uneven, r.Region("map", 0, MS)).report()["regions"]
    assert pick(regions, "count", "fan_out", "max_fan_out", "imbalance", "wait_ms") == [(2, 2, 4, 2.5, 3)]


def test_counters_by_op_run_and_interval(synthetic):
    report = (
        synthetic()
        .put(
            r.CounterSample(1, "cpu_time", 2 * MS, "f", 0, recursive=True),
            r.CounterSample(1, "cpu_time", 5 * MS, "f", 0),
        )
        .put(*(r.CounterRange(1, "faults", 10**run, 0, MS, run=run) for run in (0, 0, 1, 2)))
        .put(r.Run(1, "get", 0, 1), r.Run(2, "get", 0, 1, discarded=True), r.CounterSetRecord(1, "sched"))
        .put(r.Counter(1, "cpu_time", "ns", ""), r.Counter(1, "faults", "count", ""))
        .report()
    )
    assert pick(report["counters"], "set", "counter", "op", "value", "unit") == [
        ("sched", "cpu_time", "f", 5, "ms")
    ]
    assert pick(report["run_counters"], "run", "value") == [("get", 10)]
    assert pick(report["interval_counters"], "value", "count", "wall_ms") == [(2, 2, 2)]


@pytest.mark.parametrize(
    ("run", "expected"),
    [(None, [("rss", 10, 60, None), ("read", None, None, 50)]), ("get", [("rss", 20, 20, None)])],
)
def test_metrics(synthetic, run, expected):
    bundle = synthetic().put(r.Metric("rss", "bytes", ""), r.Metric("read", "bytes", "", cumulative=True))
    bundle.put(*(r.MetricSample(value, name, value) for name in ("rss", "read") for value in (10, 20, 60)))
    metrics = bundle.put(r.Run(1, "get", 15, 10)).report(run)["metrics"]
    assert pick(metrics, "name", "min", "max", "change") == expected


def test_traced_lines_have_their_source_and_count_recursion_once(synthetic):
    bundle = synthetic()
    walk = bundle.function("m.walk", "m.py", 4)
    bundle.put(
        r.Source(walk, 4, "def walk():\n    yield 1\n    walk()\n"),
        r.Line(walk, 6, 5 * MS, 2 * MS, recursive=True),
    )
    bundle.flush()
    bundle.put(
        r.Line(walk, 6, 9 * MS, 8 * MS), r.Line(walk, 5, 10 * MS, MS), r.Line(walk, 5, 12 * MS, MS, hits=0)
    )
    (function,) = bundle.report()["traced_lines"]
    expected = [(4, 0, 0, "def walk():"), (5, 1, 2, "    yield 1"), (6, 2, 8, "    walk()")]
    assert pick(function["lines"], "line", "hits", "total_ms", "source") == expected
