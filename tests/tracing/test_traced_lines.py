"""Lines of the matching functions: their hits, their time and their source."""

import asyncio
import inspect
import linecache
import signal
import threading
import time

import greenlet
from line_profiler import LineProfiler

import profspec


def test_hits_equal_line_profilers(trace, workload):
    module, run = workload
    with trace("shop.*", lines=True) as session:
        run()
    theirs = LineProfiler()
    for owner in (module, *filter(inspect.isclass, vars(module).values())):
        for function in filter(inspect.isfunction, vars(owner).values()):
            if function.__module__ == "shop":
                theirs.add_function(function)
    with theirs:
        run()
    expected = {
        (first, line): hits
        for (_, first, _), lines in theirs.get_stats().timings.items()
        for line, hits, _ in lines
    }
    found = {
        (function["line"], line["line"]): line["hits"]
        for function in session.report()["traced_lines"]
        for line in function["lines"]
        if line["hits"] and "<" not in function["name"]
    }
    assert found == expected
    assert sum(expected.values()) > 10_000


def test_a_line_has_the_time_of_what_it_calls_and_its_source(trace, program):
    shop = program("""
        from time import monotonic_ns, sleep
        def other():
            start = monotonic_ns()
            sleep(0.005)
            return monotonic_ns() - start
        def work(times):
            slept = 0
            for _ in range(times):  # ünïcode
                slept += other()

            return (slept
                    )
    """)
    with trace("shop.work", lines=True) as session:
        before = time.monotonic_ns()
        slept = shop.work(3)
        whole = time.monotonic_ns() - before
    assert [function["name"] for function in session.report()["traced_lines"]] == ["shop.work"]
    assert session.hits("work") == {7: 1, 8: 4, 9: 3, 11: 1}
    lines = session.lines("work")
    assert slept / 1e6 - 0.001 <= lines[9]["total_ms"] <= whole / 1e6 + 0.001
    assert "".join(line["source"] + "\n" for line in lines.values()) == inspect.getsource(shop.work)


def test_recursion_and_exceptions_count_each_hit_and_time_once(trace, program):
    shop = program("""
        def fall(n):
            if n:
                fall(n - 1)
            raise KeyError
        def catch():
            try:
                fall(20)
            except KeyError:
                return
    """)
    with trace("shop.*", lines=True) as session:
        shop.catch()
    assert session.hits("fall") == {2: 21, 3: 20, 4: 1}
    assert session.hits("catch") == {6: 1, 7: 1, 8: 1, 9: 1}
    assert session.lines("fall")[3]["total_ms"] <= session.lines("catch")[7]["total_ms"]


def test_a_line_that_awaits_is_hit_once_and_has_no_suspended_time(trace, program):
    shop = program("""
        async def handle(future):
            value = await future
            return value
    """)

    async def serve():
        future = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(shop.handle(future))
        await asyncio.sleep(0)
        suspended = time.monotonic_ns()
        await asyncio.sleep(0.005)
        future.set_result((suspended, time.monotonic_ns()))
        return await task

    with trace("shop.*", lines=True) as session:
        suspended, resumed = asyncio.run(serve())
    assert session.hits("handle") == {2: 1, 3: 1}
    before, after, _ = session.records("line")
    assert (before.line, before.hits, after.line, after.hits) == (2, 1, 2, 0)
    assert before.end <= suspended < resumed <= after.end - after.wall_ns


def test_a_function_that_opens_the_session_has_its_later_lines_traced(trace, program):
    shop = program("""
        def main(session):
            session.begin()
            for _ in range(3):
                pass
            session.end()
            return 0
    """)
    session = trace("shop.main", lines=True)
    shop.main(session)
    assert session.hits("main") == {3: 4, 4: 3, 5: 1}


def test_lines_belong_to_the_run_that_they_begin_in(trace, program):
    shop = program("""
        def main(run):
            with run:
                for _ in range(3):
                    pass
            return 0
    """)
    with trace("shop.main", lines=True) as session:
        shop.main(profspec.run("request"))
    assert session.hits("main", "request") == {2: 1, 3: 4, 4: 3}


def test_threads_and_greenlets_are_followed(trace, program):
    shop = program("""
        def work(pause):
            for _ in range(100):
                pause()
    """)
    go = threading.Event()
    older = threading.Thread(target=lambda: go.wait() and shop.work(int))
    older.start()
    with trace("shop.work", lines=True) as session:
        newer = threading.Thread(target=shop.work, args=(int,))
        newer.start()
        go.set()
        worker = greenlet.greenlet(shop.work)
        worker.switch(greenlet.getcurrent().switch)
        shop.work(lambda: worker.switch())
        older.join(), newer.join()
    assert session.hits("work") == {2: 404, 3: 400}


def test_source_is_found_in_other_encodings_and_in_linecache(trace, program, monkeypatch):
    shop = program("# coding: latin-1\ndef work():\n    return 'é'\n".encode("latin-1"))
    cell = "def cell():\n    return 1\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(cell), None, cell.splitlines(True), "<cell 1>"))
    exec(compile(cell, "<cell 1>", "exec"), vars(shop))
    exec("def unknown():\n    return 1", vars(shop))
    with trace("shop.*", lines=True) as session:
        shop.work(), shop.cell(), shop.unknown()
    assert session.lines("work")[3]["source"] == "    return 'é'"
    assert session.lines("cell")[2]["source"] == "    return 1"
    assert session.hits("unknown") == {2: 1}
    assert "source" not in session.lines("unknown")[2]


def test_a_killed_process_leaves_its_lines_and_their_source(python, tmp_path):
    python(
        """
        import os, time
        def work():
            return "kept"
        def wait_for_the_writer():
            while b'"kept"' not in open("killed.pspec", "rb").read():
                time.sleep(0.005)
        only_work = {"capture_filter": {"executable_function_pattern": "*.work"}}
        profspec.Session({**LINES, **only_work, "output": {"flush_interval": "20 ms"}}, output="killed.pspec").begin()
        work()
        wait_for_the_writer()
        os.kill(os.getpid(), 9)
        """,
        status=-signal.SIGKILL,
    )
    (tmp_path / "script.py").unlink()
    (function,) = profspec.open(tmp_path / "killed.pspec").report()["traced_lines"]
    assert [(line["hits"], line["source"]) for line in function["lines"]] == [
        (0, "def work():"),
        (1, '    return "kept"'),
    ]


def test_wide_recursion_takes_no_longer_than_the_line_that_began_it(trace, program):
    shop = program("""
        def walk(children):
            return children and list(map(walk, children))
        def main(tree):
            walk(tree)
    """)
    with trace("shop.*", lines=True) as session:
        shop.main([[]] * 20_000)
    assert session.hits("walk") == {2: 20_001}
    assert session.lines("walk")[2]["total_ms"] <= session.lines("main")[4]["total_ms"]
