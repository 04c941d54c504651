"""The payload of a tables chunk: its tables, their columns, and the encodings of their values."""

import struct
import sys
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby, pairwise, repeat
from operator import sub
from typing import NamedTuple

from profspec.bundle.format import MAX_ROWS

ABSENT = -(2**63)
PLAIN, SIGNED, RISING, STEPPING, REPEATING = range(5)

_ARRAY_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_UNZIGZAG_BYTES = bytes(((value >> 1) ^ -(value & 1)) & 0xFF for value in range(256))


class MalformedError(ValueError):
    """Bytes that passed their checksum, and still do not follow the format."""


class Column(NamedTuple):
    type_char: str
    data: memoryview


class Table(NamedTuple):
    name: str
    rows: int
    body: memoryview
    """The count of columns, then the columns."""


class _Cursor:
    __slots__ = ("data", "position")

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.position = 0

    def take(self, size: int) -> memoryview:
        start = self.position
        self.position += size
        if self.position > len(self.data):
            raise MalformedError("a length runs past the end of its data")
        return self.data[start : self.position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def name(self) -> str:
        return str(self.take(self.number(1)), "latin-1")

    def rest(self) -> memoryview:
        return self.data[self.position :]


# Reading


def split_tables(payload: bytes) -> Iterator[Table]:
    cursor = _Cursor(memoryview(payload))
    while cursor.position < len(payload):
        table = _Cursor(cursor.take(cursor.number(4)))
        name, rows = table.name(), table.number(4)
        if rows > MAX_ROWS:
            raise MalformedError(f"a table claims {rows} rows")
        yield Table(name, rows, table.rest())


def split_columns(table: Table) -> dict[str, Column]:
    cursor = _Cursor(table.body)
    columns = {}
    for _ in range(cursor.number(1)):
        name, type_char = cursor.name(), chr(cursor.number(1))
        columns[name] = Column(type_char, cursor.take(cursor.number(4)))
    return columns


def _unpack(cursor: _Cursor, count: int, wider_than: int = 0, twos_complement: bool = False) -> list[int]:
    width = cursor.number(1)
    if width not in _ARRAY_CODES or width <= wider_than:
        raise MalformedError(f"values are packed at a width of {width}")
    packed = array("q" if width == 8 and twos_complement else _ARRAY_CODES[width])
    packed.frombytes(cursor.take(count * width))
    if sys.byteorder == "big":
        packed.byteswap()
    values: list[int] = packed.tolist()
    escapes = cursor.number(4) if width < 8 else 0
    if escapes > count:
        raise MalformedError("there are more escaped values than values")
    if escapes:
        marker, position = (1 << 8 * width) - 1, -1
        for value in _unpack(cursor, escapes, width, twos_complement):
            try:
                position = values.index(marker, position + 1)
            except ValueError:
                raise MalformedError("there are more escaped values than escapes") from None
            values[position] = value
    return values


def _unzigzag(values: list[int]) -> list[int]:
    try:
        return array("b", bytes(values).translate(_UNZIGZAG_BYTES)).tolist()
    except ValueError:
        return [(value >> 1) ^ -(value & 1) for value in values]


def _decode(cursor: _Cursor, rows: int) -> list[int]:
    encoding = cursor.number(1)
    if encoding == PLAIN:
        return _unpack(cursor, rows, twos_complement=True)
    if encoding == SIGNED:
        return _unzigzag(_unpack(cursor, rows))
    if encoding in (RISING, STEPPING):
        base = int.from_bytes(cursor.take(8), "little", signed=True)
        steps = _unpack(cursor, rows)
        if encoding == STEPPING:
            steps = _unzigzag(steps)
        if steps:
            steps[0] += base
        values = list(accumulate(steps))
        ends = values[-1:] if encoding == RISING else values
        if ends and not ABSENT <= min(ends) <= max(ends) < -ABSENT:
            raise MalformedError("a value has more than 64 bits")
        return values
    if encoding == REPEATING:
        count = cursor.number(4)
        if count > rows:
            raise MalformedError("a column has more runs than rows")
        values, lengths = _unzigzag(_unpack(cursor, count)), _unpack(cursor, count)
        if sum(lengths) != rows:
            raise MalformedError("the runs of a column do not add up to its rows")
        return values * rows if count == 1 else list(chain.from_iterable(map(repeat, values, lengths)))
    raise MalformedError(f"values have the unknown encoding {encoding}")


def decode_integers(data: memoryview, rows: int) -> list[int]:
    return _decode(_Cursor(data), rows)


def decode_texts(data: memoryview, rows: int) -> list[str]:
    cursor = _Cursor(data)
    lengths = _decode(cursor, rows)
    if lengths and min(lengths) < 0:
        raise MalformedError("a text has a negative length")
    joined = bytes(cursor.take(sum(lengths)))
    if not joined:
        return [""] * rows
    return [_text(joined[start:end]) for start, end in pairwise(accumulate(lengths, initial=0))]


def _text(encoded: bytes) -> str:
    try:
        return encoded.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        # Native names, such as a thread's or a kernel's, are any bytes at all.
        return encoded.decode("utf-8", "surrogateescape")


def doubles_from_bits(bits: Sequence[int]) -> list[float]:
    try:
        return array("d", array("q", bits).tobytes()).tolist()
    except OverflowError:
        raise MalformedError("a double has more than 64 bits") from None


# Writing


def bits_from_doubles(values: Sequence[float]) -> list[int]:
    # Adding 0.0 turns -0.0, whose bits mean "absent", into 0.0.
    return array("q", array("d", [value + 0.0 for value in values]).tobytes()).tolist()


def _pack(values: Sequence[int], wider_than: int = 0) -> bytes:
    """Pack at the narrowest width at which at most an eighth of the values escape."""
    for width, code in _ARRAY_CODES.items():
        if width <= wider_than:
            continue
        marker = (1 << 8 * width) - 1
        escaped = [value for value in values if value >= marker] if width < 8 else []
        if len(escaped) * 8 <= len(values):
            packed = array(code, map(min, values, repeat(marker)) if escaped else values)
            break
    if sys.byteorder == "big":
        packed.byteswap()
    tail = struct.pack("<I", len(escaped)) if width < 8 else b""
    return bytes([width]) + packed.tobytes() + tail + (_pack(escaped, width) if escaped else b"")


def _zigzag(values: Sequence[int]) -> list[int]:
    return [(value << 1) ^ (value >> 63) for value in values]


def encode_integers(values: Sequence[int]) -> bytes:
    """Encode one or more signed 64-bit values."""
    low, high = min(values), max(values)
    if low < ABSENT or high >= 2**63:
        raise OverflowError(f"{low if low < ABSENT else high} does not fit in a signed 64-bit column")
    steps = [0, *map(sub, values[1:], values)]
    if (len(steps) - steps.count(0)) * 8 <= len(steps):
        runs = [(value, len(list(group))) for value, group in groupby(values)]
        repeated, lengths = zip(*runs, strict=True)
        return struct.pack("<BI", REPEATING, len(runs)) + _pack(_zigzag(repeated)) + _pack(lengths)
    if high - low < 2**63 and sum(map(abs, steps)) * 4 < sum(map(abs, values)):
        if min(steps) >= 0:
            return struct.pack("<Bq", RISING, values[0]) + _pack(steps)
        return struct.pack("<Bq", STEPPING, values[0]) + _pack(_zigzag(steps))
    return bytes([PLAIN]) + _pack(values) if low >= 0 else bytes([SIGNED]) + _pack(_zigzag(values))


def encode_texts(texts: Sequence[str]) -> bytes:
    encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
    return encode_integers(list(map(len, encoded))) + b"".join(encoded)


def _name(name: str) -> bytes:
    return bytes([len(name)]) + name.encode("ascii")


def encode_table(name: str, rows: int, columns: Sequence[tuple[str, str, bytes]]) -> bytes:
    """`columns` holds each column's name, type character and encoded values."""
    parts = [_name(name), struct.pack("<IB", rows, len(columns))]
    for column, type_char, data in columns:
        parts += [_name(column), type_char.encode("ascii"), struct.pack("<I", len(data)), data]
    body = b"".join(parts)
    return struct.pack("<I", len(body)) + body
