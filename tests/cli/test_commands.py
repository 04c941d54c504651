"""`check`, `list` and `init`, and what all commands share."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from profiling_spec.families import FAMILY_BY_NAME
from profiling_spec.loading import load, ready_profiles
from profspec.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        return main(arguments), *capsys.readouterr()

    return call


def test_check_shows_where_each_value_came_from(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text("name: mine\ndata_families: [stack_samples]\n")
    monkeypatch.setenv("PROFSPEC_OUTPUT__BUFFER", "1 MiB")
    arguments = ["check", "--profile-config", "mine.yaml", "--set", "sampling.rate_hz=250"]
    status, out, _ = cli(*arguments, "--json")
    found = json.loads(out)
    assert (status, found["ok"], found["profile"]["sampling"]["rate_hz"]) == (0, True, 250)
    assert found["origins"]["data_families"] == "mine.yaml:2"
    assert found["origins"]["output.buffer"] == "PROFSPEC_OUTPUT__BUFFER"
    assert found["origins"]["sampling.rate_hz"].startswith("--set")
    assert found["origins"]["output.path"] == "default"
    assert found["plan"]["implied"] == {"executable_metadata": "stack_samples"}
    _, out, _ = cli(*arguments)
    assert re.search(r"sampling.rate_hz +250 +--set", out)
    assert "executable_metadata is implied by stack_samples" in out
    assert os.listdir(tmp_path) == ["mine.yaml"]


@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [
        ("sampling.rate=5", 2, "rate_hz"),
        ("data_families=stack_sample", 2, "stack_samples"),
        ("backends=cpu,no_such_backend", 3, "no_such_backend"),
    ],
)
def test_check_tells_invalid_from_unsupported(cli, setting, status, words):
    found, out, err = cli("check", "--set", setting, "--json")
    assert found == status
    assert err.startswith("error: ")
    assert words in err
    assert json.loads(out)["problems"][0]["origin"].startswith("--set")


def test_a_refusal_blames_the_file_only_for_its_own_faults(cli, tmp_path):
    for setting in ("sampling.rate=5", "sampling.rate_hz=fast", "data_families=stack_sample"):
        assert cli("check", "--set", setting)[2].startswith("error: an override is not valid")
    (tmp_path / "mine.yaml").write_text("samplng: {}")
    _, _, err = cli("check", "--profile-config", "mine.yaml", "--set", "sampling.rate=5")
    assert err.startswith("error: mine.yaml is not valid")


@pytest.mark.parametrize("flag", ["--profile", "--config", "--profile_config", "--profile=memory"])
def test_run_names_the_flag_that_was_meant(cli, flag):
    status, _, err = cli("run", flag, "memory", "app.py")
    assert status == 125
    assert "did you mean --profile-config?" in err


def test_a_misspelt_variable_is_an_error(cli, monkeypatch):
    monkeypatch.setenv("PROFSPEC_SAMPLING_RATE_HZ", "5")
    status, _, err = cli("check")
    assert status == 2
    assert "PROFSPEC_SAMPLING__RATE_HZ" in err


def test_list_gives_every_family_and_ready_profile(cli):
    families = {each["name"]: each for each in json.loads(cli("list", "families", "--json")[1])}
    assert {name: 1 << each["bit"] for name, each in families.items()} == FAMILY_BY_NAME
    assert "cpu" in families["stack_samples"]["backends"]
    assert all(each["available"] != bool(each["reason"]) for each in families.values())
    profiles = {each["name"]: each for each in json.loads(cli("list", "profiles", "--json")[1])}
    assert profiles.keys() == ready_profiles().keys()
    assert profiles["cpu_light"]["available"]


def test_list_gives_an_absent_backend_as_the_one_reason(cli, monkeypatch, tmp_path):
    (tmp_path / "lone.yaml").write_text("# Lone.\nbackends: no_such_backend\ndata_families: stack_samples")
    monkeypatch.setattr("profspec.cli.listing.ready_profiles", lambda: {"lone": tmp_path / "lone.yaml"})
    (profile,) = json.loads(cli("list", "profiles", "--json")[1])
    assert not profile["available"]
    assert "stack_samples" not in profile["reason"]


def test_list_survives_a_broken_plugin_and_says_why(cli, install_backend):
    install_backend("faulty", "raise RuntimeError('no \\x1b[2J licence')")
    status, out, _ = cli("list", "backends")
    assert status == 0
    assert re.search(r"^cpu +yes", out, re.MULTILINE)
    assert re.search(r"^faulty +no\n.*RuntimeError: no \\x1b\[2J licence", out, re.MULTILINE)


def test_list_probes_each_counter(cli, install_backend):
    install_backend(
        "meter",
        """
        from profiling_spec import Backend, Capabilities, DataFamily, Problem

        class Meter:
            name = "meter"
            capabilities = Capabilities(DataFamily.COUNTER_RANGES, counters={"volts", "amps"})

            def refusals(self, assignment):
                if "amps" in assignment.options.counter_sets[0].counters:
                    yield Problem("counter_sets", "no shunt is fitted")

        backend = Backend("meter", "", [Meter()])
        """,
    )
    found = json.loads(cli("list", "counters", "--json")[1])
    reasons = {each["name"]: each["reason"] for each in found if each["backend"] == "meter"}
    assert reasons == {"amps": "no shunt is fitted", "volts": None}


@pytest.mark.parametrize("name", sorted(ready_profiles()))
def test_init_prints_the_ready_profile(cli, tmp_path, name):
    status, out, _ = cli("init", name)
    (tmp_path / "mine.yaml").write_text(out)
    assert status == 0
    assert load("mine.yaml", env=False) == load(name, env=False)


def test_the_keys_that_init_comments_out_are_valid(cli):
    text = re.sub(r"^# (?=[a-z_]+:|  )", "", cli("init")[1], flags=re.MULTILINE)
    profile = yaml.safe_load(text)
    profile["data_families"].append("counter_samples")
    assert load(profile, env=False).budgets


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "usage"),
        (["chek"], "did you mean check?"),
        (["app.py"], "profspec run"),
        (["init", "cpu_lite"], "cpu_light"),
        (["check", "memory"], "did you mean --profile-config memory?"),
        (["report", "app.pspec", "--jsno"], "did you mean --json?"),
        (["report", "app.pspec", "-z"], "profspec report --help"),
    ],
)
def test_wrong_usage_exits_2_with_a_hint(cli, arguments, words):
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert words in err


def test_ctrl_c_is_quiet(cli, monkeypatch):
    def interrupted(args):
        raise KeyboardInterrupt

    monkeypatch.setattr("profspec.cli.check.execute", interrupted)
    assert cli("check") == (130, "", "")


def test_a_closed_pipe_is_quiet():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([sys.executable, "-m", "profspec", "init"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")
