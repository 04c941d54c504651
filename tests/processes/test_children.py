"""Children of `profspec run`: however they start and end, they are captured or named, and unchanged."""

import json
import os
import sys
import venv

import pytest

METHODS = ("fork", "spawn", "forkserver")


@pytest.mark.parametrize("method", METHODS)
def test_every_op_that_finished_in_a_worker_is_there_after_terminate(house, method):
    house.write("""
        def grandchild():
            mark("grandchild")

        def child():
            process = multiprocessing.get_context("fork").Process(target=grandchild)
            process.start()
            process.join()

        def main():
            context = multiprocessing.get_context(sys.argv[1])
            process = context.Process(target=child)
            process.start()
            process.join()
            with context.Pool(2, signal.signal, (signal.SIGTERM, signal.SIG_DFL)) as pool:
                print(*set(pool.map(mark, ["item"] * 20, chunksize=1)), os.getpid(), process.pid)
    """)
    pids = list(map(int, house.launch(method).split()))
    assert house.ops() == {"item": 20, "grandchild": 1}
    assert house.problems() == []
    report = house.report()
    processes = {row["pid"]: row for row in report["processes"]}
    assert set(pids) <= processes.keys()
    assert processes[pids[-1]]["parent_pid"] == pids[-2]
    assert report["cpu_ms"] == pytest.approx(sum(row["cpu_ms"] for row in processes.values()), abs=0.1)


def test_each_way_to_start_a_python_captures_it_and_leaves_its_environment_alone(house):
    house.write(
        """
        import json
        mark(sys.argv[1])
        print(json.dumps([sorted(os.environ.items()), sys.path, signal.pthread_sigmask(0, ()) == set()]))
        """,
        "child.py",
    )
    (house.folder / "tool").write_text(f"#!{sys.executable}\n{(house.folder / 'child.py').read_text()}")
    (house.folder / "tool").chmod(0o755)
    house.write("""
        def main():
            python = [sys.executable, "child.py"]
            os.putenv("ONLY_IN_C", "1")
            subprocess.run([*python, "inherited"])
            subprocess.run(["./tool", "script"], env={"PYTHONPATH": "", "A": "b"})
            subprocess.run([*python, "preexec"], preexec_fn=os.setsid)
            os.waitpid(os.posix_spawn(python[0], [*python, "posix_spawn"], {"PYTHONPATH": "/a:/b"}), 0)
            os.spawnv(os.P_WAIT, python[0], [*python, "execv"])
            os.spawnve(os.P_WAIT, python[0], [*python, "execve"], {})
            print(sorted(os.environ))
    """)
    assert house.launch() == house.python()
    assert house.ops() == dict.fromkeys(
        ("inherited", "script", "preexec", "posix_spawn", "execv", "execve"), 1
    )
    assert house.problems() == []


def test_a_child_s_own_modules_and_sitecustomize_are_the_ones_used(house):
    (house.folder / "site").mkdir()
    (house.folder / "site" / "sitecustomize.py").write_text("import sys; sys.customized = True")
    (house.folder / "attrs.py").write_text("OWN = True")
    house.write("""
        def show():
            import attrs
            print(attrs.OWN, sys.customized, flush=True)

        def main():
            if sys.argv[1:]:
                return show()
            os.environ["PYTHONPATH"] = "site"
            subprocess.run([sys.executable, "app.py", "child"])
            process = multiprocessing.get_context("spawn").Process(target=show)
            process.start()
            process.join()
    """)
    # Not `python -m profspec`, which would itself import the folder's `attrs`.
    assert (
        house.call(sys.executable, "-P", *house.launcher()[1:], "--", sys.executable, "app.py")
        == "True True\n" * 2
    )
    assert len(house.report()["processes"]) == 3
    assert house.problems() == []


def test_a_fork_ends_its_stream_however_it_leaves(house):
    house.write("""
        from os import _exit
        import pickle

        def fork(name, leave):
            if (pid := os.fork()) == 0:
                mark(name)
                leave()
            print(name, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)

        def survive_exec():
            try:
                os.execv("broken", ["broken"])
            except OSError as error:
                print(error.strerror, flush=True)
            mark("survived")
            _exit(5)

        def main():
            with open(os.open("broken", os.O_CREAT | os.O_WRONLY, 0o755), "w") as file:
                file.write("no program")
            assert pickle.loads(pickle.dumps(os.execv)) is os.execv and os.execve in os.supports_fd
            fork("_exit", lambda: _exit(3))
            fork("exit", sys.exit)
            fork("exec", lambda: os.execvp("true", ["true"]))
            fork("signal", lambda: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(100)))
            fork("closed", lambda: (os.closerange(3, 4096), _exit(0)))
            fork("failed exec", survive_exec)
    """)
    assert house.launch() == house.python()
    assert house.ops() == dict.fromkeys(
        ("_exit", "exit", "exec", "signal", "closed", "failed exec", "survived"), 1
    )
    assert any("(true, pid" in problem for problem in house.problems())
    assert [row["status"] for row in house.report()["processes"]].count("signalled") == 1


def test_a_child_that_is_killed_makes_the_bundle_incomplete(house):
    house.write("""
        def main():
            if (pid := os.fork()) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            print(os.wait()[0])
    """)
    pid = house.launch().strip()
    health = house.report()["health"]
    assert not health["complete"]
    assert [problem for problem in health["problems"] if f"process {pid} has no end" in problem]


def test_children_that_cannot_be_captured_run_and_are_named(house):
    venv.create(house.folder / "bare", symlinks=True)
    house.write("""
        import ctypes

        def main():
            show = ["-c", "import os; print(sorted(os.environ))"]
            for _ in range(2):
                subprocess.run(["env"], env={"A": "b"})
            subprocess.run(["bare/bin/python", *show], env={})
            subprocess.run([sys.executable, "-uI", *show], env={})
            subprocess.run([sys.executable, *show], env={"PROFSPEC_DISABLE": "1"})
            os.system("true")
            try:
                subprocess.run(["no-such-program"])
            except FileNotFoundError as error:
                print(error)
            try:
                os.posix_spawn("/bin/true", 5, {})
            except TypeError as error:
                print(error, error.__traceback__.tb_next)
    """)
    assert house.launch() == house.python()
    problems = house.problems()
    reasons = (
        "2 child processes were not profiled (env",
        "lacks profspec",
        "with -I",
        "PROFSPEC_DISABLE",
        "(sh)",
    )
    assert [sum(reason in problem for problem in problems) for reason in reasons] == [1] * 5
    assert len(problems) == 5


def test_a_child_of_native_code_is_noticed(house):
    house.write("import ctypes\ndef main():\n    ctypes.CDLL(None).system(b'true')")
    house.launch()
    assert house.problems() == ["native code started child processes, which were not profiled"]


def test_a_child_that_cannot_meet_the_options_runs_on(house, install_backend):
    install_backend(
        "meter",
        """
        import os
        from profiling_spec import Backend, Capabilities, DataFamily

        class Meter:
            name = "meter"
            capabilities = Capabilities(DataFamily.DEVICE_METRICS)

            def refusals(self, assignment):
                return ()

            def start(self, context):
                if os.path.exists("taken"):
                    raise RuntimeError("the meter is taken")
                open("taken", "w").close()
                return self

            def flush(self): ...
            def stop(self): ...

        backend = Backend("meter", "", [Meter()])
        """,
    )
    house.write("""
        def main():
            for method in ("fork", "spawn"):
                with futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
                    print(pool.submit(mark, "child").result())
    """)
    pids = house.launch(
        settings=["backends=cpu,meter", "data_families=host_execution_events,device_metrics"]
    ).split()
    (problem,) = house.problems()
    assert all(words in problem for words in (*pids, "not profiled", "the meter is taken"))
    assert not house.ops()


def test_every_python_of_a_command_is_captured(house):
    house.write("mark(sys.argv[1])")
    script = '"$0" app.py a & "$0" app.py b; wait; "$0" app.py c'
    house.call(*house.launcher(), "--", "sh", "-c", script, sys.executable)
    assert house.ops() == {"a": 1, "b": 1, "c": 1}
    assert house.problems() == []


def test_with_children_off_nothing_reaches_them(house):
    house.write("""
        import json

        def look():
            mark("child")
            with open("/proc/self/status") as status, open("/proc/self/environ") as variables:
                found = [line for line in status if line.startswith(("Threads", "SigCgt", "SigBlk"))]
                return found, "_PROFSPEC" in variables.read(), "profspec.capture.children.visits" in sys.modules

        def main():
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    found, variable, module = pool.apply(look)
                    print(json.dumps([found[:2], variable, module and method == "spawn"]))
                    print(json.dumps(int(found[2].split()[1], 16) & 0xFFFF))
    """)
    profiled = house.launch(settings=["processes.children=false"])
    assert list(map(json.loads, profiled.splitlines())) == list(map(json.loads, house.python().splitlines()))
    assert (house.ops(), house.problems(), len(house.report()["processes"])) == ({}, [], 1)


EVERYTHING = """
data_families: [stack_samples, host_execution_events, queue_events, counter_samples, counter_ranges, memory_events,
                device_metrics, executable_metadata, command_region_events]
counter_sets: [{name: sched, counters: [cpu_time, minor_faults]}]
tracing: {python_calls: true}
capture_filter: {executable_function_pattern: "__main__.*"}
metrics: {interval: 10 ms}
memory: {sample_bytes: 4 KiB}
"""


def test_every_producer_starts_again_in_a_forked_child(house):
    (house.folder / "all.yaml").write_text(EVERYTHING)
    house.write("""
        def work():
            kept = [bytearray(100_000) for _ in range(20)]
            while True:
                burn(0.02)
                found = profspec.open("out.pspec")
                if all(any(row.thread == os.getpid() for row in found.records(kind)) for kind in ("sample", "call")):
                    break

        def main():
            burn(0.001)
            with profspec.run("outer"), profspec.op("__main__.outer"):
                if (pid := os.fork()) == 0:
                    with profspec.run("inner"):
                        work()
            if pid:
                print(os.wait()[0])
    """)
    command = [*house.launcher("output.flush_interval=20ms"), "--profile-config", "all.yaml", "app.py"]
    pid = int(house.call(*command))
    assert house.problems() == []
    from profspec.bundle.reader import BundleReader

    (child,) = (stream for stream in BundleReader(house.path).streams if stream.begin["pid"] == pid)
    assert child.kinds >= {
        "sample",
        "call",
        "counter_sample",
        "counter_range",
        "metric_sample",
        "memory_site",
        "module",
    }
    assert {row["name"]: (row["count"], row["unfinished"]) for row in house.report()["runs"]} == {
        "outer": (1, 0),
        "inner": (1, 0),
    }
    for rows, key in ((house.report()["memory"]["runs"], "name"), (house.report()["run_counters"], "run")):
        assert {(row[key], row["count"]) for row in rows} == {("outer", 1), ("inner", 1)}
    assert house.ops() == {"__main__.outer": 1}
    assert {run.parent for run in house.records("run")} == {0}


@pytest.mark.parametrize("launched", [True, False], ids=["run", "session"])
def test_many_forks_while_threads_allocate_bring_no_hang_warning_or_twin(house, launched):
    (house.folder / "all.yaml").write_text(EVERYTHING)
    house.write("""
        import contextlib, threading, warnings

        def fork(depth):
            with profspec.op("__main__.parent"):
                if (pid := os.fork()) == 0:
                    mark("__main__.child")
                    for _ in range(depth):
                        fork(0)
                    os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0

        def allocate(stop):
            while not stop.wait(0.001):
                [bytes(100) for _ in range(200)]

        def main():
            with profspec.session("all.yaml", output="out.pspec") if sys.argv[1:] else contextlib.nullcontext():
                warnings.simplefilter("always")  # Alone, neither it nor its child is due a warning about threads.
                fork(3)
                warnings.simplefilter("ignore")
                stop = threading.Event()
                for _ in range(2):
                    threading.Thread(target=allocate, args=(stop,)).start()
                for _ in range(int(os.environ["FORKS"]) - 4):
                    fork(0)
                stop.set()
    """)
    forks = 200 if launched else 30
    options = {"env": {**os.environ, "FORKS": str(forks)}}
    if launched:
        house.call(*house.launcher(), "--profile-config", "all.yaml", "app.py", **options)
    else:
        house.python("session", **options)
    assert house.ops() == {"__main__.parent": forks, "__main__.child": forks}
    assert house.problems() == []
