"""Programs to measure on, loaded from the installed pyperformance."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType


def path_of(name: str) -> Path:
    spec = importlib.util.find_spec("pyperformance")
    if not spec or not spec.origin:
        sys.exit("the benchmarks need pyperformance; run `make bench`")
    return Path(spec.origin).parent / "data-files" / "benchmarks" / f"bm_{name}" / "run_benchmark.py"


@functools.cache
def load(name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path_of(name))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def richards() -> None:
    load("richards").Richards().run(2)


def raytrace() -> None:
    load("raytrace").bench_raytrace(1, 50, 50, None)


WORKLOADS: dict[str, Callable[[], None]] = {"richards": richards, "raytrace": raytrace}
