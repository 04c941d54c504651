"""Which of `extends`, the file, the environment and `--set` wins, and where each value says it came from."""

import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiling_spec import CounterSet, DataFamily, InvalidProfileError, log
from profiling_spec.loading import capture_disabled, load, parse_settings, resolve


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PROFSPEC_")]:
        monkeypatch.delenv(name)


@settings(max_examples=40, deadline=None)
@given(rates=st.tuples(*[st.none() | st.integers(1, 9999) | st.just("null")] * 4))
def test_the_last_layer_to_give_a_value_wins(tmp_path_factory, rates):
    base, own = (tmp_path_factory.getbasetemp() / name for name in ("base.yaml", "own.yaml"))
    lines = ["" if rate is None else f"sampling: {{rate_hz: {rate}}}" for rate in rates]
    base.write_text(lines[0])
    own.write_text(f"extends: base.yaml\n{lines[1]}")
    variables = {} if rates[2] is None else {"PROFSPEC_SAMPLING__RATE_HZ": str(rates[2])}
    flags = [] if rates[3] is None else [f"sampling.rate_hz={rates[3]}"]
    with mock.patch.dict(os.environ, variables):
        options = load(own, overrides=parse_settings(flags))

    origins = ["default", f"{base}:1", f"{own}:2", "PROFSPEC_SAMPLING__RATE_HZ", "--set sampling.rate_hz"]
    rate, origin = [layer for layer in zip([1000, *rates], origins, strict=True) if layer[0] is not None][-1]
    assert (options.sampling.rate_hz, options.origin("sampling.rate_hz")) == (
        1000 if rate == "null" else rate,
        origin,
    )


def test_maps_merge_lists_replace_and_null_resets():
    Path("team").mkdir()
    Path("team/base.yaml").write_text(
        "extends: cpu_light\nruns: {one_in: 5}\nmemory: {sample_bytes: 1}\nbackends: cpu"
    )
    Path("team/own.yaml").write_text(
        "extends: base.yaml\nruns: {skip_first: 2}\nmemory: null\ndata_families: [queue_events]\nbackends: ~"
    )
    options = load("team/own.yaml")
    assert (options.runs.one_in, options.runs.skip_first, options.memory.sample_bytes) == (5, 2, 524288)
    assert (options.data_families, options.backends_named) == (DataFamily.QUEUE_EVENTS, False)
    keys = [
        "runs.one_in",
        "runs.skip_first",
        "runs.slower_than",
        "data_families.queue_events",
        "metrics.interval",
    ]
    origins = ["team/base.yaml:2", "team/own.yaml:2", "default", "team/own.yaml:4", "default"]
    assert [options.origin(key) for key in keys] == origins
    assert options.origin("sampling.rate_hz").startswith("cpu_light.yaml:")


def test_a_cycle_is_spelt_out():
    Path("a.yaml").write_text("extends: b.yaml")
    Path("b.yaml").write_text("\nextends: ./a.yaml")
    with pytest.raises(InvalidProfileError, match=r"(?s)b\.yaml:2.*a\.yaml -> b\.yaml -> \./a\.yaml"):
        load("a.yaml")


def test_a_long_chain_is_refused():
    for number in range(20):
        Path(f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    with pytest.raises(InvalidProfileError, match="16 files"):
        load("0.yaml")


def test_a_file_hides_the_ready_profile_of_its_name_and_may_extend_it():
    ready = resolve("cpu_light.yaml")
    assert resolve("cpu_light.yaml") is ready
    Path("cpu_light").mkdir()
    Path("cpu_light.yaml").write_text("extends: cpu_light.yaml\nsampling: {rate_hz: 7}")
    local = resolve("cpu_light.yaml")
    assert (local.sampling.rate_hz, local.data_families) == (7, ready.data_families)
    assert resolve("cpu_light") == ready


def test_the_profile_is_the_argument_else_the_variable_else_cpu_light(monkeypatch):
    assert load().name == "cpu_light"
    monkeypatch.setenv("PROFSPEC_PROFILE_CONFIG", "ops")
    assert [load().name, load("cpu_light").name, load(env=False).name] == ["ops", "cpu_light", "cpu_light"]
    monkeypatch.setenv("PROFSPEC_PROFILE_CONFIG", "gone.yaml")
    with pytest.raises(InvalidProfileError, match=r"PROFSPEC_PROFILE_CONFIG  gone\.yaml"):
        load()


def test_the_schema_gives_a_variable_its_type(monkeypatch):
    for name, value in {
        "NAME": "1.10",
        "DATA_FAMILIES": "stack_samples, counter-ranges",
        "COUNTER_SETS": "[{name: a, counters: [cpu_time]}]",
        "CAPTURE_FILTER__EXECUTABLE_FUNCTION_PATTERN": "*",
        "OUTPUT__PATH": "{pid}.pspec",
        "PROCESSES__CHILDREN": "0",
        "PLUGINS__GPU__DEPTH": "3",
    }.items():
        monkeypatch.setenv(f"PROFSPEC_{name}", value)
    options = load()
    assert (options.name, options.data_families) == (
        "1.10",
        DataFamily.STACK_SAMPLES | DataFamily.COUNTER_RANGES,
    )
    assert options.counter_sets == (CounterSet("a", ["cpu_time"]),)
    assert (options.capture_filter.executable_function_pattern, options.output.path) == ("*", "{pid}.pspec")
    assert (options.processes.children, options.plugins) == (False, {"gpu": {"depth": 3}})
    assert options.origin("counter_sets[0].counters[0]") == "PROFSPEC_COUNTER_SETS"


def test_only_load_reads_the_environment(monkeypatch):
    monkeypatch.setenv("PROFSPEC_SAMPLING__RATE_HZ", "250")
    plain = load("ops", env=False)
    assert [each.sampling.rate_hz for each in (plain, resolve("ops"), resolve({}), resolve(plain))] == [
        1000
    ] * 4
    again = load(plain)
    assert again.sampling.rate_hz == 250
    for key in ("data_families.executable_metadata", "runs.one_in"):
        assert again.origin(key) == plain.origin(key)


def test_wrong_variables_and_flags_are_reported_together(monkeypatch):
    monkeypatch.setenv("PROFSPEC_SAMPLING_RATE_HZ", "250")
    monkeypatch.setenv("PROFSPEC_DISABLE", "maybe")
    monkeypatch.setenv("PROFSPEC_CAPTURE_FILTER__EXECUTABLE_FUNCTION_PATTERN", "")
    monkeypatch.setenv("_PROFSPEC_PRIVATE", "x")
    flags = ["runs.onein=2", "budgets[0].max=1s", "backends=[cpu", "extends=ops", "runs.one_in=0"]
    with pytest.raises(InvalidProfileError) as caught:
        load(overrides=parse_settings(flags))
    said = {problem.origin: str(problem) for problem in caught.value.problems}
    expected = {
        "PROFSPEC_SAMPLING_RATE_HZ": "did you mean PROFSPEC_SAMPLING__RATE_HZ?",
        "PROFSPEC_DISABLE": "1 or 0",
        "PROFSPEC_CAPTURE_FILTER__EXECUTABLE_FUNCTION_PATTERN": "empty",
        "--set runs.onein": "did you mean runs.one_in?",
        "--set budgets[0].max": "replaced whole",
        "--set backends": "not valid YAML",
        "--set extends": "--profile-config",
        "--set runs.one_in": "at least 1",
    }
    assert said.keys() == expected.keys()
    assert [origin for origin, words in expected.items() if words not in said[origin]] == []


def test_flags_apply_in_order_and_need_an_equals_sign():
    flags = ["runs.one_in=2", "runs={one_in: 3, skip_first: 1}", "runs.one_in=4", "name='a=b'"]
    options = load(overrides=parse_settings(flags))
    assert (options.runs.one_in, options.runs.skip_first, options.name) == (4, 1, "a=b")
    with pytest.raises(InvalidProfileError, match="KEY=VALUE"):
        parse_settings(["runs.one_in"])


def test_python_overrides_take_python_values():
    overrides = {"data_families": DataFamily.QUEUE_EVENTS, "output.path": Path("a.pspec"), "name": "null"}
    options = load(overrides=overrides)
    assert (options.data_families, options.output.path, options.name) == (1, "a.pspec", "null")


@pytest.mark.parametrize(("value", "disabled"), [("1", True), ("true", True), ("0", False), ("", False)])
def test_disabling_capture_leaves_loading_alone(monkeypatch, value, disabled):
    monkeypatch.setenv("PROFSPEC_DISABLE", value)
    assert capture_disabled() is disabled
    assert load().requests_stack_samples


def test_the_log_is_silent_until_asked_and_configures_nothing(monkeypatch, capsys):
    import structlog

    log.debug("unheard")
    monkeypatch.setenv("PROFSPEC_LOG", "debug")
    log.debug("heard", count=3)
    out, err = capsys.readouterr()
    assert out == ""
    assert err.endswith("event='heard' count=3\n")
    assert "unheard" not in err
    assert not structlog.is_configured()
