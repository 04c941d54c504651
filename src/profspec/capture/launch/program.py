"""What to run: a script, a module or a command, with the environment that it is due."""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Self

from profiling_spec.errors import ProfspecError
from profiling_spec.values import field, frozen


class CannotStartError(ProfspecError):
    """The program is missing or cannot be executed. `status` is what a shell would exit with."""

    def __init__(self, name: str, number: int, remedy: str = "") -> None:
        missing = number in (errno.ENOENT, errno.ENOTDIR)
        cause = "not found" if missing else os.strerror(number)
        super().__init__(f"cannot run {name!r}: {cause}{remedy}")
        self.status = 127 if missing else 126


def _inherited_environment() -> dict[str, str]:
    environment = dict(os.environ)
    # In the C locale Python sets LC_CTYPE for itself. Passed on, it would turn the program's UTF-8 mode off.
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as original:
        if not any(entry.startswith(b"LC_CTYPE=") for entry in original.read().split(b"\0")):
            environment.pop("LC_CTYPE", None)
    return environment


@frozen
class Program:
    name: str
    """For `{program}` in the output's path."""
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(factory=_inherited_environment)
    is_this_python: bool = False

    @classmethod
    def of_script(cls, script: str, arguments: Sequence[str]) -> Self:
        if script != "-" and not os.path.exists(script):
            remedy = "" if script.endswith(".py") else "; put `--` before a command that is not a script"
            raise CannotStartError(script, errno.ENOENT, remedy)
        if script != "-" and not os.access(script, os.R_OK):
            raise CannotStartError(script, errno.EACCES)
        return cls(script, (*_this_python(), script, *arguments), is_this_python=True)

    @classmethod
    def of_module(cls, module: str, arguments: Sequence[str]) -> Self:
        return cls(module, (*_this_python(), "-m", module, *arguments), is_this_python=True)

    @classmethod
    def of_command(cls, command: Sequence[str]) -> Self:
        if not command[0]:
            raise CannotStartError("", errno.ENOENT)
        name = command[0]
        if re.fullmatch(r"python[\d.]*", os.path.basename(name)) and "-c" not in command[:2]:
            name = next((word for word in command[1:] if not word.startswith("-")), name)
        return cls(name, tuple(command))


def _this_python() -> list[str]:
    """With the flags of `python -O -m profspec`, less those that would turn the hand-over off."""
    before_arguments = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    flags = before_arguments[:-2] if before_arguments[-2:] == ["-m", "profspec"] else []
    return [sys.executable, *("-s" if flag == "-I" else flag for flag in flags if flag not in ("-E", "-S"))]
