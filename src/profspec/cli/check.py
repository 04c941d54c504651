"""`profspec check`: resolve and plan a profile, and show where each value came from."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import attrs

from profiling_spec.errors import InvalidProfileError, UnsupportedSelectionError
from profiling_spec.families import family_names
from profiling_spec.options import ProfileOptions
from profspec.capture.plan import Plan, make_plan
from profspec.cli._plain_text import print_columns
from profspec.cli._profile_arguments import add_profile_arguments, chosen_options
from profspec.output.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_profile_arguments(parser)
    parser.add_argument(
        "--json", action="store_true", help="print the profile, its origins and the plan as JSON"
    )


def execute(args: argparse.Namespace) -> int:
    try:
        plan = make_plan(chosen_options(args))
    except (InvalidProfileError, UnsupportedSelectionError) as error:
        if args.json:
            print(
                json.dumps(
                    {"ok": False, "problems": [attrs.asdict(each) for each in error.problems]}, indent=2
                )
            )
        raise
    if args.json:
        profile = _profile(plan.options)
        origins = {key: plan.options.origin(key) for key, _ in _leaves(profile)}
        print(
            json.dumps({"ok": True, "profile": profile, "origins": origins, "plan": plan.to_json()}, indent=2)
        )
    else:
        _print(plan)
    return 0


def _profile(options: ProfileOptions) -> dict[str, Any]:
    profile = options.to_mapping()
    first = {key: profile[key] for key in ("version", "name", "data_families", "flags")}
    return first | {"backends": list(options.backends)} | profile


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _leaves(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{key}[{index}]")
    else:
        yield key, value


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return value if isinstance(value, str) and value else json.dumps(value)


def _print(plan: Plan) -> None:
    options = plan.options
    print("Profile")
    print_columns(
        [(key, _shown(value), options.origin(key)) for key, value in _leaves(_profile(options))], "  "
    )
    if not plan.steps:
        print("\nThe profile is valid, and selects nothing.")
        return
    print("\nPlan")
    steps = [
        (each.backend, each.producer.name, ", ".join(family_names(each.assignment.families)))
        for each in plan.steps
    ]
    print_columns(steps, "  ")
    for family, reason in plan.implied.items():
        print(f"  {family} is implied by {reason}")
    print(f"\nThis machine can capture {printable(options.name) or 'the profile'} exactly.")
