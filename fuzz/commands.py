"""Runs profspec's commands in this process. Each may refuse its input, and none may raise."""

import contextlib
import io
import json
import os
import tempfile

from profspec.cli import main
from profspec.output.exports import FORMATS

READERS = [
    ["report", "{}"],
    ["report", "{}", "--json"],
    ["report", "{}", "--run", "a"],
    ["report", "{}", "--html", "{}.html"],
    ["explain", "{}"],
    ["explain", "{}", "--json"],
    ["gate", "{}"],
    ["query", "{}", "--sql", "FROM run, op, sample, session LIMIT 3"],
    ["compare", "--base", "{}", "--new", "{}"],
    *(["export", "{}", "--format", name, "-o", "{}.out"] for name in FORMATS),
    *(["export", "{}", "--format", "folded", "--weight", each, "-o", "{}.out"] for each in ("ops", "peak")),
]


@contextlib.contextmanager
def as_file(data):
    with tempfile.TemporaryDirectory(prefix="profspec-fuzz-") as folder:
        path = os.path.join(folder, "input")
        with open(path, "wb") as file:
            file.write(data)
        yield path


def run(command, path):
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output if "--json" not in command else None),
    ):
        status = main([word.replace("{}", path) for word in command])
    assert "\x1b" not in output.getvalue(), "a name reached the terminal unescaped"
    if "--json" in command and status == 0:
        json.loads(output.getvalue(), parse_constant=_no_json)
    return status


def read(path, choice):
    return run(READERS[choice % len(READERS)], path)


def _no_json(constant):
    raise AssertionError(f"{constant} is not JSON")
