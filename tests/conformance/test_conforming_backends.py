import ast
import gc
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import profspec
from profspec.testing import check_backend

EXAMPLE = Path(__file__).parents[2] / "examples" / "backend"


def add_up(count):
    with profspec.op("adding"):
        return sum(range(count))


def host_workload():
    with profspec.run("request"), ThreadPoolExecutor(1) as pool, profspec.region("fan out"):
        with profspec.op("waiting"):
            pool.submit(add_up, 10).result()
        add_up(3_000_000)


def collect():
    gc.collect(0)
    gc.collect()


@pytest.fixture
def example(install_backend):
    install_backend("gc_pauses", (EXAMPLE / "gc_pauses.py").read_text())


@pytest.mark.parametrize("python_calls", [False, True])
def test_the_cpu_backend_conforms(python_calls):
    check_backend(
        "cpu",
        host_workload,
        profile={"tracing": {"python_calls": python_calls}},
        filters={"executable_function_pattern": "*add*"},
    )


def test_the_example_conforms(example):
    check_backend("gc_pauses", collect)


def test_the_example_conforms_under_the_launcher(example):
    program = [sys.executable, "-c", "import gc; gc.collect(0); gc.collect()"]
    check_backend("gc_pauses", program, filters={"executable_function_pattern": "*2"})


def test_the_example_bills_a_pause_to_its_run_and_op(example, capture):
    settings = {"backends": ["cpu", "gc_pauses"], "plugins": {"gc_pauses": {"from_generation": 2}}}
    gc.disable()
    try:
        with capture("host_execution_events", **settings) as session, profspec.run("r"), profspec.op("outer"):
            collect()
    finally:
        gc.enable()
    pause, outer = sorted(session.records("op"), key=lambda op: op.name)
    assert (pause.name, pause.parent, pause.run) == ("gc.generation2", outer.id, outer.run)
    assert outer.start <= pause.start < pause.start + pause.wall_ns <= outer.start + outer.wall_ns


def test_the_example_declares_itself_and_needs_only_the_contract():
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["profspec.backends"] == {"gc_pauses": "gc_pauses:backend"}
    tree = ast.parse((EXAMPLE / "gc_pauses.py").read_text())
    imported = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    imported += [each.name for node in ast.walk(tree) if isinstance(node, ast.Import) for each in node.names]
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"profiling_spec"}
