import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiling_spec import records as r
from profspec.analysis.explain import intervals
from profspec.output.explanation import caveats, sentences

STATES = ["running", "gil", "device", "queued", "blocked", "awaiting"]
spans = st.tuples(st.integers(-20, 120), st.integers(0, 60)).map(lambda span: (span[0], sum(span)))


def parts(explanation):
    return {key.removesuffix("_ms"): ms for key, ms in explanation["breakdown"].items() if ms}


def instants(found):
    return {instant for start, end in found for instant in range(start, end)}


@given(st.lists(spans), st.lists(spans))
def test_intervals_behave_as_sets(one, other):
    a, b = intervals.union(one), intervals.union(other)
    assert instants(a) == instants(one)
    assert instants(intervals.intersection(a, b)) == instants(one) & instants(other)
    assert instants(intervals.without(a, b)) == instants(one) - instants(other)
    given_out = intervals.shares([(*span, index % 3) for index, span in enumerate(one)], b)
    assert sum(given_out.values()) == pytest.approx(len(instants(one) & instants(other)))


@given(st.lists(st.tuples(st.sampled_from(STATES), spans, st.booleans()), max_size=12))
def test_each_instant_counts_for_the_first_state_that_any_of_its_work_is_in(new_story, work):
    story = new_story()
    story.run(1, "job", 0, 100, task=1)
    story.sample("app.job", 0, 100, "awaiting", run=1, task=1)
    for lane, (state, (start, end), ours) in enumerate(work, 2):
        run = 1 if ours else 2
        if state == "device":
            story.span(r.Dispatch, "kernel", start, end, run=run)
        elif state == "queued":
            story.item("app.f", start, None, None, lane, run=run, abandon=end)
        else:
            story.sample("app.f", start, end, state, lane, run=run)
    expected = dict.fromkeys(STATES, 0)
    for instant in range(100):
        present = {state for state, (start, end), ours in work if ours and start <= instant < end}
        expected[next((state for state in STATES if state in present), "awaiting")] += 1
    assert story.explain()["breakdown"] == {f"{state}_ms": ms for state, ms in expected.items()}


small = st.integers(0, 2)
maybe = st.none() | st.integers(-50, 150)
sample_states = st.sampled_from(["running", "native", "gil", "blocked", "awaiting", "idle", "newer"])


@given(
    st.lists(st.tuples(sample_states, spans, small, small, small), max_size=15),
    st.lists(
        st.tuples(maybe, maybe, maybe, small, small, st.sampled_from(["pool", "loop", "device"])), max_size=8
    ),
    st.tuples(
        st.integers(0, 100), st.none() | st.integers(0, 200), st.integers(0, 200), small, st.booleans()
    ),
    st.sets(st.sampled_from(["stack_samples", "queue_events"])),
)
def test_the_parts_add_up_whatever_the_records_say(new_story, samples, items, run, families):
    story = new_story(families, rate_hz=100)
    wall, cpu, queue_wait, task, detailed = run
    story.run(1, "job", 0, wall, cpu, queue_wait, task=task, detailed=detailed)
    for state, span, thread, task, run in samples:
        story.sample("lib.main app.f", *span, state, thread, task=task, run=run)
    for id, (*times, thread, run, kind) in enumerate(items, 1):
        story.item("app.g", *times, thread, run, kind=kind, id=id)
    explanation = story.explain()
    assert sum(explanation["breakdown"].values()) == pytest.approx(wall)
    waited = wall - explanation["breakdown"]["running_ms"]
    assert sum(blocker["ms"] for blocker in explanation["blockers"]) <= waited + 1e-4
    assert sentences(explanation) and caveats(explanation)


def test_a_submitter_that_waits_for_a_queued_item_is_queued(story):
    story.run(1, "job", 0, 649, cpu=9)
    story.sample("app.job lib.result", 0, 649, "blocked", run=1)
    story.item("app.resize", 0, 640, 649, thread=2, run=1)
    story.sample("lib.worker app.resize lib.decode", 640, 649, thread=2, run=1)
    explanation = story.explain()
    assert parts(explanation) == {"queued": 640, "running": 9}
    assert [(row["name"], row["state"], row["ms"]) for row in explanation["functions"]] == [
        ("app.resize", "running", 9)
    ]


def test_a_sample_does_not_reach_back_before_its_item_started(new_story):
    story = new_story(rate_hz=100)
    story.run(1, "job", 0, 125, cpu=16)
    story.sample("app.job", 0, 125, "blocked", run=1)
    story.item("app.f", 0, 109, 125, thread=2, run=1)
    for tick in (110, 120):
        story.sample("app.f", tick - 10, tick, thread=2, run=1)
    assert parts(story.explain()) == {"queued": 109, "running": 16}


def test_work_that_fell_between_samples_is_running_as_far_as_its_cpu_time_goes(new_story):
    story = new_story(rate_hz=100)
    story.run(1, "job", 0, 109, cpu=6)
    story.sample("app.job", 0, 109, "blocked", run=1)
    story.item("app.f", 0, 100, 109, thread=2, run=1)
    assert parts(story.explain()) == {"queued": 100, "running": 6, "blocked": 3}


def test_nested_runs_count_for_the_run_around_them(story):
    story.run(3, "innermost", 20, 50, parent=2)
    story.run(2, "inner", 10, 60, parent=1)
    story.run(1, "outer", 0, 100)
    story.sample("app.a", 0, 20, "blocked", run=1)
    story.sample("app.b", 20, 50, "native", run=3)
    story.sample("app.a", 50, 100, "blocked", run=1)
    assert parts(story.explain()) == {"running": 30, "blocked": 70}


def test_ops_count_once_when_they_overlap_and_only_if_they_are_its_own(story):
    story.run(1, "job", 0, 100)
    for start, end, run in [(0, 40, 1), (10, 50, 1), (90, 130, 1), (50, 90, 2)]:
        story.span(r.Op, "fetch", start, end, run=run)
    assert story.explain()["ops"] == [{"name": "fetch", "count": 3, "ms": 60}]


def test_without_samples_or_queue_events_it_uses_the_totals_and_names_the_families(new_story):
    story = new_story(["host_execution_events"])
    story.run(1, "job", 0, 100, cpu=10, queue_wait=60)
    explanation = story.explain()
    assert parts(explanation) == {"running": 10, "queued": 60, "blocked": 30}
    assert explanation["missing_families"] == ["stack_samples", "queue_events"]
    assert explanation["basis"]["gil"] == "unknown" and explanation["basis"]["queued"] == "estimated"
    assert "functions" not in explanation
    assert "Add `queue_events`" in " ".join(caveats(explanation))


def test_without_queue_events_the_wait_in_a_pool_is_taken_from_the_submitters(new_story):
    story = new_story(["stack_samples"])
    story.run(1, "job", 0, 100, queue_wait=70)
    story.sample("app.job", 0, 100, "blocked", run=1)
    explanation = story.explain()
    assert parts(explanation) == {"queued": 70, "blocked": 30}
    assert explanation["missing_families"] == ["queue_events"]


def test_time_that_no_sample_covers_is_owned_up_to(story):
    story.run(1, "job", 0, 100, cpu=50)
    story.sample("app.job", 0, 40, run=1)
    explanation = story.explain()
    assert parts(explanation) == {"running": 50, "blocked": 50}
    assert "No sample covers 60% of the run" in explanation["notes"][0]
