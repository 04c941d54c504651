"""The hooks beside tracemalloc, the sampler, threads, forks and the interpreter's exit."""

import ctypes
import itertools
import os
import tracemalloc

import pytest

import profspec
from profspec.testing import check_backend


def allocators():
    """The functions of Python's three domains and of its arena allocator."""
    found = [(ctypes.c_void_p * 5)() for _ in range(4)]
    for domain in range(3):
        ctypes.pythonapi.PyMem_GetAllocator(domain, found[domain])
    ctypes.pythonapi.PyObject_GetArenaAllocator(found[3])
    return [list(each) for each in found]


def test_the_backend_conforms():
    def workload():
        with profspec.run("request"), profspec.op("step"):
            bytes(1 << 20)

    check_backend("memory", workload)


def test_no_hook_is_in_without_the_family_or_after_the_session(capture, exact, planter):
    before = allocators()
    with capture("host_execution_events"):
        assert (allocators(), planter.with_gil.calls_the_real_malloc()) == (before, True)
    with exact():
        assert all(map(list.__ne__, allocators(), before))
    for families in itertools.permutations(["memory_events", "stack_samples"]):
        first, second = (capture(family).begin() for family in families)
        assert not planter.with_gil.calls_the_real_malloc()
        first.end()
        second.end()
    assert (allocators(), planter.with_gil.calls_the_real_malloc()) == (before, True)


@pytest.mark.parametrize("order", sorted(set(itertools.permutations("sstt"))), ids="".join)
def test_tracemalloc_and_a_session_start_and_stop_in_any_order(exact, site, order):
    def planted():
        return [bytes(100) for _ in range(1000)].copy()

    before, session, is_open, kept, seen = allocators(), exact(), False, [], 0
    try:
        for step in order:
            if step == "s":
                session.end() if is_open else session.begin()
                is_open = not is_open
            else:
                tracemalloc.stop() if tracemalloc.is_tracing() else tracemalloc.start()
            traced = tracemalloc.get_traced_memory()[0]
            kept.append(planted())
            seen += is_open
            if tracemalloc.is_tracing():
                assert tracemalloc.get_traced_memory()[0] - traced == pytest.approx(141_000, rel=0.1)
    finally:
        tracemalloc.stop()
    report = session.report()
    leaked = site(report, planted)["leaked_bytes"] + site(report, "<listcomp>").get("leaked_bytes", 0)
    assert leaked == pytest.approx(141_000 * seen, rel=0.1)
    assert report["memory"]["peak_held_bytes"] > 0
    assert allocators() == before


def test_losing_the_hooks_to_another_tool_fails_the_session(exact):
    original = [(ctypes.c_void_p * 5)(*functions) for functions in allocators()[:3]]
    session = exact().begin()
    for domain in range(3):
        ctypes.pythonapi.PyMem_SetAllocator(domain, original[domain])
    with pytest.raises(profspec.SessionFailedError, match="removed profspec's hooks"):
        session.end()
    with exact() as again:
        kept = bytes(100)
    assert again.report()["memory"]["leaked_bytes"] > len(kept)


def test_forks_while_threads_allocate(python, planter_file):
    program = """
        import ctypes, os, sys, threading, warnings, profspec
        warnings.simplefilter("ignore", DeprecationWarning)  # Of the program's own threads.
        library = ctypes.CDLL(sys.argv[1])
        library.allocate_in_fork_handlers()
        done, marked = threading.Event(), profspec.run  # A fork in the middle of its import would hang the child.
        def allocate():
            while not done.is_set():
                with marked("work"):
                    library.churn(200, 5000)
        threads = [threading.Thread(target=allocate) for _ in range(2)]
        profile = {"extends": "memory_exact", "processes": {"children": False}}
        with profspec.session(profile, output="out.pspec"):
            for thread in threads:
                thread.start()
            for index in range(200):
                if not (pid := os.fork()):
                    clean = library.calls_the_real_malloc()
                    if index % 50 == 0:
                        with profspec.run("child", profile="memory_exact") as run:
                            kept = bytes(1 << 20)
                        clean &= next(run.bundle.records("run_memory")).bytes_requested_in_use >> 20 == 1
                    os._exit(not clean)
                assert os.waitpid(pid, 0)[1] == 0
            done.set()
            for thread in threads:
                thread.join()
        print(profspec.open("out.pspec").report()["memory"]["leaked_bytes"] < 200_000)
    """
    assert python(program, planter_file()) == "True\n"


def test_sessions_come_and_go_while_threads_allocate_and_load_libraries(python, planter_file):
    program = """
        import ctypes, sys, threading, profspec
        library, done = ctypes.CDLL(sys.argv[1]), threading.Event()
        def allocate():
            while not done.is_set():
                library.churn(50, 200_000)
                library.plant_on_own_thread(100), library.release(0)
        def load():
            libc = ctypes.CDLL(None)
            libc.dlopen.restype = ctypes.c_void_p
            while not done.is_set():
                libc.dlclose(ctypes.c_void_p(libc.dlopen(sys.argv[2].encode(), 2)))
        threads = [threading.Thread(target=target) for target in (allocate, load)]
        for thread in threads:
            thread.start()
        for index in range(60):
            with profspec.session(["memory", "memory_exact"][index % 2], sink=profspec.MemorySink()):
                bytes(1 << 20)
        done.set()
        for thread in threads:
            thread.join()
        print(library.calls_the_real_malloc())
    """
    assert python(program, planter_file(), planter_file("-Wl,-z,relro,-z,now")) == "1\n"


@pytest.mark.parametrize("allocator", ["default", "malloc", "debug"])
def test_the_interpreter_exits_while_daemon_threads_allocate(python, planter_file, tmp_path, site, allocator):
    program = """
        import ctypes, sys, threading
        library, started = ctypes.CDLL(sys.argv[1]), threading.Event()
        def allocate():
            started.set()
            library.churn(ctypes.c_long(1 << 60), 100)
        def keep():
            return bytes(5_000_000 - 33)
        threading.Thread(target=allocate, daemon=True).start()
        started.wait()
        kept = keep()
    """
    launcher = ["-m", "profspec", "run", "-q", "--profile-config", "memory_exact", "-o", "out.pspec"]
    python(program, planter_file(), before=launcher, env={**os.environ, "PYTHONMALLOC": allocator})
    report = profspec.open(tmp_path / "out.pspec").report()
    assert report["health"]["complete"]
    assert site(report, "keep")["leaked_bytes"] == 5_000_000
