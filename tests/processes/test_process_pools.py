"""A run's work is followed into worker processes."""

import json

import pytest

import profspec


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_run_gets_its_own_work_in_workers(house, method):
    house.write("""
        import json

        def work(name):
            with profspec.op(name), futures.ThreadPoolExecutor(1) as threads:
                return threads.submit(burn, 0.02).result() + burn(0.02)

        def main():
            context, burnt = multiprocessing.get_context(sys.argv[1]), {}
            with profspec.run("starter"):
                pool, executor = context.Pool(1), futures.ProcessPoolExecutor(1, context)
                pool.apply(work, ("warm",)), executor.submit(work, "warm").result()
            with profspec.run("pool"):
                burnt["pool"] = sum(pool.map(work, ["in pool"] * 2, 1)) + sum(pool.imap(work, iter(["in pool"])))
            with profspec.run("executor"), profspec.run("nested"):
                burnt["executor"] = sum(executor.map(work, ["in executor"] * 3))
            pool.apply(mark, ("in no run",))
            pool.terminate(), executor.shutdown()
            print(json.dumps(burnt))
    """)
    families = "data_families=host_execution_events,queue_events,command_region_events,counter_ranges"
    burnt = json.loads(
        house.launch(method, settings=[families, "counter_sets=[{name: a, counters: [cpu_time]}]"])
    )
    assert house.problems() == []
    whole = house.report()
    assert {row["name"]: row["count"] for row in whole["runs"]} == dict.fromkeys(
        ("starter", "pool", "executor", "nested"), 1
    )
    for name, queue in (("pool", "Pool"), ("executor", "ProcessPoolExecutor")):
        report = house.report(name)
        assert {op["name"]: op["count"] for op in report["ops"]} == {f"in {name}": 3}
        run = report["runs"][0]
        assert burnt[name] * 1000 <= run["cpu_ms"] == report["cpu_ms"] < burnt[name] * 1500
        (row,) = (row for row in report["queues"] if row["name"] == queue)
        assert [row[key] for key in ("enqueued", "started", "stopped", "pending")] == [3, 3, 3, 0]
        assert run["queue_wait_ms"] >= row["wait_ms"] > 0
        counter = next(
            row for row in report["run_counters"] if row["run"] == report["runs"][name != "pool"]["name"]
        )
        assert counter["count"] == 1
        assert counter["value"] >= burnt[name] * 1000
    events = house.records("queue_event")
    assert {event.function for event in events if "Thread" not in event.queue} == {
        "__main__.work",
        "__main__.mark",
    }
    assert {region.name for region in house.records("region")} == {"map __main__.work"}


def test_results_errors_and_tracebacks_are_unchanged_and_the_queues_balance(house):
    house.write("""
        import threading, traceback

        def fail():
            raise KeyError("missing")

        def unpicklable():
            return range(3), (n for n in ())

        def show(get):
            try:
                print(get())
            except Exception as error:
                print(type(error).__name__, str(error).split(" at 0x")[0])
                if isinstance(error, KeyError):
                    print(error.__cause__)

        def main():
            context = multiprocessing.get_context("fork")
            with profspec.run("job"), context.Pool(1) as pool:
                for function, arguments in ((fail, ()), (unpicklable, ()), (id, (threading.Lock(),))):
                    show(pool.apply_async(func=function, args=arguments).get)
                show(lambda: pool.starmap(divmod, [(7, 2), (1, 0)], 1))
                show(lambda: list(pool.imap_unordered(abs, [-1, threading.Lock()][1:])))
                pool.apply_async(time.sleep, (1000,))
                pool.map_async(abs, range(4), 1)
            with profspec.run("job"), futures.ProcessPoolExecutor(1, context) as executor:
                for call in ((fail,), (unpicklable,), (id, threading.Lock()), (os._exit, 1)):
                    show(executor.submit(*call).result)
                show(lambda: executor.submit(id, 1))
    """)
    assert house.launch(settings=["data_families=queue_events"]) == house.python()
    keys = ("enqueued", "stopped", "abandoned", "pending", "unmatched_events")
    balance = {row["name"]: [row[key] for key in keys] for row in house.report()["queues"]}
    assert balance == {"Pool": [11, 4, 7, 0, 0], "ProcessPoolExecutor": [5, 2, 3, 0, 0]}


def test_work_that_ends_after_its_run_still_counts_for_it(house):
    house.write("""
        def work():
            while not os.path.exists("go"):
                time.sleep(0.001)
            mark("late")
            return burn(0.05)

        def main():
            with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
                with profspec.run("job"):
                    future = executor.submit(work)
                open("go", "w").close()
                print(future.result())
    """)
    burnt = float(house.launch())
    report = house.report("job")
    assert report["cpu_ms"] >= burnt * 1000
    assert [op["name"] for op in report["ops"]] == ["late"]


@pytest.mark.parametrize(("setting", "kept"), [("runs.one_in=2", 2), ("runs.slower_than=1ms", 4)])
def test_the_submitter_chooses_which_runs_keep_their_detail(house, setting, kept):
    house.write("""
        def main():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                for _ in range(4):
                    with profspec.run("job"):
                        time.sleep(0.002)
                        pool.map(mark, ["item"] * 3, 1)
    """)
    house.launch(settings=[setting])
    assert house.ops() == {"item": 3 * kept}


@pytest.mark.statistical
def test_explain_sees_the_work_in_a_worker_and_who_held_it(house):
    house.write("""
        def hog():
            while not os.path.exists("go"):
                time.sleep(0.001)
            time.sleep(0.2)

        def crunch():
            with profspec.op("crunch"):
                start = time.monotonic()
                burn(0.2)
                return time.monotonic() - start

        def main():
            with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                executor.submit(id, 0).result()
                with profspec.run("other"):
                    executor.submit(hog)
                with profspec.run("slow"):
                    future = executor.submit(crunch)
                    open("go", "w").close()
                    print(future.result() * 1000)
    """)
    crunched = float(
        house.launch(settings=["data_families=stack_samples,queue_events,host_execution_events"])
    )
    explanation = profspec.open(house.path).explain("slow")
    assert explanation["breakdown"]["running_ms"] >= 0.8 * crunched
    assert explanation["breakdown"]["queued_ms"] >= 150
    assert sum(explanation["breakdown"].values()) == pytest.approx(explanation["wall_ms"], abs=0.1)
    blocker = explanation["blockers"][0]
    assert (blocker["run"], blocker["function"]) == ("other", "__main__.hog")
    assert "__main__.burn" in [row["name"] for row in explanation["functions"]]
    assert [op["name"] for op in explanation["ops"]] == ["crunch"]
    report = house.report("slow")
    assert report["functions"][0]["name"] == "__main__.burn"
    assert report["runs"][0]["parallel_wait_ms"] >= crunched


def test_what_an_item_leaves_running_in_its_worker_counts_for_the_run(house):
    house.write("""
        import threading
        go, left = threading.Event(), []

        def begin():
            left.append(futures.ThreadPoolExecutor(1).submit(lambda: go.wait() and burn(0.05)))

        def finish():
            go.set()
            return left[0].result()

        def main():
            with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
                with profspec.run("job"):
                    executor.submit(begin).result()
                print(executor.submit(finish).result())
    """)
    burnt = float(house.launch())
    assert house.report()["runs"][0]["cpu_ms"] >= burnt * 1000


def test_an_item_that_never_returned_is_not_explained_as_queued(house):
    house.write("""
        def linger():
            open("started", "w").close()
            time.sleep(1000)

        def main():
            with multiprocessing.get_context("fork").Pool(1) as pool, profspec.run("job"):
                pool.apply_async(linger)
                while not os.path.exists("started"):
                    time.sleep(0.001)
                start = time.monotonic()
                time.sleep(0.05)
                print((time.monotonic() - start) * 1000)
    """)
    since_start = float(house.launch(settings=["data_families=queue_events"]))
    explanation = profspec.open(house.path).explain("job")
    assert explanation["breakdown"]["queued_ms"] <= explanation["wall_ms"] - since_start
