"""`profspec completion`. The script is static, so neither a Tab nor any other command runs this."""

import argparse

_SHELLS = ("bash", "zsh", "fish", "tcsh")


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
    names = " ".join(ready_profiles())
    profile = {
        **shtab.FILE,
        "bash": "_profspec_profiles",
        "preamble": {"bash": f'_profspec_profiles() {{ compgen -f -W "{names}" -- "$1"; }}'},
    }
    completers = {"BUNDLE": shtab.FILE, "FILE": shtab.FILE, "PROFILE": profile}
    for command in commands.values():
        for action in command._actions:
            if action.metavar in completers:
                vars(action)["complete"] = completers[str(action.metavar)]
    print(shtab.complete(parser, args.shell))
    return 0
