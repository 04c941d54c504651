"""What `profspec run` starts, what it refuses, and where the bundle goes."""

import os
import sys
import venv

import pytest

from profiling_spec.options import DEFAULT_BACKENDS
from profspec.capture.registry import load_backend

MARKS = "import profspec\nwith profspec.op('work'):\n    print('ran')\n"

PLUGIN = """
    from profiling_spec import Backend, Capabilities, DataFamily

    class Meter:
        name = "meter"
        capabilities = Capabilities(DataFamily.DEVICE_METRICS)

        def refusals(self, assignment):
            return ()

        def start(self, context):
            if context.assignment.options.plugins["meter"]["busy"]:
                raise RuntimeError("another tool holds the meter")
            return self

        def flush(self): ...
        def stop(self): ...

    backend = Backend("meter", "", [Meter()], settings_schema={"properties": {"busy": {"type": "boolean"}}})
"""
METERED = "data_families: device_metrics\nbackends: meter\nplugins: {meter: {busy: %s}}\n"


def test_by_default_it_names_the_bundle_and_prints_a_summary(lab):
    lab.write(MARKS, "jobs/app.py")
    done = lab.call([*lab.launcher, "jobs/app.py"])
    (bundle,) = lab.folder.glob("app-*.pspec")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert bundle.name in done.stderr
    assert bundle.stat().st_mode & 0o777 == 0o600


def test_an_existing_bundle_is_replaced_only_with_force(lab):
    lab.write(MARKS)
    lab.bundle.write_text("precious")
    done = lab.run()
    assert (done.returncode, done.stdout, lab.bundle.read_text()) == (125, "", "precious")
    assert "-f" in done.stderr
    assert lab.run("-f", "app.py").returncode == 0
    assert lab.ops() == {"work": 1}
    assert sorted(os.listdir(lab.folder)) == ["app.py", "out.pspec"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--set", "sampling.rate=5", "app.py"], 125, "rate_hz"),
        (["--set", "backends=cpu,no_such_backend", "app.py"], 125, "no_such_backend"),
        (["--profile-config", "cpu_lite", "app.py"], 125, "cpu_light"),
        (["--no-such-flag", "app.py"], 125, "--no-such-flag"),
        (["-m"], 125, "nothing to run"),
        (["-o", "missing/out.pspec", "app.py"], 125, "does not exist"),
        # Read-only even for root.
        (["-o", "/sys/out.pspec", "app.py"], 125, "cannot write '/sys/out.pspec'"),
        (["missing.py"], 127, "missing.py"),
        (["--", "no-such-command"], 127, "no-such-command"),
        (["--", "./app.py"], 126, "Permission denied"),
    ],
)
def test_a_refusal_starts_nothing_and_touches_nothing(lab, arguments, status, words):
    lab.write(MARKS)
    lab.bundle.write_text("precious")
    done = lab.run("-f", *arguments)
    assert (done.returncode, done.stdout, lab.bundle.read_text()) == (status, "", "precious")
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert os.listdir(lab.temporary) == []


def test_a_refusal_from_inside_the_interpreter_is_as_clean(lab, install_backend):
    install_backend("meter", PLUGIN)
    lab.write(MARKS)
    lab.write(METERED % "true", "metered.yaml")
    lab.bundle.write_text("precious")
    done = lab.run("-f", "--profile-config", "metered.yaml", "app.py")
    assert (done.returncode, done.stdout, lab.bundle.read_text()) == (125, "", "precious")
    assert "another tool holds the meter" in done.stderr
    assert sorted(os.listdir(lab.folder)) == ["app.py", "metered.yaml", "out.pspec"]


def test_a_plugin_s_settings_are_checked_outside_the_program(lab, install_backend):
    install_backend("meter", PLUGIN)
    lab.write("import sys; print({'jsonschema', 'yaml'} & set(sys.modules))")
    lab.write(METERED % "false", "metered.yaml")
    done = lab.run("--profile-config", "metered.yaml", "app.py")
    assert (done.returncode, done.stdout, done.stderr) == (0, "set()\n", "")


@pytest.mark.parametrize(
    "script",
    [
        f"#!{sys.executable}\n{MARKS}",
        f'#!/bin/sh\nexec "{sys.executable}" app.py',
        f'"{sys.executable}" app.py; true',
    ],
    ids=["console script", "wrapper that execs", "wrapper with no #! that waits"],
)
def test_a_command_that_ends_in_python_is_captured(lab, script):
    lab.write(MARKS)
    lab.write(script, "tool").chmod(0o755)
    done = lab.run("--", "./tool")
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")
    assert lab.ops() == {"work": 1}
    assert lab.health()["complete"]


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["echo", "ran"], 125),
        (["sh", "-c", "echo ran; exit 4"], 4),
        ([sys.executable, "-E", "-c", "print('ran')"], 125),
    ],
)
def test_a_command_to_which_nothing_attached_fails_by_name(lab, command, status):
    done = lab.run("--", *command)
    assert (done.returncode, done.stdout) == (status, "ran\n")
    assert f"no producer attached to {command[0]!r}" in done.stderr
    assert not lab.bundle.exists()


def test_a_command_needs_nothing_of_the_launcher_s_installation(lab):
    lab.write(MARKS)
    done = lab.run("--", "sh", "-c", f'find "${{PYTHONPATH%%:*}}" -type l; "{sys.executable}" app.py')
    assert (done.returncode, done.stdout) == (0, "ran\n")


def test_a_python_without_profspec_runs_and_is_named(lab):
    venv.create(lab.folder / "bare", symlinks=True)
    done = lab.run("--", "bare/bin/python", "-c", "print('ran')", env={"PYTHONPATH": None})
    assert (done.returncode, done.stdout) == (125, "ran\n")
    assert "bare/bin/python cannot import profspec" in done.stderr


@pytest.mark.parametrize("env", [{"PROFSPEC_DISABLE": "1"}, {"PROFSPEC_PROFILE_CONFIG": "empty.yaml"}])
def test_with_nothing_to_capture_the_program_just_runs(lab, env):
    lab.write("name: nothing", "empty.yaml")
    lab.write(MARKS + "raise SystemExit(3)")
    done = lab.run(env=env)
    assert (done.returncode, done.stdout, done.stderr) == (3, "ran\n", "")
    assert not lab.bundle.exists()


def test_interpreter_flags_reach_the_program(lab):
    lab.write("print(__debug__)")
    assert lab.call([sys.executable, "-O", *lab.command()[1:]]).stdout == "False\n"


def test_a_script_s_own_interpreter_refuses_as_the_launcher_does_for_a_command(lab):
    lab.write("print('ran')")
    too_fast = ["--set", "sampling.rate_hz=50000"]
    script, command = lab.run(*too_fast, "app.py"), lab.run(*too_fast, "--", sys.executable, "app.py")
    assert (script.returncode, script.stdout, script.stderr) == (125, "", command.stderr)
    assert "cannot hold more than" in script.stderr and not lab.bundle.exists()


def test_the_default_backends_need_nothing_of_the_launcher():
    producers = [producer for name in DEFAULT_BACKENDS for producer in load_backend(name).producers]
    assert producers and not any(hasattr(producer, "prepare") for producer in producers)
