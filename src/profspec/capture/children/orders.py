"""What a child needs to know in order to join a session."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable
from typing import Self

import profspec
from profiling_spec.values import as_dict, field, frozen
from profspec.bundle.format import BEGIN, END, json_chunk
from profspec.bundle.sinks import SharedFileSink


@frozen
class Orders:
    session: str
    """The same in all of a session's processes."""
    options: str
    """`ProfileOptions.to_json()`."""
    work_callbacks: bool
    output: str
    board: str | None = None
    """None if children capture until they exit. It is also `output` if the session's sink is no file."""
    inode: int | None = None
    """Of the board, or else of the output, unless that is rotated. Either path may come to name another file."""
    parent: dict[str, str | int] | None = field(default=None, hash=False)
    """The begin chunk's field of that name."""
    version: str = profspec.__version__

    @staticmethod
    def to_text(several: Iterable["Orders"]) -> str:
        return json.dumps(list(map(as_dict, several)))

    @classmethod
    def from_text(cls, text: str) -> list[Self]:
        return [cls(**fields) for fields in json.loads(text)]

    def still_stand(self) -> bool:
        try:
            return self.inode in (os.stat(self.board or self.output).st_ino, None)
        except OSError:
            return False

    def refuse(self, cause: str) -> None:
        """Leave a stream that only says why this process is not in the bundle."""
        stream = int.from_bytes(os.urandom(8)) | 1
        begin = {
            "pid": os.getpid(),
            "host": os.uname().nodename,
            "command": sys.orig_argv,
            "parent": self.parent,
        }
        end = {"status": "refused", "cause": cause}
        with contextlib.suppress(OSError):
            SharedFileSink(self.output).write(
                json_chunk(BEGIN, stream, 0, begin) + json_chunk(END, stream, 1, end)
            )
