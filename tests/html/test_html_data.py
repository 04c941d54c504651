import json
import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import profspec
from profiling_spec import records as r
from profspec.cli import main
from profspec.output.html import document, explanations

MS = 1_000_000


def total(flame):
    return sum(row[2] for row in flame["nodes"])


def flame(holder, label):
    return next(each for each in holder["flames"] if each["label"] == label)


def bars(timeline):
    """Each bar's name, length and whether it is the run's own."""
    every = (bar for track in timeline["tracks"] for bar in track["bars"])
    return [(timeline["texts"][name], length, bool(own)) for _, length, _, name, _, _, own in every]


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_a_real_run_has_its_pool_work_and_the_reports_totals(pool, page_data, tmp_path):
    path = tmp_path / "real.pspec"
    profile = {"data_families": ["stack_samples", "host_execution_events", "queue_events", "memory_events"]}
    options = {"mp_context": get_context("spawn")} if pool is ProcessPoolExecutor else {}
    with profspec.session(profile, output=path), pool(1, **options) as workers, profspec.run("job"):
        with profspec.op("fill"):
            kept = bytearray(8 << 20)
        workers.submit(sum, range(3_000_000)).result()
    data, report = page_data(str(path)), profspec.open(path).report()
    [run] = data["runs"]
    assert run["wall_ms"] == report["runs"][0]["wall_ms"]
    assert {"job", "fill", "builtins.sum"} <= {name for name, _, own in bars(run["timeline"]) if own}
    assert total(flame(run, "Allocated")) >= len(kept)
    sampled = sum(total(each) for each in data["flames"] if each["label"] == "Wall")
    assert sampled / MS == pytest.approx(sum(row["self_ms"] for row in report["functions"]), abs=0.01)


def test_a_name_limits_the_page_to_its_runs(shop, page_data):
    data = page_data(shop, "--run", "export")
    assert [name["name"] for name in data["names"]] == ["export"]
    assert total(flame(data, "Wall")) == 500 * MS


def test_runs_of_two_processes_with_one_id_stay_apart(planted, page_data, tmp_path):
    paths = [
        planted(pid)
        .put(r.Run(1, "job", 0, ms * MS, thread=1))
        .sample(["app.f"], 0, ms, run=1)
        .save(tmp_path / str(pid))
        for pid, ms in ((1, 30), (2, 70))
    ]
    slow, fast = page_data(*paths)["runs"]
    assert [total(flame(run, "Wall")) for run in (slow, fast)] == [70 * MS, 30 * MS]
    assert {length for _, length, own in bars(slow["timeline"]) if own} == {70 * MS}


def test_a_timeline_keeps_the_longest_spans_and_says_so(planted, page_data, tmp_path):
    bundle, lengths = planted(), random.Random(0).sample(range(1, 24_001), 24_000)
    for place, length in enumerate(lengths):
        bundle.put(r.Op("op", place * 30_000, length, thread=1, run=1))
        if place % 1000 == 0:
            bundle.flush()
    data = page_data(bundle.put(r.Run(1, "job", 0, 720 * MS, thread=1)).save(tmp_path / "b"))
    for timeline, kept in ((data["timeline"], 19_999), (data["runs"][0]["timeline"], 2_999)):
        assert sorted(length for name, length, _ in bars(timeline) if name == "op") == sorted(lengths)[-kept:]
    assert "4.00 us or less" in data["timeline"]["notes"][0]
    assert any("Timelines keep their longest" in sentence for sentence in data["summarised"])


def test_a_page_shrinks_until_it_fits_and_keeps_totals_and_peaks(planted, page_data, monkeypatch, tmp_path):
    monkeypatch.setattr(document, "MOST_DATA_BYTES", 200_000)
    bundle = planted()
    for id in range(1, 1501):
        name = f"{id}{'<' * 30}"
        bundle.put(
            r.Run(id, name, id * MS, MS, thread=id), r.MetricSample(id * MS, "load", 99 if id == 777 else 1)
        )
        bundle.sample(["app.main", f"app.{id % 50}", name], id, id + 1, thread=id, run=id)
    data = page_data(bundle.save(tmp_path / "b"))
    assert (tmp_path / "page.html").stat().st_size < 200_000 + 500_000  # The scripts take the rest.
    assert total(flame(data, "Wall")) == 1500 * MS
    assert max(high for *_, high in data["charts"][0]["lines"][0]["points"]) == 99
    for what in ("of 1,500 runs", "Names of runs", "Flame graphs", "Timelines", "Charts", "Rows of"):
        assert any(what in sentence for sentence in data["summarised"]), what


def test_explaining_in_several_passes_changes_nothing(shop, page_data, monkeypatch):
    at_once = page_data(shop)["runs"]
    monkeypatch.setattr(explanations, "MOST_RECORDS_HELD", 5)
    data = page_data(shop)
    assert ["breakdown" in run for run in data["runs"]] == [run["wall_ms"] < 500 for run in at_once]
    assert [run for run in data["runs"] if "breakdown" in run] == [
        run for run in at_once if run["wall_ms"] < 500
    ]
    assert any("profspec explain" in sentence for sentence in data["summarised"])


def test_a_very_deep_stack_is_cut_and_keeps_its_time(planted, page_data, tmp_path):
    data = page_data(planted().sample(["app.again"] * 3000, 0, 40).save(tmp_path / "b"))
    wall = flame(data, "Wall")
    assert len(wall["nodes"]) == 202
    assert (wall["functions"][wall["nodes"][-1][1]][0], total(wall)) == ("(smaller or deeper calls)", 40 * MS)


def test_a_file_that_a_bundle_names_is_not_read(planted, write_page, tmp_path):
    secret, bundle = tmp_path / "app.py", planted()
    secret.write_text("password = 'hunter2'\n")
    bundle.put(r.Sample(MS, MS, MS, bundle.stack([(bundle.function("app.f", str(secret), 1), 1)]), "running"))
    assert "hunter2" not in write_page("report", bundle.save(tmp_path / "b")).read_text("utf-8")


def test_a_cut_bundle_gives_a_page_that_says_so(shop, page_data):
    whole = Path(shop).read_bytes()
    for length in (len(whole) // 2, len(whole) - 1):
        Path(shop).write_bytes(whole[:length])
        assert "INCOMPLETE" in page_data(shop)["health"][0]["text"]


def test_refusals_touch_no_file(shop, tmp_path, capsys):
    page, before = tmp_path / "old.html", Path(shop).read_bytes()
    page.write_text("old")
    for arguments, reason in (
        ([str(page)], "exists"),
        ([str(page), "-f", "--run", "nope"], "no run is named"),
        ([shop, "-f"], "also an input"),
        ([str(tmp_path / "no" / "page.html")], "cannot write"),
        ([""], "needs the name"),
        (["-", "--json"], "standard output"),
    ):
        assert main(["report", shop, "--html", *arguments]) == 2
        assert reason in capsys.readouterr().err
    assert (page.read_text(), Path(shop).read_bytes()) == ("old", before)
    assert {path.name for path in tmp_path.iterdir()} == {"old.html", "shop.pspec"}


def test_json_is_printed_beside_the_page(shop, write_page, capsys):
    assert write_page("report", shop, "--json").read_text("utf-8").startswith("<!doctype html>")
    assert json.loads(capsys.readouterr().out)["runs"][0]["name"] == "view"
