import os
import struct
import subprocess
import sys
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiling_spec.errors import BundleError
from profiling_spec.records import RECORD_TYPES, Op, Sample
from profspec.analysis.report import build_report
from profspec.bundle import columns, format
from profspec.bundle.reader import BundleReader
from profspec.bundle.schema import fields_of
from profspec.bundle.writer import BundleWriter

TEXT = st.text(st.characters(exclude_categories=()), max_size=6)
JSON_TEXT = st.text(max_size=4)


def field_values(field):
    if field.is_json:
        return st.none() | st.dictionaries(JSON_TEXT, st.integers() | JSON_TEXT, max_size=2)
    if field.annotation is bool:
        return st.booleans()
    values = {"d": st.floats(allow_nan=False), "s": TEXT, "t": TEXT}.get(
        field.type_char, st.integers(1 - 2**63, 2**63 - 1)
    )
    return st.none() | values if field.optional else values


RECORDS = st.one_of(
    st.builds(cls, *map(field_values, fields_of(cls).values()))
    for kind, cls in RECORD_TYPES.items()
    if kind not in ("function", "frame")
)


def three_flushes(pid=7, header=True):
    """The pieces as written: begin, three chunks of ops, end. Each chunk uses the name that the last one defined."""
    pieces = []
    writer = BundleWriter(pieces.append, header=header)
    writer.begin({"pid": pid})
    for flush in range(3):
        for number in range(4):
            writer.add(Op(f"op{max(0, flush - number % 2)}", start=flush, wall_ns=number))
        writer.flush()
    writer.end({"status": "ok"})
    return pieces


PIECES = three_flushes()
WHOLE = b"".join(PIECES)
OPS = list(BundleReader(WHOLE).records("op"))
ENDS = [len(b"".join(PIECES[: count + 1])) for count in range(len(PIECES))]


def with_tables(*tables):
    return format.file_header() + format.chunk(format.TABLES, 1, 0, b"".join(tables))


@given(st.lists(RECORDS, max_size=12))
def test_every_kind_of_record_round_trips(records):
    pieces = []
    writer = BundleWriter(pieces.append)
    writer.begin({})
    for record in records:
        writer.add(record)
    writer.end({})
    read = BundleReader(b"".join(pieces)).records()
    assert sorted(read, key=lambda r: r.kind) == sorted(records, key=lambda r: r.kind)


def test_stacks_resolve_and_definitions_are_read_once():
    pieces = []
    writer = BundleWriter(pieces.append)
    outer, inner = writer.function("m.outer", "m.py", 1), writer.function("m.inner", "m.py", 9)
    for time in (1, 2):
        writer.add(Sample(time, 1, 1, writer.stack([(outer, 3), (inner, 10)]), "running"))
        writer.flush()
    reader = BundleReader(b"".join(pieces))
    stack = reader.streams[0].stack(next(reader.records("sample")).stack)
    assert [(function.name, line) for function, line in stack] == [("m.outer", 3), ("m.inner", 10)]
    assert [function.name for function in reader.records("function")] == ["m.outer", "m.inner"]
    assert len(list(reader.records("frame"))) == 2


def test_a_cut_at_any_byte_keeps_the_whole_chunks_and_names_the_loss():
    for size in range(1, len(WHOLE)):
        reader = BundleReader(WHOLE[:size])
        assert list(reader.records("op")) == OPS[: 4 * sum(end <= size for end in ENDS[1:4])]
        health = build_report([reader])["health"]
        assert not health["complete"] and health["problems"]


@given(st.integers(0, len(WHOLE) - 1), st.integers(0, 7))
def test_a_flipped_bit_costs_only_its_own_chunk(position, bit):
    damaged = bytearray(WHOLE)
    damaged[position] ^= 1 << bit
    reader = BundleReader(bytes(damaged))
    hit = sum(end <= position for end in ENDS)
    assert list(reader.records("op")) == [op for op in OPS if op.start + 1 != hit]
    assert sum(damage.lost_bytes for damage in reader.damage) > 0
    assert not build_report([reader])["health"]["complete"]


@pytest.mark.parametrize("position", range(format.FILE_HEADER_SIZE))
def test_a_damaged_file_header_is_not_taken_for_another_file(position):
    reader = BundleReader(WHOLE[:position] + bytes([WHOLE[position] ^ 2]) + WHOLE[position + 1 :])
    assert list(reader.records("op")) == OPS
    assert [damage.lost_bytes for damage in reader.damage] == [format.FILE_HEADER_SIZE]


def test_a_torn_chunk_does_not_swallow_the_process_that_wrote_next():
    reader = BundleReader(PIECES[0] + PIECES[1][:40] + b"".join(three_flushes(pid=8, header=False)))
    assert list(reader.records("op")) == OPS
    assert [(stream.begin["pid"], bool(stream.end)) for stream in reader.streams] == [(7, False), (8, True)]


def test_missing_chunks_are_counted_and_their_names_read_as_lost():
    reader = BundleReader(PIECES[0] + b"".join(PIECES[3:]))
    assert [damage.lost_chunks for damage in reader.damage] == [2]
    assert {op.name for op in reader.records("op")} == {"op1", "op2"}
    assert reader.streams[0].string(1) == reader.streams[0].stack(99)[0][0].name == "<lost>"


def test_joined_bundles_read_as_one_and_a_repeated_chunk_counts_once():
    reader = BundleReader(WHOLE + b"".join(three_flushes(pid=8)) + WHOLE)
    assert (list(reader.records("op")), reader.damage) == (OPS * 2, [])


def test_what_is_unknown_is_ignored_and_what_is_missing_has_its_default():
    numbers = columns.encode_integers([4, 5])
    data = with_tables(
        columns.encode_table("from_the_future", 2, [("x", "i", numbers)]),
        columns.encode_table("run", 2, [("novel", "z", b"??"), ("id", "i", numbers)]),
    )
    reader = BundleReader(data + format.chunk(77, 1, 1, b"novel") + format.json_chunk(format.END, 1, 2, {}))
    assert [(r.id, r.name, r.cpu_ns, r.finished) for r in reader.records()] == [
        (4, "", None, True),
        (5, "", None, True),
    ]
    assert reader.damage == []


def test_only_the_columns_asked_for_are_decoded():
    table = columns.encode_table(
        "op", 1, [("wall_ns", "i", columns.encode_integers([9])), ("start", "i", b"\x63")]
    )
    (batch,) = BundleReader(with_tables(table)).batches("op")
    assert batch["wall_ns"] == [9]
    with pytest.raises(BundleError, match=r"op\.start"):
        batch["start"]


@given(st.data())
def test_wrong_bytes_under_a_right_checksum_never_crash_the_reader(data):
    payload = bytearray(PIECES[1][format.CHUNK_HEADER_SIZE :])
    payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert len(list(BundleReader(with_tables(payload)).records())) <= 4 * format.MAX_ROWS
    except BundleError as error:
        assert "malformed" in str(error)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is empty"),
        (b"print('hello')\n" * 9, "not a profspec bundle"),
        (b'{"traceEvents": []}', "import"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, content, reason):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(BundleError, match=f"other.*{reason}"):
        BundleReader(tmp_path / "other")


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "absent.pspec", tmp_path):
        with pytest.raises(BundleError, match="cannot read"):
            BundleReader(path)


def test_a_newer_version_is_refused():
    header = format.FILE_MAGIC + struct.pack("<I", 2)
    with pytest.raises(BundleError, match=r"version 2.*upgrade"):
        BundleReader(header + struct.pack("<I", zlib.crc32(header)) + WHOLE[16:])


def test_an_unknown_kind_is_refused_at_once_with_the_nearest():
    with pytest.raises(BundleError, match="did you mean 'op'"):
        BundleReader(WHOLE).records("ops")


def test_a_growing_file_reads_as_it_was_when_opened(tmp_path):
    path = tmp_path / "live.pspec"
    path.write_bytes(WHOLE[: ENDS[1] + 50])
    reader = BundleReader(path)
    with path.open("ab") as file:
        file.write(WHOLE[ENDS[1] + 50 :])
    assert list(reader.records("op")) == OPS[:4]
    assert list(BundleReader(path).records("op")) == OPS


def test_a_file_that_was_replaced_is_not_read_as_the_old_one(tmp_path):
    path = tmp_path / "app.pspec"
    path.write_bytes(WHOLE)
    reader = BundleReader(path)
    path.write_bytes(b"".join(three_flushes()))
    with pytest.raises(BundleError, match="overwritten"):
        list(reader.records())


def test_a_pipe_can_be_read_more_than_once():
    source, sink = os.pipe()
    os.write(sink, WHOLE)
    os.close(sink)
    reader = BundleReader(f"/dev/fd/{source}")
    os.close(source)
    assert list(reader.records("op")) == list(reader.records("op")) == OPS


def test_an_exit_chunk_goes_to_the_stream_of_its_process():
    ending = {"pid": 8, "exit_code": 3, "signal": None}
    data = WHOLE + b"".join(three_flushes(pid=8, header=False)) + format.json_chunk(format.EXIT, 0, 0, ending)
    assert [stream.exit for stream in BundleReader(data).streams] == [None, ending]


def test_columns_follow_the_fields():
    columns = [(field.name, field.type_char) for field in fields_of(Sample).values()]
    assert columns[2:5] == [("cpu_ns", "i"), ("stack", "k"), ("state", "s")]


def test_the_framing_is_cheap_to_import():
    check = (
        "import sys, profspec.bundle.format; print({'attrs', 'profspec.bundle.reader'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
