"""With every host family on, nothing is lost in silence. Each case is a program, as the families hook all of one."""

import json
import random
import sys
import textwrap
from pathlib import Path

import pytest

import profspec

EVERYTHING = Path(__file__).parents[2] / "stress" / "everything.yaml"
PRELUDE = f"""
import asyncio, json, multiprocessing, sys, threading, profspec

def everything(**output):
    overrides = {{f"output.{{key}}": value for key, value in output.items()}}
    return profspec.load({str(EVERYTHING)!r}, overrides=overrides, env=False)

def step(index):
    with profspec.run("request"), profspec.op("__main__.marked", {{"index": index}}):
        return len(bytes(1000))
"""


def call(lab, source, *arguments):
    lab.write(PRELUDE + textwrap.dedent(source))
    done = lab.call([sys.executable, "app.py", *arguments])
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def counts(bundle):
    return {op["name"]: op["count"] for op in bundle.report()["ops"]}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_every_op_and_call_that_finished_in_a_terminated_pool_is_there(lab, method):
    source = """
        if __name__ == "__main__":
            with profspec.session(everything(flush_interval="1 h"), output="out.pspec"):
                with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                    pool.map(step, range(20), chunksize=1)
    """
    call(lab, source, method)
    found = counts(profspec.open(lab.bundle))
    assert (found["__main__.marked"], found["__main__.step"]) == (20, 20)
    assert lab.health()["dropped"] == []


def test_behind_a_slow_sink_precise_families_are_whole_and_lossy_ones_add_up(lab):
    source = """
        import time

        class Slow(profspec.MemorySink):
            def write(self, chunk):
                time.sleep(0.002)
                super().write(chunk)

        async def task(index):
            step(index)

        sink, loop = Slow(), asyncio.new_event_loop()
        with profspec.session(everything(buffer="16 KiB"), sink=sink):
            for index in range(300):
                loop.run_until_complete(task(index))
        loop.close()
        with open("out.pspec", "wb") as file:
            file.write(sink.data)
    """
    call(lab, source)
    bundle = profspec.open(lab.bundle)
    found = counts(bundle)
    assert (found["__main__.marked"], found["__main__.step"]) == (300, 300)
    dropped = {loss["family"]: loss["count"] for loss in lab.health()["dropped"]}
    assert dropped.keys() <= {"queue_events", "memory_events", "device_metrics", "stack_samples"}
    assert len(list(bundle.records("queue_event"))) + dropped.get("queue_events", 0) == 3 * 300


def test_runs_that_end_together_each_get_a_file_with_their_own_work(lab):
    source = """
        async def request(options, together):
            with profspec.run("own", profile=options, output_prefix="own"):
                await together.wait()
                step(0)

        async def main():
            options, together = everything(), asyncio.Barrier(100)
            await asyncio.gather(*(request(options, together) for _ in range(100)))

        asyncio.run(main())
    """
    call(lab, source)
    files = sorted(lab.folder.glob("own*"))
    assert len(files) == 100
    assert [counts(profspec.open(file))["__main__.step"] for file in files[::20]] == [1] * 5


def test_a_cut_or_a_flipped_bit_is_named_and_the_rest_is_reported(lab):
    source = """
        with profspec.session(everything(flush_interval="1 h"), output="out.pspec") as session:
            for index in range(5):
                step(index)
                session.flush()
    """
    call(lab, source)
    whole, places = lab.bundle.read_bytes(), random.Random(0)
    for _ in range(15):
        at = places.randrange(64, len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for damaged in (whole[:at], flipped):
            health = profspec.Bundle(damaged).report()["health"]
            assert not health["complete"]
            assert health["problems"]
        assert len(list(profspec.Bundle(flipped).records("op"))) >= 4


def test_the_profiler_s_memory_stays_flat_and_a_report_can_be_taken_meanwhile(lab):
    source = """
        import ctypes

        class Heap(ctypes.Structure):
            _fields_ = [("figures", ctypes.c_size_t * 10)]

        mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None)
        if not mallinfo2:
            sys.exit()
        mallinfo2.restype = Heap

        def in_use_after(rounds):
            for _ in range(rounds):
                for index in range(100):
                    step(index)
                session.flush()
            figures = mallinfo2().figures
            return figures[4] + figures[7] + 16 * sys.getallocatedblocks()  # Mapped, in heaps, and Python's.

        with profspec.session(everything(flush_interval="1 h"), output="out.pspec") as session:
            in_use_after(1)
            meanwhile = profspec.open("out.pspec").report()["runs"][0]["count"]
            before = in_use_after(20)
            print(json.dumps([meanwhile, in_use_after(100) - before]))
    """
    if not (printed := call(lab, source)):
        pytest.skip("needs glibc's mallinfo2")
    meanwhile, growth = json.loads(printed)
    assert meanwhile == 100
    assert growth < 10_000 * 100  # A run's state alone is more than 100 bytes.
