import math
import random
from collections import Counter

import pytest

from profiling_spec import records as r
from profspec.analysis.compare import compare
from profspec.analysis.compare.estimates import Estimate, critical_t

APP = {"main;parse": 300, "main;score": 250, "main;rank": 200, "main;save;lib.dumps": 220, "main;log": 30}


def scaled(times=APP, **factors):
    return {
        path: ms * math.prod(factors.get(name, 1) for name in path.split(";")) for path, ms in times.items()
    }


def row(result, table, name, metric=None):
    return next(row for row in result[table] if row["name"] == name and metric in (None, row["metric"]))


@pytest.mark.parametrize(
    ("tail", "freedom", "printed"),
    [
        (0.025, 1, 12.706),
        (0.025, 2, 4.303),
        (0.05, 3, 2.353),
        (0.025, 8, 2.306),
        (0.001, 7, 4.785),
        (0.005, 120, 2.617),
    ],
)
def test_critical_values_are_those_of_the_tables(tail, freedom, printed):
    assert critical_t(tail, freedom) == pytest.approx(printed, abs=0.001)


@pytest.mark.parametrize(("bases", "news", "wider"), [(5, 5, 1), (5, 5, 4), (3, 9, 0.3)])
def test_intervals_cover_the_truth_95_times_in_100(bases, news, wider):
    source, covered = random.Random(1), 0
    for _ in range(1000):
        logs = [source.gauss(0, 0.1) for _ in range(bases)] + [
            source.gauss(0.2, 0.1 * wider) for _ in range(news)
        ]
        estimate = Estimate.of(logs, bases)
        covered += abs(estimate.shift - 0.2) <= estimate.margin(0.025)
    assert 0.93 < covered / 1000 < 0.98


def test_code_at_the_limit_is_rarely_a_regression_however_many_functions_it_has(side):
    many = {f"main;f{n}": 100 for n in range(10)}
    verdicts = Counter(compare(side(many), side(scaled(many, main=1.05)))["verdict"] for _ in range(40))
    assert verdicts["regression"] <= 2


def test_a_slower_function_is_caught_through_noise_that_hides_it_in_the_run(side):
    results = [compare(side(APP), side(scaled(score=1.3))) for _ in range(20)]
    caught = [
        each
        for each in results
        if each["verdict"] == "regression" and each["functions"][0]["name"] == "score"
    ]
    assert len(caught) >= 18
    assert sum(each["runs"][0]["verdict"] == "worse" for each in results) < 5


@pytest.mark.parametrize("faster", [{"parse": 0.5}, {"parse": 0.4, "score": 0.4, "save": 0.4}])
def test_making_some_functions_faster_does_not_make_the_rest_a_regression(side, faster):
    results = [compare(side(APP), side(scaled(**faster))) for _ in range(5)]
    assert not any(each["verdict"] == "regression" for each in results)
    assert all(row(each, "functions", "parse")["verdict"] == "better" for each in results)


def test_everything_slower_is_a_regression_though_no_share_moved(side):
    result = compare(side(APP, noise=0.03), side(scaled(main=1.5), noise=0.03))
    assert result["verdict"] == "regression"
    assert row(result, "functions", "parse")["change"] == pytest.approx(0.5, abs=0.1)


def test_the_caller_is_on_top_when_it_gives_a_shared_callee_more_work(side):
    shared = {f"main;{name};spin": 100 for name in ("parse", "score", "rank")}
    result = compare(side(shared), side(scaled(shared, score=1.4)))
    assert (result["verdict"], result["functions"][0]["name"]) == ("regression", "score")


def test_a_function_that_dominates_is_still_the_one_that_changed(side):
    times = {"main;hot": 800, "main;a": 100, "main;b": 100}
    result = compare(side(times, noise=0.06), side(scaled(times, hot=1.3), noise=0.06))
    assert (result["verdict"], result["functions"][0]["name"]) == ("regression", "hot")


def test_a_longer_wait_is_measured_as_it_is(side):
    times, waits = APP | {"main;fetch": 200}, ["main;fetch"]
    top = compare(side(times, waits=waits), side(scaled(times, fetch=1.1), waits=waits))["functions"][0]
    assert (top["name"], top["verdict"], top["paced"], top["change"]) == ("fetch", "worse", False, 0.1)


def test_a_function_under_5_percent_is_listed_but_does_not_gate(side):
    quiet = {"noise": 0.002, "jitter": 0.002}
    result = compare(side(APP, **quiet), side(scaled(log=1.5), **quiet))
    top = result["functions"][0]
    assert (result["verdict"], top["name"], top["verdict"], top["gates"]) == (
        "no_regression",
        "log",
        "worse",
        False,
    )


def test_functions_are_known_by_name_when_lines_move_and_comprehensions_come(side):
    moved = scaled(score=1.4)
    moved["main;score;score.<locals>.<genexpr>"] = moved.pop("main;score")
    top = compare(side(APP), side(moved, line=40))["functions"][0]
    assert (top["name"], top["line"], top["verdict"]) == ("score", 40, "worse")


def test_a_new_function_has_no_ratio_and_a_removed_one_lost_all(side, validate):
    result = compare(side(APP | {"main;old": 100}), side(APP | {"main;fresh": 400}))
    assert "change" not in row(result, "functions", "fresh")
    assert row(result, "functions", "old")["change"] == -1
    validate("compare", result)


def test_fail_over_sets_the_limit(side):
    base, new = side(APP, noise=0.01, jitter=0.01), side(scaled(score=1.3), noise=0.01, jitter=0.01)
    assert [compare(base, new, limit)["verdict"] for limit in (0.2, 0.5)] == ["regression", "no_regression"]


def test_the_bundles_that_it_asks_for_settle_it(process):
    def group(count):
        readers = []
        for n in range(count):
            bundle = process()
            bundle.run("request", 100 * math.exp(0.06 * (-1) ** n))
            readers.append(bundle.read())
        return readers

    first = compare(group(4), group(4))
    assert (first["verdict"], first["reason"]) == ("inconclusive", "noise")
    enough = 4 + first["more_bundles"]
    assert compare(group(enough), group(enough))["verdict"] == "no_regression"
    assert compare(group(enough // 2), group(enough // 2))["verdict"] == "inconclusive"


def test_runs_and_bundles_of_one_process_are_one_piece_of_evidence(process):
    def group(ms, pid):
        bundles = [process(pid=pid) for _ in range(5)]
        for bundle in bundles:
            for _ in range(50):
                bundle.run("request", ms)
        return [bundle.read() for bundle in bundles]

    result = compare(group(10, pid=1), group(13, pid=2))
    assert (result["verdict"], result["more_bundles"]) == ("inconclusive", 4)
    assert result["base"] == {"bundles": 5, "processes": 1}
    assert "low" not in result["runs"][0]
    assert compare(group(10, pid=1), group(13, pid=1))["verdict"] == "regression"


def test_a_bundle_named_twice_counts_once(side):
    assert compare(side(APP, 1) * 5, side(scaled(main=2), 1) * 5)["reason"] == "too_few"


def test_more_requests_and_warm_ups_do_not_make_functions_slower(process):
    def served(requests):
        bundle = process()
        bundle.sample("main;handle", 40 * requests, run=bundle.run("request", 40 * requests, discarded=True))
        for _ in range(requests):
            bundle.sample("main;handle", 10, run=bundle.run("request", 10))
        return bundle.read()

    result = compare([served(10), served(10)], [served(30), served(31)])
    assert (result["verdict"], row(result, "functions", "handle")["new"]) == ("no_regression", 100)
    assert "scaled to the base's mix" in result["notes"][0]


def test_a_program_without_runs_is_one(process):
    result = compare(
        [process().read(ms=ms) for ms in (99, 100, 101)], [process().read(ms=ms) for ms in (149, 151, 150)]
    )
    assert (result["verdict"], result["runs"][0]["name"]) == ("regression", "(whole program)")


def test_traced_calls_gate_where_there_are_no_samples(process):
    def traced(ms):
        bundle = process({"data_families": ["host_execution_events"]})
        return bundle.put(r.Call(bundle.function("app.score"), 0, ms * 1_000_000)).read()

    assert compare([traced(100), traced(101)], [traced(130), traced(131)])["verdict"] == "regression"


def test_ops_counters_and_memory_are_ranked_but_do_not_gate(process, validate):
    def one(factor):
        bundle = process()
        run = bundle.run("request", 100)
        for _ in range(2 * factor):
            bundle.op("query", 1, run=run)
        return bundle.put(
            r.CounterSetRecord(1, "s"),
            r.Counter(1, "minor_faults", "count", "test"),
            r.CounterRange(1, "minor_faults", 10, 0, 1, run),
            r.CounterRange(1, "minor_faults", 10 * factor, 0, 1, run, continued=True),
            r.AllocatorStatistics(0, "total", peak_requested_bytes=1000 * factor),
        ).read()

    result = compare([one(1), one(1)], [one(3), one(3)])
    tops = [
        (result[table][0]["metric"], result[table][0]["change"]) for table in ("ops", "counters", "memory")
    ]
    assert tops == [("count", 2), ("minor_faults", 1), ("peak_requested", 2)]
    assert result["verdict"] == "no_regression"
    validate("compare", result)


def test_unlike_profiles_are_called_out(side):
    base, new = (
        side(APP, 2, profile={"sampling": {"rate_hz": rate}, "name": str(rate)}) for rate in (1000, 250)
    )
    [warning] = compare(base, new)["warnings"]
    assert "sampling.rate_hz" in warning and "base 1000; new 250" in warning


@pytest.mark.parametrize("fault", ["dropped", "killed"])
def test_a_lossy_base_neither_convicts_nor_clears(process, fault):
    def one(ms, lossy):
        bundle = process()
        bundle.sample("main;work", ms, run=bundle.run("request", 100))
        if lossy and fault == "dropped":
            bundle.put(r.Loss("stack_samples", "buffer full", 50))
        return bundle.read(status=None if lossy and fault == "killed" else "ok")

    result = compare([one(50, True), one(50, True)], [one(100, False), one(100, False)])
    assert (result["verdict"], result["reason"]) == ("inconclusive", "incomplete")
    assert all("is incomplete" in warning for warning in result["warnings"]) and result["warnings"]


def test_detail_of_slow_runs_alone_is_not_compared(side):
    profile = {"runs": {"slower_than": "100 ms"}}
    result = compare(side(APP, 2, profile=profile), side(APP, 2, profile=profile))
    assert "functions" not in result and "runs" in result
    assert "slower_than" in result["notes"][0]


def test_sides_with_nothing_in_common(process):
    before, after = process(), process()
    before.run("a", 1)
    after.run("b", 1)
    result = compare([before.read()], [after.read()])
    assert result["reason"] == "nothing_in_common"
    assert "only the base has these runs, so they are not compared: 'a'" in result["notes"]


def test_a_figure_that_is_sometimes_zero_is_compared_by_its_plain_means(process):
    def one(ms):
        return process().sample("main;work", 100).sample("main;rare", ms).read()

    found = row(compare([one(0), one(12), one(0)], [one(6), one(6), one(6)]), "functions", "rare")
    assert (found["base"], found["new"], found["change"], found["verdict"]) == (4, 6, 0.5, "unsure")
