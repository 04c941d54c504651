"""Tiny models on the real ONNX Runtime. Each test has a process of its own: see conftest.py."""

import contextlib
import json
import os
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
    import numpy
    import onnx

PRELOAD = ["numpy", "onnx", "profspec.testing"]
NODES = {"project": "MatMul", "squash": "Tanh", "normalise": "Softmax"}


def save(nodes, inputs, outputs, weights=(), path="tiny.onnx"):
    graph = onnx.helper.make_graph(nodes, "graph", inputs, outputs, weights)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


def tensor(name, *shape, type=1):
    return onnx.helper.make_tensor_value_info(name, type, shape)


def load(path=None, names=tuple(NODES), **settings):
    import onnxruntime

    if path is None:
        wires = [(["x", "w"], ["a"]), (["a"], ["b"]), (["b"], ["y"])]
        nodes = [
            onnx.helper.make_node(t, *w, n) for t, w, n in zip(NODES.values(), wires, names, strict=True)
        ]
        weights = [onnx.numpy_helper.from_array(numpy.eye(64, dtype="f"), "w")]
        path = save(nodes, [tensor("x", "rows", 64)], [tensor("y", "rows", 64)], weights)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(path, options)


def load_loop():
    make = onnx.helper.make_node
    body = onnx.helper.make_graph(
        [make("Identity", ["go"], ["go_on"], "keep"), make("Tanh", ["v"], ["next"], "step")],
        "body",
        [tensor("i", type=7), tensor("go", type=9), tensor("v", 4)],
        [tensor("go_on", type=9), tensor("next", 4)],
    )
    loop = make("Loop", ["n", "", "x"], ["y"], "loop", body=body)
    return load(save([loop], [tensor("n", type=7), tensor("x", 4)], [tensor("y", 4)], path="loop.onnx"))


def spin(model, turns, options=None):
    return model.run(None, {"n": numpy.array(turns), "x": numpy.ones(4, "f")}, options)


@contextlib.contextmanager
def worker(options):
    """A pool for an endless inference, which is cancelled even if the test fails."""
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool
        finally:
            options.terminate = True


def infer(model, rows=4, options=None):
    return model.run(None, {"x": numpy.ones((rows, 64), "f")}, options)[0]


def profile(*families, **rest):
    return {"backends": ["onnxruntime"], "data_families": [*families] or ["host_execution_events"], **rest}


@contextlib.contextmanager
def captured(*families, **rest):
    sink = profspec.MemorySink()
    with profspec.Session(profile(*families, **rest), sink=sink):
        yield lambda: profspec.Bundle(sink.data)


def dropped(bundle):
    health = bundle.report()["health"]
    assert not health["complete"]
    return {row["cause"]: row["count"] for row in health["dropped"]}


def assert_nodes_lie_in_their_runs(bundle):
    runs = {run.id: run for run in bundle.records("run")}
    for op in bundle.records("op"):
        run = runs[op.run]
        assert run.start <= op.start <= op.start + op.wall_ns <= run.start + run.wall_ns


def test_nodes_are_ops_of_the_run_and_op_that_called_them():
    model = load()  # Before the session.
    expected = infer(model)
    with captured(backends=["cpu", "onnxruntime"]) as bundle, profspec.run("request"), profspec.op("embed"):
        assert (infer(model) == expected).all()
    *nodes, embed = sorted(bundle().records("op"), key=lambda op: op.start + op.wall_ns)
    assert {op.name: op.attributes["type"] for op in nodes} == NODES
    assert {(op.parent, op.thread, op.category) for op in nodes} == {(embed.id, os.getpid(), "onnxruntime")}
    shape = [{"float": [4, 64]}]
    assert nodes[1].attributes == {
        "model": "tiny.onnx",
        "type": "Tanh",
        "provider": "CPUExecutionProvider",
        "inputs": shape,
        "outputs": shape,
    }
    assert_nodes_lie_in_their_runs(bundle())
    report = bundle().report()
    (own,) = (op["self_ms"] for op in report["ops"] if op["name"] == "embed")
    assert own == pytest.approx((embed.wall_ns - sum(op.wall_ns for op in nodes)) / 1e6)
    assert report["health"]["complete"]
    assert os.listdir() == ["tiny.onnx"]


def test_an_inference_outside_any_run_becomes_one_even_if_the_runtime_is_imported_later():
    with captured() as bundle:
        assert "onnxruntime" not in sys.modules
        first, second = load(), load()
        for model in (first, first, second):
            infer(model)
    report = bundle().report()
    assert {run["name"]: run["count"] for run in report["runs"]} == {"tiny.onnx": 2, "tiny.onnx #2": 1}
    assert {each["name"]: each["inferences"][0]["count"] for each in report["models"]} == {
        "tiny.onnx": 2,
        "tiny.onnx #2": 1,
    }
    assert_nodes_lie_in_their_runs(bundle())


@pytest.mark.parametrize("families", [[], ["host_execution_events", "memory_events"]])
def test_counts_and_durations_are_those_that_the_runtime_wrote(families):
    from profspec.backends.runtimes.onnxruntime.run_options import ProfilingOptions

    written, close = [], ProfilingOptions.close
    ProfilingOptions.close = lambda self: written.append(close(self)) or written[-1]
    model = load()
    with captured(*families) as bundle:
        for rows in (1, 300, 7):
            infer(model, rows)
    events = [event for text in written for event in json.loads(text)]
    theirs = [
        (e["name"], e["dur"] * 1000, e["args"]["input_type_shape"]) for e in events if e["cat"] == "Node"
    ]
    ours = [(f"{op.name}_kernel_time", op.wall_ns, op.attributes["inputs"]) for op in bundle().records("op")]
    assert len(ours) == 9
    assert ours == theirs
    walls = [each.wall_ns for each in bundle().records("inference")]
    assert walls == [event["dur"] * 1000 for event in events if event["name"] == "model_run"]


def test_the_quick_reader_takes_a_plain_profile_whole_and_writes_nothing_of_another():
    from profspec.native import _native

    calls, write = [], _native.write_onnx_inference
    _native.write_onnx_inference = lambda *given: calls.append((given, write(*given))) or calls[-1][1]
    constant = onnx.helper.make_node("RandomNormal", [], ["y"], "op_name : [}]", shape=[2])
    model, noise = load(), load(save([constant], [], [tensor("y", 2)], path="noise.onnx"))
    with captured() as bundle, profspec.run("request"):
        noise.run(None, {})
        infer(model)
        recorder, run, text, *rest = calls[-1][0]
        others = [text[:length] for length in range(text.rindex(b"]"))]
        others += [
            text.replace(key, b"other", 1) for key in (b"provider", b"_kernel_time", b"model_run", b'"ts"')
        ]
        assert not any(write(recorder, run, other, *rest) for other in others)
    assert [taken for _, taken in calls] == [True, True]
    first, *nodes = bundle().records("op")
    assert (first.name, first.attributes["inputs"]) == (constant.name, [])
    assert first.attributes["outputs"] == [{"float": [2]}]
    assert [op.name for op in nodes] == list(NODES)


def test_the_profile_is_not_counted_as_the_programs_input_or_output():
    model = load()
    counters = [{"name": "io", "counters": ["read_bytes", "write_bytes"]}]
    families = "host_execution_events", "counter_samples"
    with captured(*families, backends=["cpu", "onnxruntime"], counter_sets=counters) as bundle:
        infer(model)  # The first may import modules.
        with profspec.run("request"), profspec.op("infer"):
            infer(model)
            Path("answer").write_bytes(b"12345")
    moved = {row.counter: row.value for row in bundle().records("counter_sample")}
    assert moved == {"read_bytes": 0, "write_bytes": 5}


@pytest.mark.parametrize("share_options", [False, True])
def test_concurrent_inferences_profiled_on_off_and_on(share_options):
    import onnxruntime

    model, barrier = load(), threading.Barrier(3)
    options = onnxruntime.RunOptions() if share_options else None

    def serve(rows, profiled):
        with profspec.run("infer", profile=profile() if profiled else None, output_prefix="infer") as run:
            for _ in range(5):
                barrier.wait()
                infer(model, rows, options)
            barrier.wait()
        return run.bundle

    with ThreadPoolExecutor(3) as pool:
        first, off, last = pool.map(serve, (1000, 2000, 3000), (True, False, True))
    assert off is None
    for bundle, rows in ((first, 1000), (last, 3000)):
        seen = Counter((op.name, op.attributes["inputs"][0]["float"][0]) for op in bundle.records("op"))
        assert seen == {(name, rows): 5 for name in NODES}
        assert bundle.report()["health"]["complete"]
        assert_nodes_lie_in_their_runs(bundle)
    assert len(os.listdir()) == 3


def test_every_way_to_run_a_model_is_captured_or_named():
    import onnxruntime

    model, value = load(), onnxruntime.OrtValue.ortvalue_from_numpy(numpy.ones((2, 64), "f"))
    binding = model.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y")
    pooled, done = load(intra_op_num_threads=2), threading.Event()
    with captured() as bundle:
        model.run_with_ort_values(None, {"x": value})
        model.run_with_iobinding(binding)
        pooled.run_async(None, {"x": value.numpy()}, lambda *given: done.set(), None)
        done.wait()
    assert Counter(op.name for op in bundle().records("op")) == dict.fromkeys(NODES, 2)
    ((cause, count),) = dropped(bundle()).items()
    assert "run_async" in cause
    assert count == 1
    globals()["kept"] = pooled  # Its destructor would wait, with the GIL, for a callback that needs it.


def test_the_parallel_mode_is_captured():
    import onnxruntime

    model = load(execution_mode=onnxruntime.ExecutionMode.ORT_PARALLEL, inter_op_num_threads=2)
    for families in ([], ["host_execution_events", "memory_events"]):
        with captured(*families) as bundle:
            infer(model)
        assert [op.name for op in bundle().records("op")] == list(NODES)


def test_a_bad_input_raises_as_it_would_and_costs_the_capture_nothing():
    model = load()

    def error():
        with pytest.raises(Exception, match="INVALID_ARGUMENT") as caught:
            model.run(None, {"x": numpy.ones(3, "f")})
        return str(caught.value), [entry.name for entry in caught.traceback]

    plain = error()
    with captured() as bundle:
        assert error() == plain
        infer(model)
    assert len(list(bundle().records("op"))) == 3
    assert bundle().report()["health"]["complete"]


def test_the_programs_run_options_still_cancel_an_inference():
    import onnxruntime

    from profspec.backends.runtimes.onnxruntime.hooks import HOOKS

    model, options = load_loop(), onnxruntime.RunOptions()
    options.log_severity_level, options.logid = 4, "a log id that is too long to be stored inline"
    options.add_run_config_entry("some.key", "value")
    with captured(), worker(options) as pool:
        endless = pool.submit(spin, model, 1 << 60, options)
        while not HOOKS._flights and not endless.done():
            time.sleep(0.001)
        options.terminate = True
        assert "terminate" in str(endless.exception())
    assert options.get_run_config_entry("some.key") == "value"


def test_the_nodes_of_a_subgraph_nest_in_their_loop():
    model = load_loop()
    with captured() as bundle:
        spin(model, 5)
    *inner, loop = bundle().records("op")
    assert loop.name == "loop"
    assert Counter((op.name, op.parent) for op in inner)["step", loop.id] == 5
    assert bundle().report()["models"][0]["node_ms"] == pytest.approx(loop.wall_ns / 1e6)


@pytest.mark.parametrize("odd", ["plain", 'a"b\\\n</script>\x1b[0m\U0001f600'])
def test_the_filter_selects_nodes_whatever_their_names(odd):
    model = load(names=("first", f"keep {odd}", "last"))
    with captured(capture_filter={"executable_function_pattern": "keep *"}) as bundle:
        infer(model)
    assert [op.name for op in bundle().records("op")] == [f"keep {odd}"]
    with captured(capture_filter={"executable_function_pattern": "frist"}) as bundle:
        infer(model)
    assert "first" in str(bundle().report()["health"]["problems"])


def test_runs_that_are_left_out_are_not_profiled():
    model = load()
    with captured(runs={"one_in": 3}) as bundle:
        for _ in range(6):
            infer(model)
    assert len(list(bundle().records("op"))) == 6
    assert bundle().report()["runs"][0]["count"] == 6


def test_memory_is_given_before_and_after_each_node():
    model = load(enable_mem_pattern=False)
    with captured("memory_events", capture_filter={}) as bundle:
        infer(model, 1000)
    first = next(bundle().records("node_memory"))
    assert (first.name, first.shared) == ("project", False)
    assert first.requested_after - first.requested_before == 1000 * 64 * 4
    assert first.requested_after <= first.in_use_after <= first.held_after
    rows = {row["name"]: row for row in bundle().report()["models"][0]["memory"]}
    assert rows["project"]["requested_step_bytes"] == 1000 * 64 * 4


@pytest.mark.parametrize("rival_began_first", [False, True])
def test_memory_beside_another_inference_is_marked(rival_began_first):
    import onnxruntime

    model, options = load_loop(), onnxruntime.RunOptions()
    options.log_severity_level = 4

    def start_rival():
        clock = time.pthread_getcpuclockid(pool.submit(threading.get_ident).result())
        enough = time.clock_gettime(clock) + 0.1  # Only the model's loop uses this much CPU time.
        future = pool.submit(spin, model, 1 << 60, options)
        while time.clock_gettime(clock) < enough and not future.done():
            time.sleep(0.01)
        return future

    with worker(options) as pool:
        rival = start_rival() if rival_began_first else None
        with captured("memory_events", runs={"skip_first": 1}) as bundle:
            rival = rival or start_rival()
            for _ in range(2):
                with profspec.run("request"):
                    spin(model, 2)
            options.terminate = True
            rival.exception()
    assert {record.shared for record in bundle().records("node_memory")} == {True}
    assert not any("in_use_step_bytes" in row for row in bundle().report()["models"][0]["memory"])


def test_memory_without_an_arena_is_named_as_lost():
    model = load(enable_cpu_mem_arena=False)
    with captured("memory_events") as bundle:
        infer(model)
    ((cause, count),) = dropped(bundle()).items()
    assert "arena" in cause
    assert count == 3
    assert not list(bundle().records("node_memory"))


def test_the_programs_own_profile_is_kept_and_gives_the_nodes():
    model = load(enable_profiling=True, profile_file_prefix="mine")
    infer(model)
    with captured() as bundle:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(infer, [model] * 4, (10, 20, 30, 40)))
        events = json.loads(Path(model.end_profiling()).read_text())
        infer(model, 50)
    theirs = [(e["name"], e["dur"] * 1000, e["tid"]) for e in events if e["cat"] == "Node"][3:]
    ours = [(f"{op.name}_kernel_time", op.wall_ns, op.thread) for op in bundle().records("op")]
    assert len(ours) == 15
    assert sorted(ours[:12]) == sorted(theirs)
    assert_nodes_lie_in_their_runs(bundle())
    assert bundle().report()["health"]["complete"]


def test_a_bundle_that_ends_before_the_programs_own_profile_is_not_complete():
    model = load(enable_profiling=True, profile_file_prefix="mine")
    with profspec.run("early", profile=profile()) as early:
        infer(model)
    ((cause, count),) = dropped(early.bundle).items()
    assert "enable_profiling" in cause
    assert count == 1
    model.end_profiling()
    with profspec.run("late", profile=profile()) as late:
        infer(model)
    assert [op.name for op in late.bundle.records("op")] == list(NODES)


def test_a_forked_child_records_its_own_nodes():
    import multiprocessing

    model = load()
    with captured() as bundle:
        infer(model)
        child = multiprocessing.get_context("fork").Process(target=infer, args=(model,))
        child.start()
        child.join()
    assert Counter(op.thread for op in bundle().records("op")) == {os.getpid(): 3, child.pid: 3}


def test_an_unmodified_program_is_profiled_and_reported():
    load()
    Path("serve.py").write_text(
        "import numpy, onnxruntime\n"
        "model = onnxruntime.InferenceSession('tiny.onnx')\n"
        "for _ in range(3): model.run(None, {'x': numpy.ones((8, 64), 'f')})\n"
    )

    def command(*words):
        return subprocess.check_output([sys.executable, "-m", "profspec", *words], text=True)

    command("run", "--profile-config", "onnxruntime", "-q", "-o", "out.pspec", "serve.py")
    report = command("report", "out.pspec")
    for part in ("tiny.onnx: inferences", "time by operator type", "time by node", "Softmax 8x64"):
        assert part in report
    assert {node["name"] for node in json.loads(command("explain", "out.pspec", "--json"))["nodes"]} == set(
        NODES
    )
    assert sorted(os.listdir()) == ["out.pspec", "serve.py", "tiny.onnx"]


def test_it_conforms():
    model = load()
    profspec.testing.check_backend("onnxruntime", lambda: infer(model))
