"""A ready profile is looked up in a table, which must say what the loader would."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from profiling_spec import _ready, load, resources
from profiling_spec.loading import ready_profiles


def test_the_table_is_up_to_date():
    assert Path(_ready._TABLE).read_bytes() == _ready.table(), "run `python -m profiling_spec._ready`"


@pytest.mark.parametrize("name", ready_profiles())
def test_looking_up_equals_loading(name):
    looked_up, loaded = _ready.looked_up(f"{name}.yaml"), load(name, overrides={"name": name}, env=False)
    assert looked_up == loaded and looked_up.origin("data_families") == loaded.origin("data_families")


def test_an_edited_ready_profile_is_read_afresh(tmp_path, monkeypatch):
    shutil.copytree(resources.configs_dir(), tmp_path / "configs")
    shutil.copytree(resources.schemas_dir(), tmp_path / "schemas")
    monkeypatch.setattr(resources, "_PACKAGE", str(tmp_path / "profiling_spec"))
    assert _ready.looked_up("cpu_light")
    (tmp_path / "configs" / "cpu_light.yaml").write_text(
        "{data_families: [stack_samples], sampling: {rate_hz: 7}}"
    )
    assert load("cpu_light", env=False).sampling.rate_hz == 7


def test_a_session_with_a_ready_profile_imports_no_library():
    code = """import sys, profspec
with profspec.session("cpu_light", sink=profspec.MemorySink()): pass
print(*{"attr", "yaml", "jsonschema", "inspect"} & set(sys.modules))"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"\n"
