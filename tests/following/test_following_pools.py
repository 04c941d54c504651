import asyncio
import contextvars
import functools
import gc
import inspect
import queue
import subprocess
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from unittest import mock

import anyio
import fastapi
import httpx
import pytest

import profspec

DONE, ABANDONED = {"enqueue", "start", "stop"}, {"enqueue", "abandon"}


def work(*args, **kwargs):
    with profspec.op("work"):
        return args, kwargs


def fail(*args):
    raise KeyError("planted")


def by_executor(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def by_thread_pool(function):
    with ThreadPool(1) as pool:
        return pool.apply(function)


def by_thread_pool_map(function):
    with ThreadPool(1) as pool:
        return pool.starmap(function, [()])[0]


def by_to_thread(function):
    return asyncio.run(asyncio.to_thread(function))


def by_run_in_executor(function):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(None, function)

    return asyncio.run(main())


def by_anyio(function):
    return asyncio.run(anyio.to_thread.run_sync(function))


def by_work_queue(function):
    item, outcome = profspec.WorkQueue("mine").enqueue(function), Future()

    def serve():
        try:
            outcome.set_result(item())
        except Exception as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=serve)
    worker.start()
    worker.join()
    return outcome.result()


every_way = pytest.mark.parametrize(
    "submit",
    [
        by_executor,
        by_thread_pool,
        by_thread_pool_map,
        by_to_thread,
        by_run_in_executor,
        by_anyio,
        by_work_queue,
    ],
)


@every_way
def test_work_is_billed_to_the_run_that_submitted_it(capture, items, runs, submit):
    with capture("queue_events", "host_execution_events") as session, profspec.run("request"):
        assert submit(work) == ((), {})
    (item,), (op,), run = items(session), session.records("op"), runs(session)["request"]
    assert set(item) == DONE
    assert {(event.run, event.function) for event in item.values()} == {(run.id, f"{__name__}.work")}
    assert item["enqueue"].thread == threading.get_native_id() != op.thread
    assert (op.run, item["start"].thread, item["stop"].thread) == (run.id, op.thread, op.thread)
    assert item["enqueue"].time <= item["start"].time <= op.start <= item["stop"].time
    assert run.pending == 0


@every_way
def test_tracebacks_and_context_variables_are_unchanged(capture, submit):
    variable = contextvars.ContextVar("variable", default="unset")

    def observe():
        variable.set("the submitter's")
        with pytest.raises(KeyError) as raised:
            submit(fail)
        frames = [(frame.filename, frame.name) for frame in traceback.extract_tb(raised.tb)]
        return (
            frames,
            submit(variable.get),
            submit(lambda: [frame.name for frame in traceback.extract_stack()]),
        )

    plain = contextvars.Context().run(observe)
    with capture("queue_events"), profspec.run("request"):
        followed = contextvars.copy_context().run(observe)
    assert followed == plain


def test_a_worker_keeps_its_own_variables_and_not_the_run(capture):
    variable = contextvars.ContextVar("variable")
    with capture("host_execution_events") as session, ThreadPoolExecutor(1) as pool:
        with profspec.run("spawns the worker"):
            pool.submit(variable.set, "kept").result()
        assert pool.submit(lambda: dict(contextvars.copy_context())).result() == {variable: "kept"}
        pool.submit(work).result()
    assert [op.run for op in session.records("op")] == [0]


def test_a_worker_that_inherits_contexts_does_not_inherit_the_run():
    program = """if True:
        import profspec
        from concurrent.futures import ThreadPoolExecutor
        def mark(name):
            with profspec.op(name): pass
        sink = profspec.MemorySink()
        with profspec.session({"data_families": ["host_execution_events"]}, sink=sink), profspec.run("r"):
            with ThreadPoolExecutor(1, initializer=mark, initargs=["worker"]) as pool:
                pool.submit(mark, "item")
        print([(op.name, bool(op.run)) for op in profspec.Bundle(sink.data).records("op")])
    """
    command = [sys.executable, "-X", "thread_inherit_context=1", "-c", program]
    assert subprocess.check_output(command, text=True) == "[('worker', False), ('item', True)]\n"


def test_arguments_arrive_as_given(capture, pool):
    with capture("queue_events"), ThreadPool(1) as other:
        assert pool.submit(work, *range(20), fn=1, self=2).result() == (
            tuple(range(20)),
            {"fn": 1, "self": 2},
        )
        assert other.apply_async(func=work, args=[1], kwds={"a": 2}).get() == ((1,), {"a": 2})
        with pytest.raises(TypeError, match="not callable"):
            pool.submit(None).result()
        with pytest.raises(TypeError, match="fn"):
            pool.submit()


class Callable:
    def __call__(self):
        pass

    def __getattr__(self, name):
        raise AssertionError(f"the profiler asked for {name}")

    def method(self):
        pass


@pytest.mark.parametrize(
    ("submitted", "name"),
    [
        (lambda: (functools.partial(work, 1),), f"{__name__}.work"),
        (lambda: (contextvars.Context().run, work), f"{__name__}.work"),
        (
            lambda: (functools.partial(contextvars.Context().run, functools.partial(work)),),
            f"{__name__}.work",
        ),
        (lambda: (profspec.op("decorated")(work),), f"{__name__}.work"),
        (lambda: (Callable().method,), f"{__name__}.Callable.method"),
        (lambda: (Callable(),), f"{__name__}.Callable.__call__"),
        (lambda: (Callable,), f"{__name__}.Callable"),
        (lambda: (time.sleep, 0), "time.sleep"),
        (lambda: ([].append, 0), "builtins.list.append"),
    ],
)
def test_an_item_is_named_for_the_real_callable(capture, items, pool, submitted, name):
    with capture("queue_events") as session:
        for _ in range(2):
            pool.submit(*submitted()).result()
    assert [item["start"].function for item in items(session)] == [name, name]


def test_pools_are_told_apart_and_numbered_in_order_of_first_use(capture, items):
    pools = [ThreadPoolExecutor(1, thread_name_prefix=prefix) for prefix in ("db", "db", "web")]
    with capture("queue_events", "host_execution_events", capture_filter={"queue_ordinal": 1}) as session:
        work()
        for index in (2, 0, 2, 1):
            pools[index].submit(work).result()
    for pool in pools:
        pool.shutdown()
    found = items(session)
    assert [(item["stop"].queue, item["stop"].queue_ordinal) for item in found] == [
        ("web", 0),
        ("db", 1),
        ("web", 0),
        ("db #2", 2),
    ]
    assert [op.thread for op in session.records("op")] == [found[1]["start"].thread]


def test_short_lived_pools_get_ordinals_of_their_own_but_not_endless_names(capture, items):
    with capture("queue_events") as session:
        for _ in range(1100):
            profspec.WorkQueue("again").enqueue(int)()
    starts = [item["start"] for item in items(session)]
    assert [start.queue_ordinal for start in starts] == list(range(1100))
    assert len({start.queue for start in starts}) == 1001


def test_counts_balance_with_older_items_left_out_and_unfinished_ones_pending(capture, pool, gate):
    with capture("queue_events"):
        older = pool.submit(gate.hold)
        gate.wait_until_held()
        with capture("queue_events") as session:
            cancelled, pending = pool.submit(work), pool.submit(work)
            assert cancelled.cancel() and cancelled.cancel() and not older.cancel()
        with capture("queue_events") as later:
            gate.open()
            assert pending.result() == ((), {})
    (row,) = session.report()["queues"]
    assert [row[key] for key in ("enqueued", "started", "stopped", "abandoned", "pending")] == [2, 0, 0, 1, 1]
    assert later.records("queue_event") == []


def test_shutdown_abandons_what_it_drops_or_refuses(capture, items, pool, gate):
    with capture("queue_events") as session:
        pool.submit(gate.hold)
        gate.wait_until_held()
        futures = [pool.submit(work) for _ in range(3)]
        pool.shutdown(wait=False, cancel_futures=True)
        with pytest.raises(RuntimeError, match="after shutdown") as raised:
            pool.submit(work)
        gate.open()
        pool.shutdown()
    assert [set(item) for item in items(session)] == [DONE] + 4 * [ABANDONED]
    assert all(future.cancelled() for future in futures)
    assert len(traceback.extract_tb(raised.tb)) == 2


def test_queue_wait_runs_from_enqueue_to_start_even_after_the_block(capture, items, pool, gate, burn):
    with capture("queue_events") as session:
        pool.submit(gate.hold)
        with profspec.run("leaves work behind"):
            late = pool.submit(burn, 20)
        gate.open()
        used = late.result()
    item, (run,) = items(session)[1], session.report()["runs"]
    assert run["queue_wait_ms"] == pytest.approx((item["start"].time - item["enqueue"].time) / 1e6)
    assert run["cpu_ms"] >= used / 1e6 - 1
    assert session.records("run")[-1].pending == 1


@pytest.mark.parametrize(
    ("submit", "count"),
    [
        (lambda pool: [pool.apply_async(abs, (-n,)).get() for n in range(7)], 7),
        (lambda pool: pool.map(abs, range(0, -7, -1), 3), 3),
        (lambda pool: pool.map_async(abs, iter(range(7)), chunksize=2).get(), 4),
        (lambda pool: pool.starmap(abs, zip(range(7)), 7), 1),
        (lambda pool: pool.starmap_async(abs, zip(range(7))).get(), 7),
        (lambda pool: list(pool.imap(abs, range(7))), 7),
        (lambda pool: list(pool.imap(abs, iter(range(7)), 3)), 3),
        (lambda pool: sorted(pool.imap_unordered(abs, iter(range(7)))), 7),
        (lambda pool: sorted(pool.imap_unordered(abs, list(range(7)), 4)), 2),
    ],
)
def test_every_way_into_a_thread_pool_is_followed(capture, items, runs, submit, count):
    with ThreadPool(2) as pool, capture("queue_events") as session, profspec.run("request"):
        assert submit(pool) == list(range(7))
    found = items(session)
    assert [set(item) for item in found] == count * [DONE]
    assert {(item["stop"].run, item["stop"].function) for item in found} == {
        (runs(session)["request"].id, "builtins.abs")
    }


def test_a_thread_pool_still_reads_lazily_and_raises_what_its_input_raises(capture, items):
    readers = []

    def inputs():
        readers.append(threading.current_thread())
        yield 1
        fail()

    with capture("queue_events") as session, ThreadPool(1) as pool:
        assert pool.map(abs, []) == []
        results = pool.imap(abs, inputs())
        assert next(results) == 1
        with pytest.raises(KeyError, match="planted"):
            next(results)
    assert readers != [threading.current_thread()]
    assert [set(item) for item in items(session)] == [DONE]


def test_a_terminated_thread_pool_abandons_the_rest(capture, items, gate):
    with capture("queue_events") as session:
        with ThreadPool(1) as pool:
            pool.apply_async(gate.hold)
            gate.wait_until_held()
            pool.map_async(abs, range(50), 1)
            pool.apply_async(work)
        with pytest.raises(ValueError, match="not running"):
            pool.apply_async(work)
        gate.open()
        pool.join()
    assert [set(item) for item in items(session)] == [DONE] + 52 * [ABANDONED]


def test_waiting_for_anyios_limiter_is_queue_wait_and_leaving_it_abandons(
    capture, items, runs, run_loop, gate
):
    async def request(name, function, limiter):
        with profspec.run(name):
            await anyio.to_thread.run_sync(function, limiter=limiter)

    async def main():
        limiter = anyio.CapacityLimiter(1)
        jobs = {"holds": gate.hold, "waits": work, "leaves": work}
        tasks = [asyncio.create_task(request(name, job, limiter)) for name, job in jobs.items()]
        while limiter.statistics().tasks_waiting < 2:
            await asyncio.sleep(0)
        full_at = time.monotonic_ns()
        tasks[2].cancel()
        await asyncio.wait([tasks[2]])
        opened_at = time.monotonic_ns()
        gate.open()
        await asyncio.gather(*tasks[:2])
        await anyio.to_thread.run_sync(work)
        return opened_at - full_at

    with capture("queue_events") as session:
        held = run_loop(main())
    found = items(session)
    assert [set(item) for item in found] == [DONE, DONE, ABANDONED, DONE]
    assert [item["enqueue"].queue for item in found] == 3 * ["anyio"] + ["anyio #2"]
    assert runs(session)["waits"].queue_wait_ns >= held
    assert runs(session)["leaves"].pending == 0


def test_a_sync_fastapi_route_is_followed(capture, items, runs):
    app = fastapi.FastAPI()

    @app.get("/")
    def route():
        return work()[1]

    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            with profspec.run("request"):
                return (await client.get("/")).json()

    with capture("queue_events", "host_execution_events") as session:
        assert asyncio.run(main()) == {}
    (op,), (item,) = session.records("op"), items(session)
    assert op.run == item["start"].run == runs(session)["request"].id
    assert item["start"].function.endswith(".route")


def test_a_cancelled_await_abandons_its_queued_item(capture, items, run_loop, pool, gate):
    async def main():
        loop = asyncio.get_running_loop()
        holding, waiting = loop.run_in_executor(pool, gate.hold), loop.run_in_executor(pool, work)
        waiting.cancel()
        await asyncio.sleep(0)
        gate.open()
        await holding

    with capture("queue_events") as session:
        run_loop(main())
    assert [set(item) for item in items(session)] == [DONE, ABANDONED]


def test_a_home_made_pool_reports_each_item_once(capture, items):
    pool, waiting = profspec.WorkQueue("mine"), queue.SimpleQueue()
    assert pool.enqueue(work)(1, a=2) == ((1,), {"a": 2})
    with capture("queue_events") as session:
        for _ in range(3):
            waiting.put(pool.enqueue(work))
        twice, refused = waiting.get(), waiting.get()
        assert twice() == twice()
        twice.abandon()
        refused.abandon()
        refused.abandon()
        waiting.get()
    assert [set(item) for item in items(session)] == [DONE, ABANDONED, ABANDONED]
    with pytest.raises(TypeError, match="callable"):
        pool.enqueue(7)
    with pytest.raises(TypeError, match="name"):
        profspec.WorkQueue(7)


def test_a_work_queue_works_without_the_extension():
    program = """if True:
        import sys
        sys.modules["profspec.native._native"] = None
        import profspec
        item = profspec.WorkQueue("mine").enqueue(abs)
        item.abandon()
        print(item(-3))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3\n"


def test_nothing_stays_patched(capture):
    from anyio._backends._asyncio import AsyncIOBackend

    owners = (ThreadPoolExecutor, Future, ThreadPool, AsyncIOBackend, threading.Thread, threading.Condition)
    before, signature = [dict(vars(owner)) for owner in owners], inspect.signature(ThreadPoolExecutor.submit)
    finders = list(sys.meta_path)
    with capture("queue_events"), ThreadPoolExecutor(1) as pool:
        kept = pool.submit
        assert inspect.signature(ThreadPoolExecutor.submit) == signature
    assert [dict(vars(owner)) for owner in owners] == before
    assert sys.meta_path == finders
    with ThreadPoolExecutor(1) as pool:
        assert kept.__func__(pool, abs, -1).result() == 1


def test_no_pool_is_imported_for_us_and_one_imported_later_is_followed():
    program = """if True:
        import sys, profspec
        options, sink = profspec.load({"data_families": ["queue_events"]}), profspec.MemorySink()
        before = set(sys.modules)
        with profspec.session(options, sink=sink):
            print({"anyio", "asyncio", "concurrent.futures", "multiprocessing.pool"} & set(sys.modules) - before)
            import anyio, concurrent.futures, multiprocessing.pool
            concurrent.futures.ThreadPoolExecutor().submit(int).result()
            with multiprocessing.pool.ThreadPool(1) as pool:
                pool.apply(int)
            anyio.run(anyio.to_thread.run_sync, int)
        print(sorted(row["name"] for row in profspec.Bundle(sink.data).report()["queues"] if row["kind"] == "pool"))
    """
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "set()\n['ThreadPool', 'ThreadPoolExecutor-0', 'anyio']\n"


def test_another_tools_wrapper_of_submit_still_works(capture, items, pool):
    real, names = ThreadPoolExecutor.submit, []

    def theirs(executor, function):
        names.append(function.__name__)
        return real(executor, function)

    with mock.patch.object(ThreadPoolExecutor, "submit", functools.partialmethod(theirs)):  # noqa: SIM117
        with capture("queue_events") as session:
            pool.submit(work).result()
    assert names == ["work"]
    assert [set(item) for item in items(session)] == [DONE]


@every_way
def test_following_keeps_nothing_alive(capture, submit):
    class Job:
        def __call__(self):
            with profspec.run("inner"), profspec.op("op"):
                pass

    def serve():
        job = Job()
        with profspec.run("request"), profspec.region("region"):
            submit(job)
        return weakref.ref(job)

    with capture("queue_events", "command_region_events", work_callbacks=profspec.WorkCallbacks()):
        job = serve()
        # A pool's thread may hold its last task for a moment after the result is in.
        deadline = time.monotonic() + 60
        while job() and time.monotonic() < deadline:
            gc.collect()
        assert job() is None


def test_many_items_leak_no_memory(capture):
    pool = profspec.WorkQueue("mine")

    def batch():
        for _ in range(2000):
            with profspec.run("request"), profspec.region("region"):
                pool.enqueue(functools.partial(work))()
                pool.enqueue(work)

    with capture("queue_events", work_callbacks=profspec.WorkCallbacks(on_enqueue=lambda _: object())):
        batch()
        before = sys.getallocatedblocks(), sys.getrefcount(work)
        batch()
        assert sys.getallocatedblocks() - before[0] < 1000
        assert sys.getrefcount(work) == before[1]
