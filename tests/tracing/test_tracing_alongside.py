"""Tracing leaves the program as it was, and works beside other tools or names them."""

import bdb
import cProfile
import ctypes
import subprocess
import sys

import coverage
import pytest

import profspec

_WORK = """
    def low():
        return 1
    def work():
        for _ in range(10):
            low()
"""
_MONITORING = sys.version_info >= (3, 12)
_KINDS = [(None, False), ("shop.*", False), ("shop.*", True)]


def _evaluator():
    interpreter, get = (
        ctypes.pythonapi["PyInterpreterState_Main"],
        ctypes.pythonapi["_PyInterpreterState_GetEvalFrameFunc"],
    )
    interpreter.restype = get.restype = ctypes.c_void_p
    return get(ctypes.c_void_p(interpreter()))


def _is_exact(session, lines):
    return session.hits("low") == {2: 10} if lines else session.counts() == {"work": 1, "low": 10}


@pytest.mark.parametrize(("pattern", "lines"), _KINDS)
def test_nothing_stays_hooked(trace, program, pattern, lines):
    shop = program(_WORK)

    def hooks():
        tools = [sys.monitoring.get_tool(id) for id in range(6)] if _MONITORING else []
        return _evaluator(), sys.gettrace(), sys.getprofile(), tools

    before = hooks()
    with trace(pattern, lines=lines):
        shop.work()
        assert hooks() != before
    assert hooks() == before
    if _MONITORING:
        sys.monitoring.use_tool_id(4, "next")
        try:
            assert sys.monitoring.get_events(4) == sys.monitoring.get_local_events(4, shop.low.__code__) == 0
        finally:
            sys.monitoring.free_tool_id(4)


@pytest.mark.parametrize(("pattern", "lines"), _KINDS)
def test_cprofile_works_alongside(trace, program, pattern, lines):
    shop = program(_WORK)
    with trace(pattern, lines=lines) as session, cProfile.Profile() as theirs:
        shop.work()
    assert _is_exact(session, lines)
    assert [entry.callcount for entry in theirs.getstats() if entry.code is shop.low.__code__] == [10]


@pytest.mark.parametrize(("pattern", "lines"), _KINDS)
def test_coverage_works_alongside_or_is_named(trace, program, pattern, lines):
    shop = program(_WORK)
    theirs = coverage.Coverage(data_file=None, config_file=False, include=[shop.__file__])
    with theirs.collect():
        if lines and not _MONITORING:
            with pytest.raises(profspec.UnsupportedSelectionError, match=r"coverage\.CTracer"):
                trace(pattern, lines=True).begin()
            shop.work()
        else:
            with trace(pattern, lines=lines) as session:
                shop.work()
            assert _is_exact(session, lines)
    assert sorted(theirs.get_data().lines(shop.__file__)) == [2, 4, 5]


@pytest.mark.parametrize(("pattern", "lines"), _KINDS)
def test_a_debugger_that_starts_later_works_and_is_named_if_it_displaces(trace, program, pattern, lines):
    shop = program(_WORK)
    stops = []

    class Stepper(bdb.Bdb):
        def user_line(self, frame):
            stops.append(frame.f_code.co_name)

    session = trace(pattern, lines=lines)
    session.begin()
    Stepper().runcall(shop.work)
    assert stops.count("low") == 10
    if lines and not _MONITORING:
        with pytest.raises(profspec.SessionFailedError, match="Stepper replaced the trace function"):
            session.end()
    else:
        session.end()
        assert _is_exact(session, lines)


def test_another_frame_evaluation_hook_is_kept_and_named(python, tmp_path):
    (tmp_path / "rival.c").write_text("""
        void *_PyEval_EvalFrameDefault(void *, void *, int), *PyInterpreterState_Main(void);
        void _PyInterpreterState_SetEvalFrameFunc(void *, void *), *_PyInterpreterState_GetEvalFrameFunc(void *);
        static void *hook(void *thread, void *frame, int flag) { return _PyEval_EvalFrameDefault(thread, frame, flag); }
        void take(void) { _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Main(), hook); }
        int holds(void) { return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Main()) == hook; }
    """)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "rival.so", "rival.c"], cwd=tmp_path, check=True)
    later, earlier, holds = python("""
        import ctypes
        rival = ctypes.PyDLL("./rival.so")
        def work(): pass
        for name, act in (("later.pspec", rival.take), ("earlier.pspec", work)):
            try:
                with profspec.session(CALLS, output=name):
                    act()
                print([op["name"] for op in profspec.open(name).report()["ops"]])
            except profspec.ProfspecError as error:
                print(repr(str(error)))
        print(rival.holds())
    """).splitlines()
    assert "rival.so replaced the frame-evaluation hook" in later
    assert earlier == "['__main__.work']" if _MONITORING else "rival.so holds" in earlier
    assert holds == "1"


if _MONITORING:

    @pytest.fixture
    def hold_id():
        held = []

        def hold(id, name):
            sys.monitoring.use_tool_id(id, name)
            held.append(id)

        yield hold
        for id in held:
            sys.monitoring.set_events(id, 0)
            sys.monitoring.free_tool_id(id)

    def test_another_tools_id_is_never_taken(trace, program, hold_id):
        shop = program(_WORK)
        hold_id(4, "first rival")
        with trace("shop.*") as session:
            shop.work()
        assert _is_exact(session, lines=False)
        hold_id(3, "second rival")
        with pytest.raises(profspec.UnsupportedSelectionError, match="first rival and second rival"):
            trace("shop.*").begin()
        assert [sys.monitoring.get_tool(id) for id in (4, 3)] == ["first rival", "second rival"]

    def test_a_tool_that_takes_our_id_fails_the_session_and_keeps_it(trace, hold_id):
        session = trace("shop.*")
        session.begin()
        sys.monitoring.set_events(4, 0)
        sys.monitoring.free_tool_id(4)
        hold_id(4, "usurper")
        with pytest.raises(profspec.SessionFailedError, match="usurper"):
            session.end()
        assert sys.monitoring.get_tool(4) == "usurper"


_DEEP = """
    import sys, threading
    sys.setrecursionlimit(200_000)
    def descend(n):
        return descend(n - 1) + 1 if n else len(repr(nested))
    nested = []
    for _ in range(500):
        nested = [nested]
"""


def test_deep_recursion_finishes_and_is_counted_on_any_stack(python):
    output = python(
        _DEEP
        + """
    threading.stack_size(512 * 1024)
    for profile in ({**CALLS, "data_families": ["stack_samples"]}, {**CALLS, **NARROW}, LINES):
        with profspec.session(profile, output="deep.pspec", overwrite=True):
            assert descend(100_000) == 101_002
            thread = threading.Thread(target=descend, args=(5_000,))
            thread.start()
            thread.join()
        report = profspec.open("deep.pspec").report()
        if profile is LINES:
            print(*(each["lines"][1]["hits"] for each in report["traced_lines"] if "descend" in each["name"]))
        else:
            print(*(op["count"] for op in report["ops"] if op["name"] == "__main__.descend"))
    """
    )
    assert output.split() == ["105002"] * 3


def test_deep_recursion_among_greenlets_finishes_and_fails_the_session(python):
    output = python(
        _DEEP
        + """
    import greenlet
    def main():
        try:
            with profspec.session(CALLS, output="deep.pspec"):
                print(greenlet.greenlet(descend).switch(50_000))
        except profspec.SessionFailedError as error:
            print(error)
    threading.stack_size(2 << 20)
    threading.Thread(target=main).start()
    """
    )
    assert output.startswith("51002\n") and "greenlet is loaded" in output


def test_a_forked_child_is_left_unhooked_and_no_call_is_written_twice(python, tmp_path):
    python("""
        import os, sys
        def work():
            return 1
        def fork():
            return os.fork()
        alone = {"processes": {"children": False}}
        with profspec.session({**CALLS, **alone}, output="calls.pspec"), \\
             profspec.session({**LINES, **alone}, output="lines.pspec"):
            work()
            if not fork():
                for _ in range(100_000):
                    work()
                assert not hasattr(sys, "monitoring") or sys.monitoring.get_tool(4) is None
                with profspec.session(CALLS, output="child.pspec"):
                    work(), work(), work()
                os._exit(0)
            assert os.wait()[1] == 0
            work()
    """)
    for name, count in (("calls", 2), ("child", 3)):
        ops = profspec.open(tmp_path / f"{name}.pspec").report()["ops"]
        assert [op["count"] for op in ops if op["name"] == "__main__.work"] == [count]
    functions = profspec.open(tmp_path / "lines.pspec").report()["traced_lines"]
    assert [each["lines"][1]["hits"] for each in functions if each["name"] == "__main__.work"] == [2]
