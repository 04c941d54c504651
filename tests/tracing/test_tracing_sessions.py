"""One set of hooks serves every session, each with its own filter."""

import concurrent.futures
import contextlib
import threading

import pytest

import profspec

_CHAIN = """
    def low(): pass
    def middle(): low()
    def top():
        middle()
"""


def _call_counts(bundle):
    return {op["name"]: op["count"] for op in bundle.report()["ops"] if op["name"].startswith("shop.")}


def test_sessions_with_different_filters_each_get_their_own(trace, program):
    shop = program(_CHAIN)
    with trace("shop.?o?") as narrow:
        shop.top()
        with trace() as broad, trace("shop.middle") as single, trace("shop.top", lines=True) as lines:
            shop.top()
        shop.top()
    assert narrow.counts() == {"top": 3, "low": 3}
    assert broad.counts() == {"top": 1, "middle": 1, "low": 1}
    assert single.counts() == {"middle": 1}
    assert lines.hits("top") == {4: 1}
    assert not narrow.records("line") and not lines.records("call")
    # A call's children are the nearest calls beneath it that the same session traced.
    assert single.calls()["middle"][0].children_ns == 0
    assert narrow.calls()["top"][1].children_ns == pytest.approx(
        narrow.calls()["low"][1].wall_ns, rel=0.01, abs=2
    )


@pytest.mark.parametrize("lines", [False, True])
def test_a_function_that_one_session_rejected_is_traced_by_the_next(trace, program, lines):
    shop = program(_CHAIN)
    for name in ("low", "top", "middle", "low"):
        with trace(f"shop.{name}", lines=lines) as session:
            for _ in range(50):
                shop.top()
        assert (sum(session.hits(name).values()) if lines else sum(session.counts().values())) == 50


def test_a_later_session_counts_the_time_of_recursion_that_began_before_it(trace, program, pattern):
    shop = program("""
        def descend(depth, session):
            if depth == 2: session.begin()
            if depth: descend(depth - 1, session)
    """)
    later = trace(pattern)
    with trace(pattern) as earlier:
        shop.descend(3, later)
        later.end()
    assert [call.recursive for call in earlier.calls()["descend"]] == [True, True, True, False]
    assert [call.recursive for call in later.calls()["descend"]] == [True, False]


def test_concurrent_runs_with_their_own_sessions_get_only_their_own_calls(program, pattern):
    shop = program(_CHAIN)
    selection = {"executable_function_pattern": pattern} if pattern else {}
    profile = {"tracing": {"python_calls": True}, "capture_filter": selection}
    together = threading.Barrier(4)

    def request(times):
        with profspec.run("request", profile=profile) as run:
            together.wait()
            for _ in range(times):
                shop.low()
            together.wait()
        return _call_counts(run.bundle)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(request, times) for times in (10, 20, 30)]
        together.wait()
        shop.top()
        together.wait()
    assert [future.result() for future in futures] == [{"shop.low": times} for times in (10, 20, 30)]


def test_a_pools_calls_go_to_the_run_and_can_be_chosen_by_queue(trace, program, pattern):
    shop = program(_CHAIN)
    with contextlib.ExitStack() as stack:
        everywhere = stack.enter_context(trace(pattern, families=["queue_events"]))
        first, second = (stack.enter_context(concurrent.futures.ThreadPoolExecutor(1)) for _ in range(2))
        first.submit(int).result(), second.submit(int).result()
        everywhere.flush()
        ordinal = everywhere.records("queue_event")[-1].queue_ordinal
        chosen = stack.enter_context(trace(pattern, capture_filter={"queue_ordinal": ordinal}))
        with profspec.run("request"):
            first.submit(shop.top).result()
            second.submit(shop.middle).result()
        second.submit(shop.low).result()
        shop.top()
    assert everywhere.counts("request") == {"top": 1, "middle": 2, "low": 2}
    assert chosen.counts() == {"middle": 1, "low": 2}


def test_runs_that_are_left_out_are_counted_as_chosen_loss(trace, program):
    shop = program(_CHAIN)
    with trace("shop.*", runs={"one_in": 2}) as session:
        for _ in range(4):
            with profspec.run("request"):
                shop.top()
    assert session.counts() == {"top": 2, "middle": 2, "low": 2}
    assert sum(loss.count for loss in session.records("loss") if loss.chosen) == 6
    assert session.report()["health"]["complete"]


@pytest.mark.parametrize("lines", [False, True])
def test_a_filter_that_matched_nothing_names_the_nearest_function(trace, program, lines):
    shop = program(_CHAIN)
    with trace("shop.midle", lines=lines) as session:
        shop.top()
    assert any("shop.middle" in problem for problem in session.report()["health"]["problems"])


@pytest.mark.parametrize("own_sink", [False, True])
def test_a_small_buffer_loses_no_call(program, pattern, own_sink, tmp_path):
    shop = program(_CHAIN)

    class Sink(profspec.MemorySink):
        pass

    selection = {"executable_function_pattern": pattern} if pattern else {}
    profile = {"tracing": {"python_calls": True}, "capture_filter": selection, "output": {"buffer": "64 KiB"}}
    sink, path = Sink(), tmp_path / "calls.pspec"
    with profspec.Session(profile, **({"sink": sink} if own_sink else {"output": path})):
        for _ in range(150_000):
            shop.low()
    assert _call_counts(profspec.Bundle(sink.data if own_sink else path)) == {"shop.low": 150_000}


def test_too_many_patterns_are_refused_and_the_others_go_on(trace, program):
    shop = program(_CHAIN)
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(trace("shop.low" + "*" * stars)) for stars in range(32)]
        with pytest.raises(profspec.UnsupportedSelectionError, match="32 different patterns"):
            trace("shop.top").begin()
        shop.top()
    assert [sessions[0].counts(), sessions[-1].counts()] == [{"low": 1}] * 2
