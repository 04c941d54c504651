"""What yaml-language-server needs in order to complete a profile."""

import json
import re
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import jsonschema
import pytest
import yaml

from profiling_spec.loading import ready_profiles
from profspec.cli import main


@pytest.fixture
def printed(capsys):
    def call(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    return call


@pytest.fixture
def schema(printed):
    """Found as the editor finds it."""
    address = re.match(r"# yaml-language-server: \$schema=(file:\S+)\n", printed("init"))[1]
    return json.loads(Path(url2pathname(urlparse(address).path)).read_text())


def test_what_init_prints_is_valid_under_the_schema_that_it_names(printed, schema):
    for name in ready_profiles():
        jsonschema.Draft202012Validator(schema).validate(yaml.safe_load(printed("init", name)))


def test_no_shared_description_hides_a_keys_own(schema):
    assert [name for name, shared in schema["$defs"].items() if "description" in shared] == []


@pytest.mark.parametrize("kind", ["family", "flag"])
def test_each_name_is_offered_once_and_described(schema, kind):
    offered = [each for each in schema["$defs"][kind]["anyOf"] if "pattern" not in each]
    assert offered and all(each.keys() == {"const", "description"} for each in offered)


def test_the_suggestions_exist(printed, schema):
    keys = schema["properties"]
    assert sorted(keys["extends"]["examples"]) == sorted(ready_profiles())
    counters = {each["name"] for each in json.loads(printed("list", "counters", "--json"))}
    assert set(keys["counter_sets"]["items"]["properties"]["counters"]["items"]["examples"]) <= counters
