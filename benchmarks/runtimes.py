"""What each runtime's backend adds over that runtime's own profiler, from its start to a file on disk."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from measure import paired_ratios, seconds, show

import profspec

_TARGET = {"profspec": 1.03}
_IREE_MODEL = """
!m = tensor<512x512xf32>
func.func @main(%x: !m, %count: i32) -> tensor<1x1xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %turns = arith.index_cast %count : i32 to index
  %zero = arith.constant dense<0.0> : !m
  %last = scf.for %i = %c0 to %turns step %c1 iter_args(%v = %x) -> !m {
    %product = linalg.matmul ins(%v, %x : !m, !m) outs(%zero : !m) -> !m
    %next = math.tanh %product : !m
    scf.yield %next : !m
  }
  %corner = tensor.extract_slice %last[0, 0] [1, 1] [1, 1] : !m to tensor<1x1xf32>
  return %corner : tensor<1x1xf32>
}
"""


def session(backend: str) -> profspec.Session:
    options = profspec.load({"backends": [backend], "data_families": ["host_execution_events"]}, env=False)
    return profspec.session(options, output="out.pspec", overwrite=True)


def onnx_runtime(width: int, inferences: int) -> None:
    import numpy
    import onnx
    import onnxruntime

    make = onnx.helper
    nodes = []
    for layer in range(50):
        nodes.append(make.make_node("MatMul", [f"v{layer}", "w"], [f"p{layer}"], f"project{layer}"))
        nodes.append(make.make_node("Softmax", [f"p{layer}"], [f"v{layer + 1}"], f"normalise{layer}"))
    ends = [[make.make_tensor_value_info(name, 1, [64, width])] for name in ("v0", "v50")]
    graph = make.make_graph(
        nodes, "layers", *ends, [onnx.numpy_helper.from_array(numpy.eye(width, dtype="f"), "w")]
    )
    data = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=9).SerializeToString()
    feed = {"v0": numpy.ones((64, width), "f")}

    def load(profiling: bool) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_profiling = 1, profiling
        return onnxruntime.InferenceSession(data, options)

    # Its profiler cannot be started again, so each turn takes a model that was loaded beforehand.
    pairs, chosen = 11, []
    loaded = {
        True: [load(True) for _ in range(3 * pairs + 1)],
        False: [load(False) for _ in range(pairs + 1)],
    }

    @contextlib.contextmanager
    def own() -> Iterator[None]:
        chosen.append(loaded[True].pop())
        yield
        chosen[-1].end_profiling()

    @contextlib.contextmanager
    def ours() -> Iterator[None]:
        chosen.append(loaded[False].pop())
        with capture:
            yield

    def work() -> None:
        for _ in range(inferences):
            chosen[-1].run(None, feed)

    capture = session("onnxruntime")
    ratios = paired_ratios(work, {"profspec": ours}, base=own, pairs=pairs, whole=True)
    show(f"ONNX Runtime, 100 nodes on 64x{width}, over enable_profiling and end_profiling", ratios, _TARGET)


def pytorch() -> None:
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(
        *(part for _ in range(4) for part in (torch.nn.Linear(256, 256), torch.nn.ReLU()))
    )
    batch = torch.ones(64, 256)

    def work() -> None:
        for _ in range(40):
            with profspec.run("step"):
                model.zero_grad()
                model(batch).sum().backward()

    @contextlib.contextmanager
    def own() -> Iterator[None]:
        with torch.profiler.profile(record_shapes=True) as profiler:
            yield
        profiler.export_chrome_trace("trace.json")

    capture = session("torch")
    ratios = paired_ratios(work, {"profspec": lambda: capture}, base=own, pairs=15, whole=True)
    show("PyTorch, training steps, over torch.profiler and export_chrome_trace", ratios, _TARGET)


def iree(products: int, rounds: int) -> None:
    scripts = os.path.dirname(sys.executable)
    target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    compiler = [f"{scripts}/iree-compile", "-", *target, "--iree-llvmcpu-target-cpu=host", "-o", "model.vmfb"]
    subprocess.run(compiler, input=_IREE_MODEL, text=True, check=True)
    tools = os.path.dirname(find_spec("iree._runtime_libs").origin)
    command = [
        f"{tools}/iree-run-module",
        "--device=local-sync",
        "--module=model.vmfb",
        "--input=512x512xf32=1",
        f"--input={products}",
    ]
    modes = "queue-events,host-execution,memory-events,executable-metadata"
    launcher = [
        sys.executable,
        "-m",
        "profspec",
        "run",
        "--profile-config",
        "iree",
        "-q",
        "-f",
        "-o",
        "out.pspec",
    ]
    # Without the flushes it would keep only its first 4,096 events.
    flags = [
        f"--device_profiling_{flag}"
        for flag in (f"mode={modes}", "output=own.ireeprof", "flush_interval_ms=10")
    ]
    commands = {"own": [*command, *flags], "profspec": [*launcher, "--", *command]}
    run = functools.partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    turns = [[seconds(functools.partial(run, words)) for words in commands.values()] for _ in range(rounds)]
    own, ours = map(min, zip(*turns, strict=True))
    if not profspec.open("out.pspec").report()["health"]["complete"]:
        sys.exit("IREE dropped events, so profspec had less to convert than it should")
    figures = {"profspec": ours / own, "its own, seconds": own, "added, seconds": ours - own}
    show(f"IREE, a whole command of {products:,} matrix products, over its own flags", figures, _TARGET)


def main() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        onnx_runtime(width=256, inferences=20)
        onnx_runtime(width=16, inferences=100)
        pytorch()
        iree(products=200, rounds=7)  # What this adds is the launcher's fixed cost.
        iree(products=1000, rounds=3)
