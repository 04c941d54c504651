"""Files that the real tools wrote a moment ago, judged by each tool's own figures; and profspec's own exports."""

import gzip
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import profspec
from profspec.cli import main

TOOLS = Path(sys.executable).parent

ONNX_RUNTIME = """
import numpy, onnxruntime
from onnx import TensorProto, helper
nodes = [helper.make_node("MatMul", ["x", "x"], ["a"], "mul"), helper.make_node("Softmax", ["a"], ["y"], "soft")]
x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 4])] for name in "xy")
model = helper.make_model(helper.make_graph(nodes, "g", x, y), opset_imports=[helper.make_opsetid("", 17)])
model.ir_version = 9
options = onnxruntime.SessionOptions()
options.enable_profiling, options.profile_file_prefix = True, "tiny"
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
for _ in range(3):
    session.run(None, {"x": numpy.ones((4, 4), "f")})
print(session.end_profiling())
"""
PYTORCH = """
import json, torch
layer = torch.nn.Linear(4, 4)
with torch.autograd.profiler.profile(record_shapes=True, profile_memory=True, use_kineto=True) as profile:
    for step in range(2):
        with torch.profiler.record_function(f"ProfilerStep#{step}"):
            layer(torch.ones(2, 4)).sum().backward()
profile.export_chrome_trace("trace.json")
print(json.dumps([(event.name(), event.duration_ns()) for event in profile.kineto_results.events()]))
"""
MLIR = """
func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = arith.mulf %x, %x : tensor<64xf32>
  return %y : tensor<64xf32>
}
"""


@pytest.fixture
def output_of(tmp_path):
    def run(*command):
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_onnx_runtime(output_of, imported, tmp_path, read_every_way):
    path = tmp_path / output_of(sys.executable, "-c", ONNX_RUNTIME)
    events, bundle = json.loads(path.read_text()), imported(path)
    assert [run.wall_ns for run in bundle.records("run")] == [
        1000 * e["dur"] for e in events if e["name"] == "model_run"
    ]
    nodes = [op for op in bundle.records("op") if op.category]
    assert [(f"{op.name}_kernel_time", op.wall_ns) for op in nodes] == [
        (e["name"], 1000 * e["dur"]) for e in events if e["cat"] == "Node"
    ]
    assert [op.run for op in nodes] == [1, 1, 2, 2, 3, 3]
    report = bundle.report()
    (model,) = report["models"]
    assert (model["name"], len(model["memory"]), report["health"]["complete"]) == ("tiny", 2, True)
    assert {row["type"]: row["count"] for row in model["types"]} == {"MatMul": 3, "Softmax": 3}
    read_every_way(bundle.path)


def test_pytorch(output_of, imported, tmp_path):
    theirs = json.loads(output_of(sys.executable, "-c", PYTORCH).splitlines()[-1])
    bundle = imported(tmp_path / "trace.json")
    ops = list(bundle.records("op"))
    expected = Counter((name.partition("#")[0], wall) for name, wall in theirs if name != "[memory]")
    assert Counter((op.name, op.wall_ns) for op in ops) == expected
    names = {op.id: op.name for op in ops}
    products = [
        (names[op.parent], op.run, op.attributes["inputs"][1]) for op in ops if op.name == "aten::addmm"
    ]
    assert products == [("aten::linear", 1, [2, 4]), ("aten::linear", 2, [2, 4])]
    (model,) = bundle.report()["models"]
    assert {row["name"]: row["allocated_bytes"] for row in model["memory"]}["aten::addmm"] == 2 * 2 * 4 * 4
    assert bundle.explain()["run"] == "ProfilerStep"


def test_iree(output_of, imported, tmp_path, read_every_way):
    (tmp_path / "m.mlir").write_text(MLIR)
    target = "--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"
    output_of(TOOLS / "iree-compile", *target, "m.mlir", "-o", "m.vmfb")
    modes = "--device_profiling_mode=queue-events,host-execution,executable-metadata,memory-events"
    call = "--module=m.vmfb", "--function=main", "--input=64xf32=2", "--device=local-sync"
    output_of(TOOLS / "iree-run-module", *call, modes, "--device_profiling_output=m.ireeprof")
    rows = map(
        json.loads, output_of(TOOLS / "iree-profile", "dispatch", "--format=jsonl", "m.ireeprof").splitlines()
    )
    theirs = [
        (row["key"], row["count"], row["total_ns"]) for row in rows if row["type"] == "host_dispatch_group"
    ]
    content = (tmp_path / "m.ireeprof").read_bytes()
    bundle = imported(content)
    report = bundle.report()
    ours = [
        (op["name"], op["count"], round(op["total_ms"] * 1e6))
        for op in report["ops"]
        if "dispatch" in op["name"]
    ]
    assert theirs and ours == theirs and report["health"]["complete"]
    assert imported(gzip.compress(content)).report() == report
    cut = imported(content[:-20]).report()
    assert cut["ops"] == report["ops"] and "cut off" in cut["health"]["problems"][0]
    read_every_way(bundle.path)


def test_viztracer(output_of, imported, tmp_path):
    (tmp_path / "fib.py").write_text(
        "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(10)\n"
    )
    output_of(sys.executable, "-m", "viztracer", "--quiet", "-o", "fib.json", "fib.py")
    bundle = imported(tmp_path / "fib.json")
    (row,) = (op for op in bundle.report()["ops"] if op["name"].startswith("fib "))
    assert (row["count"], row["total_ms"]) == (177, row["max_ms"])


@pytest.fixture
def original(tmp_path):
    with profspec.session({"data_families": ["host_execution_events"]}, output=tmp_path / "original.pspec"):
        for number in range(3):
            with (
                profspec.run("request", attributes={"n": number}),
                profspec.op("outer", attributes={"k": [1]}),
            ):
                for _ in range(4):
                    with profspec.op("inner"):
                        sum(range(100))
    return profspec.open(tmp_path / "original.pspec")


def exported(bundle, format):
    path = bundle.path.with_suffix(f".{format}")
    assert main(["export", str(bundle.path), "--format", format, "-o", str(path)]) == 0
    return path


def test_runs_and_ops_come_back_from_the_chrome_export(original, imported):
    back = imported(exported(original, "chrome"))
    assert back.report()["ops"] == original.report()["ops"]
    for kind in ("run", "op"):
        theirs, ours = (
            sorted(
                (r.start, r.name, r.wall_ns, getattr(r, "run", r.id), r.attributes)
                for r in each.records(kind)
            )
            for each in (original, back)
        )
        assert [row[1:] for row in ours] == [row[1:] for row in theirs]


@pytest.mark.parametrize("format", ["chrome", "ireeprof"])
def test_ops_and_device_work_come_back_from_an_export(imported, sample, format):
    first = imported(sample("torch_cuda.json"))
    before, after = first.report(), imported(exported(first, format)).report()
    for section, key in (("ops", "total_ms"), ("dispatches", "device_ms")):
        theirs, ours = (
            {row["name"]: (row["count"], row[key]) for row in each[section]} for each in (before, after)
        )
        assert theirs and ours == theirs
    assert after["transfers"][0]["bytes"] == 32
