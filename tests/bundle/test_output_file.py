import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from profiling_spec.errors import OutputError
from profspec.bundle.output_file import check_output, create_output, output_path, unique_output


def test_a_template_expands_to_an_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANK", "3")
    path = output_path("out/{program}-{pid}-{rank}-{other}.pspec", "jobs/train.py")
    assert path == f"{tmp_path}/out/train-{os.getpid()}-3-{{other}}.pspec"


@pytest.mark.parametrize(
    "name", ["../../x", "..", "", "-rf", "a\0b", "a\nb\x1b[2J", "\udc80", "{pid}", "~", "é" * 999]
)
def test_a_hostile_name_never_steers_the_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANK", "../../7")
    path = Path(output_path("{program}{rank}", name))
    create_output(path, overwrite=False)
    assert os.listdir(tmp_path) == [path.name]
    assert path.name.isprintable()
    assert path.name[0] not in ".-"


def test_an_existing_file_is_kept_unless_it_is_to_be_replaced(tmp_path):
    path = tmp_path / "a.pspec"
    path.write_text("precious")
    path.chmod(0o644)
    for attempt in (create_output, check_output):
        with pytest.raises(OutputError, match="exists"):
            attempt(path, overwrite=False)
    check_output(path, overwrite=True)
    assert path.read_text() == "precious"
    create_output(path, overwrite=True)
    assert (path.stat().st_size, path.stat().st_mode & 0o777) == (0, 0o600)


@pytest.mark.parametrize("attempt", [create_output, check_output])
@pytest.mark.parametrize(
    ("name", "cause"),
    [("no/a.pspec", "does not exist"), (".", "is a folder"), ("a" * 300, "too long"), ("\0", "null")],
)
def test_the_error_names_the_cause(tmp_path, attempt, name, cause):
    with pytest.raises(OutputError, match=cause):
        attempt(tmp_path / name, overwrite=True)
    assert os.listdir(tmp_path) == []


def test_a_thousand_outputs_in_one_instant_are_a_thousand_files(tmp_path, monkeypatch):
    # Each child has the same clock, pid and serial numbers, as containers that share a folder may.
    child = (
        "import os, sys, time; from profspec.bundle.output_file import unique_output\n"
        "time.time_ns = lambda: 10**18; os.getpid = lambda: 1\n"
        "for _ in range(50): unique_output(sys.argv[1])"
    )
    children = [subprocess.Popen([sys.executable, "-c", child, tmp_path / "run"]) for _ in range(2)]
    with monkeypatch.context() as patch, ThreadPoolExecutor(8) as pool:
        patch.setattr(time, "time_ns", lambda: 10**18)
        paths = set(pool.map(unique_output, [tmp_path / "run"] * 900))
    assert [each.wait() for each in children] == [0, 0]
    assert len(paths) == 900
    assert len(list(tmp_path.glob("run-*.pspec"))) == 1000
