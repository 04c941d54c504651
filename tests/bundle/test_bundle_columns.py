"""The encodings, against bytes laid out by hand from docs/bundle-format.md."""

import contextlib
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profspec.bundle import columns

NO_ESCAPES = struct.pack("<I", 0)
INT64 = st.integers(-(2**63), 2**63 - 1)


def decode(data, rows):
    return columns.decode_integers(memoryview(data), rows)


@pytest.mark.parametrize(
    ("data", "values"),
    [
        (b"\x00\x01\x05\x00\xfe" + NO_ESCAPES, [5, 0, 254]),
        (b"\x00\x08" + struct.pack("<2Q", 7, 2**62), [7, 2**62]),
        (b"\x01\x01\x00\x01\x02\x03" + NO_ESCAPES, [0, -1, 1, -2]),
        (b"\x01\x08" + struct.pack("<Q", 2**64 - 1), [-(2**63)]),
        (b"\x02" + struct.pack("<q", -10) + b"\x01\x01\x00\x14" + NO_ESCAPES, [-9, -9, 11]),
        (b"\x03" + struct.pack("<q", 100) + b"\x01\x01\x04" + NO_ESCAPES, [99, 101]),
        (b"\x04\x02\0\0\0" + b"\x01\x0e\x01" + NO_ESCAPES + b"\x01\x03\x01" + NO_ESCAPES, [7, 7, 7, -1]),
        (
            b"\x00\x01\xff\x01\xff" + struct.pack("<IB2HIBQ", 2, 2, 255, 0xFFFF, 1, 8, 2**40),
            [255, 1, 2**40],
        ),
    ],
)
def test_each_encoding_reads_as_documented(data, values):
    assert decode(data, len(values)) == values


@given(
    st.one_of(
        st.lists(INT64, min_size=1),
        st.lists(st.sampled_from([0, 1, 2, 254, 255, 65535, 2**32 - 1, 2**32]), min_size=1),
        st.lists(st.integers(10**15, 10**15 + 10**6), min_size=1),
        st.lists(st.integers(10**15, 10**15 + 10**6), min_size=1).map(sorted),
        st.lists(INT64, min_size=1, max_size=4).map(lambda values: sorted(values * 20)),
        st.lists(INT64.map(abs).filter(lambda v: v < 2**63), max_size=3).map(lambda big: [*range(50), *big]),
    )
)
def test_integers_round_trip(values):
    assert decode(columns.encode_integers(values), len(values)) == values


def test_a_few_large_values_do_not_widen_a_column():
    values = [2**40 if row % 100 == 0 else row % 7 for row in range(1000)]
    assert len(columns.encode_integers(values)) < 1200


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x09",
        b"\x00\x03abcdef",
        b"\x00\x08short",
        b"\x00\x01ab" + struct.pack("<IB", 2**32 - 1, 8),
        b"\x00\x01ab" + struct.pack("<IBQ", 1, 8, 1),
        b"\x04" + struct.pack("<IBQBQ", 1, 8, 0, 8, 2**60),
    ],
)
def test_a_false_length_is_refused_before_it_is_allocated(data):
    with pytest.raises(columns.MalformedError):
        decode(data, 2)


@given(st.integers(0, 4), st.sampled_from([1, 2, 4, 8]), st.binary(max_size=60), st.integers(0, 5))
def test_any_bytes_decode_or_are_refused(encoding, width, rest, rows):
    data = memoryview(bytes([encoding, width]) + rest)
    for decoder in (columns.decode_integers, columns.decode_texts):
        with contextlib.suppress(columns.MalformedError):
            assert len(decoder(data, rows)) == rows
