"""The two sinks that ship: a file, and memory."""

import contextlib
import os
import stat

from profiling_spec.errors import OutputError
from profiling_spec.sink import SessionInfo, SessionStatus
from profspec.bundle.output_file import absolute, check_output, create_output


class NewFileSink:
    """`FileSink` without its `path`, so that a program is spared the import of pathlib."""

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        self._name = absolute(os.fspath(path))
        self._overwrite = overwrite
        self._created = False

    @property
    def _file(self) -> str:
        return self._name

    def begin_session(self, info: SessionInfo) -> None:
        with contextlib.suppress(OSError, ValueError):
            if stat.S_IFMT(os.stat(self._file).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
                raise OutputError(f"cannot write {self._file!r}: a bundle needs a file, and this is a pipe")
        check_output(self._file, self._overwrite)
        self._created = False

    def write(self, chunk: bytes) -> None:
        first = not self._created
        if first:
            create_output(self._file, self._overwrite)
            self._created = True
        try:
            with open(self._file, "ab") as file:
                file.write(chunk)
        except OSError as error:
            if first:
                self._remove()
            raise OutputError(f"cannot write {self._file!r}: {error.strerror}") from None

    def end_session(self, status: SessionStatus) -> None:
        pass

    def _remove(self) -> None:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.lstat(self._file).st_mode):
                os.unlink(self._file)


class FileSink(NewFileSink):
    """Writes a bundle to a file that only its owner can read. An existing file is kept unless `overwrite` is true.

    The file is not touched until the first chunk, so a session that is refused leaves it as it was.
    """

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        from pathlib import Path

        super().__init__(path, overwrite=overwrite)
        self.path = Path(path).absolute()

    @property
    def _file(self) -> str:
        return os.fspath(self.path)


class SharedFileSink:
    """Adds a stream to a file that another process has made. It never creates or removes one."""

    def __init__(self, path: str) -> None:
        self._file = path

    def begin_session(self, info: SessionInfo) -> None:
        pass

    def write(self, chunk: bytes) -> None:
        descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        try:
            while chunk:
                chunk = chunk[os.write(descriptor, chunk) :]
        finally:
            os.close(descriptor)

    def end_session(self, status: SessionStatus) -> None:
        pass


class MemorySink:
    """Keeps the latest session's bundle in memory."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def begin_session(self, info: SessionInfo) -> None:
        self._chunks = []

    def write(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def end_session(self, status: SessionStatus) -> None:
        pass

    @property
    def data(self) -> bytes:
        """The bundle as of the last `flush` or `end`, for `profspec.Bundle`."""
        return b"".join(self._chunks)
