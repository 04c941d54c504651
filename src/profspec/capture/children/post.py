"""A session's line to its live children: the board on which it posts orders, and the chunks that they send back.

Both lie in one file in memory, which a spawned child opens through /proc. Nothing is left if the session dies.
"""

import contextlib
import fcntl
import os
import time

from profspec.bundle.format import CHUNK_FIELDS, CHUNK_HEADER_SIZE, CHUNK_MAGIC, is_sealed
from profspec.native import _native

PATIENCE_SECONDS = 5
_HIGH_DESCRIPTOR = 900
"""Above the numbers that programs expect `open` to give them."""
_PAGE = 1 << 16


class Post:
    def __init__(self) -> None:
        self._fd = _move_high(_native.memory_file())
        try:
            self.board = _native.Board(self._fd, True)
        except OSError:
            os.close(self._fd)
            raise
        status = os.fstat(self._fd)
        self.path, self.inode = f"/proc/{os.getpid()}/fd/{self._fd}", status.st_ino
        self._device = status.st_dev
        self._first = self._taken = status.st_size

    def is_open(self) -> bool:
        """False once the program has closed the descriptor, whose number may then be one of its own files."""
        try:
            status = os.fstat(self._fd)
        except OSError:
            return False
        return (status.st_dev, status.st_ino) == (self._device, self.inode)

    def order(self, *, end: bool) -> list[int]:
        """Have every child flush, or end. Returns the pids of those that did not in time."""
        order, deadline, pause = self.board.post(end), time.monotonic() + PATIENCE_SECONDS, 0.0002
        while (late := list(filter(is_alive, self.board.awaited(order)))) and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(2 * pause, 0.005)
        return late

    def take(self) -> bytes:
        """The whole chunks that children have appended since the last call."""
        if not self.is_open():
            return b""
        data = os.pread(self._fd, os.fstat(self._fd).st_size - self._taken, self._taken)
        data = data[: _whole_chunks(data)]
        start, self._taken = self._taken, self._taken + len(data)
        if data:
            _native.free_range(self._fd, max(self._first, start - _PAGE), self._taken)
        return data

    def close(self) -> None:
        if self.is_open():
            os.close(self._fd)


def is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1] not in (b"Z", b"X")
    except OSError:
        return False


def _move_high(fd: int) -> int:
    with contextlib.suppress(OSError):
        high = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
        os.close(fd)
        return high
    return fd


def _whole_chunks(data: bytes) -> int:
    """Their length. The last chunk may be half written, and a child that was killed may have left a torn one."""
    end = at = 0
    while 0 <= at <= len(data) - CHUNK_HEADER_SIZE:
        if not is_sealed(data[at : at + CHUNK_HEADER_SIZE]):
            at = data.find(CHUNK_MAGIC, at + 1)
        elif (at := at + CHUNK_HEADER_SIZE + CHUNK_FIELDS.unpack_from(data, at)[4]) <= len(data):
            end = at
    return end
