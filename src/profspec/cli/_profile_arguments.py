"""The flags that choose a profile, for every command that takes one."""

import argparse

from profiling_spec.loading import load, parse_settings
from profiling_spec.options import ProfileOptions


def add_profile_arguments(parser: argparse.ArgumentParser, otherwise: str = "cpu_light") -> None:
    parser.add_argument(
        "--profile-config",
        metavar="PROFILE",
        help=f"a YAML file or a ready profile's name (default: $PROFSPEC_PROFILE_CONFIG, else {otherwise})",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help="override one value, as in sampling.rate_hz=250; may be repeated",
    )


def chosen_options(args: argparse.Namespace) -> ProfileOptions:
    return load(args.profile_config, overrides=parse_settings(args.settings) if args.settings else None)
