"""Streams the events of a Chrome trace, the JSON that ONNX Runtime and PyTorch also write.

ijson refuses what real traces hold: NaN, raw control characters in names, and ids of 64 unsigned bits.
"""

import codecs
import contextlib
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

from profiling_spec.errors import ProfspecError

Event = dict[str, Any]

_BLOCK = 1 << 18
_LARGEST_VALUE = 1 << 27
_decode = json.JSONDecoder(strict=False, parse_constant=str).raw_decode
_skip_gap = re.compile(r"[\s,]*").match


class ForeignFileError(ProfspecError):
    """A file is not of the format that it was read as."""


class _UnreadableError(Exception):
    pass


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class TraceEvents:
    """Iterate once. Takes the array form, with or without its closing bracket, and the object form."""

    def __init__(self, file: Readable, encoding: str = "utf-8-sig") -> None:
        self.header: dict[str, Any] = {}
        """The object form's other members, as far as they have been read."""
        self.closed = False
        """The array had its closing bracket. Chrome's format allows it not to, but a runtime always writes one."""
        self.damage: str | None = None
        """Why reading stopped before the end, if it did."""
        self.undecodable = 0
        """How many characters stand for bytes that the encoding does not allow."""
        self._file, self._decoder = file, codecs.getincrementaldecoder(encoding)("replace")
        self._text, self._at, self._ended, self._count = "", 0, False, 0

    def __iter__(self) -> Iterator[Event]:
        opening = self._next_character()
        if opening not in ("[", "{"):
            raise ForeignFileError("it is no Chrome trace, which starts with [ or {")
        try:
            yield from self._array() if opening == "[" else self._object()
            if self._next_character():
                self.damage = f"more text follows its end, after {self._count:,} events, and was not read"
        except _UnreadableError:
            self.damage = self.damage or f"it is cut off or damaged after {self._count:,} events"

    def _array(self) -> Iterator[Event]:
        self._at += 1
        while (character := self._next_character()) not in ("]", ""):
            if isinstance(event := self._value(), dict):
                self._count += 1
                yield event
        self._at += len(character)
        self.closed = bool(character)

    def _object(self) -> Iterator[Event]:
        self._at += 1
        found = False
        while self._next_character() != "}":
            key = self._value()
            if not isinstance(key, str) or self._next_character() != ":":
                raise _UnreadableError
            self._at += 1
            if self._next_character() == "[" and key == "traceEvents":
                found = True
                yield from self._array()
            else:
                self.header[key] = self._value()
        self._at += 1
        if not found:
            raise ForeignFileError("it is JSON, but has no traceEvents")

    def _next_character(self) -> str:
        while True:
            self._at = _skip_gap(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except (ValueError, RecursionError):
                if len(self._text) - self._at > _LARGEST_VALUE or not self._read_more():
                    raise _UnreadableError from None
                continue
            # A number at the edge of what has been read may go on.
            if not isinstance(value, int | float) or end + 2 < len(self._text) or not self._read_more():
                self._at = end
                return value

    def _read_more(self) -> bool:
        if self._ended:
            return False
        try:
            # One read at a time, or a gzip stream that is cut off would take its last block with it.
            block = getattr(self._file, "read1", self._file.read)(max(_BLOCK, len(self._text) - self._at))
        except (EOFError, OSError, zlib.error) as error:
            block, self.damage = b"", f"it could not be read after {self._count:,} events: {error}"
        self._ended = not block
        if block:
            text = self._decoder.decode(block)
            self._text, self._at = self._text[self._at :] + text, 0
            self.undecodable += text.count("\ufffd")
        return not self._ended


def integer(value: object) -> int | None:
    """A whole number that a record can hold, which traces also write as text."""
    try:
        number = int(value) if isinstance(value, int | str) else None
    except ValueError:
        return None
    return number if number is not None and abs(number) < 1 << 62 else None


def nanoseconds(microseconds: object) -> int | None:
    if isinstance(microseconds, str):
        with contextlib.suppress(ValueError):
            microseconds = int(microseconds) if microseconds.isdecimal() else float(microseconds)
    if isinstance(microseconds, int):
        return integer(microseconds * 1000)
    if not isinstance(microseconds, float) or not abs(microseconds) < 1e16:
        return None
    whole = int(microseconds)  # Apart from the fraction, since the product would round away the last digits.
    return integer(whole * 1000 + round((microseconds - whole) * 1000))


def arguments(event: Event) -> dict[str, Any]:
    found = event.get("args")
    return found if isinstance(found, dict) else {}
