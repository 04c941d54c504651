"""argparse's refusal of arguments that it does not know, with what was probably meant."""

import argparse
from typing import NoReturn

from profiling_spec.suggest import nearest


def refuse(parser: argparse.ArgumentParser, unknown: list[str]) -> NoReturn:
    flags = [flag for action in parser._actions for flag in action.option_strings if flag.startswith("--")]
    word = unknown[0].partition("=")[0]
    if word.startswith("-"):
        meant = [f"--{name}" for name in nearest(word.lstrip("-"), (flag[2:] for flag in flags))]
    else:
        meant = [f"--profile-config {word}"] if "--profile-config" in flags else []
    remedy = f"did you mean {' or '.join(meant)}?" if meant else f"see `{parser.prog} --help`"
    parser.error(f"unrecognized arguments: {' '.join(unknown)}; {remedy}")
