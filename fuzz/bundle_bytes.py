"""Bundles with mutated bytes under right checksums. An input's first byte picks the command."""

import bundle_records
import commands

from profspec.bundle import format


def resealed(data):
    """Each chunk runs to the next one's magic. One that starts with a 0 keeps its wrong checksum."""
    head, *pieces = data.split(format.CHUNK_MAGIC)
    for piece in pieces:
        whole = format.CHUNK_MAGIC + piece
        if len(whole) < format.CHUNK_HEADER_SIZE or not piece[0]:
            head += whole
        else:
            _, kind, stream, sequence, *_ = format.CHUNK_FIELDS.unpack_from(whole)
            head += format.chunk(kind, stream, sequence, whole[format.CHUNK_HEADER_SIZE :])
    return head


def seeds():
    return [seed[:1] + bundle_records.bundle(b"\0" + seed[1:]) for seed in bundle_records.seeds()[:40]]


def one(data):
    with commands.as_file(resealed(data[1:])) as path:
        commands.read(path, data[0] if data else 0)
