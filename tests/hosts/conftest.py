"""Clusters and jobs run in processes of their own, so that no thread or import of theirs stays in pytest's."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

HERE = Path(__file__).parent
SCHEMA = json.loads((HERE.parents[1] / "schemas/report.schema.json").read_text())


class Shell:
    interpreter = sys.executable

    def __init__(self, folder):
        self.folder = folder

    @contextlib.contextmanager
    def started(self, *arguments, **variables):
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        with process:
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def finish(self, process):
        out, err = process.communicate(timeout=170)
        assert process.returncode == 0, err
        return out, err

    def python(self, *arguments, **variables):
        with self.started(*arguments, **variables) as process:
            return self.finish(process)

    def report(self, *arguments):
        report = json.loads(self.python("-m", "profspec", "report", "--json", *arguments)[0])
        jsonschema.validate(report, SCHEMA)
        return report


@pytest.fixture(scope="module")
def new_shell(tmp_path_factory):
    return lambda: Shell(tmp_path_factory.mktemp("hosts"))
