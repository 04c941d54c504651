"""A driver starts threads and cannot be unloaded, so every test that touches one does so in a process of its own."""

import functools
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "src" / "profspec" / "native"


@pytest.fixture(scope="session")
def driver_environment(tmp_path_factory):
    """Two PoCL devices and no other driver, with compiled kernels shared among the tests."""
    found = sorted(Path("/etc/OpenCL/vendors").glob("pocl*.icd"))
    assert found, "these tests need PoCL: run .ci/provide-opencl"
    vendors = tmp_path_factory.mktemp("vendors")
    (vendors / "pocl.icd").write_text(found[0].read_text())
    return {
        "OCL_ICD_VENDORS": str(vendors),
        "POCL_DEVICES": "pthread pthread",
        "POCL_MAX_PTHREAD_COUNT": "2",
        "POCL_CACHE_DIR": str(tmp_path_factory.mktemp("pocl")),
        "PYOPENCL_NO_CACHE": "1",
    }


@pytest.fixture
def execute(tmp_path):
    def run(*command, **environment):
        inherited = {name: value for name, value in os.environ.items() if name != "OPENCL_LAYERS"}
        return subprocess.run(
            list(map(str, command)), env=inherited | environment, cwd=tmp_path, capture_output=True, text=True
        )

    return run


@pytest.fixture
def apart(execute):
    """Calls a function of a test module in a new process, with a `Rig` of rig.py or of another file here."""

    def call(function, rig="rig", **environment):
        done = execute(
            sys.executable,
            HERE / "apart.py",
            function.__code__.co_filename,
            function.__name__,
            rig,
            **environment,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return call


@pytest.fixture(scope="session")
def compile_c(tmp_path_factory):
    @functools.cache
    def build(name, *arguments, output=None):
        target = output or tmp_path_factory.mktemp("c") / Path(name).stem
        command = [
            os.environ.get("CC", "cc"),
            "-std=gnu11",
            "-D_GNU_SOURCE",
            "-Wall",
            "-Werror",
            f"-I{NATIVE}",
        ]
        done = subprocess.run(
            [*command, HERE / name, "-o", target, *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return target

    return build


@pytest.fixture(scope="session")
def nvidia_folder():
    """Where NVIDIA's wheels put their headers and libraries."""
    roots = importlib.util.find_spec("nvidia").submodule_search_locations
    return next(header.parents[1] for root in roots for header in Path(root).glob("cu1*/include/cupti.h"))
