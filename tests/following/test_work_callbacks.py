import itertools
import os
import threading
import warnings
from multiprocessing.pool import ThreadPool

import pytest

import profspec

NAMES = ("on_enqueue", "on_start_work", "on_stop_work", "on_abandon")


class Log:
    """Notes each call as (event, data, thread)."""

    def __init__(self, *names):
        self.calls, self._serial = [], itertools.count()
        self.callbacks = profspec.WorkCallbacks(
            user_context=self, **{name: getattr(Log, name) for name in names or NAMES}
        )

    def _note(self, event, data):
        self.calls.append((event, data, threading.get_ident()))
        return data

    def on_enqueue(self):
        return self._note("enqueue", next(self._serial))

    def on_start_work(self, data):
        self._note("start", data)

    def on_stop_work(self, data):
        self._note("stop", data)

    def on_abandon(self, data):
        self._note("abandon", data)

    def lives(self):
        found = {}
        for event, data, _ in self.calls:
            found.setdefault(data, []).append(event)
        return [" ".join(events) for events in found.values()]


def test_enqueue_runs_on_the_submitter_and_start_and_stop_around_the_work(capture, pool):
    log = Log()
    with capture(work_callbacks=log.callbacks) as session:
        worker = pool.submit(lambda: log._note("work", threading.get_ident())).result()
    me = threading.get_ident()
    assert log.calls == [
        ("enqueue", 0, me),
        ("start", 0, worker),
        ("work", worker, worker),
        ("stop", 0, worker),
    ]
    assert session.report()["queues"][0]["stopped"] == 1


def test_maps_regions_and_failing_work_are_heard(capture, pool):
    log = Log()
    with capture("command_region_events", work_callbacks=log.callbacks), ThreadPool(2) as other:
        assert list(pool.map(abs, [1, 2])) == other.map(abs, [1, 2]) == list(other.imap(abs, [1, 2]))
        with profspec.region("region"):
            assert isinstance(pool.submit(abs, None).exception(), TypeError)
    assert log.lives() == 7 * ["enqueue start stop"]
    assert {thread for event, _, thread in log.calls if event == "enqueue"} == {threading.get_ident()}


@pytest.mark.parametrize("session_ends_first", [False, True])
def test_each_item_ends_exactly_once_through_cancel_and_shutdown(capture, pool, gate, session_ends_first):
    log = Log()
    with capture(work_callbacks=log.callbacks) as session:
        pool.submit(gate.hold)
        gate.wait_until_held()
        cancelled, _ = pool.submit(int), pool.submit(int)
        if session_ends_first:
            session.end()
        cancelled.cancel()
        pool.shutdown(wait=False, cancel_futures=True)
        gate.open()
        pool.shutdown()
    assert log.lives() == ["enqueue start stop", "enqueue abandon", "enqueue abandon"]


def test_each_session_hears_the_items_enqueued_while_it_was_open(capture, pool, gate):
    first, second = Log(), Log()
    pool.submit(gate.hold)
    with capture(work_callbacks=first.callbacks):
        pool.submit(int)
        with capture(work_callbacks=second.callbacks):
            pool.submit(int)
        pool.submit(int)
    gate.open()
    pool.submit(int).result()
    assert (first.lives(), second.lives()) == (3 * ["enqueue start stop"], ["enqueue start stop"])


@pytest.mark.parametrize("names", [names for n in (1, 2, 3) for names in itertools.combinations(NAMES, n)])
def test_any_subset_may_be_given(capture, names):
    log, queue = Log(*names), profspec.WorkQueue("inline")
    with capture(work_callbacks=log.callbacks):
        queue.enqueue(int)()
        queue.enqueue(int).abandon()
    all_calls = [("enqueue", 0), ("start", 0), ("stop", 0), ("enqueue", 1), ("abandon", 1)]
    assert [call[:2] for call in log.calls] == [
        (event, data if "on_enqueue" in names else None)
        for event, data in all_calls
        if any(event in name for name in names)
    ]


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_a_callback_that_raises_is_counted_and_harms_no_work(capture, pool, error):
    def fail(*args):
        raise error("planted")

    with capture(work_callbacks=profspec.WorkCallbacks(**dict.fromkeys(NAMES, fail))) as session:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
        profspec.WorkQueue("inline").enqueue(int).abandon()
    problems = [problem for problem in session.report()["health"]["problems"] if "callback" in problem]
    assert len(problems) == 4
    for name, times in zip(NAMES, ("3 times", "2 times", "2 times", "once"), strict=True):
        assert any(
            f"{name} raised {times}, first with {error.__name__}: planted" in each for each in problems
        )


def test_a_forked_child_does_not_end_the_parents_items(capture):
    log = Log()
    with capture(work_callbacks=log.callbacks):
        item = profspec.WorkQueue("inline").enqueue(int)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            item.abandon()
            os._exit(len(log.calls))
        item()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert log.lives() == ["enqueue start stop"]


def test_bad_callbacks_are_refused_at_once():
    with pytest.raises(TypeError, match="on_abandon"):
        profspec.WorkCallbacks(on_abandon=7)
    with pytest.raises(TypeError, match="takes a WorkCallbacks"):
        profspec.Session("cpu_light", work_callbacks={"on_enqueue": print})
