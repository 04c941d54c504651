import json
import os
import subprocess
import sys

import pytest

import profspec

SHELL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

shell, results = InteractiveShell.instance(), {}
for label, cell in json.loads(sys.argv[1]).items():
    with capture_output(display=False) as shown:
        done = shell.run_cell(cell)
    results[label] = [done.result, type(done.error_in_exec).__name__, shown.stdout + shown.stderr]
print(json.dumps(results))
"""
CELLS = {
    "load": "%load_ext profspec\nimport profspec",
    "works": "%%profspec\nwith profspec.op('multiply'):\n    answer = 6 * 7\nanswer",
    "after": "answer",
    "quiet": "%%profspec --profile-config ops -o 'a cell.pspec'\nwith profspec.op('kept'): pass\nanswer;",
    "raises": "%%profspec --set sampling.rate_hz=100\nwith profspec.op('divide'):\n    1 / 0",
    "invalid": "%%profspec --set sampling.rate=1\nanswer = 0",
    "exists": "%%profspec -o 'a cell.pspec'\nanswer = 0",
    "unknown": "%%profspec --nope\nanswer = 0",
    "last": "answer",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def cells(folder):
    command, environment = (
        [sys.executable, "-c", SHELL, json.dumps(CELLS)],
        os.environ | {"IPYTHONDIR": str(folder)},
    )
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def test_a_cell_shows_its_report_and_keeps_its_value_and_variables(cells):
    value, _, shown = cells["works"]
    assert value == cells["after"][0] == 42
    assert "Health: complete" in shown and "multiply" in shown


def test_the_bundle_is_kept_if_asked(cells, folder):
    assert cells["quiet"][0] is None
    assert [op.name for op in profspec.open(folder / "a cell.pspec").records("op")] == ["kept"]


def test_an_exception_is_the_cells_own_and_the_report_still_shows(cells):
    _, error, shown = cells["raises"]
    assert error == "ZeroDivisionError" and "Health: complete" in shown


def test_a_refusal_runs_nothing(cells):
    assert [cells[label][1] for label in ("invalid", "exists", "unknown")] == ["UsageError"] * 3
    assert "rate_hz" in cells["invalid"][2] and cells["last"][0] == 42
