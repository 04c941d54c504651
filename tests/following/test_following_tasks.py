import asyncio
import gc
import sys
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import greenlet
import pytest

import profspec

OPS = {"data_families": ["host_execution_events"]}


def mark(name):
    with profspec.op(name):
        pass


async def pause(seconds):
    """Unlike a bare sleep, this stays suspended for a sampling period even if its timer is due at once."""
    asyncio.get_running_loop().call_soon(time.sleep, 0.002)
    await asyncio.sleep(seconds)


def owners(session):
    """The name of each op's run."""
    names = {run.id: run.name for run in session.records("run")}
    return {op.name: names.get(op.run) for op in session.records("op")}


def test_a_task_has_its_creators_run_and_queue_events(capture, items, runs, run_loop):
    async def child():
        await asyncio.sleep(0)
        mark("child")

    async def main():
        with profspec.run("request"):
            early, midway, whole = (asyncio.create_task(child()) for _ in range(3))
            early.cancel()
            await asyncio.sleep(0)
            midway.cancel()
            await asyncio.gather(early, midway, whole, return_exceptions=True)

    with capture("queue_events", "host_execution_events") as session:
        run_loop(main())
    run = runs(session)["request"]
    children = [item for item in items(session, "loop") if item["enqueue"].run == run.id]
    assert [list(item) for item in children] == [["enqueue", "abandon"]] + 2 * [["enqueue", "start", "stop"]]
    assert [(op.run, op.task) for op in session.records("op")] == [(run.id, children[2]["start"].item)]
    assert run.pending == 0


def test_a_burn_is_billed_to_its_task_alone(capture, runs, run_loop, burn):
    async def request(name, milliseconds, done):
        with profspec.run(name):
            used = 0
            for _ in range(5):
                await asyncio.sleep(0)
                used += burn(milliseconds)
            await done.wait()
            return used

    async def main():
        done = asyncio.Barrier(2)
        return await asyncio.gather(request("burns", 30, done), request("awaits", 0, done))

    with capture("queue_events") as session:
        start = time.thread_time_ns()
        burnt, _ = run_loop(main())
        total = time.thread_time_ns() - start
    found = runs(session)
    assert burnt - 1e6 <= found["burns"].cpu_ns <= total
    assert found["awaits"].cpu_ns <= total - burnt


def test_two_concurrent_runs_each_have_their_own_wall_time(capture, runs, run_loop):
    async def request(name):
        before = time.monotonic_ns()
        with profspec.run(name):
            start = time.monotonic_ns()
            await asyncio.sleep(0.1)
            inside = time.monotonic_ns() - start
        return inside, time.monotonic_ns() - before

    async def main():
        return await asyncio.gather(request("a"), request("b"))

    with capture("queue_events") as session:
        bounds = run_loop(main())
    for name, (inside, around) in zip("ab", bounds, strict=True):
        assert inside <= runs(session)[name].wall_ns <= around


@pytest.mark.statistical
def test_a_wait_goes_to_the_awaiting_stack_whether_awaited_or_a_task(capture, samples, run_loop):
    async def leaf():
        start = time.monotonic_ns()
        await pause(0.05)
        return time.monotonic_ns() - start

    async def stream():
        yield await leaf()

    async def main():
        with profspec.run("request"):
            task = asyncio.create_task(leaf())
            return sum([each async for each in stream()]) + await task

    with capture("stack_samples") as session:
        waited = run_loop(main())
    found = list(samples(session))
    waits = [(sample, names) for sample, names in found if sample.state == "awaiting" and "leaf" in names]
    assert sorted("stream" in names for _, names in waits) == [False, True]
    assert 0 < sum(sample.wall_ns for sample, _ in waits) <= waited + 2e6
    assert all(sample.run for sample, _ in waits)
    assert not [sample for sample, names in found if sample.run and "select" in names]


def test_eager_tasks_are_followed(capture, items, run_loop):
    async def child(name, suspends):
        with profspec.run(name):
            if suspends:
                await asyncio.sleep(0)
            mark(name)

    async def main():
        # Before 3.12 there are none, and the same must hold of plain tasks.
        eager = {"eager_start": True} if sys.version_info >= (3, 12) else {}
        loop = asyncio.get_running_loop()
        with profspec.run("parent"), profspec.op("around"):
            tasks = [asyncio.Task(child(name, name == "b"), loop=loop, **eager) for name in "ab"]
            mark("parent")
            await asyncio.gather(*tasks)

    with capture("queue_events", "host_execution_events") as session:
        run_loop(main())
    ops = {op.name: op for op in session.records("op")}
    assert owners(session) == {"a": "a", "b": "b", "parent": "parent", "around": "parent"}
    assert len({op.task for op in ops.values()}) == 3
    assert (ops["parent"].parent, ops["a"].parent) == (ops["around"].id, 0)
    assert all(list(item) == ["enqueue", "start", "stop"] for item in items(session, "loop"))


def test_a_session_may_begin_and_end_in_mid_task(capture, runs, run_loop, burn):
    async def older(wake):
        await wake.wait()
        with profspec.run("older"):
            mark("older")

    async def main():
        wake = asyncio.Event()
        task = asyncio.create_task(older(wake))
        await asyncio.sleep(0)
        with capture("host_execution_events") as session, profspec.run("main"), profspec.op("main"):
            used = burn(5)
            wake.set()
            await task
            used += burn(5)
        await asyncio.sleep(0)
        return session, used

    session, used = run_loop(main())
    assert owners(session) == {"older": "older", "main": "main"}
    assert len({op.task for op in session.records("op")} - {0}) == 2
    assert {op.parent for op in session.records("op")} == {0}
    assert runs(session)["main"].cpu_ns >= used - 1e6


def test_profiled_runs_back_to_back_in_one_task_are_each_followed(run_loop):
    async def main():
        bundles = []
        for _ in range(4):
            with profspec.run("request", profile={"data_families": ["stack_samples"]}) as run:
                for _ in range(2):
                    await pause(0)
            bundles.append(run.bundle)
        return bundles

    for bundle in run_loop(main()):
        (run,) = bundle.records("run")
        assert run.task and run.cpu_ns is not None
        assert len([each for each in bundle.records("sample") if each.state == "awaiting"]) == 2


def test_concurrent_profiled_runs_get_only_their_own_pool_work(run_loop):
    async def request(name, profile, together):
        with profspec.run(name, profile=profile) as run:
            await together.wait()
            await asyncio.to_thread(mark, name)
            await together.wait()
        return run.bundle and [op.name for op in run.bundle.records("op")]

    async def main():
        together = asyncio.Barrier(3)
        return await asyncio.gather(*map(request, "abc", (OPS, None, OPS), 3 * [together]))

    assert run_loop(main()) == [["a"], None, ["c"]]


def test_a_run_that_outlives_all_following_has_no_cpu_time(capture, runs, burn):
    async def main():
        first = capture("queue_events").begin()
        with profspec.run("spans a gap"):
            first.end()
            await asyncio.sleep(0)
            burn(5)
            second = capture("queue_events").begin()
        second.end()
        return second

    assert runs(asyncio.run(main()))["spans a gap"].cpu_ns is None


def test_a_run_in_an_async_generator_that_is_closed_elsewhere_lets_go_of_its_consumer(capture, run_loop):
    async def stream():
        with profspec.run("stream"), profspec.op("streaming"):
            yield
            yield

    async def close(generator):
        await generator.aclose()

    async def main():
        with profspec.run("consumer"):
            generator = stream()
            await anext(generator)
            await asyncio.create_task(close(generator))
            mark("after")
        mark("outside")

    with capture("host_execution_events") as session:
        run_loop(main())
    assert owners(session) == {"streaming": "stream", "after": "consumer", "outside": None}
    assert all(run.finished for run in session.records("run"))


def test_a_task_that_is_one_step_of_an_async_generator_leaves_cpu_time_unknown(capture, runs, run_loop):
    async def stream():
        await asyncio.sleep(0)
        yield mark("step")

    async def main():
        with profspec.run("request"):
            await asyncio.ensure_future(stream().__anext__())

    with capture("host_execution_events") as session:
        run_loop(main())
    assert owners(session) == {"step": "request"}
    assert runs(session)["request"].cpu_ns is None


def test_runs_that_end_out_of_order_leave_none_current(capture):
    def steps(name):
        with profspec.run(name):
            yield

    with capture("host_execution_events") as session:
        generators = [steps(name) for name in "abc"]
        for generator in generators:
            next(generator)
        for index in (1, 0, 2):
            generators[index].close()
        mark("outside")
    assert owners(session) == {"outside": None}


def test_greenlets_keep_their_ops_and_have_no_cpu_time_rather_than_a_wrong_one(capture, runs, burn):
    def request(name):
        with profspec.run(name):
            greenlet.getcurrent().parent.switch()
            mark(name)

    with capture("host_execution_events") as session:
        for names in (["alone"], ["a", "b"]):
            greenlets = [greenlet.greenlet(request) for _ in names]
            for each, name in zip(greenlets, names, strict=True):
                each.switch(name)
            burn(5)
            for each in greenlets:
                each.switch()
        with profspec.run("calls one"):
            used = greenlet.greenlet(burn).switch(5)
    found = runs(session)
    assert owners(session) == {name: name for name in ("alone", "a", "b")}
    assert [found[name].cpu_ns for name in ("alone", "a", "b")] == [None, None, None]
    assert found["calls one"].cpu_ns >= used - 1e6


def test_items_may_take_turns_in_greenlets(capture, items, runs):
    def job(name):
        greenlet.getcurrent().parent.switch()
        mark(name)

    pool, greenlets = profspec.WorkQueue("green"), {}
    with capture("host_execution_events", "queue_events") as session:
        for name in "abc":
            with profspec.run(name):
                greenlets[name] = greenlet.greenlet(pool.enqueue(job))
        for name, each in greenlets.items():
            each.switch(name)
        for name in "bac":
            greenlets.pop(name).switch()
        mark("outside")
    assert owners(session) == {"a": "a", "b": "b", "c": "c", "outside": None}
    assert [list(item) for item in items(session)] == 3 * [["enqueue", "start", "stop"]]
    assert not any(late.cpu_ns for late in session.records("late_work"))


def test_tasks_are_not_kept_alive(capture):
    async def main():
        with profspec.run("request"):
            coroutine = asyncio.sleep(0)
            await asyncio.create_task(coroutine)
        return weakref.ref(coroutine)

    with capture("queue_events", "stack_samples"):
        coroutine = asyncio.run(main())
        gc.collect()
        assert coroutine() is None


def even(burn):
    burn(0.2)


def odd(burn):
    burn(0.2)


def check_that_nothing_strays(session, samples, count, ops_each):
    names = {run.id: run.name for run in session.records("run")}
    ops = session.records("op")
    assert Counter(names[op.run] for op in ops) == {str(number): ops_each for number in range(count)}
    assert all(op.name == names[op.run] for op in ops)
    seen = {
        (function, int(names[sample.run]) % 2)
        for sample, functions in samples(session)
        for function in functions & {"even", "odd"}
    }
    assert seen == {("even", 0), ("odd", 1)}


@pytest.mark.statistical
def test_nothing_strays_among_1000_asyncio_runs(capture, samples, run_loop, burn):
    def step(number):
        with profspec.op(str(number)):
            (even, odd)[number % 2](burn)

    async def child(number):
        step(number)

    async def request(number, together):
        with profspec.run(str(number)):
            await together.wait()
            step(number)
            await asyncio.create_task(child(number))
            await asyncio.get_running_loop().run_in_executor(None, step, number)

    async def main():
        together = asyncio.Barrier(1000)
        await asyncio.gather(*(request(number, together) for number in range(1000)))

    with capture("stack_samples", "host_execution_events") as session:
        run_loop(main())
    check_that_nothing_strays(session, samples, 1000, 3)


@pytest.mark.statistical
def test_nothing_strays_among_64_threaded_runs(capture, samples, burn):
    together = threading.Barrier(64)

    def step(number):
        with profspec.op(str(number)):
            (even, odd)[number % 2](burn)

    def request(number):
        with profspec.run(str(number)):
            together.wait()
            for _ in range(10):
                step(number)
                shared.submit(step, number).result()

    with (
        capture("stack_samples", "host_execution_events") as session,
        ThreadPoolExecutor(4) as shared,
        ThreadPoolExecutor(64) as clients,
    ):
        list(clients.map(request, range(64)))
    check_that_nothing_strays(session, samples, 64, 20)
