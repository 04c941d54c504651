import os
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

import pytest

import profspec

EVERYTHING = Path(__file__).parents[2] / "stress" / "everything.yaml"


class Lab:
    """A folder in which to run one program, with profspec and without."""

    def __init__(self, folder):
        self.folder = folder
        self.bundle = folder / "out.pspec"
        # Short, since a fork server puts its socket there, and a socket's path holds 107 bytes.
        self.temporary = Path(tempfile.mkdtemp(prefix="", dir=folder.parent))
        self.launcher = [sys.executable, "-m", "profspec", "run"]
        self._started = []

    def write(self, source, name="app.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def start(self, command, env=None, **options):
        environment = {**os.environ, "TMPDIR": str(self.temporary), **(env or {})}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env={name: value for name, value in environment.items() if value is not None},
            text=True,
            errors="backslashreplace",
            start_new_session=True,
            **pipes | options,
        )
        self._started.append(process)
        return process

    def call(self, command, input="", **options):
        process = self.start(command, **options)
        out, err = process.communicate(input, timeout=120)
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def command(self, *arguments):
        return [*self.launcher, "-q", "-o", self.bundle.name, *(arguments or ["app.py"])]

    def run(self, *arguments, **options):
        return self.call(self.command(*arguments), **options)

    def unchanged(self, *arguments, **options):
        """Run it both ways, and require the same status and the same text on both streams."""
        arguments = arguments or ("app.py",)
        plain = self.call(
            list(arguments[1:]) if arguments[0] == "--" else [sys.executable, *arguments], **options
        )
        profiled = self.run(*arguments, **options)
        assert profiled.stderr == plain.stderr
        assert profiled.stdout == plain.stdout
        assert profiled.returncode == plain.returncode
        return profiled

    def health(self):
        return profspec.open(self.bundle).report()["health"]

    def problems(self):
        return "\n".join(self.health()["problems"])

    def ops(self):
        return Counter(op.name for op in profspec.open(self.bundle).records("op"))

    def close(self):
        for process in self._started:
            with process:
                process.kill()


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.close()


@pytest.fixture(params=["default", "everything"])
def each_profile(request, lab):
    """Runs the test again with every host family on, and every call and line traced."""
    if request.param == "everything":
        lab.launcher += ["--profile-config", str(EVERYTHING)]
        lab.launcher += ["--set", "capture_filter.executable_function_pattern=*"]
        lab.launcher += ["--set", "output.buffer=512MiB"]  # So that a stalled writer drops nothing.
    return request.param
