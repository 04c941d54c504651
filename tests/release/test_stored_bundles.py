"""A bundle of each format version, as a release wrote it. These files are never made again."""

import collections
from pathlib import Path

import profspec
from profspec.bundle.format import VERSION

FOLDER = Path(__file__).resolve().parents[1] / "bundles"
ROWS_IN_FORMAT_1 = """function 185 frame 654 thread 6 progress 2 run 4 op 3 region 3 queue_event 63 sample 400
    memory_site 26 run_memory_site 5 allocator_statistics 8 memory_level 24 op_memory 3 run_memory 3 call 19 line 65
    source 3 counter_sample 66 counter_range 21 metric_sample 53 metric 13 counter_set 1 counter 3 module 286"""


def test_every_version_has_a_bundle():
    assert all((FOLDER / f"format-{version}.pspec").is_file() for version in range(1, VERSION + 1))


def test_format_1_opens_whole():
    bundle, words = profspec.open(FOLDER / "format-1.pspec"), ROWS_IN_FORMAT_1.split()
    rows = collections.Counter(record.kind for record in bundle.records())
    assert rows == dict(zip(words[::2], map(int, words[1::2]), strict=True))
    report = bundle.report()
    assert report["health"]["complete"]
    assert [(run["name"], run["count"], run["wall_ms"]) for run in report["runs"]] == [
        ("step", 3, 212.166401)
    ]
    assert {op["name"]: op["count"] for op in report["ops"]}["__main__.work"] == 12
    assert report["memory"]["peak_requested_bytes"] == 9_767_170
    assert bundle.explain()["wall_ms"] == 94.794023
    assert profspec.load(bundle._reader.streams[0].begin["profile"], env=False).name == "everything"
