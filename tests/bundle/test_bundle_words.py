"""The extension's reading, against the Python that stands in where it cannot be built."""

import subprocess
import sys
from array import array
from pathlib import Path
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st

import profspec
from profspec.bundle import columns, words
from profspec.native import _native

INT64 = st.integers(-(2**63), 2**63 - 1)
EDGES = st.sampled_from([0, 1, 2, -1, 254, 255, 1024, 65535, 2**32 - 1, 2**32, 2**63 - 1, -(2**63)])
COLUMNS = st.one_of(
    st.lists(INT64 | EDGES, min_size=1),
    st.lists(st.integers(10**15, 10**15 + 10**6), min_size=1),
    st.lists(st.integers(10**15, 10**15 + 10**6), min_size=1).map(sorted),
    st.lists(EDGES, min_size=1, max_size=4).map(lambda values: sorted(values * 20)),
    st.lists(EDGES, max_size=4).map(lambda big: [*range(40), *big, *range(9)]),
)


def in_python(function, *arguments):
    with mock.patch.object(words, "_native", None):
        return function(*arguments)


@settings(max_examples=400)
@given(COLUMNS, st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=2), st.integers(0, 1))
def test_the_decoders_agree_on_sound_and_on_damaged_columns(values, changes, cut):
    data = bytearray(columns.encode_integers(values))
    for place, byte in changes:
        data[place % len(data)] = byte
    view, decoded = memoryview(data)[: len(data) - cut], array("q", [0]) * len(values)
    try:
        expected = columns.decode_integers(view, len(values))
    except columns.MalformedError:
        expected = None
    assert (decoded.tolist() if _native.decode_words(view, decoded) else None) == expected


@given(st.lists(st.tuples(EDGES, INT64, st.integers(0, 2))))
def test_groups_agree(rows):
    keys, values, where = (array("q", [row[place] for row in rows]) for place in range(3))
    for mask in (None, where):
        found = words.group(keys, values, mask)
        assert list(found.items()) == list(in_python(words.group, keys, values, mask).items())


@given(COLUMNS)
@example([2**63 - 1] * 3)
def test_totals_and_buckets_agree(values):
    column = array("q", values)
    assert words.total(column) == sum(values)
    assert words.buckets(column) == in_python(words.buckets, column)


def test_a_report_is_the_same_without_the_extension():
    path = Path(__file__).parents[1] / "bundles" / "format-1.pspec"
    program = """if True:
        import sys
        sys.modules["profspec.native._native"] = None
        import profspec
        print(profspec.open(sys.argv[1]).report())
    """
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert printed == f"{profspec.open(path).report()}\n"
