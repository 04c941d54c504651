"""The schema, the ready profiles, the manual and the code tell one story."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import profiling_spec
from profiling_spec import DataFamily, ProfileOptions
from profiling_spec._schema import key_schemas, profile_schema
from profiling_spec.families import FAMILY_BY_NAME, SUMMARIES, family_named
from profiling_spec.loading import load, ready_profiles, resolve
from profiling_spec.resources import configs_dir

MANUAL = (Path(__file__).parents[2] / "docs" / "profile.md").read_text(encoding="utf-8")
EDITOR = jsonschema.Draft202012Validator(profile_schema())


@pytest.mark.parametrize("path", sorted(configs_dir().iterdir()), ids=lambda path: path.name)
def test_each_ready_profile_is_valid_and_opens_with_a_summary(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = path.read_text(encoding="utf-8")
    EDITOR.validate(yaml.safe_load(text))
    # By path it is validated in full; by name it is trusted.
    assert resolve(path) == resolve(path.stem)
    assert ready_profiles()[path.stem] == path
    assert re.match(r"# \S.{10,}\n", text)


def test_cpu_light_is_stacks_ops_and_metadata_at_1_khz():
    options = resolve(ready_profiles()["cpu_light"])
    wanted = DataFamily.STACK_SAMPLES | DataFamily.HOST_EXECUTION_EVENTS | DataFamily.EXECUTABLE_METADATA
    assert (options.data_families, options.sampling.rate_hz) == (wanted, 1000)


def test_the_schema_describes_every_key_and_so_does_the_manual():
    EDITOR.check_schema(profile_schema())
    for key, schema in key_schemas().items():
        assert schema["description"]
        assert f"`{key}" in MANUAL
        for name, inner in schema.get("items", {}).get("properties", {}).items():
            assert inner["description"]
            assert f"`{key}[].{name}`" in MANUAL


def test_the_schema_and_the_manual_list_the_families():
    *usual, others = profile_schema()["$defs"]["family"]["anyOf"]
    assert {FAMILY_BY_NAME[each["const"]]: each["description"] for each in usual} == SUMMARIES
    assert {family_named(name) for name in others["pattern"].strip("^($)").split("|")} == set(DataFamily)
    for name, family in FAMILY_BY_NAME.items():
        assert f"| {family.bit_length() - 1} | `{name}` |" in MANUAL


def test_the_schema_states_the_true_defaults():
    defaults = {key: schema["default"] for key, schema in key_schemas().items() if "default" in schema}
    assert load({}, overrides=defaults, env=False) == ProfileOptions(backends_named=True)


def test_the_manual_s_examples_are_valid():
    examples = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)]
    assert examples
    for example in examples:
        EDITOR.validate(example)
        EDITOR.validate(resolve(example).to_mapping())


@pytest.mark.parametrize(
    "text",
    ["samplng: {}", "data_families: [stack]", "flags: x", "sampling: {rate_hz: 0}", "metrics: {interval: 5}"],
)
def test_an_editor_sees_common_mistakes(text):
    assert not EDITOR.is_valid(yaml.safe_load(text))


def test_every_export_exists():
    assert [
        getattr(profiling_spec, name).__name__ for name in profiling_spec.__all__
    ] == profiling_spec.__all__


def test_heavy_libraries_load_only_when_needed():
    program = """if True:
        import sys
        from profiling_spec import Backend, ProfileOptions, log
        from profiling_spec.loading import load, resolve
        def heavy(): print(sorted({"yaml", "jsonschema", "structlog", "rich"} & set(sys.modules)))
        resolve(ProfileOptions.from_json(sys.argv[1]))
        log.debug("unheard")
        heavy()
        load("cpu_light")
        heavy()
        load("cpu_light", overrides={"name": "mine"})
        heavy()
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PROFSPEC_")}
    command = [sys.executable, "-c", program, resolve({"data_families": "stack_samples"}).to_json()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["[]", "[]", "['jsonschema', 'yaml']"]
