"""Every reader gives a worker's records, whose run ids are negative, to the runs that submitted the work."""

import json
import re

import pytest

from profspec.cli import main

MIB = 1 << 20
PROGRAM = """
    def work(name):
        # A worker's own runs take the same ids as the submitter's.
        with profspec.op(name), profspec.run("in the worker"):
            return len(bytearray(4 << 20)) and burn(0.02)

    def first(): return work("first op")
    def second(): return work("second op")

    def main():
        with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            with profspec.run("warm-up") as run:
                pool.submit(first).result()
                run.discard()
            with profspec.run("outer"), profspec.run("nested"):
                burnt = pool.submit(first).result() + pool.submit(first).result()
            with profspec.run("other"):
                pool.submit(second).result()
        print(burnt * 1000)
"""
SETTINGS = [
    "data_families=host_execution_events,queue_events,counter_ranges,memory_events",
    "counter_sets=[{name: a, counters: [cpu_time]}]",
    "memory.sample_bytes=0",
]


@pytest.fixture
def burnt_ms(house):
    """Captures the program. By their own clock, the items of the run `outer` used this much CPU time."""
    house.write(PROGRAM)
    return float(house.launch(settings=SETTINGS))


def test_the_report_the_gate_and_compare_give_the_work_to_each_run_around_it(house, burnt_ms, capsys):
    def printed(*arguments):
        main([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    counters = {row["run"]: row for row in house.report()["run_counters"]}
    assert counters["outer"]["value"] >= counters["nested"]["value"] >= burnt_ms
    assert counters["outer"]["count"] == counters["nested"]["count"] == 1
    assert {row["run"] for row in house.report("nested")["run_counters"]} == {"nested", "in the worker"}
    for name in ("outer", "nested"):
        sites = house.report(name)["memory"]["sites"]
        assert sum(site["allocated_bytes"] for site in sites if site["name"] == "__main__.work") // MIB == 8

    budgets = house.folder / "budgets.yaml"
    budgets.write_text(
        "budgets: [{run: outer, metric: cpu_time, max: 1 h}, {op: first op, metric: count, max: 9}]"
    )
    gate = printed("gate", house.path, "--profile-config", budgets)
    assert [row["checks"][0]["value"] for row in gate["budgets"]] == [counters["outer"]["value"], 2]

    compared = printed("compare", "--base", house.path, "--new", house.path)["counters"]
    assert next(row["base"] for row in compared if row["name"] == "outer") == pytest.approx(
        counters["outer"]["value"]
    )


def test_the_page_and_the_exports_show_each_item_with_its_submitter(house, burnt_ms):
    page, trace = house.folder / "page.html", house.folder / "trace.json"
    assert main(["report", str(house.path), "--html", str(page)]) == 0
    data = json.loads(re.search(r'id="data">(.*?)</script>', page.read_text("utf-8"))[1])
    own = {}
    for name in data["names"]:
        for timeline in (data["runs"][place]["timeline"] for place in name["runs"]):
            bars = (bar for track in timeline["tracks"] for bar in track["bars"] if bar[6])
            texts = ([timeline["texts"][place] for place in bar[3:6]] for bar in bars)
            own[name["name"]] = [(what, run) for what, kind, run in texts if kind in ("work", "op")]
    assert sorted(own["outer"]) == [("__main__.first", "nested")] * 2 + [("first op", "nested")] * 2
    assert sorted(own["other"]) == [("__main__.second", "other"), ("second op", "other")]
    assert own["in the worker"] == []

    assert main(["export", str(house.path), "--format", "chrome", "--run", "outer", "-o", str(trace)]) == 0
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "op"] == ["first op"] * 2
    tracks = [event["name"] for event in events if event["ph"] == "C"]
    assert "a.cpu_time per run nested" in tracks
    assert tracks.count("a.cpu_time per run nested (in a worker)") >= 2


@pytest.mark.statistical
def test_an_idle_forked_worker_is_no_wait_of_the_line_that_forked_it(house):
    house.write("""
        def main():
            with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                pool.submit(int).result()
                time.sleep(0.2)
    """)
    house.launch(settings=["data_families=stack_samples"])
    report = house.report()
    in_the_worker = ("multiprocessing.connection.Connection._recv", "multiprocessing.queues.Queue.get")
    assert any(row["name"] in in_the_worker and row["total_ms"] for row in report["functions"])
    assert not [wait for wait in report["waits"] if wait["inside"] in in_the_worker and not wait["library"]]
