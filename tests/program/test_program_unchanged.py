"""A profiled program sees and does what it would under plain `python`."""

import os
import pty
import sys
import sysconfig
import venv

import pytest

import profspec

SURROUNDINGS = """
    import gc, os, pickle, signal, sys, __main__

    class Point: ...

    frame, stack = sys._getframe(), []
    while frame:
        stack.append(frame.f_code.co_filename)
        frame = frame.f_back
    print(stack, sys.argv, sys.orig_argv, sys.path, sys.flags, __file__, __name__, __package__, sorted(vars(__main__)))
    print(type(pickle.loads(pickle.dumps(Point()))), sys.stdin.read(), sorted(os.environ.items()))
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []), [signal.getsignal(n) for n in range(1, 32)])
    print("sitecustomize" in sys.modules, sys.gettrace(), sys.getprofile(), sys.getrecursionlimit())
    print([name for name in ("attr", "yaml", "jsonschema", "structlog", "rich") if name in sys.modules])
    print(gc.isenabled(), gc.get_threshold())
"""


@pytest.mark.parametrize(
    ("program", "env"),
    [
        (["app.py"], {"PYTHONPATH": None, "LC_ALL": None, "LC_CTYPE": None, "LANG": "C"}),
        (["-m", "app"], {"PYTHONPATH": ""}),
        (["--", sys.executable, "-O", "app.py"], {"PYTHONPATH": "/first::/last"}),
    ],
    ids=["script", "module", "command"],
)
@pytest.mark.usefixtures("each_profile")
def test_it_sees_the_same_surroundings(lab, program, env):
    lab.write(SURROUNDINGS)
    done = lab.unchanged(*program, "-q", "--", "--set", "two words", "", input="typed", env=env)
    assert (done.returncode, done.stderr) == (0, "")
    assert lab.health()["complete"]
    assert lab.health()["problems"] == []
    assert os.listdir(lab.temporary) == []


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import sys; sys.exit(7)", 7),
        ("def fail(): raise ValueError('bad')\nfail()", 1),
        ("def (", 1),
        ("raise KeyboardInterrupt", -2),
        ("import os; os.posix_spawn('/no/such/file', ['x'], {})", 1),
    ],
)
@pytest.mark.usefixtures("each_profile")
def test_it_ends_with_the_same_status_and_traceback(lab, source, status):
    lab.write(source)
    assert lab.unchanged().returncode == status
    assert lab.health()["complete"]


def test_it_keeps_its_terminal(lab):
    lab.write("import os, sys; sys.exit(10 + sum(map(os.isatty, (0, 1, 2))) + (input() == 'typed'))")
    keyboard, terminal = pty.openpty()
    process = lab.start(lab.command(), stdin=terminal, stdout=terminal, stderr=terminal)
    os.write(keyboard, b"typed\n")
    assert process.wait() == 14
    os.close(keyboard)
    os.close(terminal)


def test_it_keeps_inherited_descriptors_and_ignored_signals(lab):
    lab.write("import os, signal; os.write(7, b'seven'); print([signal.getsignal(n) for n in (1, 2)])")
    done = lab.call(["sh", "-c", 'trap "" HUP INT; exec "$@" 7>&2', "sh", *lab.command()])
    assert (done.returncode, done.stderr, done.stdout.count("SIG_IGN")) == (0, "seven", 2)


def test_it_runs_with_closed_standard_streams(lab):
    lab.write("import sys; sys.exit(10 + [sys.stdin, sys.stdout, sys.stderr].count(None))")
    assert lab.call(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *lab.command()]).returncode == 13
    assert lab.health()["complete"]


@pytest.mark.usefixtures("each_profile")
def test_its_own_sitecustomize_runs_once(lab):
    lab.write("import sys; sys.times = getattr(sys, 'times', 0) + 1", "site/sitecustomize.py")
    lab.write("import sys; print(sys.times, sys.modules['sitecustomize'].__file__)")
    assert lab.unchanged(env={"PYTHONPATH": "site"}).stdout.startswith("1 ")


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]], ids=["script", "module"])
@pytest.mark.usefixtures("each_profile")
def test_its_own_modules_win_over_those_that_profspec_uses(lab, program):
    names = ["yaml", "rich", "attr", "attrs", "json", "token"]
    for name in names:
        lab.write("own = True", f"{name}/__init__.py" if name == "json" else f"{name}.py")
    lab.write(f"print([getattr(__import__(name), 'own', False) for name in {names}])")
    assert lab.unchanged(*program).stdout.startswith("[True, True, True, True, True")
    assert lab.health()["complete"]


@pytest.mark.usefixtures("each_profile")
def test_what_was_frozen_before_the_capture_stays_frozen(lab):
    venv.create(lab.folder / "frozen", symlinks=True)
    packages = next(lab.folder.glob("frozen/lib/python*/site-packages"))
    ours = sysconfig.get_path("purelib")
    (packages / "freeze.pth").write_text(f"import gc, site; site.addsitedir({ours!r}); gc.freeze()")
    done = lab.run("--", "frozen/bin/python", "-c", "import gc; print(gc.get_freeze_count() > 1000)")
    assert (done.returncode, done.stdout) == (0, "True\n")


def test_blocking_calls_are_never_interrupted(lab):
    lab.write("""
        import ctypes, time
        libc = ctypes.CDLL(None)
        for call in (
            lambda: libc.poll(None, ctypes.c_ulong(0), 60),
            lambda: libc.select(0, None, None, None, (ctypes.c_long * 2)(0, 60_000)),
            lambda: libc.usleep(60_000),
        ):
            start = time.monotonic()
            print(call(), time.monotonic() - start >= 0.06)
    """)
    assert lab.run().stdout == "0 True\n" * 3


def assert_both_worked_or_named(done, profile, tool):
    """Python 3.11 has one trace function, so there a tool that takes it ends the tracing of lines."""
    if profile == "everything" and sys.version_info < (3, 12):
        assert done.returncode == 125
        assert tool in done.stderr
    else:
        assert done.returncode == 0


def test_it_runs_under_coverage(lab, each_profile):
    lab.write(
        "import profspec\nwith profspec.op('work'):\n    done = True\nif not done:\n    print('never')\n"
    )
    done = lab.run("-m", "coverage", "run", "--include=app.py", "app.py")
    assert_both_worked_or_named(done, each_profile, "Tracer")
    assert "80%" in lab.call([sys.executable, "-m", "coverage", "report"]).stdout
    assert done.returncode or lab.ops() == {"work": 1}


def test_it_runs_under_pdb(lab, each_profile):
    lab.write(
        "import profspec\nwith profspec.op('work'):\n    answer = 6 * 7\nbreakpoint()\nprint('after')\n"
    )
    done = lab.run(input="p answer\ncontinue\n")
    assert done.stdout.split()[-3:] == ["42", "(Pdb)", "after"]
    assert_both_worked_or_named(done, each_profile, "Pdb")
    assert lab.ops() == {"work": 1}


@pytest.mark.usefixtures("each_profile")
def test_it_runs_under_faulthandler_and_tracemalloc(lab):
    lab.write("""
        import faulthandler, tracemalloc
        block = bytes(5_000_000)
        print(tracemalloc.get_object_traceback(block)[0].lineno, flush=True)
        faulthandler.dump_traceback(all_threads=False)
    """)
    assert (
        lab.unchanged("--", sys.executable, "-X", "faulthandler", "-X", "tracemalloc", "app.py").stdout
        == "2\n"
    )
    assert lab.health()["complete"]


@pytest.mark.usefixtures("each_profile")
def test_it_may_change_folder_close_every_descriptor_and_clear_its_environment(lab):
    lab.write("""
        import os, profspec
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        os.environ.clear()
        with profspec.op("before"):
            os.closerange(3, 1 << 20)
        own = [os.open(f"{index}.txt", os.O_WRONLY | os.O_CREAT) for index in range(40)]
        with profspec.op("after"):
            for descriptor in own:
                os.write(descriptor, b"mine")
    """)
    done = lab.run()
    assert (done.returncode, done.stderr) == (0, "")
    assert [path.read_bytes() for path in (lab.folder / "elsewhere").iterdir()] == [b"mine"] * 40
    assert lab.ops() == {"before": 1, "after": 1}
    assert lab.health()["complete"]


@pytest.mark.parametrize("depth", [5_000, 100_000])
@pytest.mark.usefixtures("each_profile")
def test_it_may_recurse_deeply(lab, depth):
    lab.write(f"""
        import sys, time, profspec
        sys.setrecursionlimit({depth} + 100)

        def sampled():
            # The name alone is not enough: a trace of lines puts it in the bundle too.
            bundle = profspec.open("out.pspec")
            ids = [each.id for each in bundle.records("function") if each.name == "__main__.rest_at_the_bottom"]
            return any(frame.function in ids for frame in bundle.records("frame"))

        def rest_at_the_bottom():
            while not sampled():
                time.sleep(0.05)
            return 0

        def down(levels):
            return 1 + down(levels - 1) if levels else rest_at_the_bottom()

        sampled()  # So that its imports are done while there is room for them.
        print(down({depth}))
    """)
    done = lab.run()
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{depth}\n", "")
    bundle = profspec.open(lab.bundle)
    names = {function.id: function.name for function in bundle.records("function")}
    frames = {frame.id: frame for frame in bundle.records("frame")}
    frame = next(each for each in frames.values() if names[each.function] == "__main__.rest_at_the_bottom")
    levels = 0
    while frame.parent:
        frame, levels = frames[frame.parent], levels + 1
    assert names[frame.function] == "<cut>" or levels == depth + 2


@pytest.mark.usefixtures("each_profile")
def test_it_may_fork_while_threads_allocate(lab):
    lab.write("""
        import os, sys, threading, warnings, profspec

        def fork():
            with profspec.op("fork"):
                pid = os.fork()
                if pid == 0:
                    sys.exit() if leave_properly else os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0

        def allocate():
            while not stop.wait(0.001):
                [bytes(100) for _ in range(200)]

        # Alone, it is due no warning about forking with threads.
        warnings.simplefilter("always")
        leave_properly = True
        fork()
        warnings.simplefilter("ignore")
        leave_properly, stop = False, threading.Event()
        threads = [threading.Thread(target=allocate) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(199):
            fork()
        stop.set()
    """)
    done = lab.run("--set", "processes.children=false", "app.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert lab.ops() == {"fork": 200}
    assert lab.health()["complete"]


@pytest.mark.usefixtures("each_profile")
def test_daemon_threads_do_not_hold_up_or_spoil_its_exit(lab):
    lab.write("""
        import threading, time, profspec

        def work():
            while True:
                with profspec.op("spin"):
                    started.set()
                    time.sleep(0)

        started = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        started.wait()
    """)
    done = lab.run()
    assert (done.returncode, done.stderr) == (0, "")
    assert lab.health()["complete"]


@pytest.mark.usefixtures("each_profile")
def test_the_capture_outlasts_its_threads_and_exit_handlers(lab):
    lab.write("""
        import atexit, threading, profspec

        def work(name):
            threading.main_thread().join()
            with profspec.op(name):
                pass

        atexit.register(profspec.op("exit handler")(lambda: None))
        threading.Thread(target=work, args=["late thread"]).start()
    """)
    assert lab.run().returncode == 0
    assert lab.ops() == {"exit handler": 1, "late thread": 1}


@pytest.mark.usefixtures("each_profile")
def test_the_end_of_the_capture_imports_nothing(lab):
    # By then the program's own modules come first, and an import can lose the status of a KeyboardInterrupt.
    lab.write("""
        import os, sys
        def marked(): pass
        marked()
        sys.addaudithook(lambda event, details: event == "import" and os.write(1, details[0].encode()))
    """)
    assert lab.run().stdout == ""
