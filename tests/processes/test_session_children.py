"""A session's flush and end reach its live children, whatever its sink."""

import json
import sys

import pytest

SINKS = """
    import json

    class Own:
        def begin_session(self, info): self.data = b""
        def write(self, chunk): self.data += chunk
        def end_session(self, status): pass

    def open_session(kind):
        sink = {"file": profspec.FileSink("out.pspec", overwrite=True), "memory": profspec.MemorySink(), "own": Own()}
        return profspec.Session(OPS, sink=sink[kind]).begin(), lambda: profspec.Bundle(
            "out.pspec" if kind == "file" else sink[kind].data
        )

    def summary(bundle):
        health = bundle.report()["health"]
        return [sorted(op.name for op in bundle.records("op")), health["complete"], health["problems"]]

    def threads():
        while len(os.listdir("/proc/self/task")) > 1:
            time.sleep(0.001)
        return 1
"""


@pytest.mark.parametrize(
    ("method", "sink"), [("fork", "file"), ("fork", "own"), ("spawn", "memory"), ("forkserver", "file")]
)
def test_workers_that_outlive_a_session_flush_with_it_and_stop_with_it(house, method, sink):
    house.write(
        SINKS
        + """
    def main():
        context = multiprocessing.get_context(sys.argv[1])
        for _ in range(2):  # A fork server is older than the second session.
            session, bundle = open_session(sys.argv[2])
            with context.Pool(1) as pool:
                pool.apply(mark, ("flushed",))
                session.flush()
                flushed = summary(bundle())[0]
                pool.apply(mark, ("ended",))
                session.end()
                ended = summary(bundle())
                pool.apply(mark, ("after",))
                print(json.dumps([flushed, ended, pool.apply(threads)]))
            assert summary(bundle()) == ended
    """
    )
    expected = [["flushed"], [["ended", "flushed"], True, []], 1]
    assert list(map(json.loads, house.python(method, sink).splitlines())) == [expected] * 2


def test_two_sessions_each_get_a_subprocess_and_its_fork(house):
    house.write(
        SINKS
        + """
    def main():
        if sys.argv[1:]:
            if os.fork() == 0:
                print(mark("both"), flush=True)
                input()
                print(mark("second"), flush=True)
                input()
                os.kill(os.getpid(), signal.SIGTERM)
            return os.wait()
        (first, first_bundle), (second, second_bundle) = open_session("file"), open_session("memory")
        command = [sys.executable, "app.py", "child"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
            child.stdout.readline()
            first.end()
            child.stdin.write(b"\\n")
            child.stdout.readline()
            child.stdin.write(b"\\n")
        second.end()
        print(json.dumps([summary(first_bundle()), summary(second_bundle())]))
    """
    )
    assert json.loads(house.python()) == [[["both"], True, []], [["both", "second"], True, []]]


def test_a_child_that_does_not_answer_is_named_and_ends_later(house):
    house.write(
        SINKS
        + """
    def main():
        from profspec.capture.children import post
        post.PATIENCE_SECONDS = 0.2
        session, bundle = open_session("file")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pid = pool.apply(mark, ("stopped",))
            os.kill(pid, signal.SIGSTOP)
            os.waitpid(pid, os.WUNTRACED)
            session.end()
            print(json.dumps([pid, summary(bundle())]))
            os.kill(pid, signal.SIGCONT)
            pool.apply(threads)
    """
    )
    pid, (ops, complete, problems) = json.loads(house.python())
    assert (ops, complete) == ([], False)
    assert any(f"child process {pid} did not end within" in problem for problem in problems)
    assert house.ops() == {"stopped": 1}


def test_workers_older_than_the_session_are_named_and_their_items_still_count(house):
    house.write("""
        def main():
            contexts = map(multiprocessing.get_context, ("fork", "forkserver"))
            with next(contexts).Pool(1) as forked, next(contexts).Pool(1) as served:
                served.apply(os.getpid)
                with profspec.session(OPS, output="out.pspec"), profspec.run("job"):
                    print(forked.apply(mark, ("unseen",)), served.apply(mark, ("unseen",)))
                    print(forked.apply(burn, (0.05,)))
    """)
    *pids, burnt = house.python().split()
    (problem,) = house.problems()
    assert all(words in problem for words in (*pids, "2 child processes", "older than the session"))
    report = house.report()
    assert sum(queue["stopped"] for queue in report["queues"]) == 3
    assert report["runs"][0]["cpu_ms"] >= float(burnt) * 1000


def test_a_forked_child_that_leaves_the_block_ends_only_its_own_stream(house):
    house.write("""
        def main():
            with profspec.session(OPS, output="out.pspec"):
                if (pid := os.fork()) == 0:
                    mark("child")
                else:
                    os.wait()
                    mark("parent")
            mark("outside")
    """)
    house.python()
    assert (house.ops(), house.problems()) == ({"child": 1, "parent": 1}, [])


def test_a_run_s_own_bundle_counts_what_it_could_not_follow(house):
    house.write("""
        import json

        def main():
            with profspec.run("job", profile=OPS) as run:
                with multiprocessing.get_context("fork").Pool(2) as pool:
                    burnt = sum(pool.map(burn, [0.02] * 3, chunksize=1))
            report = run.bundle.report()
            print(json.dumps([report["health"]["problems"], report["runs"][0]["cpu_ms"] >= burnt * 1000]))
    """)
    (items, children), has_cpu = json.loads(house.python())
    assert items.startswith("3 of the run's work items went to other processes")
    assert children.startswith("2 child processes were not profiled")
    assert has_cpu


def test_a_session_leaves_no_descriptor_or_hook_behind(house):
    house.write("""
        def state():
            pool = multiprocessing.pool.Pool
            return sorted(os.listdir("/proc/self/fd")), dict(vars(pool)), multiprocessing.spawn.get_preparation_data

        def main():
            import multiprocessing.pool, multiprocessing.spawn
            before = state()
            with profspec.session(OPS, sink=profspec.MemorySink()):
                os.wait() if os.fork() else os._exit(0)
            assert state() == before
            subprocess.run([sys.executable, "-c", "print('PROFSPEC' in open('/proc/self/environ').read())"], env={})
    """)
    assert house.python() == "False\n"


def test_a_call_that_the_interpreter_has_specialised_is_still_seen(house):
    house.write("""
        def spawn(times):
            for _ in range(times):
                os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
                subprocess.run(["/bin/true"], start_new_session=True)

        def main():
            spawn(15)
            with profspec.session(OPS, output="out.pspec"):
                spawn(40)
    """)
    house.python()
    (problem,) = house.problems()
    assert problem.startswith("80 child processes were not profiled (true, pid ")


def test_a_child_follows_the_pieces_of_a_rotated_capture(house):
    house.write("""
        def main():
            options = {**OPS, "output": {"rotate_size": "64 KiB", "flush_interval": "1 h"}}
            with profspec.session(options, output="out.pspec") as session:
                for _ in range(3):
                    with multiprocessing.get_context("fork").Pool(1) as pool:
                        for _ in range(2):
                            pool.apply(mark, ("child",))
                            for _ in range(4):
                                with profspec.op("filler", attributes={"text": "x" * 20_000}):
                                    pass
                            session.flush()
    """)
    house.python()
    pieces = sorted(map(str, house.folder.glob("out*.pspec")))
    assert len(pieces) > 3
    report = json.loads(house.call(sys.executable, "-m", "profspec", "report", "--json", *pieces))
    assert {op["name"]: op["count"] for op in report["ops"]} == {"child": 6, "filler": 24}
    assert (report["health"]["complete"], report["health"]["problems"]) == (True, [])
