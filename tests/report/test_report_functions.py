import random

import pytest

from profiling_spec.records import Run
from profspec.analysis import overlap


def by_name(report):
    return {row["name"]: row for row in report["functions"]}


def test_self_and_total_time_with_recursion_counted_once(synthetic):
    bundle = synthetic().sample(["main", "a", "b", "a"], 0, 30).sample(["main", "a", "b"], 30, 40)
    functions = by_name(bundle.sample(["main"], 40, 100, "blocked").report())
    times = {name: (f["self_ms"], f["self_cpu_ms"], f["total_ms"]) for name, f in functions.items()}
    assert times == {"a": (30, 30, 40), "b": (10, 10, 40), "main": (60, 0, 100)}


def test_idle_threads_do_not_outrank_the_code_that_runs(synthetic):
    bundle = synthetic().sample(["main", "hot"], 0, 100)
    for thread in range(16):
        bundle.sample(["lib.bootstrap", "lib.worker"], 0, 1000, "blocked", thread=thread)
    report = bundle.sample(["main", "fetch", "lib.get", "lib.recv"], 100, 1000, "blocked", line=12).report()
    assert report["functions"][0]["name"] == report["lines"][0]["name"] == "hot"
    assert by_name(report)["lib.worker"]["self_ms"] == report["sampled"]["background_ms"] == 16_000
    assert [(w["name"], w["line"], w["inside"], w["ms"]) for w in report["waits"]] == [
        ("fetch", 12, "lib.recv", 900)
    ]


def test_a_wait_in_library_code_is_listed_when_a_run_waits(synthetic):
    report = synthetic().sample(["lib.send"], 0, 50, "awaiting", run=1).report()
    assert [wait["name"] for wait in report["waits"]] == ["lib.send"]


def test_an_idle_loop_is_billed_to_nothing(synthetic):
    report = (
        synthetic()
        .sample(["main", "lib.select"], 0, 50, "idle")
        .sample(["handler"], 0, 50, "awaiting")
        .report()
    )
    assert list(by_name(report)) == [node["name"] for node in report["call_tree"]] == ["handler"]
    assert report["sampled"] == {"awaiting_ms": 50, "idle_ms": 50}


def test_average_threads_is_how_many_ran_a_function_at_once(synthetic):
    bundle = (
        synthetic().sample(["work", "left"], 0, 100, "native").sample(["work", "right"], 50, 150, "native")
    )
    bundle.sample(["spin"], 200, 300).sample(["spin"], 200, 300, "gil").sample(["nap"], 0, 9, "blocked")
    threads = {name: row["average_threads"] for name, row in by_name(bundle.report()).items()}
    assert threads == {
        "work": pytest.approx(200 / 150, abs=0.001),
        "left": 1,
        "right": 1,
        "spin": 1,
        "nap": 0,
    }


def test_average_threads_holds_across_windows(synthetic, monkeypatch):
    monkeypatch.setattr(overlap, "_WINDOW", 200)
    bundle = synthetic()
    for flush in range(0, 600, 10):
        ticks = [tick for tick in range(flush, flush + 10) for _ in range(3)]
        for tick in random.Random(flush).sample(ticks, len(ticks)):
            bundle.sample(["work"], tick, tick + 1, "native")
        bundle.flush()
    assert by_name(bundle.report())["work"]["average_threads"] == 3


def test_the_call_tree_lists_parents_first_and_the_heaviest_child_first(synthetic):
    bundle = synthetic().sample(["main", "light"], 0, 10).sample(["main", "heavy", "leaf"], 10, 90, line=7)
    tree = bundle.sample(["main", "heavy"], 90, 100, line=8).report()["call_tree"]
    rows = [(node["depth"], node["name"], node["total_ms"]) for node in tree]
    assert rows == [(0, "main", 100), (1, "heavy", 90), (2, "leaf", 80), (1, "light", 10)]


def test_a_stack_far_deeper_than_the_recursion_limit(synthetic):
    report = synthetic().sample(["main", *["down"] * 5000], 0, 10).report()
    assert by_name(report)["down"]["total_ms"] == 10


def test_one_run_name_limits_the_samples(synthetic):
    bundle = synthetic().sample(["a"], 0, 10, run=1).sample(["b"], 10, 30, run=2).sample(["c"], 30, 70)
    assert list(by_name(bundle.put(Run(1, "first", 0, 1), Run(2, "second", 0, 1)).report("second"))) == ["b"]
