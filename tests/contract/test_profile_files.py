"""Profiles as people save them, and as they get them wrong."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiling_spec import Budget, DataFamily, InvalidProfileError, ProfileOptions
from profiling_spec.loading import check_plugin_settings, resolve

PATTERN = "capture_filter.executable_function_pattern"
COUNTING = "data_families: counter_samples\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(content):
    Path("p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve("p.yaml")


def problems(content):
    with pytest.raises(InvalidProfileError) as caught:
        loaded(content)
    return caught.value.problems


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_line_ends(encoding, newline):
    options = loaded(newline.join(["name: café", "", "data_families: stack_samples", ""]).encode(encoding))
    assert (options.name, options.data_families) == ("café", DataFamily.STACK_SAMPLES)
    assert options.origin("data_families.stack_samples") == "p.yaml:3"


def test_json_with_tabs_and_escapes():
    options = loaded(json.dumps({"name": "\N{SNAKE}", "sampling": {"rate_hz": 1e2}}, indent="\t"))
    assert (options.name, options.sampling.rate_hz) == ("\N{SNAKE}", 100)


@pytest.mark.parametrize(
    "spelling",
    [
        "[stack_samples, host_execution_events]",
        "[STACK_SAMPLES, host-execution]",
        "stack-samples, Host-Execution-Events",
        "0x100000002",
        "0x1_0000_0002",
        "4294967298",
    ],
)
def test_spellings_of_families(spelling):
    assert loaded(f"data_families: {spelling}").data_families == 0x100000002


@pytest.mark.parametrize(
    ("text", "section", "field", "expected"),
    [
        *(
            (f"sampling: {{rate_hz: {r}}}", "sampling", "rate_hz", 1000)
            for r in ("1 kHz", "1e3", "1_000", "'1000'")
        ),
        ("sampling: {rate_hz: 0.25kHz}", "sampling", "rate_hz", 250),
        ("sampling: {rate_hz: 0100}", "sampling", "rate_hz", 100),
        ("memory: {sample_bytes: 512KiB}", "memory", "sample_bytes", 524288),
        ("memory: {sample_bytes: 0}", "memory", "sample_bytes", 0),
        ("output: {buffer: 1.5 MB}", "output", "buffer_bytes", 1_500_000),
        ("output: {flush_interval: 2 seconds}", "output", "flush_interval_ns", 2 * 10**9),
        ("metrics: {interval: 0.1s}", "metrics", "interval_ns", 10**8),
        ("runs: {slower_than: 1.1 \N{MICRO SIGN}s}", "runs", "slower_than_ns", 1100),
        ("runs: {slower_than: 0}", "runs", "slower_than_ns", 0),
        ("tracing: {python_calls: Yes}", "tracing", "python_calls", True),
        ("processes: {children: off}", "processes", "children", False),
    ],
)
def test_spellings_of_values(text, section, field, expected):
    assert getattr(getattr(loaded(text), section), field) == expected


@pytest.mark.parametrize("pattern", ["no", "1.10", "010", "1e3", "2024-01-01", "12:30", "a, b", "x[0]*"])
def test_a_pattern_keeps_its_spelling(pattern):
    options = loaded(f"capture_filter:\n  executable_function_pattern: {pattern}")
    assert options.capture_filter.executable_function_pattern == pattern


def test_budgets_with_anchors_and_units():
    options = loaded("""
        budgets:
          - &first {run: GET /, statistic: P95, max: 0.25 s}
          - {<<: *first, metric: peak_memory, max: 1 KiB}
          - {op: "db.*", metric: count, max: 3}
          - {op: x, metric: cpu_time, max: 2 ms}
    """)
    assert options.budgets == (
        Budget("GET /", None, "wall", "p95", 250_000_000, "ns"),
        Budget("GET /", None, "peak_memory", "p95", 1024, "bytes"),
        Budget(None, "db.*", "count", "total", 3, "count"),
        Budget(None, "x", "cpu_time", "max", 2_000_000, "ns"),
    )
    assert resolve(options.to_mapping()) == options


def test_an_empty_file_is_a_valid_no_op():
    assert loaded("# nothing yet\n") == ProfileOptions()


@pytest.mark.parametrize(
    ("text", "line", "key", "says"),
    [
        ("name: a\nsamplng: {}", 2, "samplng", "did you mean sampling?"),
        ("samplng: null", 1, "samplng", "did you mean sampling?"),
        ("sampling:\nrate_hz: 5", 2, "rate_hz", "sampling.rate_hz"),
        ("name: a\n\nname: b", 3, "name", "first given at p.yaml:1"),
        (
            "data_families:\n- memory_events\n- stak_samples",
            3,
            "data_families[1]",
            "did you mean stack_samples?",
        ),
        ("data_families: [stack_samples, stack-samples]", 1, "data_families[1]", "repeated"),
        ("data_families: 0x802", 1, "data_families", "bit 11"),
        ("data_families: -1", 1, "data_families", "mask"),
        ("flags: [lightweight]", 1, "flags[0]", "did you mean lightweight_statistics?"),
        ("flags: [lightweight_statistics, 1]", 1, "flags[1]", "repeated"),
        ("flags: 2", 1, "flags", "bit 1"),
        ("backends: [cpu, cpu]", 1, "backends[1]", "repeated"),
        ("capture_filter:\n  executable_function_pattern: ''", 2, PATTERN, "empty"),
        ("capture_filter:\n  executable_function_pattern: *conv", 2, PATTERN, "in quotes"),
        ("capture_filter:\n  executable_function_pattern: *", 2, "", "in quotes"),
        ("capture_filter:\n  executable_function_pattern: *.forward", 2, "", "in quotes"),
        ("capture_filter: {command_buffer_id: 0}", 1, "capture_filter.command_buffer_id", "at least 1"),
        ("capture_filter: {queue_ordinal: true}", 1, "capture_filter.queue_ordinal", "whole number"),
        ("counter_sets: [{name: a, counters: [x]}]", 1, "counter_sets", "add counter_samples"),
        ("data_families:\n- counter_ranges", 2, "data_families", "needs a counter set"),
        (
            "data_families: countr_samples\ncounter_sets: {name: a, counters: x}",
            1,
            "data_families",
            "did you mean",
        ),
        (COUNTING + "counter_sets: [{counters: [x]}]", 2, "counter_sets[0].name", "required"),
        (COUNTING + "counter_sets: [{name: '', counters: x}]", 2, "counter_sets[0].name", "empty"),
        (COUNTING + "counter_sets: [{name: a}]", 2, "counter_sets[0].counters", "required"),
        (COUNTING + "counter_sets: [{name: a, counters: []}]", 2, "counter_sets[0].counters", "empty"),
        (
            COUNTING + "counter_sets: [{name: a, counters: [x, x]}]",
            2,
            "counter_sets[0].counters[1]",
            "repeated",
        ),
        (
            COUNTING + "counter_sets:" + "\n- {name: a, counters: x}" * 2,
            4,
            "counter_sets[1].name",
            "repeated",
        ),
        ("data_families: executable_traces", 1, "data_families", "needs a pattern"),
        ("version: 2", 1, "version", "at most 1"),
        ("sampling: 100", 1, "sampling", "rate_hz"),
        ("sampling: {rate_hz: 0}", 1, "sampling.rate_hz", "at least 1 Hz"),
        ("sampling: {rate_hz: 2.5}", 1, "sampling.rate_hz", "fraction"),
        ("sampling: {rate_hz: 1e999999999}", 1, "sampling.rate_hz", "whole number"),
        ("sampling:\n  rate_hz: 1,000", 2, "sampling.rate_hz", "1 kHz"),
        ("memory: {sample_bytes: 0.4 B}", 1, "memory.sample_bytes", "fraction"),
        ("output: {buffer: 8M}", 1, "output.buffer", "MiB"),
        ("metrics: {interval: 100}", 1, "metrics.interval", "needs a unit"),
        ("runs: {slower_than: -1 ms}", 1, "runs.slower_than", "at least 0"),
        ("output: {path: '{prog}.pspec'}", 1, "output.path", "did you mean program?"),
        ("output:\n  path: {pid}.pspec", 2, "", "in quotes"),
        ("budgets: [{max: 1 s}]", 1, "budgets[0]", "exactly one"),
        ("budgets: [{run: a}]", 1, "budgets[0].max", "required"),
        ("budgets: [{run: a, max: 250}]", 1, "budgets[0].max", "250 ms"),
        ("budgets: [{run: a, metric: peak_memory, max: 1 s}]", 1, "budgets[0].max", "a size"),
        ("budgets: [{run: a, metric: wal, max: 1 s}]", 1, "budgets[0].metric", "did you mean wall?"),
        ("budgets: [{run: a, statistic: maximum, max: 1 s}]", 1, "budgets[0].statistic", "did you mean max?"),
        ("sampling:\n\trate_hz: 5", 2, "", "spaces instead of tabs"),
        ("name: a\nflags: [a\nbackends: cpu\n", 2, "", "not valid YAML"),
        ("name:\xa0a\nflags: []", 2, "", "no-break spaces"),
        ("```yaml\nname: a\n```", 1, "", "Markdown"),
        ("- stack_samples", 1, "", "a map"),
        ("name: a\n---\nname: b", 2, "", "one profile"),
        ("name: !!python/name:os.system", 1, "name", "no YAML tags"),
        ("\nname: a\0bcd", 2, "", "control character"),
        (b"\nname: caf\xe9", 2, "", "UTF-8"),
        ("extends: cpu_lite\ndata_families: counters", 1, "extends", "did you mean cpu_light?"),
        ("extends: p.yaml", 1, "extends", "cycle"),
        ("extends: [a, b]", 1, "extends", "expected text"),
    ],
)
def test_each_fault_is_one_problem_with_its_place(text, line, key, says):
    (problem,) = problems(text)
    assert (problem.origin, problem.key) == (f"p.yaml:{line}", key)
    assert says in str(problem)
    assert problem.remedy


def test_all_problems_come_at_once_in_file_order():
    found = problems(
        "data_families: [executable_traces, nope]\nname: a\nname: b\nmemry: {}\nruns: {one_in: 0}\ncounter_sets: [{}]"
    )
    assert [int(problem.origin.removeprefix("p.yaml:")) for problem in found] == [1, 1, 3, 4, 5, 6, 6, 6]


def test_a_missing_file_names_its_nearest_neighbour():
    Path("checkout.yml").touch()
    with pytest.raises(InvalidProfileError, match=r"did you mean checkout\.yml\?"):
        resolve("checkout.yaml")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))
ECHO = f"a: &a {'x' * 30_000}\nb: [{'*a, ' * 100}]"
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * 300_000, "256 KiB"),
        ("a: " + "[" * 99, "32 levels"),
        (BOMB, "10,000 values"),
        (ECHO, "10,000 values"),
        (TOWER, "32 levels"),
    ],
    ids=["size", "nesting", "aliases", "aliases-of-long-text", "nesting-through-aliases"],
)
def test_limits_are_stated_in_the_refusal(text, limit):
    (problem,) = problems(text)
    assert limit in problem.reason


def test_a_mapping_that_holds_itself_is_refused():
    profile = {}
    profile["plugins"] = profile
    with pytest.raises(InvalidProfileError, match="32 levels"):
        resolve(profile)


KEYS = [
    "data_families",
    "counter_sets",
    "budgets",
    "sampling",
    "output",
    "plugins",
    "capture_filter",
    "backends",
]
KEYS += ["name", "counters", "max", "metric", "run", "path", "rate_hz", "extends", "statistic"]
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "counters", "1 s", "\0", b"x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60, deadline=None)
@given(st.dictionaries(st.sampled_from(KEYS), junk, max_size=3))
def test_any_mapping_is_refused_with_reasons_or_round_trips(profile):
    try:
        options = resolve(profile)
    except InvalidProfileError as error:
        assert error.problems
        assert all(problem.origin == "mapping" for problem in error.problems)
    else:
        assert resolve(options.to_mapping()) == options


def test_a_plugin_checks_its_own_settings():
    options = loaded("plugins:\n  gpu:\n    depth: 0\n    mod: fast\n    keep: yes\n    tag: '1'")
    assert options.plugins["gpu"] == {"depth": 0, "mod": "fast", "keep": True, "tag": "1"}
    schema = {
        "properties": {"depth": {"minimum": 1}, "mode": {}, "keep": {}, "tag": {}},
        "additionalProperties": False,
    }
    depth, mode = check_plugin_settings(options, "gpu", schema)
    assert (depth.key, depth.origin) == ("plugins.gpu.depth", "p.yaml:3")
    assert (mode.origin, mode.remedy) == ("p.yaml:4", "did you mean mode?")
    assert check_plugin_settings(options, "other", schema) == []
    assert [problem.key for problem in check_plugin_settings(options, "gpu", None)] == ["plugins.gpu"]
