"""What passes between the launcher and the program's interpreter.

It lies in a private folder, which the launcher puts first on PYTHONPATH. Answers come back through a FIFO there,
opened anew for each: that needs no disk space, and no descriptor that the program could see or close.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from typing import Literal, Self

from profiling_spec.errors import OutputError
from profiling_spec.values import as_dict, frozen

Kind = Literal["began", "refused", "failed", "unable"]
"""`unable`: a Python that cannot capture."""

_ORDERS, _MESSAGES, _CLAIM = "orders.json", "messages", "claimed"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_LONGEST_MESSAGE = 16_000
_LONGEST_BEGIN_SECONDS = 30


@frozen
class Orders:
    options: str
    """`ProfileOptions.to_json()`."""
    output: str
    overwrite: bool
    had_python_path: bool

    @classmethod
    def read(cls, folder: str) -> Self:
        with open(os.path.join(folder, _ORDERS), "rb") as file:
            return cls(**json.load(file))


@frozen
class Handover:
    """The launcher's end."""

    folder: str
    _pipe: int

    def environment(self, original: Mapping[str, str]) -> dict[str, str]:
        path = filter(None, [self.folder, original.get("PYTHONPATH")])
        return {**original, "PYTHONPATH": os.pathsep.join(path)}

    def messages(self) -> dict[str, list[str]]:
        """All that was sent since the last call, by kind."""
        received = b""
        with contextlib.suppress(BlockingIOError):
            while part := os.read(self._pipe, 1 << 16):
                received += part
        messages: dict[str, list[str]] = {}
        for message in filter(None, received.decode(errors="replace").split("\0")):
            kind, _, text = message.partition(" ")
            messages.setdefault(kind, []).append(text.strip())
        return messages


@contextlib.contextmanager
def hand_over(orders: Orders, to_this_python: bool) -> Iterator[Handover]:
    with contextlib.ExitStack() as undo:
        try:
            folder = _private_folder(os.path.dirname(orders.output))
            undo.callback(_remove, folder)
            _place_startup(os.path.join(folder, "sitecustomize"), to_this_python)
            with open(os.path.join(folder, _ORDERS), "wb") as file:
                file.write(json.dumps(as_dict(orders)).encode())
            os.mkfifo(os.path.join(folder, _MESSAGES), 0o600)
            pipe = os.open(os.path.join(folder, _MESSAGES), os.O_RDWR | os.O_NONBLOCK)
            undo.callback(os.close, pipe)
        except OSError as error:
            raise OutputError(f"cannot make a temporary folder: {error.strerror}; set TMPDIR") from None
        yield Handover(folder, pipe)


def _place_startup(package: str, for_this_python: bool) -> None:
    """A link brings the cached bytecode along. Any other command may run where it cannot follow one."""
    if for_this_python:
        os.symlink(_STARTUP, package)
        return
    os.mkdir(package)
    with open(f"{_STARTUP}/__init__.py", "rb") as source, open(f"{package}/__init__.py", "wb") as copy:
        copy.write(source.read())


def _remove(folder: str) -> None:
    """As far as it can be. shutil would bring three compression libraries into every start."""
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(folder)):
            with contextlib.suppress(OSError):
                _remove(entry.path) if entry.is_dir(follow_symlinks=False) else os.unlink(entry.path)
        os.rmdir(folder)


def _private_folder(last_resort: str) -> str:
    failure = OSError()
    for parent in (os.environ.get("TMPDIR", ""), "/tmp", "/dev/shm", last_resort):
        if os.path.isabs(parent) and os.pathsep not in parent:
            folder = os.path.join(os.path.normpath(parent), f"profspec-{os.urandom(8).hex()}")
            try:
                os.mkdir(folder, 0o700)
            except OSError as error:
                failure = error
            else:
                return folder
    raise failure


def claim(folder: str) -> bool:
    """True for only the first interpreter that asks."""
    try:
        os.mkdir(os.path.join(folder, _CLAIM))
    except FileExistsError:
        return False
    return True


def announce(folder: str, *, began: bool) -> None:
    """From the first interpreter to the later ones, which must not append to a file that it has yet to make."""
    with contextlib.suppress(OSError):
        os.mkdir(os.path.join(folder, _CLAIM, "began" if began else "refused"))


def first_began(folder: str) -> bool:
    deadline = time.monotonic() + _LONGEST_BEGIN_SECONDS
    while not (news := os.listdir(os.path.join(folder, _CLAIM))) and time.monotonic() < deadline:
        time.sleep(0.005)
    return "began" in news


def restore_environment(folder: str, orders: Orders) -> None:
    """Take the folder off PYTHONPATH, keeping what a wrapper may have added."""
    rest = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != folder]
    if rest or orders.had_python_path:
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
    else:
        os.environ.pop("PYTHONPATH", None)


def send(folder: str, kind: Kind, text: str = "") -> None:
    """Tell the launcher, if it is still there. Never blocks or raises."""
    body = text.replace("\0", "\\x00").encode(errors="backslashreplace")[:_LONGEST_MESSAGE]
    with contextlib.suppress(OSError):
        pipe = os.open(os.path.join(folder, _MESSAGES), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b"%s %s\0" % (kind.encode(), body))
        finally:
            os.close(pipe)
