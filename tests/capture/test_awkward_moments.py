"""Sessions that are ended, flushed or forked over at a bad moment. What could hang or crash runs in its own process."""

import importlib
import os
import subprocess
import sys
import textwrap
import time

import pytest

import profspec

OPS = {"data_families": ["host_execution_events"]}
PRELUDE = """
import os, signal, sys, threading, profspec

class Sink:
    chunks, act = [], None
    def begin_session(self, info): pass
    def end_session(self, status): self.status = status
    def write(self, chunk):
        self.chunks.append(chunk)
        if self.act:
            self.act()

def check_whole():
    assert sink.status.ok and profspec.Bundle(b"".join(sink.chunks)).report()["health"]["complete"]

def open_session(interval):
    profile = {"data_families": ["host_execution_events"], "output": {"flush_interval": interval}}
    return profspec.session(profile, sink=sink).begin()

sink = Sink()
"""


def survives(program):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def test_a_fork_does_not_wait_for_ever_for_a_sink_that_needs_a_lock_of_the_forking_thread():
    survives("""
        inside, lock = threading.Event(), threading.Lock()
        def act():
            inside.set()
            with lock:
                pass
        session = open_session("10 ms")
        with lock:
            sink.act = act
            inside.wait()
            if not os.fork():
                os._exit(0)
        os.wait()
        inside.clear()
        inside.wait()
        session.end()
        check_whole()
    """)


def test_a_signal_handler_can_end_the_session_while_a_flush_is_in_the_sink():
    survives("""
        def act():
            if threading.get_ident() == main:
                sink.act = None
                signal.raise_signal(signal.SIGTERM)
        main, session = threading.get_ident(), open_session("1 h")
        signal.signal(signal.SIGTERM, lambda *_: session.end())
        sink.act = act
        while sink.act:
            session.flush()
        check_whole()
    """)


def test_a_sink_can_flush_its_own_session():
    survives("""
        session = open_session("1 h")
        sink.act = session.flush
        session.flush()
        session.end()
        check_whole()
    """)


def test_runs_do_not_pile_up_without_end_behind_a_sink_that_hangs():
    survives("""
        inside, release = threading.Event(), threading.Event()
        session = open_session("10 ms")
        sink.act = lambda: (inside.set(), release.wait())
        inside.wait()
        for _ in range(2600):
            with profspec.run("request", {"body": "x" * 60_000}):
                pass
        release.set()
        try:
            session.end()
        except profspec.SessionFailedError:
            pass
        assert "behind a full buffer" in sink.status.cause
        report = profspec.Bundle(b"".join(sink.chunks)).report()
        kept, dropped = report["runs"][0]["count"], report["health"]["dropped"][0]["count"]
        assert kept < 2600 <= kept + dropped
    """)


def test_the_sampler_of_a_session_that_nobody_ends_stops_with_the_interpreter():
    survives("""
        import atexit, ctypes
        profile = {"data_families": ["stack_samples", "device_metrics", "memory_events"]}
        atexit.register(profspec.session(profile, sink=profspec.MemorySink()).begin)
        libc = ctypes.CDLL(None)  # A library that is slow to shut down.
        libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)
    """)


def test_a_session_still_works_once_the_program_has_used_up_all_names():
    survives("""
        with profspec.session({"data_families": ["host_execution_events"]}, sink=profspec.MemorySink()):
            for number in range(34_000):
                with profspec.op(f"{number:4000}"):
                    pass
        with profspec.session({"data_families": ["device_metrics"], "backends": ["cpu"]}, sink=sink):
            pass
        assert sink.status.ok
    """)


@pytest.mark.parametrize("step", ["dismiss", "name_threads", "_stop_producers"])
def test_an_interrupt_during_end_still_closes_the_session(capture, step):
    def interrupt(frame, event, argument):
        if event == "call" and frame.f_code.co_name == step:
            raise KeyboardInterrupt

    session = capture("stack_samples").begin()
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        try:
            session.end()
        finally:
            sys.setprofile(None)
    health = session.report()["health"]
    if step == "dismiss":
        assert "interrupted by KeyboardInterrupt" in str(health["problems"])
    else:
        assert health["complete"]


def test_a_finder_that_asks_all_the_others_does_not_recurse(tmp_path, monkeypatch):
    from profspec.native.patches import Patches

    class Audit:
        def find_spec(self, name, path=None, target=None):
            specs = (other.find_spec(name, path, target) for other in sys.meta_path if other is not self)
            return next(filter(None, specs), None)

    (tmp_path / "awaited_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [Audit(), *sys.meta_path])
    patches, patched = Patches(), []
    patches.when_imported("awaited_module", patched.append)
    try:
        assert [importlib.import_module("awaited_module")] == patched
    finally:
        patches.undo()
        sys.modules.pop("awaited_module", None)


def test_rotation_never_replaces_a_device(tmp_path):
    output = tmp_path / "app.pspec"
    output.symlink_to(os.devnull)
    profile = {**OPS, "output": {"rotate_age": "1 s"}}
    with profspec.session(profile, output=output, overwrite=True) as session:
        time.sleep(1)
        session.flush()
    assert list(tmp_path.iterdir()) == [output] and output.is_symlink()
