"""Every example of the manual is run as it is written, from the top of its page to the bottom.

A page starts in a copy of `manual/folder`, after its `SETUP`. A YAML block whose first line is `# NAME.yaml` is saved
under that name. A Python block runs alone, with `profspec` imported, unless `manual/around/PAGE.HEADING.py` exists:
that program is given the heading's blocks as its arguments, supplies what they use, and checks what they did.
"""

import argparse
import contextlib
import http.client
import itertools
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from profspec import cli

ROOT = Path(__file__).resolve().parents[2]
MANUAL = Path(__file__).with_name("manual")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHELL = ("sh", "console")
NO_EXAMPLES = ("text", "toml", "sql")  # tests/exports runs the SQL.
SECONDS = 150

NOT_RUN = {
    r"^pip install": "it installs packages; .ci/check-packages installs profspec in each way",
    r"^make ": "it installs packages; .ci/run makes these targets",
    r"embed\.pspec": "it needs the packages of the line above it, and downloads a model",
    r"torchrun --nnodes 2|job-\*\.pspec": "it needs two hosts",
}

APP_BUNDLE = "profspec run -q -o app.pspec app.py"
SETUP = {
    "commands": "mkdir -p .zfunc .config/fish/completions",
    "devices": "${CC:-cc} fill.c -lOpenCL",
    "exports": APP_BUNDLE,
    "html": f"{APP_BUNDLE}; mkdir old new; cp app.pspec old; profspec run -q -o new/app.pspec app.py",
    "import": "python tiny_model.py onnxruntime_profile__2026-01-05_10-20-30.json",
    "regressions": """
        cp app.py bench.py; git init -q; git add bench.py
        git -c user.name=test -c user.email=test@localhost commit -qm base
        git update-ref refs/remotes/origin/main HEAD""",
    "report": f"{APP_BUNDLE}; profspec run -q -o rank0.pspec app.py; cp app.pspec rank1.pspec",
    "runtimes": """iree-compile model.mlir -o model.vmfb \\
        --iree-hal-target-device=local --iree-hal-local-target-device-backends=vmvx""",
}


def blocks(page):
    """The heading, language and text of each fenced block."""
    heading = ""
    pattern = r"^#+ ([^\n]*)|^ *```(\w*)\n(.*?)^ *```"
    for title, language, text in re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE):
        if title:
            heading = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        else:
            yield heading, language, text


def commands(language, text):
    if language == "console":
        return re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.MULTILINE)
    return re.findall(r"^for [\s\S]*?^done$|^(?:.*\\\n)*.+", text, re.MULTILINE)


def is_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


EXAMPLES = [(page, *block) for page in PAGES for block in blocks(page) if block[1] not in NO_EXAMPLES]
COMMANDS = [each for *_, language, text in EXAMPLES if language in SHELL for each in commands(language, text)]


class Reader:
    """Someone who types the examples into a terminal of their own."""

    def __init__(self, folder):
        self.folder = shutil.copytree(MANUAL / "folder", folder)
        shutil.copy(ROOT / "examples/service/shop.py", folder)
        (folder / "examples").symlink_to(ROOT / "examples")
        foreign = ("PROFSPEC_", "PYTEST_", "GIT_", "XDG_", "OPENCL_LAYERS")
        self.environment = {
            name: text for name, text in os.environ.items() if not name.startswith(foreign)
        } | {
            "HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            "OMP_NUM_THREADS": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            # The other installed plugins would take seconds to load.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": "-p profspec -p xdist",
        }

    @contextlib.contextmanager
    def started(self, arguments, variables=None, **options):
        with subprocess.Popen(
            arguments,
            cwd=self.folder,
            env=self.environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            **options,
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def shell(self, command):
        (self.serve if re.search(r"\b(uvicorn|gunicorn) ", command) else self.complete)(command)

    def complete(self, command):
        with self.started(["bash", "-euo", "pipefail", "-c", command]) as process:
            output = process.communicate(timeout=SECONDS)[0]
        # Any verdict will do, since it rests on the machine's noise.
        judged = command.startswith("profspec compare") and "error: " not in output and "Base: " in output
        assert (process.returncode == 0 or judged) and "Traceback" not in output, f"$ {command}\n{output}"

    def serve(self, command):
        """The server is handed a free port on loopback, answers some requests, and is stopped."""
        with contextlib.ExitStack() as stack:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                address, fd = listener.getsockname(), listener.fileno()
                variables = {"UVICORN_FD": str(fd), "GUNICORN_CMD_ARGS": f"--no-control-socket -b fd://{fd}"}
                server = stack.enter_context(
                    self.started(["bash", "-c", f"exec {command}"], variables, pass_fds=[fd])
                )
            with contextlib.suppress(ConnectionError):  # Then it has ended, and its output says why.
                for item in range(12):
                    with contextlib.closing(http.client.HTTPConnection(*address, timeout=SECONDS)) as client:
                        client.request("GET", f"/thumbnails/{item}")
                        assert client.getresponse().status == 200
                server.terminate()
            output = server.communicate(timeout=SECONDS)[0]
        # uvicorn raises the signal again once it has shut down.
        assert server.returncode in (0, -signal.SIGTERM) and "profspec: wrote" in output, (
            f"$ {command}\n{output}"
        )

    def python(self, *arguments):
        with self.started([sys.executable, *arguments]) as process:
            output = process.communicate(timeout=SECONDS)[0]
        assert process.returncode == 0, f"{arguments[-1]}\n{output}"
        return output


@pytest.mark.parametrize("page", dict.fromkeys(page for page, *_ in EXAMPLES), ids=lambda page: page.name)
def test_the_examples_work(page, tmp_path, install_backend):
    if page.stem == "backends":
        install_backend("gc_pauses", (ROOT / "examples/backend/gc_pauses.py").read_text())
    reader = Reader(tmp_path / "project")
    if page.stem in SETUP:
        reader.shell(SETUP[page.stem])
    for (heading, language), group in itertools.groupby(blocks(page), key=lambda block: block[:2]):
        texts = [text for *_, text in group]
        around = MANUAL / "around" / f"{page.stem}.{heading}.py"
        if language == "python" and around.exists():
            assert len(texts) == 1 or "sys.argv[1:]" in around.read_text(), f"{around.name} runs one block"
            reader.python(around, *texts)
            continue
        for text in texts:
            if language == "python":
                program = text if "import profspec" in text else f"import profspec\n{text}"
                assert "Traceback" not in reader.python("-c", program)
            elif language in SHELL:
                for command in filter(is_run, commands(language, text)):
                    reader.shell(command)
            elif language == "yaml":
                if named := re.match(r"# (\S+\.yaml)\n", text):
                    (reader.folder / named[1]).write_text(text)
            else:
                assert language in NO_EXAMPLES, f"nothing runs a block of {language!r}"


@pytest.mark.parametrize("command", dict.fromkeys(itertools.filterfalse(is_run, COMMANDS)))
def test_a_command_that_is_not_run_is_well_formed(command):
    program, verb, *rest = shlex.split(command, comments=True)
    if program == "profspec":
        module, parser = cli._command(verb), cli._parsers()[1][verb]
        module.configure(parser)
        args = getattr(module, "parse", argparse.ArgumentParser.parse_args)(parser, rest)
        if profile := getattr(args, "profile_config", None):
            assert (ROOT / "configs" / f"{profile}.yaml").exists()
        assert all((ROOT / word).exists() for word in rest if word.startswith("examples/"))
    elif program == "make":
        assert re.search(rf"^{verb}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    else:
        for folder, extras in re.findall(r" '?(\.[\w/]*)(?:\[(.*?)\])?", f" {' '.join(rest)}"):
            project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
            assert set(re.findall(r"\w+", extras)) <= set(project.get("optional-dependencies", ()))


def test_nothing_here_has_outlived_its_example():
    used = {f"{page.stem}.{heading}" for page, heading, language, _ in EXAMPLES if language == "python"}
    assert {path.stem for path in (MANUAL / "around").glob("*.py")} <= used
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, each) for each in COMMANDS)] == []
    assert set(SETUP) <= {page.stem for page in PAGES}
