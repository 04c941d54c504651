"""Tells from a command whether it starts a Python that can be handed a capture."""

import os
import re
import sys
from collections.abc import Sequence

NO_PYTHON = "not a Python"

_INTERPRETER = r"python[\d.]*[dt]*"
_PLUMBING = (".resource_tracker import main", "from multiprocessing.forkserver import main")
# pip starts a script this way if the interpreter's path is too long for a `#!` line.
_THROUGH_SHELL = "'''exec' "


def is_interpreter(path: str) -> bool:
    return path == sys.executable or bool(re.fullmatch(_INTERPRETER, os.path.basename(path)))


def is_plumbing(command: Sequence[str]) -> bool:
    """The helpers of `multiprocessing` run none of the program's work, and outlive it."""
    return _has_code(command, _PLUMBING)


def is_spawned_worker(command: Sequence[str]) -> bool:
    return _has_code(command, ("from multiprocessing.spawn import spawn_main",))


def _has_code(command: Sequence[str], pieces: Sequence[str]) -> bool:
    return "-c" in command[:-1] and any(piece in command[command.index("-c") + 1] for piece in pieces)


def why_unreachable(path: str, command: Sequence[str]) -> str | None:
    """None if the file is a Python, or a script for one, that will import a `sitecustomize` on PYTHONPATH."""
    arguments = command[1:] if is_interpreter(path) else _interpreter_arguments(path)
    if arguments is None:
        return NO_PYTHON
    flag = _isolating_flag(arguments)
    return flag and f"started with -{flag}, which shuts the profiler out"


def _interpreter_arguments(path: str) -> Sequence[str] | None:
    try:
        with open(path, "rb") as file:
            first, second, *_ = [*os.fsdecode(file.read(1024)).split("\n"), ""]
    except OSError:
        return None
    if not first.startswith("#!"):
        return [] if is_interpreter(os.path.realpath(path)) else None
    if second.startswith(_THROUGH_SHELL):
        words = [second.removeprefix(_THROUGH_SHELL).partition(' "$0"')[0].strip("\"'")]
    else:
        words = first[2:].split()
    if words and os.path.basename(words[0]) == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    return words[1:] if words and is_interpreter(words[0]) else None


def _isolating_flag(arguments: Sequence[str]) -> str | None:
    words = iter(arguments)
    for word in words:
        flags = re.fullmatch(r"-([^-cmWX]*)(?:([cmWX])(.*))?", word, re.DOTALL)
        if not flags or word == "-":
            return None
        if isolating := next((flag for flag in flags[1] if flag in "EIS"), None):
            return isolating
        if flags[2] in ("c", "m"):
            return None
        if flags[2] and not flags[3]:
            next(words, None)
    return None
