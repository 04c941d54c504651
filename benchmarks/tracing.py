"""What tracing calls and lines costs, beside cProfile, viztracer and line_profiler."""

import contextlib
import cProfile
import importlib.util
import inspect
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import measure
import workloads

import profspec

_FLAT_CALLS = 100_000_000


def _tracing(folder: Path, pattern: str | None, lines: bool = False) -> measure.Variant:
    profile: dict[str, object] = (
        {"data_families": ["executable_traces"]} if lines else {"tracing": {"python_calls": True}}
    )
    if pattern:
        profile["capture_filter"] = {"executable_function_pattern": pattern}
    options = profspec.load(profile, env=False)

    def variant() -> contextlib.AbstractContextManager[object]:
        (folder / "trace.pspec").unlink(missing_ok=True)
        return profspec.session(options, output=folder / "trace.pspec")

    return variant


@contextlib.contextmanager
def _viztracer() -> Iterator[None]:
    from viztracer import VizTracer

    tracer = VizTracer(verbose=0, register_global=False, ignore_c_function=True)
    tracer.start()
    yield
    tracer.stop()


def _line_profiler(name: str) -> measure.Variant:
    from line_profiler import LineProfiler

    profiler = LineProfiler()
    module = workloads.load(name)
    classes = [each for each in vars(module).values() if inspect.isclass(each)]
    for owner in (module, *classes):
        for function in vars(owner).values():
            if inspect.isfunction(function) and function.__module__ == name:
                profiler.add_function(function)
    return lambda: profiler


def _cpu_seconds(work: Callable[[], None], variant: measure.Variant) -> float:
    start = time.process_time()
    measure.seconds(work, variant)
    return time.process_time() - start


def _calls(folder: Path, name: str) -> None:
    def work() -> None:
        for _ in range(3):
            workloads.WORKLOADS[name]()

    cold = {"richards": "richards.Richards.run", "raytrace": "raytrace.bench_raytrace"}[name]
    variants = {
        "every call": _tracing(folder, None),
        "one cold function": _tracing(folder, cold),
    }
    figures = measure.paired_ratios(work, variants, pairs=15, whole=True)
    peers = {"the whole module, by pattern": _tracing(folder, f"{name}.*"), "cProfile": cProfile.Profile}
    if importlib.util.find_spec("viztracer"):
        peers["viztracer, writing nothing"] = _viztracer
    of_peers = measure.paired_ratios(workloads.WORKLOADS[name], peers, pairs=5, whole=True)
    figures |= {peer: of_peers[peer] for peer in peers}

    figures["every call, CPU time of all threads"] = statistics.median(
        _cpu_seconds(work, variants["every call"]) / _cpu_seconds(work, contextlib.nullcontext)
        for _ in range(3)
    )
    calls = sum(op["count"] for op in profspec.open(folder / "trace.pspec").report()["ops"])
    figures["bytes a call"] = (folder / "trace.pspec").stat().st_size / calls
    is_judged = name == "richards" and sys.version_info >= (3, 12)
    targets = {"every call": 1.6, "one cold function": 1.03} if is_judged else {}
    measure.show(
        f"Calls of {name}: slowdown, with begin, writing and end", figures, targets | {"bytes a call": 8}
    )


def _lines(folder: Path, name: str) -> None:
    variants = {"profspec": _tracing(folder, f"{name}.*", lines=True)}
    figures = measure.paired_ratios(workloads.WORKLOADS[name], variants, pairs=3, whole=True)
    # Last, since line_profiler rewrites the functions that it is given.
    peer = {"line_profiler": _line_profiler(name)}
    figures |= measure.paired_ratios(workloads.WORKLOADS[name], peer, pairs=3, whole=True)
    measure.show(f"Lines of {name}: slowdown", figures, {"profspec": figures["line_profiler"]})


def _resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def _memory(folder: Path) -> None:
    def nothing() -> None:
        pass

    readings = []
    with _tracing(folder, None)():
        for _ in range(10):
            for _ in range(_FLAT_CALLS // 10):
                nothing()
            readings.append(_resident_mib())
    figures = {"after 10 million": readings[0], "after 100 million": readings[-1]}
    measure.show("Resident MiB while tracing calls", figures, {"after 100 million": readings[0] + 16})


def main() -> None:
    print(f"Python {sys.version.split()[0]}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _memory(folder)
        for workload in workloads.WORKLOADS:
            _calls(folder, workload)
        for workload in workloads.WORKLOADS:
            _lines(folder, workload)
