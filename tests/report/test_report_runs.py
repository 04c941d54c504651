import pytest

from profiling_spec.errors import ProfspecError
from profiling_spec.records import LateWork, Op, Progress, Run, Visit
from profspec.analysis.report import build_report
from profspec.bundle.reader import BundleReader

MS = 1_000_000


def test_the_figures_of_a_name(synthetic):
    runs = [
        Run(n, "get", 0, n * MS, cpu_ns=2 * n * MS, queue_wait_ns=MS, parallel_wait_ns=2 * MS)
        for n in range(1, 101)
    ]
    (row,) = synthetic().put(*runs).report()["runs"]
    expected = {"count": 100, "wall_ms": 5050, "mean_ms": 50.5, "p50_ms": 50, "p95_ms": 95, "max_ms": 100}
    expected |= {"cpu_ms": 10_100, "average_threads": 2, "queue_wait_ms": 100, "parallel_wait_ms": 200}
    assert {key: row[key] for key in expected} == expected
    assert [run["id"] for run in row["slowest"]] == [100, 99, 98, 97, 96]


def test_discarded_and_unfinished_runs_are_counted_apart(synthetic):
    bundle = synthetic().put(
        Run(1, "get", 0, 10 * MS, cpu_ns=MS),
        Run(2, "get", 0, 900 * MS, cpu_ns=MS, discarded=True),
        Run(3, "get", 0, 800 * MS, cpu_ns=MS, finished=False),
        LateWork(2, cpu_ns=50 * MS),
    )
    (row,) = bundle.report()["runs"]
    assert [row[key] for key in ("count", "wall_ms", "max_ms", "cpu_ms", "discarded", "unfinished")] == [
        1,
        10,
        10,
        1,
        1,
        1,
    ]


def test_the_last_record_counts_and_late_work_adds_to_it(synthetic):
    bundle = synthetic().put(Run(1, "unnamed", 0, 5 * MS, finished=False), LateWork(1, 3 * MS, MS))
    bundle.flush()
    (row,) = bundle.put(Run(1, "get", 0, 20 * MS, cpu_ns=MS), LateWork(1, 4 * MS, MS)).report()["runs"]
    assert [row[key] for key in ("name", "count", "unfinished", "cpu_ms", "queue_wait_ms")] == [
        "get",
        1,
        0,
        8,
        2,
    ]
    assert row["slowest"][0]["cpu_ms"] == 8


def test_unknown_cpu_time_is_absent(synthetic):
    (row,) = synthetic().put(Run(1, "get", 0, MS)).report()["runs"]
    assert not {"cpu_ms", "average_threads"} & row.keys()


def test_a_name_selects_its_runs_and_those_nested_in_them(synthetic):
    bundle = synthetic().put(*(Op(f"op{run}", 0, MS, run=run) for run in range(6)))
    report = bundle.put(
        Run(3, "outer", 0, 2 * MS, parent=2, cpu_ns=MS),
        Run(2, "inner", 0, 4 * MS, parent=1, cpu_ns=2 * MS),
        Run(1, "outer", 0, 10 * MS, cpu_ns=5 * MS),
        Run(4, "inner", 0, 50 * MS),
        Run(5, "outer", 0, 70 * MS, discarded=True),
    ).report("outer")
    assert {op["name"] for op in report["ops"]} == {"op1", "op2", "op3"}
    assert [(row["name"], row["count"]) for row in report["runs"]] == [("outer", 2), ("inner", 1)]
    assert (report["wall_ms"], report["cpu_ms"]) == (10, 5)


def test_a_name_selects_the_inner_part_of_a_deep_chain_of_runs(synthetic):
    depth = 20_000
    runs = (Run(id, "wanted" if id == 5 else "link", 0, id, parent=id - 1) for id in range(depth, 0, -1))
    report = synthetic().put(*runs).report("wanted")
    assert [(row["name"], row["count"]) for row in report["runs"]] == [("wanted", 1), ("link", depth - 5)]
    assert report["wall_ms"] == 5 / MS


def test_an_unknown_name_lists_the_nearest(synthetic):
    with pytest.raises(ProfspecError, match="nearest are 'GET /search'"):
        synthetic().put(Run(1, "GET /search", 0, 1), Run(2, "train", 0, 1)).report("GET /serch")


def test_bundles_add_up_though_their_ids_collide(synthetic):
    readers = []
    for number, name in enumerate(["a", "b", "a"]):
        bundle = synthetic(pid=number, began_unix_ns=10**18 + number * 750 * MS).sample(["f"], 0, 10, run=1)
        readers.append(BundleReader(bundle.put(Run(1, name, 0, MS), Progress(0, 30 * MS, 10 * MS)).finish()))
    report = build_report(readers)
    assert [(row["name"], row["count"]) for row in report["runs"]] == [("a", 2), ("b", 1)]
    assert (report["wall_ms"], report["cpu_ms"], report["overhead"]["cpu_ms"]) == (2500, 60, 30)
    assert build_report(readers, "a")["functions"][0]["self_ms"] == 20


def test_the_same_bundle_twice_counts_once(synthetic):
    data = synthetic().put(Run(1, "get", 0, MS)).finish()
    report = build_report([BundleReader(data), BundleReader(data)])
    assert report["runs"][0]["count"] == 1
    assert "counted once" in report["health"]["notes"][0]


def test_a_workers_first_inference_is_that_of_its_first_visit(synthetic):
    bundle = synthetic().put(Run(1, "step", 0, 90 * MS))
    for id, ms in ((-1, 50), (-2, 3), (-3, 2)):
        node = Op("mm", -id * MS, ms * MS, run=id, category="torch", attributes={"type": "mm"})
        bundle.put(Visit(id, f"{bundle.stream:x}", 1), node)
    (model,) = bundle.report()["models"]
    assert [(row["run"], row["first_ms"]) for row in model["inferences"]] == [("step", 50)]
