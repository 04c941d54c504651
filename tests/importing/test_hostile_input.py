"""The stated limits, and what fuzzing has found."""

import gzip
import json
import re
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest

import profspec
from profiling_spec import records as r
from profiling_spec.errors import BundleError
from profspec.bundle import columns, format, limits
from profspec.bundle.writer import BundleWriter
from profspec.cli import main

LARGEST = 2**63 - 1


def written(*records, begin=None, end=None, depth=0):
    chunks = []
    writer = BundleWriter(chunks.append)
    writer.begin(begin or {})
    if depth:
        writer.add(r.Sample(1, 1, 1, writer.stack([(writer.function("f"), 1)] * depth), "running"))
    for record in records:
        writer.add(record)
    writer.end(end or {})
    return b"".join(chunks)


def of_tables(*tables):
    return format.file_header() + format.chunk(format.TABLES, 1, 0, b"".join(tables))


def strings(*texts):
    ids = columns.encode_integers(range(1, len(texts) + 1))
    return columns.encode_table(
        "string", len(texts), [("id", "i", ids), ("text", "t", columns.encode_texts(texts))]
    )


def test_capture_stays_within_what_a_reader_takes():
    native = Path(__file__).parents[2] / "src" / "profspec" / "native"
    text = (native / "record" / "names.h").read_text() + (native / "sample" / "stack.h").read_text()
    found = {
        name: int(n) << int(shift or 0)
        for name, n, shift in re.findall(r"MAX_(\w+) = (\d+)(?: << (\d+))?", text)
    }
    assert found["NAME_BYTES"] <= limits.MAX_NAME and found["STACK_DEPTH"] < limits.MAX_DEPTH
    assert all(found[f"{kind.upper()}S"] <= most for kind, most in limits.MAX_DEFINITIONS.items())


@pytest.mark.parametrize("kind", ["op", "frame"])
def test_a_run_length_bomb_is_refused_before_it_is_expanded(kind):
    with pytest.raises(BundleError, match="8 rows for each of its bytes"):
        profspec.Bundle(of_tables(*[columns.encode_table(kind, format.MAX_ROWS, [])] * 10_000))


def test_false_lengths_cannot_make_the_search_quadratic():
    header = format.CHUNK_FIELDS.pack(format.CHUNK_MAGIC, format.TABLES, 1, 0, 1 << 19, 0)
    with pytest.raises(BundleError, match="claim many times more bytes"):
        profspec.Bundle(format.file_header() + (header + struct.pack("<I", zlib.crc32(header))) * (1 << 15))


def test_names_and_stacks_are_read_up_to_their_limits_and_refused_past_them(monkeypatch):
    assert profspec.Bundle(of_tables(strings("a" * limits.MAX_NAME))).report()["processes"]
    with pytest.raises(BundleError, match="a name of 65,537 characters"):
        profspec.Bundle(of_tables(strings("a" * (limits.MAX_NAME + 1))))
    assert len(list(profspec.Bundle(written(depth=limits.MAX_DEPTH)).records("sample"))) == 1
    with pytest.raises(BundleError, match="more than 16,384 deep"):
        profspec.Bundle(written(depth=limits.MAX_DEPTH + 1))
    monkeypatch.setitem(limits.MAX_DEFINITIONS, "string", 2)
    with pytest.raises(BundleError, match="more than 2 distinct strings"):
        profspec.Bundle(of_tables(strings("a", "b", "c")))


def test_attributes_that_all_rows_share_are_parsed_once():
    table = columns.encode_table("op", 1000, [("attributes", "s", columns.encode_integers([1] * 1000))])
    bundle = profspec.Bundle(of_tables(strings(json.dumps({"a": [0] * 20_000})), table))
    assert len({id(op.attributes) for op in list(bundle.records("op"))}) == 1


def test_a_decompression_bomb_is_refused_in_little_memory(refusal):
    bomb = gzip.compress(b"[") + gzip.compress(b" " * (1 << 22)) * 250
    refusal(b"junk")  # Loads the modules, which are not what is measured.
    tracemalloc.start()
    try:
        assert "more than 400 times its size" in refusal(gzip.compress(b"IRPF") + bomb)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert "more than 400 times its size" in refusal(bomb)


def test_a_trace_past_the_limits_is_refused(refusal, monkeypatch):
    assert "a name of 65,537" in refusal([{"ph": "X", "ts": 0, "dur": 1, "name": "a" * 65_537}])
    monkeypatch.setattr(limits, "MAX_DEPTH", 10)
    assert "more than 10 deep" in refusal([{"ph": "B", "ts": n} for n in range(11)])
    assert "more than 10 deep" in refusal([{"ph": "X", "ts": n, "dur": 99 - 2 * n} for n in range(11)])
    monkeypatch.setitem(limits.MAX_DEFINITIONS, "string", 5)
    assert "5 distinct" in refusal([{"ph": "X", "ts": n, "dur": 1, "name": n} for n in range(6)])


def test_fields_of_the_wrong_type_are_left_out_and_named():
    begin = {
        "pid": [],
        "host": "box",
        "plan": {"families": 3},
        "profile": {"capture_filter": "x"},
        "began": 10**30,
    }
    report = profspec.Bundle(written(begin=begin, end={"time": "late"})).report()
    assert report["processes"] == [{"host": "box", "status": "ok"}]
    first, second = report["health"]["problems"]
    assert first.endswith("pid, began, plan.families, profile.capture_filter") and second.endswith("time")


def test_attributes_are_finite_and_shallow():
    texts = columns.encode_texts(['{"a": 1e999}', '{"a":' + "[" * 500 + "]" * 500 + "}"])
    huge, deep = profspec.Bundle(
        of_tables(columns.encode_table("op", 2, [("attributes", "t", texts)]))
    ).records()
    assert huge.attributes == {"a": "1e999"} and list(deep.attributes) == ["<unreadable>"]


def test_steps_cannot_carry_a_value_past_64_bits():
    data = struct.pack("<BqBBBI", columns.RISING, LARGEST, 1, 0, 1, 0)
    with pytest.raises(columns.MalformedError, match="more than 64 bits"):
        columns.decode_integers(memoryview(data), 2)


@pytest.mark.parametrize(
    "records",
    [
        [r.Dispatch("k", LARGEST, 1, enqueued=-LARGEST)],
        [r.Dispatch("k", -LARGEST, -LARGEST)],
        [r.LateWork(1, LARGEST)] * 2,
    ],
)
def test_sums_past_64_bits_are_refused(records, saved, capsys):
    with pytest.raises(BundleError, match="out of any real range"):
        profspec.Bundle(written(*records)).report()
    assert main(["report", str(saved(written(*records)))]) == 2
    assert "out of any real range" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("records", "command", "statuses"),
    [
        ([r.DeviceMemoryEvent(1, "allocate", 1, -1)], "export {} --format ireeprof -o {}.out", {2}),
        ([r.Run(n, "a", 0, -(10**9)) for n in (1, 2, 3)], "compare --base {} --new {}.new", {0, 4}),
        (
            [r.AllocatorStatistics(1, "total", sample_bytes=8), r.MemorySite(0, 9, estimated_bytes=-9)],
            "report {}",
            {0},
        ),
    ],
)
def test_senseless_figures_raise_nothing(records, command, statuses, saved):
    path = saved(written(*records))
    Path(f"{path}.new").write_bytes(written(*records))
    assert main([word.replace("{}", str(path)) for word in command.split()]) in statuses
