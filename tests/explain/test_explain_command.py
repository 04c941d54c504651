import json
import tracemalloc

import pytest

import profspec
from profiling_spec import records as r
from profspec.analysis.explain import explain, explain_runs
from profspec.bundle.reader import BundleReader
from profspec.cli import main

HOSTILE = "a\x1b[2J[red]\n\0</script>\udc80"


def add_runs(story, name, walls, first=1, **fields):
    for id, wall in enumerate(walls, first):
        story.run(id, name, 1000 * id, 1000 * id + wall, **fields)


@pytest.fixture
def command(tmp_path, capsys):
    def call(story, *arguments):
        (tmp_path / "a.pspec").write_bytes(story.data())
        return main(["explain", str(tmp_path / "a.pspec"), *arguments]), *capsys.readouterr()

    return call


def test_the_slowest_run_is_set_beside_the_median_one(story):
    add_runs(story, "a", [10, 30, 500, 20, 25])
    add_runs(story, "a", [900], first=6, discarded=True)
    add_runs(story, "b", [600], first=7)
    assert story.explain()["run"] == "b" and "typical" not in story.explain()
    explanation = story.explain("a")
    assert explanation["id"] == 3
    assert {key: explanation["typical"][key] for key in ("id", "count", "median_ms")} == {
        "id": 5,
        "count": 5,
        "median_ms": 25,
    }


@pytest.mark.parametrize(("kept", "typical"), [(12, 12), (300, 10)])
def test_a_run_with_detail_is_the_typical_one_only_if_it_is_near_the_median(story, kept, typical):
    add_runs(story, "a", [10] * 5, detailed=False)
    add_runs(story, "a", [kept, 500], first=6)
    assert story.explain()["typical"]["wall_ms"] == typical


def test_a_slower_run_without_detail_is_mentioned(story):
    add_runs(story, "a", [800], detailed=False)
    add_runs(story, "a", [500], first=2)
    explanation = story.explain()
    assert explanation["id"] == 2 and "a, 800.0 ms" in explanation["notes"][-1]


def test_a_run_that_never_ended_is_explained_from_its_last_record(story, command):
    story.run(1, "hung", 0, 100, finished=False)
    story.run(1, "hung", 0, 400, finished=False)
    story.sample("app.lock", 0, 400, "blocked", run=1)
    assert "hung had been open for 400 ms" in command(story)[1]


def test_given_runs_are_explained_together_in_as_many_passes_as_one(new_story, monkeypatch):
    stories = new_story(), new_story()
    for scale, story in enumerate(stories, 1):
        add_runs(story, "a", [10 * scale, 20 * scale])
        story.sample("app.f", 1000, 1000 + 10 * scale, "gil", run=1)
    readers, passes, batches = [BundleReader(story.data()) for story in stories], [], BundleReader.batches
    monkeypatch.setattr(BundleReader, "batches", lambda *given: passes.append(1) or batches(*given))
    keys = [(stories[1].stream, 1), (stories[0].stream, 2), (stories[0].stream, 1)]
    assert [each["breakdown"]["gil_ms"] for each in explain_runs(readers, keys)] == [20, 0, 10]
    for_three = len(passes)
    explain_runs(readers, keys[:1])
    assert len(passes) == 2 * for_three
    with pytest.raises(profspec.ProfspecError, match="no run 9"):
        explain_runs(readers, [(stories[0].stream, 9)])


def test_memory_does_not_grow_with_what_is_far_from_the_run(new_story):
    def peak(chunks):
        story = new_story()
        story.run(1, "a", 0, 100)
        for time in range(10_000, 10_000 + 200 * chunks):
            story.sample("app.f", time, time + 1)
            story.item("app.f", time, time, time + 1, thread=2)
            if not time % 200:
                story.flush()
        reader = BundleReader(story.data())
        tracemalloc.start()
        try:
            explain([reader])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(30) < 2 * peak(3)


def test_the_text_says_who_and_what_is_measured(story, command):
    story.run(1, "GET /thumb", 0, 650, cpu=10)
    story.item("app.shrink", 0, 640, 650, thread=2, run=1)
    story.sample("app.shrink", 640, 650, thread=2, run=1)
    story.run(2, "POST /export", -1, 640)
    story.item("app.archive", -1, -1, 640, thread=2, run=2)
    add_runs(story, "GET /thumb", [9, 9], first=3, cpu=9)
    story.add(r.Loss("queue_events", "the buffer was full", 3))
    status, text, _ = command(story)
    assert status == 0
    assert text.splitlines()[:5] == [
        "dropped 3 of queue_events: the buffer was full",
        "",
        "GET /thumb took 650 ms; a typical one of its 3 runs took 9.00 ms.",
        "The largest difference is time spent queued: 640 ms against 0 ms.",
        "It waited 640 ms for the workers of pool, held by app.archive in POST /export.",
    ]
    assert "Measured: wall time, queued. Estimated from a sample every 1.00 ms: running." in text
    assert json.loads(command(story, "--json")[1]) == profspec.Bundle(story.data()).explain("GET /thumb")


def test_names_stay_text(story, command):
    story.run(1, HOSTILE, 0, 100, attributes={HOSTILE: HOSTILE})
    story.item(HOSTILE, 0, 90, 100, thread=2, run=1, queue=HOSTILE)
    story.item(HOSTILE, 0, 0, 90, thread=2, queue=HOSTILE)
    story.span(r.Op, HOSTILE, 0, 100, run=1)
    text = command(story)[1]
    assert text.replace("\n", "").isprintable() and r"a\x1b[2J[red]\n\x00</script>" in text
    assert json.loads(command(story, "--json")[1])["blockers"][0]["function"] == HOSTILE


@pytest.mark.parametrize(
    ("fields", "arguments", "message"),
    [
        (None, [], "mark each unit of work with profspec.run()"),
        ({}, ["--run", "chekout"], "no run is named 'chekout'; the nearest are 'checkout'"),
        ({"discarded": True}, ["--run", "checkout"], "every run named 'checkout' was discarded"),
    ],
)
def test_with_no_run_to_explain_it_says_why(story, command, fields, arguments, message):
    if fields is not None:
        story.run(1, "checkout", 0, 1, **fields)
    status, text, error = command(story, *arguments)
    assert (status, text) == (2, "") and message in error
