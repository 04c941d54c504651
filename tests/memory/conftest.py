import ctypes
import functools
import gc
import itertools
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

KINDS = "malloc calloc posix_memalign aligned_alloc memalign table mmap raw mem object object_calloc".split()  # noqa: SIM905
_serial = itertools.count()


class Planter:
    """planter.c, loaded afresh. Its functions keep the GIL; those of `without_gil` release it."""

    def __init__(self, path):
        self.path = str(path)
        self.with_gil, self.without_gil = ctypes.PyDLL(self.path), ctypes.CDLL(self.path)
        counts = {"plant": 3, "resize": 2, "release": 1, "touch": 1, "unmap_part": 3, "usable": 1, "churn": 2}
        for library in (self.with_gil, self.without_gil):
            for name, count in {**counts, "plant_on_own_thread": 1}.items():
                function = getattr(library, name)
                function.argtypes = [ctypes.c_long] * count
                function.restype = {"resize": ctypes.c_int, "usable": ctypes.c_long}.get(name)
        for name in counts:
            setattr(self, name, getattr(self.with_gil, name))
        for number, kind in enumerate(KINDS):
            setattr(self, kind, number)


@pytest.fixture(scope="session")
def planter_file(tmp_path_factory):
    """Gives a new copy of the library, which is not yet loaded, linked with these flags."""
    folder = tmp_path_factory.mktemp("planter")

    @functools.cache
    def build(*flags):
        built = folder / f"built{next(_serial)}.so"
        source = Path(__file__).with_name("planter.c")
        command = ["gcc", "-shared", "-fPIC", "-fno-builtin", "-pthread", *flags, "-o", built, source, "-ldl"]
        subprocess.run(command, check=True)
        return built

    return lambda *flags: shutil.copy(build(*flags), folder / f"planter{next(_serial)}.so")


@pytest.fixture(scope="session")
def load_planter(planter_file):
    return lambda *flags: Planter(planter_file(*flags))


@pytest.fixture(scope="session")
def planter(load_planter):
    return load_planter()


@pytest.fixture(autouse=True)
def no_collections():
    """A collection would run other tests' finalizers, and empty the free lists, under the line being measured."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def exact(capture):
    return functools.partial(capture, "memory_events", memory={"sample_bytes": 0})


@pytest.fixture(scope="session")
def site():
    """The sums of the report's lines of one function."""

    def find(report, function):
        name = function if isinstance(function, str) else function.__name__
        lines = [line for line in report["memory"]["sites"] if line["name"].rpartition(".")[2] == name]
        keys = {key for line in lines for key in line if key.endswith(("_bytes", "allocations", "frees"))}
        return {key: sum(line[key] for line in lines) for key in keys}

    return find


@pytest.fixture(scope="session")
def native_rows():
    """The rows of this folder's calls to libc. Threads that other tests left behind may allocate too."""

    def find(bundle):
        folder = str(Path(__file__).parent)
        functions = {row.id for row in bundle.records("function") if row.file.startswith(folder)}
        stacks = {row.id for row in bundle.records("frame") if row.function in functions}
        return [row for row in bundle.records("memory_site") if row.native and row.stack in stacks]

    return find


@pytest.fixture(scope="session")
def native_bytes(native_rows):
    """What those allocated, and what is left of it."""

    def sums(session):
        rows = native_rows(session.bundle)
        allocated = sum(row.allocated_bytes for row in rows)
        return allocated, allocated - sum(row.freed_bytes for row in rows)

    return sums


@pytest.fixture
def python(tmp_path):
    """Runs a program in a process of its own, which must succeed in silence on stderr. Returns its output."""

    def run(source, *arguments, before=(), env=None):
        (tmp_path / "program.py").write_text(textwrap.dedent(source).lstrip("\n"))
        command = [sys.executable, *before, "program.py", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=150)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
