import itertools
import json
from pathlib import Path

import pytest

import profspec
from profspec.cli import main
from profspec.output.exports import FORMATS


@pytest.fixture
def sample():
    return lambda name: (Path(__file__).parent / "samples" / name).read_bytes()


@pytest.fixture
def saved(tmp_path):
    """Saves bytes, or events as JSON, in a folder of their own."""
    serial = itertools.count()

    def save(content, name="trace.json"):
        if isinstance(content, Path):
            return content
        path = tmp_path / str(next(serial)) / name
        path.parent.mkdir()
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save


@pytest.fixture
def imported(saved):
    def run(*contents):
        output = saved(b"", "imported.pspec")
        assert main(["import", *(str(saved(each)) for each in contents), "-f", "-o", str(output)]) == 0
        return profspec.open(output)

    return run


@pytest.fixture
def refusal(saved, tmp_path, capsys):
    def run(content):
        capsys.readouterr()
        assert main(["import", str(saved(content)), "-o", str(tmp_path / "refused.pspec")]) == 2
        assert not [path for path in tmp_path.iterdir() if path.is_file()]
        return capsys.readouterr().err

    return run


@pytest.fixture
def read_every_way(tmp_path):
    def read(path):
        output = ["-f", "-o", str(tmp_path / "exported")]
        for command in (
            ["report"],
            ["report", "--html", str(tmp_path / f"{Path(path).stem}.html")],
            ["explain"],
            ["query", "--sql", "FROM op LIMIT 1"],
            *(["export", "--format", name, *output] for name in FORMATS),
        ):
            assert main([*command, str(path)]) == 0, command

    return read
