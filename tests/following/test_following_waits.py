import asyncio
import concurrent.futures
import hashlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

import profspec


def once_this_thread_blocks():
    """A work item that runs for 10 ms more from then."""
    thread, blocking = (
        threading.get_ident(),
        ("Condition.wait", "Thread.join", "Thread._wait_for_tstate_lock"),
    )

    def item(*args):
        while sys._current_frames()[thread].f_code.co_qualname not in blocking:
            time.sleep(0.001)
        time.sleep(0.01)

    return item


@pytest.mark.parametrize(
    "wait",
    [
        lambda pool, future: future.result(),
        lambda pool, future: concurrent.futures.wait([future]),
        lambda pool, future: list(concurrent.futures.as_completed([future])),
        lambda pool, future: pool.shutdown(),
    ],
)
def test_blocking_on_own_work_is_parallel_wait(capture, runs, pool, wait):
    item = once_this_thread_blocks()
    with capture("command_region_events") as session, profspec.run("request"), profspec.region("shards"):
        future, start = pool.submit(item), time.monotonic_ns()
        wait(pool, future)
        waited = time.monotonic_ns() - start
    (region,) = session.records("region")
    assert 10e6 <= region.wait_ns == runs(session)["request"].parallel_wait_ns <= waited


@pytest.mark.parametrize(
    "use", [lambda pool, item: pool.map(item, [0]), lambda pool, item: next(pool.imap(item, [0]))]
)
def test_blocking_on_a_thread_pool_is_parallel_wait(capture, runs, use):
    item = once_this_thread_blocks()
    with ThreadPool(1) as pool, capture("command_region_events") as session, profspec.run("request"):
        use(pool, item)
    (region,), run = session.records("region"), runs(session)["request"]
    assert 10e6 <= region.wait_ns == run.parallel_wait_ns <= run.wall_ns


def test_blocking_on_others_work_is_not(capture, runs, pool):
    item = once_this_thread_blocks()
    with capture("queue_events") as session:
        theirs = pool.submit(item)
        with profspec.run("request"):
            theirs.result()
    assert runs(session)["request"].parallel_wait_ns == 0


def test_awaiting_own_work_is_parallel_wait_and_sleeping_is_not(capture, runs, run_loop):
    async def main():
        with profspec.run("gathers"), profspec.region("shards"):
            await asyncio.gather(*(asyncio.to_thread(time.sleep, 0.01) for _ in range(3)))
        with profspec.run("sleeps"):
            background = asyncio.create_task(asyncio.sleep(0))
            await asyncio.sleep(0.01)
        await background

    with capture("command_region_events") as session:
        run_loop(main())
    (region,), found = session.records("region"), runs(session)
    assert (region.items, region.finished_items) == (3, 3)
    assert 10e6 <= region.wait_ns == found["gathers"].parallel_wait_ns <= found["gathers"].wall_ns
    assert found["sleeps"].parallel_wait_ns == 0


def test_a_region_has_the_fan_out_and_imbalance_of_its_items(capture, items, pool):
    with capture("command_region_events", "queue_events") as session:
        with profspec.region("outer"):
            pool.submit(time.sleep, 0.01).result()
            with profspec.region("inner"):
                concurrent.futures.wait([pool.submit(int), pool.submit(int)])
        pool.submit(int).result()
    (inner, outer), found = session.records("region"), items(session)
    took = [item["stop"].time - item["start"].time for item in found]
    assert [item["start"].region for item in found] == [outer.id, inner.id, inner.id, 0]
    assert (inner.items, inner.work_ns, inner.longest_ns) == (2, sum(took[1:3]), max(took[1:3]))
    assert (outer.items, outer.work_ns, outer.longest_ns) == (3, sum(took[:3]), max(took[:3]))


def test_a_map_is_a_region_that_ends_with_its_last_item_though_nobody_reads_it(capture, items, pool, gate):
    with capture("command_region_events", "queue_events") as session:
        pool.submit(gate.hold)
        results = pool.map(abs, [-1, -2, -3])
        after = pool.submit(int)
        gate.open()
        after.result()
    (region,), found = session.records("region"), items(session)
    assert (region.name, region.items, region.finished_items) == ("map builtins.abs", 3, 3)
    assert [item["stop"].region for item in found] == [0, *3 * [region.id], 0]
    assert found[3]["stop"].time <= region.start + region.wall_ns <= found[4]["start"].time
    assert type(results).__name__ == "generator"
    assert list(results) == [1, 2, 3]


def test_a_map_that_is_given_up_ends_with_its_items_unfinished(capture, pool, gate):
    with capture("command_region_events") as session:
        pool.submit(gate.hold)
        with pytest.raises(TimeoutError):
            list(pool.map(abs, [1, 2], timeout=0))
        assert list(pool.map(abs, [])) == []
        with pytest.raises(TypeError, match="iter"):
            pool.map(abs, 7)
    gate.open()
    assert [(each.items, each.finished_items) for each in session.records("region")] == [
        (2, 0),
        (0, 0),
        (0, 0),
    ]


def test_a_run_that_keeps_two_cores_busy_has_the_cpu_time_of_both(capture):
    data, together = bytes(1 << 20), threading.Barrier(2)

    def hash_for_100_ms(_):
        start = time.thread_time_ns()
        together.wait()
        while time.thread_time_ns() - start < 100e6:
            hashlib.sha256(data)  # Lets go of the GIL.
        return time.thread_time_ns() - start

    with capture("queue_events") as session, ThreadPoolExecutor(2) as pool:
        before = time.monotonic_ns()
        with profspec.run("parallel"):
            start, own = time.monotonic_ns(), time.thread_time_ns()
            used = sum(pool.map(hash_for_100_ms, range(2)))
            inside, own = time.monotonic_ns() - start, time.thread_time_ns() - own
        around = time.monotonic_ns() - before
    (run,) = session.report()["runs"]
    assert inside <= round(run["wall_ms"] * 1e6) <= around
    assert (used + own) / 1e6 - 1 <= run["cpu_ms"] <= (used + own) / 1e6 + 110
    assert run["average_threads"] == pytest.approx(run["cpu_ms"] / run["wall_ms"], abs=0.001)


@pytest.mark.statistical
def test_many_brief_items_add_up_to_the_threads_cpu_time(capture, runs):
    pool = profspec.WorkQueue("inline")

    def serve(items):
        start = time.thread_time_ns()
        for item in items:
            item(range(300))
        used.append(time.thread_time_ns() - start)

    used = []
    with capture("queue_events") as session, profspec.run("request"):
        own = time.thread_time_ns()
        worker = threading.Thread(target=serve, args=[[pool.enqueue(sum) for _ in range(5000)]])
        worker.start()
        worker.join()
        own = time.thread_time_ns() - own
    assert 0.3 * used[0] <= runs(session)["request"].cpu_ns - own <= 1.1 * used[0]
