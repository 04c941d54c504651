"""Parsing a command's arguments. One that is unknown is refused with what was probably meant."""

import argparse


def parse_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    args, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}; {_remedy(parser, unknown[0])}")
    return args


def _remedy(parser: argparse.ArgumentParser, word: str) -> str:
    from profiling_spec.suggest import nearest

    names = [flag[2:] for action in parser._actions for flag in action.option_strings if flag[:2] == "--"]
    if word.startswith("-"):
        meant = [f"--{name}" for name in nearest(word.lstrip("-").partition("=")[0], names)]
    else:
        meant = [f"--profile-config {word}"] if "profile-config" in names else []
    return f"did you mean {' or '.join(meant)}?" if meant else f"see `{parser.prog} --help`"
