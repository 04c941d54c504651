"""The bytes of a file that is to be imported, unpacked as they are read."""

import contextlib
import gzip
import io
import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from profspec.bundle import format, limits
from profspec.bundle.foreign.chrome import ForeignFileError
from profspec.bundle.progress import tracked

_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"
_READ_ERRORS = EOFError, OSError, zlib.error
_OTHER_FILES = {
    format.FILE_MAGIC: "it is a bundle already; open it with `profspec report`",
    b"PK\3\4": "it is a zip archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; unpack it first",
    b"\xfd7zXZ": "it is compressed with xz; unpack it first",
    b"BZh": "it is compressed with bzip2; unpack it first",
    _GZIP: "it is compressed twice; unpack it with gunzip first",
}
_KNOWN = "profspec imports ONNX Runtime profiles, PyTorch traces, Chrome trace JSON and .ireeprof files"


class _Counted(io.RawIOBase):
    """A pipe cannot seek, so the bytes that showed what it holds are put back in front of it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.count = 0
        self.ahead, self._file = file.read(len(_GZIP)), file

    def readinto(self, buffer: Any) -> int:
        data = self.ahead[: len(buffer)] or self._file.read(len(buffer))
        self.ahead = self.ahead[len(data) :]
        self.count += len(data)
        buffer[: len(data)] = data
        return len(data)


class Source:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        size = file.seek(0, os.SEEK_END) if file.seekable() else 0
        if size:
            file.seek(0)
        self._counted = counted = _Counted(file)
        self._is_packed = counted.ahead == _GZIP
        self._error: Exception | None = None
        blocks = self._read_blocks()
        self._blocks = tracked(blocks, "Reading", size, lambda _: counted.count) if size else blocks
        self._ahead = b""
        try:
            self.start = self._ahead = self.read(_BLOCK)
        except _READ_ERRORS as error:
            raise ForeignFileError(
                f"it cannot be {'unpacked' if self._is_packed else 'read'}: {error}"
            ) from None
        if not self.start:
            raise ForeignFileError("it is empty; most profilers write their file only when they are stopped")
        for magic, reason in _OTHER_FILES.items():
            if self.start.startswith(magic):
                raise ForeignFileError(reason)

    def read(self, size: int, /) -> bytes:
        """About `size` bytes. An error is raised only once all that came before it has been read."""
        parts, self._ahead = [self._ahead], b""
        size -= len(parts[0])
        while size > 0 and (block := next(self._blocks, b"")):
            parts.append(block)
            size -= len(block)
        if not (data := b"".join(parts)) and self._error:
            raise self._error
        return data

    def json_encoding(self) -> str:
        encoding = json.detect_encoding(self.start)
        text = self.start.decode(encoding, "replace").lstrip()
        if text[:1] in "[{":
            return encoding
        if self.start[257:262] == b"ustar":
            raise ForeignFileError("it is a tar archive; unpack it first")
        if self.start.startswith(b"\n") and "\ufffd" in text:
            raise ForeignFileError("it may be a Perfetto trace; convert it with `traceconv json` first")
        raise ForeignFileError(f"it starts with {text[:20]!a}, and {_KNOWN}")

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        if self._file.seekable() and not self._is_packed:
            yield self._file
            return
        with tempfile.TemporaryFile() as scratch:
            scratch.write(self._ahead)
            scratch.writelines(self._blocks)
            # Where a stream is cut off, what it held shows that itself. A wrong checksum does not.
            if self._error and not isinstance(self._error, EOFError):
                raise ForeignFileError(f"it is damaged: {self._error}")
            yield scratch

    def _read_blocks(self) -> Iterator[bytes]:
        counted, unpacked = self._counted, 0
        read = gzip.GzipFile(fileobj=counted, mode="rb").read1 if self._is_packed else counted.read
        try:
            while block := read(_BLOCK):
                unpacked += len(block)
                if unpacked > limits.FREE_UNPACKED_BYTES + limits.UNPACKED_PER_BYTE * counted.count:
                    raise limits.LimitError(
                        f"it unpacks to more than {limits.UNPACKED_PER_BYTE} times its size, which is the limit; "
                        "if it is a real trace, unpack it with gunzip first"
                    )
                yield block
        except _READ_ERRORS as error:
            self._error = error
