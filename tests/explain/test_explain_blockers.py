import pytest

from profiling_spec import records as r
from profspec.output.explanation import sentences


def blockers(explanation):
    return [(row["resource"], row["run"], row["function"], row["ms"]) for row in explanation["blockers"]]


@pytest.fixture
def queued(story):
    """`victim` waits from 0 to 600 for worker 2."""
    story.run(1, "victim", 0, 610, cpu=10)
    story.run(2, "export", -9000, 9000)
    story.sample("app.victim", 0, 610, "blocked", run=1)
    story.item("app.small", 0, 600, 610, thread=2, run=1)
    story.sample("lib.worker app.small", 600, 610, thread=2, run=1)
    return story


def test_a_pools_wait_is_divided_among_those_who_held_its_workers(queued):
    queued.item("app.archive", -50, -40, 200, thread=2, run=2)
    queued.item("app.vacuum", -30, 200, 600, thread=2)
    queued.item("app.archive", -60, -55, 900, thread=3, run=2)
    queued.item("app.bystander", -60, -55, 900, thread=4, run=2, queue="another")
    explanation = queued.explain("victim")
    assert blockers(explanation) == [
        ("pool", "export", "app.archive", 400),
        ("pool", None, "app.vacuum", 200),
    ]
    assert {row["basis"] for row in explanation["blockers"]} == {"measured"}
    assert "held by app.vacuum outside any run" in sentences(explanation)[-1]


@pytest.mark.parametrize("apart", [False, True])
def test_a_holder_with_no_event_near_the_run_is_found(queued, apart):
    for times in [(-8000, -8000, None), (None, None, 8000)]:
        if apart:
            queued.flush()
        queued.item("app.endless", *times, thread=3, run=2, id=77)
    queued.item("app.archive", -8500, -8500, 600, thread=2, run=2)
    assert blockers(queued.explain("victim")) == [
        ("pool", "export", "app.archive", 300),
        ("pool", "export", "app.endless", 300),
    ]


def test_a_holder_that_is_older_than_the_session_is_named_from_its_samples(queued):
    queued.sample("lib.worker app.warm_up app.read lib.recv", -100, 600, "blocked", thread=2)
    explanation = queued.explain("victim")
    assert blockers(explanation) == [("pool", None, "app.warm_up", 600)]
    assert explanation["blockers"][0]["basis"] == "estimated"


def test_an_item_whose_stop_was_lost_is_not_blamed_while_its_worker_rests(queued):
    queued.item("app.long_gone", -8000, -8000, None, thread=3, run=2)
    queued.add(r.Loss("queue_events", "the buffer was full", 1))
    queued.sample("lib.worker", -100, 700, "blocked", thread=3)
    queued.item("app.archive", -10, -10, 600, thread=2, run=2)
    assert blockers(queued.explain("victim")) == [("pool", "export", "app.archive", 600)]


def test_an_item_that_never_started_is_queued_to_the_end(story):
    story.run(1, "victim", 0, 100)
    story.item("app.small", 0, None, None, thread=0, run=1)
    story.item("app.stuck", -5, -5, None, thread=2)
    story.sample("lib.worker app.stuck", -5, 300, "blocked", thread=2)
    assert blockers(story.explain()) == [("pool", None, "app.stuck", 100)]


def test_a_run_can_wait_behind_its_own_items(story):
    story.run(1, "fan", 0, 200)
    story.item("app.fetch", 0, 0, 100, thread=2, run=1)
    story.item("app.fetch", 0, 100, 200, thread=2, run=1)
    story.sample("app.fetch", 0, 200, "blocked", thread=2, run=1)
    explanation = story.explain()
    assert blockers(explanation) == [("pool", "fan", "app.fetch", 100)]
    assert "held by its own app.fetch" in " ".join(sentences(explanation))


def test_a_kernel_waits_behind_another_runs_in_its_queue(story):
    story.run(1, "infer", 0, 100)
    story.run(2, "train", -20, -10)
    story.item("matmul", -15, -15, 90, thread=2, run=2, queue="q0", kind="device")
    story.item("relu", 0, 90, 100, thread=1, run=1, queue="q0", kind="device")
    story.span(r.Dispatch, "relu", 90, 100, run=1)
    explanation = story.explain()
    assert (explanation["breakdown"]["queued_ms"], explanation["breakdown"]["device_ms"]) == (90, 10)
    assert blockers(explanation) == [("device", "train", "matmul", 90)]
    assert "for the device queue q0, held by matmul in train" in " ".join(sentences(explanation))


def test_a_pool_with_room_is_not_blamed_when_the_loop_could_not_hand_the_item_over(story):
    story.run(1, "victim", 0, 310, task=1)
    story.run(2, "hog", 0, 300, task=2)
    story.sample("app.victim", 0, 310, "awaiting", run=1, task=1)
    story.item("app.small", 0, 300, 310, thread=2, run=1)
    story.item("app.bystander", -50, -50, 900, thread=3)
    story.sample("lib.loop app.hog", 0, 300, "blocked", run=2, task=2)
    assert blockers(story.explain("victim")) == [("loop", "hog", "app.hog", 300)]


@pytest.fixture
def awaiting(story):
    """`victim` is suspended from 0 to 500."""
    story.run(1, "victim", 0, 500, task=1)
    story.run(2, "hog", 0, 400, task=2)
    story.sample("app.victim", 0, 500, "awaiting", run=1, task=1)
    return story


def test_the_loops_busy_stretch_before_a_task_resumed_is_blamed(awaiting):
    awaiting.sample("lib.loop app.earlier", 0, 100, run=2, task=2)
    awaiting.sample("lib.loop lib.select", 100, 200, "idle")
    awaiting.sample("lib.loop app.route app.fetch lib.recv", 200, 499, "blocked", run=2, task=2)
    awaiting.sample("lib.loop lib.select", 499, 900, "idle")
    awaiting.sample("app.elsewhere", 0, 500, "native", thread=2)
    explanation = awaiting.explain("victim")
    assert blockers(explanation) == [("loop", "hog", "app.fetch", 299)]
    assert "waited up to 299 ms for the event loop" in " ".join(sentences(explanation))


def test_the_function_that_started_the_loop_is_not_what_holds_it(awaiting):
    awaiting.sample("app.main asyncio.runners.Runner.run lib.serve lib.gzip", 0, 500, run=2, task=2)
    assert blockers(awaiting.explain("victim")) == [("loop", "hog", "lib.gzip", 500)]


def test_a_loop_that_went_idle_before_the_task_resumed_delayed_nothing(awaiting):
    awaiting.sample("lib.loop app.hog", 0, 400, run=2, task=2)
    awaiting.sample("lib.loop lib.select", 400, 900, "idle")
    assert blockers(awaiting.explain("victim")) == []


def test_a_wait_that_a_flush_cut_in_two_resumed_only_once(story):
    story.run(1, "victim", 0, 500, task=1)
    story.sample("app.victim", 0, 300, "awaiting", run=1, task=1)
    story.sample("app.victim", 300, 500, "awaiting", run=1, task=1)
    story.sample("lib.loop app.hog", 0, 400, task=2)
    assert blockers(story.explain()) == []


def test_a_loop_that_is_never_idle_but_turns_quickly_is_not_blamed_for_a_long_wait(awaiting):
    for n in range(250):
        awaiting.item("app.quick", 2 * n - 2, 2 * n, 2 * n + 2, thread=1, kind="loop", id=10 + n)
        awaiting.sample("lib.loop app.quick", 2 * n, 2 * n + 2, task=10 + n)
    assert sum(row["ms"] for row in awaiting.explain("victim")["blockers"]) <= 30


def test_a_loop_that_waits_for_the_gil_passes_the_blame_on(awaiting):
    awaiting.sample("lib.loop lib.select", 0, 100, "idle")
    awaiting.sample("lib.loop lib.select", 100, 500, "gil")
    awaiting.sample("app.crunch", 0, 500, thread=2, run=2)
    assert blockers(awaiting.explain("victim")) == [("gil", "hog", "app.crunch", 400)]


def test_a_new_task_that_cannot_start_is_queued_behind_the_loops_holder(awaiting):
    awaiting.item("app.child", 0, 400, 401, thread=1, run=1, kind="loop", id=3)
    awaiting.sample("lib.loop app.hog", 0, 400, run=2, task=2)
    explanation = awaiting.explain("victim")
    assert explanation["breakdown"]["queued_ms"] == 400
    assert blockers(explanation) == [("loop", "hog", "app.hog", 400)]


def test_the_gil_is_blamed_on_its_holder_and_not_on_native_code(story):
    story.run(1, "victim", 0, 300)
    story.run(2, "index", -100, 100, thread=2)
    story.sample("app.victim", 0, 300, "gil", run=1)
    story.sample("app.index app.sort app.sort.<locals>.<genexpr> lib.key", -100, 100, thread=2, run=2)
    story.sample("lib.gc", 100, 300, thread=3)
    story.sample("app.matmul", 0, 300, "native", thread=4)
    assert blockers(story.explain()) == [("gil", None, "lib.gc", 200), ("gil", "index", "app.sort", 100)]


@pytest.mark.parametrize(("start", "delay"), [(301, 300), (700, None)])
def test_a_loop_that_was_held_just_before_a_request_began_is_told_apart(story, start, delay):
    story.run(2, "hog", 0, 300, task=2)
    story.sample("lib.loop app.hog", 0, 300, "blocked", run=2, task=2)
    story.run(1, "victim", start, start + 2, task=1, detailed=False)
    explanation = story.explain("victim")
    assert explanation["blockers"] == []
    assert explanation.get("before_start", {}).get("ms") == delay
    assert ("may have waited up to 300 ms" in " ".join(sentences(explanation))) == bool(delay)
    assert story.explain("hog")["held_loop"] == {"ms": 300, "function": "app.hog"}


def test_a_task_that_lets_others_run_has_not_held_the_loop(story):
    story.run(1, "polite", 0, 300, task=1)
    for n in range(0, 300, 10):
        story.sample("lib.loop app.polite", n, n + 10, run=1, task=1)
        story.sample("app.other", n - 4, n + 5, "awaiting", task=2)
    assert "held_loop" not in story.explain()


def test_a_request_that_waited_in_its_servers_pool_before_it_began(story):
    story.run(2, "slow", 0, 400, thread=2)
    story.item("lib.handle", -1, -1, 401, thread=2)
    story.sample("lib.worker lib.handle app.slow_view", 0, 400, "blocked", thread=2, run=2)
    story.item("lib.handle", 50, 401, 410, thread=2)
    story.run(1, "victim", 402, 409, thread=2)
    before = story.explain("victim")["before_start"]
    assert (before["ms"], before["basis"]) == (351, "measured")
    assert blockers(before)[0] == ("pool", "slow", "lib.handle", 350)
