"""`profspec init`: print a commented profile to start from."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from profiling_spec.errors import ProfspecError
from profiling_spec.loading import load, ready_profiles
from profiling_spec.options import DEFAULT_BACKENDS
from profiling_spec.resources import schemas_dir
from profiling_spec.suggest import did_you_mean

# For the keys whose default is empty, and so shows nothing of their shape.
_EXAMPLES = {
    "flags": ["lightweight_statistics"],
    "backends": list(DEFAULT_BACKENDS),
    "capture_filter": {"executable_function_pattern": "shop.pricing.*"},
    "counter_sets": [{"name": "sched", "counters": ["cpu_time", "minor_faults"]}],
    "budgets": [{"run": "GET /checkout", "metric": "wall", "statistic": "p95", "max": "250 ms"}],
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "profile", nargs="?", default="cpu_light", help="a ready profile's name (default: %(default)s)"
    )


def execute(args: argparse.Namespace) -> int:
    ready = ready_profiles()
    path = ready.get(args.profile.removesuffix(".yaml"))
    if path is None:
        raise ProfspecError(
            f"no ready profile is named {args.profile!r}; {did_you_mean(args.profile, ready)}"
        )
    text = path.read_text(encoding="utf-8")
    print(f"# yaml-language-server: $schema={_schema_path().as_uri()}")
    print(text.rstrip())
    print(
        "\n# Other keys, with their present values or an example. `profspec check` shows what a file resolves to."
    )
    for line in _other_keys(set(yaml.safe_load(text)), load(path, env=False).to_mapping()):
        print(line)
    return 0


def _schema_path() -> Path:
    return schemas_dir() / "profile.schema.json"


def _other_keys(present: set[str], values: dict[str, Any]) -> Iterator[str]:
    schema = json.loads(_schema_path().read_text(encoding="utf-8"))
    for key, described in schema["properties"].items():
        value = values.get(key) or _EXAMPLES.get(key)
        if key in present or not value:
            continue
        yield f"\n# {described['description']}"
        if isinstance(value, dict):
            yield f"# {key}:"
            for name, item in value.items():
                yield f"#   # {described['properties'][name]['description']}"
                yield f"#   {name}: {_flow(item)}"
        else:
            yield f"# {key}: {_flow(value)}"


def _flow(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1000).strip()[1:-1]
