"""Finds the sound chunks of a bundle, and what lies damaged between them."""

import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from profiling_spec.errors import BundleError
from profiling_spec.values import frozen
from profspec.bundle import format, limits

_SEARCH_WINDOW = 1 << 16


@frozen
class Damage:
    message: str
    lost_bytes: int = 0
    lost_chunks: int = 0
    """Chunks that a stream's sequence shows to be missing. Their bytes, if any are left, have their own entry."""


class Chunk(NamedTuple):
    kind: int
    stream: int
    sequence: int
    offset: int
    payload: bytes


class _Patience:
    """Sound headers with false lengths could make a search read the whole file once for each of them."""

    def __init__(self, size: int) -> None:
        self._left = limits.FREE_FALSE_BYTES + limits.FALSE_PER_BYTE * size

    def spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise limits.LimitError("its damaged chunks claim many times more bytes than it has")


def read_chunk(file: BinaryIO, offset: int, size: int, patience: _Patience | None = None) -> Chunk | None:
    """The chunk at `offset`, if it is whole and passes its checks."""
    file.seek(offset)
    header = file.read(format.CHUNK_HEADER_SIZE)
    if len(header) < format.CHUNK_HEADER_SIZE or not format.is_sealed(header):
        return None
    magic, kind, stream, sequence, length, crc = format.CHUNK_FIELDS.unpack_from(header)
    if magic != format.CHUNK_MAGIC or length > min(format.MAX_PAYLOAD, size - offset - len(header)):
        return None
    payload = file.read(length)
    if len(payload) != length or zlib.crc32(payload) != crc:
        if patience:
            patience.spend(length)
        return None
    return Chunk(kind, stream, sequence, offset, payload)


def _next_chunk_offset(file: BinaryIO, start: int, size: int, patience: _Patience) -> int:
    while start < size:
        file.seek(start)
        window = file.read(_SEARCH_WINDOW + len(format.CHUNK_MAGIC) - 1)
        found = window.find(format.CHUNK_MAGIC)
        while found >= 0:
            if read_chunk(file, start + found, size, patience):
                return start + found
            found = window.find(format.CHUNK_MAGIC, found + 1)
        start += _SEARCH_WINDOW
    return size


def _is_file_header(file: BinaryIO, offset: int, label: str) -> bool:
    file.seek(offset)
    header = file.read(format.FILE_HEADER_SIZE)
    if len(header) < format.FILE_HEADER_SIZE or not header.startswith(format.FILE_MAGIC):
        return False
    if not format.is_sealed(header):
        return False
    version = int.from_bytes(header[8:12], "little")
    if version > format.VERSION:
        raise BundleError(
            f"{label} is a bundle of format version {version}, and this profspec reads version "
            f"{format.VERSION}; upgrade profspec to read it"
        )
    return True


def _check_is_bundle(file: BinaryIO, size: int, label: str) -> None:
    if size == 0:
        raise BundleError(f"{label} is empty, so it is not a profspec bundle")
    file.seek(0)
    start = file.read(len(format.FILE_MAGIC))
    if not format.FILE_MAGIC.startswith(start) and not read_chunk(file, format.FILE_HEADER_SIZE, size):
        hint = ""
        if start.lstrip().startswith((b"{", b"[", b"IRPF")):
            hint = "; if it is another profiler's trace, convert it with `profspec import`"
        elif start.startswith(b"\x1f\x8b"):
            hint = "; it looks compressed, so unpack it with gunzip first"
        raise BundleError(f"{label} is not a profspec bundle{hint}")


def scan(file: BinaryIO, size: int, label: str) -> Iterator[Chunk | Damage]:
    """Walk the first `size` bytes, so that a file that is still growing reads as it was when opened."""
    _check_is_bundle(file, size, label)
    offset, patience = 0, _Patience(size)
    while offset < size:
        if chunk := read_chunk(file, offset, size, patience):
            yield chunk
            offset += format.CHUNK_HEADER_SIZE + len(chunk.payload)
        elif _is_file_header(file, offset, label):  # At the start, or where bundles were joined with `cat`.
            offset += format.FILE_HEADER_SIZE
        else:
            # A torn chunk's own length cannot be trusted: another process's chunk may begin inside it.
            resume = _next_chunk_offset(file, offset + 1, size, patience)
            lost = resume - offset
            if resume == size:
                message = f"the last {lost} bytes are cut off, damaged or still being written"
            else:
                message = f"{lost} damaged bytes at offset {offset} were skipped"
            yield Damage(message, lost_bytes=lost)
            offset = resume
