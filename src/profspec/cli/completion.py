"""`profspec completion`. The script is static, so neither a Tab nor any other command runs this."""

import argparse

_SHELLS = ("bash", "zsh", "fish", "tcsh")
_PATH_WORDS = ("BUNDLE", "FILE", "PROFILE")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SHELLS)
    parser.epilog = 'In bash: eval "$(profspec completion bash)"'


def execute(args: argparse.Namespace) -> int:
    import shtab

    from profiling_spec.loading import ready_profiles
    from profspec.cli import _command, _parsers

    parser, commands = _parsers()
    for name, command in commands.items():
        _command(name).configure(command)
    commands["run"].add_argument("program", nargs=argparse.REMAINDER, metavar="FILE")
    for command in commands.values():
        for action in command._actions:
            if action.metavar == "PROFILE" and args.shell == "bash":  # Only there do both kinds mix.
                action.choices = list(ready_profiles())
            if action.metavar in _PATH_WORDS:
                action.complete = shtab.FILE  # type: ignore[attr-defined]
    print(shtab.complete(parser, args.shell))
    return 0
