"""What the reading commands share: the progress bar, pipes, the extra and completion."""

import io
import os
import subprocess
import sys

import pytest

from profiling_spec import records as r
from profspec.bundle import progress
from profspec.cli import main
from profspec.output import progress_bar
from profspec.output.exports import FORMATS

PROFSPEC = [sys.executable, "-m", "profspec"]


class Terminal(io.TextIOWrapper):
    def __init__(self):
        super().__init__(io.BytesIO(), "utf-8", write_through=True)

    def isatty(self):
        return True

    def shown(self):
        return self.buffer.getvalue().decode()


@pytest.fixture
def all_work_is_long(monkeypatch):
    monkeypatch.setattr(progress_bar, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for variable in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize(
    "command", [["report", "--json"], ["export", "--format", "chrome"], ["query", "--sql", "from op"]]
)
def test_a_bar_shows_on_a_terminal_alone(all_work_is_long, varied, monkeypatch, capsys, command):
    arguments = [*command, str(varied())]
    assert main(arguments) == 0
    plain = capsys.readouterr()
    assert "\x1b" not in plain.err
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert main(arguments) == 0
    shown = sys.stderr.shown()
    assert "Opening" in shown and shown.count("\x1b[?25l") == shown.count("\x1b[?25h")
    assert shown.rpartition("\x1b[2K")[2] == plain.err and capsys.readouterr().out == plain.out


def test_the_bar_is_gone_before_an_error(all_work_is_long, varied, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert main(["export", str(varied()), __file__, "--format", "jsonl"]) == 2
    assert sys.stderr.shown().rpartition("\x1b[2K")[2].startswith("error: ")


def test_an_inner_pass_is_a_part_of_the_outer_ones_step():
    class Watcher(list):
        def show(self, label, share):
            self.append((label, share))

        def hide(self):
            self.append(None)

    seen = Watcher()
    with progress.watched_by(seen):
        steps = [b for _ in progress.tracked("ab", "outer", 2) for b in progress.tracked("xy", "inner", 2)]
        assert seen == [*(("outer", share) for share in (0, 0, 0.25, 0.5, 0.5, 0.75)), None]
    assert steps == list("xyxy")


def test_a_binary_format_is_not_written_to_a_terminal(varied, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", Terminal())
    assert main(["export", str(varied()), "--format", "pprof"]) == 2
    assert not sys.stdout.shown() and "-o" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [["report"], ["query", "--sql", "from op"], *(["export", "--format", name] for name in FORMATS)],
    ids=lambda command: command[-1],
)
def test_a_closed_pipe_is_quiet(writer, command):
    path = writer().put(*(r.Op(f"op {n}", n, 1) for n in range(600)), r.Loss("a", "b", 1)).finish()
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run([*PROFSPEC, *command, path], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "pstats"])
def test_standard_output_gets_the_bytes_of_the_file(export, varied, capsysbinary, format):
    path = varied()
    assert main(["export", str(path), "--format", format]) == 0
    assert capsysbinary.readouterr().out == export(format, path).read_bytes()


def test_only_parquet_and_sql_need_the_extra(varied, tmp_path):
    script = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys(["duckdb", "pyarrow", "numpy", "google"]))
        from profspec.cli import main
        for name in {list(FORMATS)}:
            print(name, main(["export", sys.argv[1], "--format", name, "-o", name]))
        print("query", main(["query", sys.argv[1], "--sql", "from op"]))"""
    done = subprocess.run(
        [sys.executable, "-c", script, varied()], capture_output=True, text=True, cwd=tmp_path
    )
    statuses = dict(line.split() for line in done.stdout.splitlines())
    assert statuses == dict.fromkeys(FORMATS, "0") | {"parquet": "3", "query": "3"}
    assert done.stderr.count("needs the extra `export`") == 2 and not (tmp_path / "parquet").exists()


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("quer", {"query"}),
        ("export --format p", {"perfetto", "pprof", "pstats", "parquet"}),
        ("export --we", {"--weight"}),
        ("report my", {"my.pspec"}),
        ("report my.pspec my", {"my.pspec"}),
        ("run --profile-config cpu_l", {"cpu_light", "cpu_local.yaml"}),
        ("run -q ap", {"app.py"}),
    ],
)
def test_bash_completes(tmp_path, capsys, line, offered):
    for name in ("my.pspec", "cpu_local.yaml", "app.py"):
        (tmp_path / name).touch()
    assert main(["completion", "bash"]) == 0
    press_tab = f"""
        COMP_WORDS=(profspec {line}); COMP_CWORD={len(line.split())}
        $(complete -p profspec | sed 's/.*-F //; s/ .*//'); printf '%s\\n' "${{COMPREPLY[@]}}" """
    script = capsys.readouterr().out + press_tab
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, cwd=tmp_path)
    assert set(done.stdout.split()) == offered


def test_run_loads_nothing_for_completion_or_progress():
    script = "import sys; from profspec.cli import main; main(['run', '--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "profspec.cli.run" in loaded and not loaded & {"shtab", "rich", "profspec.output.progress_bar"}
