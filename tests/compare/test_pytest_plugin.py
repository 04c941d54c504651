import os
import re
import subprocess
import sys

import pytest

import profspec

SUITE = """
import os, sys, time
import profspec, pytest

@pytest.fixture
def prepared():
    with profspec.op("setup"):
        pass

def test_waits(prepared):
    time.sleep(0.15)

@pytest.mark.parametrize("queries", [1, 3])
def test_queries(queries):
    for _ in range(queries):
        with profspec.op("db.query"):
            pass

def test_skips():
    pytest.skip()
"""
TESTS = {f"test_shop.py::test_{name}" for name in ("waits", "queries[1]", "queries[3]")}


@pytest.fixture
def run_pytest(tmp_path):
    """Loads the plugin through its entry point, and no others, which would take seconds."""

    def run(*arguments, suite=SUITE, profile="", start=("-m", "pytest"), **variables):
        (tmp_path / "test_shop.py").write_text(suite)
        (tmp_path / "p.yaml").write_text(profile)
        (tmp_path / "pytest.ini").touch()
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
        done = subprocess.run(
            [sys.executable, *start, "-q", "-p", "profspec", *arguments],
            cwd=tmp_path,
            env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    return run


def test_without_the_flag_nothing_is_loaded(run_pytest):
    suite = """
import sys
def test_modules():
    ours = {name for name in sys.modules if name.startswith(("profspec", "profiling_spec"))}
    assert ours == {"profspec", "profspec.integrations", "profspec.integrations.pytest_plugin"}
"""
    status, output = run_pytest(suite=suite, PROFSPEC_PROFILE_CONFIG="cpu_light")
    assert status == 0 and "profspec" not in output, output


def test_pytest_does_not_warn_when_profspec_was_imported_before_it(run_pytest):
    script = """
import sys, profspec, profiling_spec, pytest
class Installed:  # What pytest does with each package of a plugin's wheel.
    def pytest_configure(self, config):
        config.pluginmanager.rewrite_hook.mark_rewrite("profspec", "profiling_spec")
sys.exit(pytest.main(plugins=[Installed()]))
"""
    status, output = run_pytest(suite="def test_one(): assert True", start=("-c", script))
    assert status == 0 and "warning" not in output, output


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n", "2"]], ids=["alone", "xdist"])
def test_each_test_is_a_run_and_a_broken_budget_fails_the_suite(run_pytest, tmp_path, workers):
    profile = """
extends: cpu_light
budgets:
  - {op: db.query, metric: count, statistic: max, max: 2}
  - {run: "*", metric: count, max: 3}
"""
    status, output = run_pytest(
        *workers, "--profile-config", "p.yaml", "--profspec-output", "t.pspec", profile=profile
    )
    assert status == 1 and re.match("3 passed, 1 skipped.*, 1 error in", output.splitlines()[-1]), output
    assert "ERROR profspec - a budget is broken" in output
    assert "FAILED; 1 broken, 1 passed" in output
    assert re.search(r"test_shop.py::test_waits +[\d.]+% ", output)
    bundle = profspec.open(tmp_path / "t.pspec")
    assert bundle.report()["health"]["complete"]
    assert {run["name"] for run in bundle.report()["runs"] if run["count"]} == TESTS
    assert [op.run for op in bundle.records("op") if op.name == "setup"] == [0]


@pytest.mark.statistical
def test_the_cause_is_the_line_that_waited(run_pytest):
    status, output = run_pytest("--profile-config", "cpu_light", "-k", "waits")
    assert status == 0 and "blocked in test_shop.test_waits (test_shop.py:11)" in output, output


@pytest.mark.parametrize(("disabled", "status", "words"), [("0", 0, "Gate: passed"), ("1", 1, "cannot pass")])
def test_a_profile_of_budgets_alone(run_pytest, disabled, status, words):
    profile = "budgets: [{op: db.query, metric: count, max: 4}]"
    found, output = run_pytest(
        "--profile-config", "p.yaml", "-k", "queries", profile=profile, PROFSPEC_DISABLE=disabled
    )
    assert found == status and words in output, output


def test_a_worker_that_dies_leaves_its_budgets_unchecked(run_pytest):
    suite = "import os\ndef test_lives(): pass\ndef test_dies(): os._exit(1)"
    arguments = "-p", "xdist", "-n", "1", "--max-worker-restart", "0", "--profile-config", "p.yaml"
    status, output = run_pytest(*arguments, suite=suite, profile="budgets: [{run: '*', max: 60 s}]")
    assert status == 1 and "1 could not be checked" in output, output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["p.yaml"], "is not valid"), (["ops", "--profspec-output", "p.yaml"], "was kept")],
)
def test_bad_input_is_refused_before_any_test(run_pytest, arguments, words):
    status, output = run_pytest("--profile-config", *arguments, profile="data_families: [stack_sample]")
    assert status == pytest.ExitCode.USAGE_ERROR and words in output and "Traceback" not in output, output
