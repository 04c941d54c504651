"""What a reader or an importer accepts, as docs/bundle-format.md gives it. Capture's own limits lie below these."""

import contextlib
import struct
from collections.abc import Iterator

from profiling_spec.errors import BundleError

MAX_NAME = 1 << 16
"""In characters. A name is stored once and used by any number of rows, so a long one multiplies."""
MAX_DEPTH = 1 << 14
MAX_DEFINITIONS = {"string": 1 << 22, "function": 1 << 22, "frame": 1 << 24}
MAX_JSON_DEPTH = 64

FREE_ROWS, ROWS_PER_BYTE = 1 << 20, 8
"""Real rows differ at least in their times, which costs a byte each. Runs of equal values cost nothing."""
FREE_UNPACKED_BYTES, UNPACKED_PER_BYTE = 32 << 20, 400
FREE_FALSE_BYTES, FALSE_PER_BYTE = 256 << 20, 16
"""Bytes that were read for a chunk which then failed its checksum."""


class LimitError(Exception):
    """Says what an input holds too much of. Whoever knows the input's name turns it into a refusal."""


@contextlib.contextmanager
def refusing_overflow() -> Iterator[None]:
    """Around any analysis or export. Each value fits in 64 bits, but sums of made-up ones need not."""
    try:
        yield
    except (OverflowError, struct.error) as error:
        raise BundleError(
            f"the bundle has a time, size or id that is out of any real range: {error}"
        ) from None


def check_name(name: str) -> None:
    if len(name) > MAX_NAME:
        raise LimitError(f"it has a name of {len(name):,} characters, and the limit is {MAX_NAME:,}")


def check_definitions(kind: str, count: int) -> None:
    if count > MAX_DEFINITIONS[kind]:
        raise LimitError(
            f"a process has more than {MAX_DEFINITIONS[kind]:,} distinct {kind}s, which is the limit"
        )


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError(f"it has a stack more than {MAX_DEPTH:,} deep, which is the limit")
