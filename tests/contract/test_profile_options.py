import copy
import json
import pickle

import attrs
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from profiling_spec import CaptureFilter, CounterSet, DataFamily, InvalidProfileError, ProfileOptions
from profiling_spec.errors import Problem, UnsupportedSelectionError
from profiling_spec.families import FILTERED, LOSSY, SUMMARIES, family_named, family_names
from profiling_spec.loading import load, resolve
from profiling_spec.options import Sampling

masks = st.sets(st.sampled_from(list(DataFamily))).map(lambda families: sum(map(int, families)))
names = st.sampled_from(["no", "1.10", "null", "*", "~", "a: b", " x ", "1e3"]) | st.text(
    min_size=1, max_size=6
)
# Not any text: PyYAML writes the text 1e3 without quotes, which under `plugins` is a number, as in YAML 1.2.
tags = st.sampled_from(["no", "1.10", "null", "*", 0, -7, 0.5, 1e-7, True, None])
durations = st.integers(10**6, 10**12).map("{} ns".format)


@st.composite
def profiles(draw):
    mask = draw(masks)
    profile = draw(
        st.fixed_dictionaries(
            {"capture_filter": st.fixed_dictionaries({"executable_function_pattern": names})},
            optional={
                "name": names,
                "flags": st.integers(0, 1),
                "backends": st.lists(st.sampled_from(["cpu", "memory", "device"]), unique=True),
                "sampling": st.fixed_dictionaries({"rate_hz": st.integers(1, 10**5)}),
                "tracing": st.fixed_dictionaries({"python_calls": st.booleans()}),
                "memory": st.fixed_dictionaries({"sample_bytes": st.integers(0, 2**32)}),
                "metrics": st.fixed_dictionaries({"interval": durations}),
                "runs": st.fixed_dictionaries({"one_in": st.integers(1, 99), "slower_than": durations}),
                "output": st.fixed_dictionaries(
                    {"buffer": st.integers(1024, 2**30), "flush_interval": durations}
                ),
                "budgets": st.lists(st.fixed_dictionaries({"run": names, "max": durations}), max_size=2),
                "plugins": st.fixed_dictionaries({"mine": st.fixed_dictionaries({"tags": st.lists(tags)})}),
            },
        )
    )
    if mask & (DataFamily.COUNTER_SAMPLES | DataFamily.COUNTER_RANGES):
        profile["counter_sets"] = [{"name": draw(names), "counters": ["cpu_time", "minor_faults"]}]
    return profile | {"data_families": list(family_names(mask))}


def test_the_bits_are_fixed():
    assert [family.bit_length() - 1 for family in DataFamily] == [*range(11), 32]
    assert family_names(0x100000092) == (
        "host_execution_events",
        "counter_samples",
        "memory_events",
        "stack_samples",
    )
    assert sum(1 << bit for bit in (0, 7, 8, 32)) == LOSSY
    assert sum(1 << bit for bit in (1, 2, 3, 4, 6, 9)) == FILTERED
    assert set(SUMMARIES) == set(DataFamily)


@given(masks)
def test_masks_and_names_round_trip(mask):
    assert sum(int(family_named(name)) for name in family_names(mask)) == mask
    options = ProfileOptions(data_families=mask)
    requested = [name for name in family_names(-1) if getattr(options, f"requests_{name}")]
    assert tuple(requested) == family_names(mask)


@settings(max_examples=30, deadline=None)
@given(profile=profiles())
def test_dump_and_load_round_trip(tmp_path_factory, profile):
    options = resolve(profile)
    path = tmp_path_factory.getbasetemp() / "round_trip"
    for text in (yaml.safe_dump(options.to_mapping()), json.dumps(options.to_mapping(), ensure_ascii=False)):
        path.write_text(text, encoding="utf-8")
        assert resolve(path) == options
    assert resolve(profile | {"data_families": int(options.data_families)}) == options
    for twin in (ProfileOptions.from_json(options.to_json()), pickle.loads(pickle.dumps(options))):
        assert (twin, hash(twin), twin.origin("data_families")) == (options, hash(options), "mapping")
        assert resolve(twin) is twin


def wipe(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            wipe(item)
        value.clear()


@settings(max_examples=30, deadline=None)
@given(profiles())
def test_options_share_nothing_with_their_source_or_their_dump(profile):
    untouched = copy.deepcopy(profile)
    options = resolve(profile)
    assert profile == untouched
    wipe(profile)
    wipe(options.to_mapping())
    assert options == resolve(untouched)


def test_options_built_in_python_own_their_storage():
    counters, plugins = ["cpu_time"], {"mine": {"tags": ["a"]}}
    sets = [CounterSet("s", counters)]
    options = ProfileOptions(data_families=["counters"], counter_sets=sets, plugins=plugins)
    wipe([counters, plugins, sets])
    assert resolve(options).counter_sets == (CounterSet("s", ("cpu_time",)),)
    assert options.plugins["mine"]["tags"] == ("a",)
    with pytest.raises(TypeError):
        options.plugins["mine"]["tags"] = ()


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"sampling": Sampling(0)}, "sampling.rate_hz"),
        ({"sampling": {"rate_hz": 5}}, "sampling"),
        ({"data_families": 1 << 20}, "data_families"),
        ({"data_families": -1}, "data_families"),
        ({"flags": 2}, "flags"),
        ({"capture_filter": CaptureFilter("")}, "capture_filter.executable_function_pattern"),
        ({"counter_sets": [CounterSet("s", ["cpu_time"])]}, "counter_sets"),
    ],
)
def test_options_changed_in_python_are_validated(change, key):
    with pytest.raises(InvalidProfileError) as caught:
        resolve(attrs.evolve(load("cpu_light", env=False), **change))
    assert [problem.key for problem in caught.value.problems] == [key]


def test_defaults_select_nothing_and_name_no_backend():
    options = resolve({})
    assert options == ProfileOptions()
    assert options.selects_nothing
    assert (options.backends, options.backends_named) == (("cpu", "memory"), False)
    assert resolve({"backends": ["cpu", "memory"]}).backends_named
    assert not resolve({"flags": "lightweight_statistics"}).selects_nothing
    assert not resolve({"tracing": {"python_calls": True}}).selects_nothing


def test_a_refusal_says_what_where_why_and_what_next_and_survives_pickling():
    problem = Problem(
        "counter_sets[0].counters[1]", "cpu: none here", "see the list", "hot.yaml:7", "a\x1b[2J\n"
    )
    error = pickle.loads(pickle.dumps(UnsupportedSelectionError([problem], "hot.yaml")))
    assert error.problems == (problem,)
    assert str(error).splitlines() == [
        "this machine cannot capture hot.yaml exactly; nothing was run",
        "  hot.yaml:7  counter_sets[0].counters[1]: a\\x1b[2J\\n",
        "    cpu: none here",
        "    see the list",
    ]
