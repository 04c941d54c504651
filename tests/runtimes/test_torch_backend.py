"""The real PyTorch. Each test has a process of its own: see conftest.py."""

import asyncio
import contextlib
import io
import json
import os
import runpy
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

import profspec

if TYPE_CHECKING:
    import torch

PRELOAD = ["torch", "profspec.testing"]


def prints(test):
    """PyTorch itself writes to stderr in this test."""
    test.prints = True
    return test


def profile(*families, **rest):
    return {"backends": ["torch"], "data_families": [*families] or ["host_execution_events"], **rest}


@contextlib.contextmanager
def captured(*families, **rest):
    sink = profspec.MemorySink()
    with profspec.Session(profile(*families, **rest), sink=sink):
        yield lambda: profspec.Bundle(sink.data)


def multiply(size):
    square = torch.ones(size, size)
    return torch.mm(square, square)


def products(bundle):
    """How often each run multiplied matrices of each size."""
    runs = {run.id: run for run in bundle.records("run")}
    found = Counter()
    for op in bundle.records("op"):
        if run := runs.get(op.run):
            assert run.start <= op.start <= op.start + op.wall_ns <= run.start + run.wall_ns
        if op.name == "aten::mm":
            found[run and run.name, op.attributes["inputs"][0][0]] += 1
    assert bundle.report()["health"]["complete"]
    return found


def training_step():
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    batch = torch.ones(4, 8)

    def step():
        model.zero_grad()
        with torch.profiler.record_function("forward"):
            loss = model(batch).square().mean()
        loss.backward()

    return step


@prints
def test_operators_shapes_and_nesting_are_those_of_torch_profiler():
    from profspec.cli import main

    step = training_step()
    step()
    with captured() as bundle, profspec.run("step"):
        step()
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as theirs:
        step()
    theirs.export_chrome_trace("trace.json")

    def tree(ops):
        names = {op.id: op.name for op in ops}
        return Counter((op.name, names.get(op.parent)) for op in ops)

    ops = list(bundle().records("op"))
    assert Counter((op.name, str((op.attributes or {}).get("inputs", []))) for op in ops) == Counter(
        (event.name(), str(event.shapes())) for event in theirs.kineto_results.events()
    )
    assert main(["import", "trace.json", "-o", "trace.pspec"]) == 0
    imported = list(profspec.open("trace.pspec").records("op"))
    assert tree(imported) == tree(ops)
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    total = sum(event["dur"] for event in events if event.get("cat") in ("cpu_op", "user_annotation"))
    assert sum(op.wall_ns for op in imported) == round(total * 1000)
    assert "forward" not in {row["type"] for row in bundle().report()["models"][0]["types"]}
    assert [op["name"] for op in bundle().explain()["ops"]] == ["forward"]


def test_durations_are_those_that_pytorch_recorded():
    lists, disable = [], torch.autograd._disable_profiler_legacy
    torch.autograd._disable_profiler_legacy = lambda: lists.append(disable()) or lists[-1]
    with captured() as bundle:
        training_step()()
    events = [event for each in lists for event in each[0]]
    pushes = {event.handle(): event for event in events if event.kind() == "push"}
    pops = [event for event in events if event.kind() == "pop"]
    theirs = [(pushes[e.handle()].name(), round(pushes[e.handle()].cpu_elapsed_us(e) * 1000)) for e in pops]
    assert len(theirs) > 50
    assert [(op.name, op.wall_ns) for op in bundle().records("op")] == theirs


def test_overlapping_runs_on_threads_get_their_own_operators():
    barrier = threading.Barrier(3)

    def serve(size, profiled):
        barrier.wait()
        bundles = []
        for _ in range(10):  # Each begins and ends while the others are inside operators.
            with profspec.run("request", profile=profile() if profiled else None) as run:
                for _ in range(3):
                    multiply(size)
            bundles.append(run.bundle)
        return bundles

    with captured() as whole, ThreadPoolExecutor(3) as pool:
        first, _, last = pool.map(serve, (100, 150, 200), (True, False, True))
    for bundles, size in ((first, 100), (last, 200)):
        assert [products(bundle) for bundle in bundles] == [{("request", size): 3}] * 10
    assert products(whole()) == {("request", size): 30 for size in (100, 150, 200)}
    assert not torch.autograd._profiler_enabled()


def test_tasks_and_pool_work_are_billed_to_their_run():
    async def serve(size, pool):
        with profspec.run(str(size), profile=profile()) as run:
            for _ in range(3):
                multiply(size)
                await asyncio.sleep(0)
            await asyncio.get_running_loop().run_in_executor(pool, multiply, size + 1)
        return run.bundle

    async def main():
        with ThreadPoolExecutor(1) as pool:
            return await asyncio.gather(serve(2, pool), serve(4, pool))

    expected = [{("2", 2): 3, ("2", 3): 1}, {("4", 4): 3, ("4", 5): 1}]
    assert list(map(products, asyncio.run(main()))) == expected
    with captured() as whole:
        asyncio.run(main())
    assert products(whole()) == expected[0] | expected[1]


def test_a_block_that_awaits_holds_only_its_own_runs_operators():
    async def serve(size):
        with profspec.run(str(size)), torch.profiler.record_function(f"block {size}"):
            for _ in range(size):
                with profspec.run("part"):
                    kept = multiply(size)
                await asyncio.sleep(0)
                del kept

    async def main():
        await asyncio.gather(serve(2), serve(4))

    with captured("host_execution_events", "memory_events") as bundle:
        asyncio.run(main())
    ops = {op.id: op for op in bundle().records("op")}
    inside = Counter(
        (op.attributes["inputs"][0][0], ops[op.parent].name) for op in ops.values() if op.name == "aten::mm"
    )
    assert inside == {(2, "block 2"): 2, (4, "block 4"): 4}
    assert [op.parent for op in ops.values() if op.name.startswith("block")] == [0, 0]
    freed = {
        row.name: row.freed_bytes for row in bundle().records("node_memory") if row.name.startswith("block")
    }
    assert freed == {f"block {size}": size * 2 * size * size * 4 for size in (2, 4)}


def test_a_block_outside_any_run_holds_only_its_own_tasks_operators():
    async def background():
        with torch.profiler.record_function("background"):
            await asyncio.sleep(0)
            multiply(2)

    async def serve():
        multiply(3)
        with profspec.run("request"):
            multiply(4)

    async def main():
        await asyncio.gather(background(), serve())

    with captured() as bundle, torch.profiler.record_function("loop"):
        asyncio.run(main())
    ops = {op.id: op for op in bundle().records("op")}
    inside = {
        op.attributes["inputs"][0][0]: ops[op.parent].name for op in ops.values() if op.name == "aten::mm"
    }
    assert inside == {2: "background", 3: "loop", 4: "loop"}


def test_nested_runs_with_profiles_of_their_own_each_get_all_that_is_inside_them():
    with profspec.run("outer", profile=profile()) as outer:
        multiply(2)
        with profspec.run("inner", profile=profile("host_execution_events", "memory_events")) as inner:
            multiply(3)
        multiply(4)
    assert products(inner.bundle) == {("inner", 3): 1}
    assert products(outer.bundle) == {("outer", 2): 1, ("inner", 3): 1, ("outer", 4): 1}
    assert [any(run.bundle.records("node_memory")) for run in (inner, outer)] == [True, False]
    assert not torch.autograd._profiler_enabled()


def test_greenlets_that_take_turns_are_named():
    import greenlet

    def serve():
        with profspec.run("request", profile=profile()) as run:
            multiply(2)
        return run.bundle

    assert "greenlets" in str(greenlet.greenlet(serve).switch().report()["health"]["problems"])
    assert serve().report()["health"]["problems"] == []


def test_threads_outside_any_run_are_recorded_or_named():
    ready, done = threading.Event(), threading.Event()

    def serve_for_ever():
        multiply(9)
        ready.set()
        done.wait()

    with captured() as bundle, ThreadPoolExecutor(1) as pool:
        multiply(2)
        pool.submit(multiply, 3).result()
        thread = threading.Thread(target=multiply, args=(4,))
        thread.start()
        thread.join()
        threading.Thread(target=serve_for_ever, daemon=True, name="server").start()
        ready.wait()
    done.set()
    assert products(bundle()) == {(None, 2): 1, (None, 3): 1, (None, 4): 1}
    assert "server" in str(bundle().report()["health"]["problems"])


def test_a_thread_still_at_work_is_counted_and_switches_itself_off():
    inside, leave = threading.Event(), threading.Event()

    def serve():
        with profspec.run("request"):
            multiply(2)
            inside.set()
            leave.wait()
        return torch.autograd._profiler_enabled()

    with ThreadPoolExecutor(1) as pool:
        with captured() as bundle:
            still_on = pool.submit(serve)
            inside.wait()
        leave.set()
        assert not still_on.result()
    ((loss),) = bundle().report()["health"]["dropped"]
    assert ("still at work" in loss["cause"], loss["count"]) == (True, 1)


def test_a_program_without_runs_is_handed_over_as_it_goes():
    with profspec.session(profile(output={"flush_interval": "20 ms"}), output="live.pspec"):
        multiply(5)
        while not list(profspec.open("live.pspec").records("op")):
            time.sleep(0.05)
    assert products(profspec.open("live.pspec")) == {(None, 5): 1}


def test_a_block_around_runs_and_a_run_inside_a_backward_hook():
    weight = torch.ones(3, requires_grad=True)

    def hook(gradient):
        with profspec.run("hook"):
            multiply(7)

    weight.register_hook(hook)
    with captured() as bundle, torch.profiler.record_function("epoch"):
        for _ in range(2):
            with profspec.run("step"):
                weight.sum().backward()
    assert products(bundle()) == {("hook", 7): 2}
    assert Counter(op.name for op in bundle().records("op"))["epoch"] == 1


def test_the_filter_keeps_the_nearest_matching_parent():
    with captured(capture_filter={"executable_function_pattern": "aten::*m*"}) as bundle:
        torch.nn.functional.linear(torch.empty(2, 3), torch.empty(4, 3))
    ops = {op.name: op for op in bundle().records("op")}
    assert set(ops) == {"aten::empty", "aten::matmul", "aten::mm"}
    assert (ops["aten::mm"].parent, ops["aten::matmul"].parent) == (ops["aten::matmul"].id, 0)


def test_memory_by_operator_and_the_allocators_peak():
    with captured("memory_events") as bundle:
        kept = multiply(100)
    rows = {row["name"]: row["allocated_bytes"] for row in bundle().report()["models"][0]["memory"]}
    assert rows == {"aten::empty": kept.nbytes, "aten::mm": kept.nbytes}
    *_, last = bundle().records("allocator_statistics")
    assert (last.bytes_requested_in_use, last.peak_requested_bytes) == (kept.nbytes, 2 * kept.nbytes)
    assert last.bytes_held is None


@prints
def test_beside_the_programs_own_profiler_it_refuses_or_gives_way():
    with (
        torch.autograd.profiler.profile(use_kineto=True),
        pytest.raises(profspec.UnsupportedSelectionError) as error,
    ):
        profspec.Session(profile(), sink=profspec.MemorySink()).begin()
    assert "torch.profiler" in str(error.value)
    with pytest.raises(profspec.SessionFailedError, match=r"torch\.profiler"), captured() as bundle:
        multiply(2)
        with torch.profiler.profile() as theirs, profspec.run("step"):
            multiply(3)
    assert [event.name for event in theirs.events()].count("aten::mm") == 1
    assert [op.name for op in bundle().records("op")].count("aten::mm") == 1
    with captured() as bundle:
        multiply(4)
    assert products(bundle()) == {(None, 4): 1}


@prints
def test_the_programs_own_profiler_on_another_thread_fails_an_open_run_and_stays_whole():
    inside, leave = threading.Event(), threading.Event()

    def serve():
        with pytest.raises(profspec.SessionFailedError), profspec.run("request", profile=profile()):
            multiply(2)
            inside.set()
            leave.wait()
        return torch.autograd._profiler_enabled()

    with ThreadPoolExecutor(1) as pool:
        still_on = pool.submit(serve)
        inside.wait()
        with torch.autograd.profiler.profile(use_kineto=True) as theirs:
            leave.set()
            multiply(3)
            assert not still_on.result()
            multiply(4)
    assert [event.name() for event in theirs.kineto_results.events()].count("aten::mm") == 2


def test_the_workers_of_a_data_loader_are_recorded():
    class Squares(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return multiply(6).sum().item()

    with captured() as bundle:
        multiply(2)
        loader = torch.utils.data.DataLoader(
            Squares(), num_workers=1, collate_fn=sum, multiprocessing_context="fork"
        )
        assert list(loader) == [216] * 4
    assert products(bundle()) == {(None, 2): 1, (None, 6): 4}
    assert len({op.thread for op in bundle().records("op")} - {os.getpid()}) == 1


def test_the_first_step_is_apart_from_the_rest():
    step = training_step()
    with captured() as bundle:
        for _ in range(4):
            with profspec.run("step"):
                step()
    (steps,) = bundle().report()["models"][0]["inferences"]
    first = min(run.id for run in bundle().records("run"))
    ops = {op.id: op for op in bundle().records("op") if op.run == first and op.attributes}
    assert (steps["run"], steps["count"]) == ("step", 4)
    outermost = sum(op.wall_ns for op in ops.values() if op.parent not in ops)
    assert steps["first_ms"] == pytest.approx(outermost / 1e6, abs=0.01)


def test_it_may_be_imported_inside_a_run():
    program = f"""
import profspec
with profspec.run("first", profile={profile()}) as run:
    import torch
    torch.ones(2, 2).tanh()
print(*(op.name for op in run.bundle.records("op")))
"""
    assert "aten::tanh" in subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_the_example_trains_with_one_run_a_step():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_classifier.py"))
    with profspec.session("torch", output="train.pspec"), contextlib.redirect_stdout(io.StringIO()):
        example["main"]()
    (model,) = profspec.open("train.pspec").report()["models"]
    assert [(row["run"], row["count"]) for row in model["inferences"]] == [("step", example["STEPS"])]
    assert {row["type"]: row["count"] for row in model["types"]}["aten::addmm"] == 3 * example["STEPS"]


def test_it_conforms():
    profspec.testing.check_backend("torch", lambda: multiply(8))
