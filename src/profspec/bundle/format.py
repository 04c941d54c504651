"""The framing of a bundle, as docs/bundle-format.md gives it. The profiled process imports this: keep it cheap."""

import json
import struct
import zlib
from collections.abc import Mapping

VERSION = 1
FILE_MAGIC = b"\x89PSPEC\r\n"
FILE_HEADER_SIZE = 16
CHUNK_MAGIC = b"\xf0PCK"
CHUNK_HEADER_SIZE = 32
MAX_PAYLOAD = 256 << 20
MAX_ROWS = 65_536

BEGIN, TABLES, END, EXIT, STANDING = 1, 2, 3, 4, 5

CHUNK_FIELDS = struct.Struct("<4sIQIII")
"""Magic, kind, stream, sequence, the payload's length and its CRC."""


class ChunkSizeError(ValueError):
    """A payload is too large for one chunk."""


def _seal(fields: bytes) -> bytes:
    return fields + struct.pack("<I", zlib.crc32(fields))


def is_sealed(header: bytes) -> bool:
    """Whether a file or chunk header ends in the CRC of the bytes before it."""
    return _seal(header[:-4]) == header


def file_header() -> bytes:
    return _seal(FILE_MAGIC + struct.pack("<I", VERSION))


def chunk(kind: int, stream: int, sequence: int, payload: bytes) -> bytes:
    if len(payload) > MAX_PAYLOAD:
        raise ChunkSizeError(f"a chunk holds at most {MAX_PAYLOAD} bytes, not {len(payload)}")
    fields = CHUNK_FIELDS.pack(CHUNK_MAGIC, kind, stream, sequence, len(payload), zlib.crc32(payload))
    return _seal(fields) + payload


def json_chunk(kind: int, stream: int, sequence: int, obj: Mapping[str, object]) -> bytes:
    return chunk(kind, stream, sequence, json.dumps(obj, separators=(",", ":")).encode("ascii"))
