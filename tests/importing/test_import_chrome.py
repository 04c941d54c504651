"""Chrome traces, whose true figures can be read off the samples."""

import gzip
import json
import os
import random
import subprocess
import sys
import tracemalloc

import pytest

import profspec
from profspec.bundle import sorting
from profspec.bundle.importing import streams
from profspec.cli import main


def span(name, ts, dur, **more):
    return {"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur} | more


def figures(bundle):
    return {op["name"]: (op["count"], op["total_ms"], op["self_ms"]) for op in bundle.report()["ops"]}


def test_every_kind_of_span_has_its_count_total_and_self_time(imported, sample):
    bundle = imported(sample("chrome.json"))
    assert figures(bundle) == {
        "request": (2, 1.3, 0.5995),
        "query": (1, 0.5, 0.4),
        "parse": (2, 0.3005, 0.3005),
        "fetch": (2, 1.0, 1.0),
        "résumé": (1, 0.05, 0.05),
    }
    report = bundle.report()
    assert [(row.get("pid"), row["command"]) for row in report["processes"]] == [
        (7, ["café"]),
        (None, ["worker"]),
    ]
    assert [row.name for row in bundle.records("thread")] == ["main", "io"]
    assert [(row.metric, row.value) for row in bundle.records("metric_sample")] == [("cache entries", 12)]
    assert report["health"]["complete"]
    assert report["health"]["notes"] == ["trace.json: the import left out instant events (1)"]
    first = next(op for op in bundle.records("op") if op.name == "request")
    assert first.attributes == {"user": "é", "status": 200}


def test_explain_lists_the_ops_of_a_run_and_claims_no_state(imported, sample, capsys):
    bundle = imported(sample("chrome.json"))
    found = bundle.explain()
    assert (found["run"], found["wall_ms"], found["cpu_ms"]) == ("request", 1, 0.4)
    assert [(op["name"], op["ms"]) for op in found["ops"]] == [("query", 0.5), ("parse", 0.3005)]
    assert (found["basis"]["blocked"], found["missing_families"]) == ("unknown", [])
    assert main(["explain", str(bundle.path)]) == 0
    assert "time spent blocked" not in capsys.readouterr().out


def test_children_come_before_parents_from_any_order_and_past_what_memory_holds(imported, monkeypatch):
    monkeypatch.setattr(sorting, "_ROWS_IN_MEMORY", 100)
    events = [span(f"level {n}", 100 * i + n, 90 - 2 * n) for i in range(400) for n in range(3)]
    random.Random(1).shuffle(events)
    bundle = imported(events)
    assert figures(bundle) == {
        "level 0": (400, 36, 0.8),
        "level 1": (400, 35.2, 0.8),
        "level 2": (400, 34.4, 34.4),
    }
    written = set()
    for op in bundle.records("op"):
        assert op.parent not in written
        written.add(op.id)


def test_memory_does_not_grow_with_the_file(imported, saved, monkeypatch):
    monkeypatch.setattr(sorting, "_BYTES_IN_MEMORY", 1 << 20)
    monkeypatch.setattr(streams, "_ROWS_PER_CHUNK", 32)
    imported([span("a", 0, 1)])  # Loads the modules, which are not what is measured.
    path = saved([span("a", -n, 1, args={"text": "x" * 10_000}) for n in range(2400)])
    tracemalloc.start()
    try:
        bundle = imported(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert [op.start for op in bundle.records("op")] == list(range(0, 2_400_000, 1000))


def test_spans_that_only_overlap_do_not_nest_and_a_negative_clock_is_moved_up(imported):
    bundle = imported([span("a", -10, 20), span("b", 0, 20), span("c", 20, 5)])
    assert [(op.name, op.start, op.parent) for op in bundle.records("op")] == [
        ("a", 0, 0),
        ("b", 10_000, 0),
        ("c", 30_000, 0),
    ]


def test_kernels_belong_to_the_step_that_launched_them(imported, sample):
    bundle = imported(sample("torch_cuda.json"))
    (run,), (kernel,), (copy,) = (bundle.records(kind) for kind in ("run", "dispatch", "device_queue_event"))
    assert (run.name, run.attributes) == ("ProfilerStep", {"step": 4})
    assert (kernel.name, kernel.wall_ns, kernel.enqueued, kernel.run) == ("gemm", 400_000, 250_000, run.id)
    assert (copy.name, copy.bytes, copy.run) == ("copy_to_host", 32, 0)
    assert [row["pid"] for row in bundle.report()["processes"]] == [90]
    assert bundle.explain()["breakdown"]["device_ms"] == 0.2


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "indented": lambda text: f"\n\t{json.dumps(json.loads(text), indent=4, sort_keys=True)} \n\n".encode(),
    "object": lambda text: f'{{"before": [1, {{}}], "traceEvents": {text}, "after": 1}}'.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip members": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}


@pytest.mark.parametrize("name", ["chrome.json", "onnxruntime.json"])
def test_how_a_file_was_saved_changes_nothing(imported, sample, name):
    clean = imported(sample(name)).report()
    for how, save in SAVED_AS.items():
        assert imported(save(sample(name).decode())).report() == clean, how


def test_a_legacy_encoding_is_named(imported, sample):
    notes = imported(sample("chrome.json").decode().encode("cp1252")).report()["health"]["notes"]
    assert "not valid UTF-8" in notes[0]


@pytest.mark.parametrize("ending", [b"", b",\n"])
def test_only_a_runtime_must_close_its_array(imported, sample, ending):
    chrome, runtime = (sample(name).rstrip(b"]\n") + ending for name in ("chrome.json", "onnxruntime.json"))
    assert imported(chrome).report() == imported(sample("chrome.json")).report()
    report = imported(runtime).report()
    assert not report["health"]["complete"] and "cut off" in report["health"]["problems"][0]
    assert report["runs"][0]["count"] == 2


def test_a_cut_keeps_each_whole_event_and_is_named(imported):
    text = json.dumps({"traceEvents": [span("a", 10 * n, 5) for n in range(3)]}).encode()
    for size in range(text.index(b"}") + 1, len(text), 7):
        report = imported(text[:size]).report()
        count = text[:size].count(b"}")
        assert report["ops"][0]["count"] == count
        assert report["health"]["problems"] == [f"trace.json: it is cut off or damaged after {count} events"]
        assert not report["health"]["complete"]


def test_a_cut_or_corrupt_gzip_stream_and_a_second_trace_are_named(imported):
    text = json.dumps([span("a", 10 * n, 5) for n in range(500)]).encode()
    packed = gzip.compress(text)
    for content, least, cause in [
        (packed[: len(packed) // 2], 100, "ended before"),
        (packed[:-8] + bytes(8), 500, "CRC check failed"),
        (text + text, 500, "more text follows"),
    ]:
        report = imported(content).report()
        assert least <= report["ops"][0]["count"] <= 500
        assert cause in report["health"]["problems"][0] and not report["health"]["complete"]


def test_events_that_cannot_be_used_are_counted(imported):
    odd = [{"ph": "E", "ts": 1}, {"ph": "B", "ts": 2}, span("b", "soon", 1), span("c", 1, -1), {"name": "d"}]
    health = imported([span("a", 1, 1), *odd]).report()["health"]
    assert {row["cause"]: row["count"] for row in health["dropped"]} == {
        "events without a readable phase or time": 3,
        "events that end and never began": 1,
        "events that begin and never end": 1,
    }


def test_nodes_of_a_reordered_profile_go_to_no_other_inference(imported, sample):
    bundle = imported(sorted(json.loads(sample("onnxruntime.json")), key=lambda event: event["ts"]))
    assert [op.run for op in bundle.records("op") if op.name == "mul"] == [0, 0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"[]", "no events"),
        (b'{"nodes": []}', "no traceEvents"),
        (b'[{"ph": "X", "na', "cut off or damaged after 0 events"),
        (b'[{"ph": "i", "ts": 1}]', "instant events (1)"),
        (b"<html>\x1b[2J", r"starts with '<html>\x1b[2J'"),
        (b"PK\3\4", "zip archive"),
        (b"\n\x80\x01\x50", "Perfetto"),
        (b"\x89PSPEC\r\n", "a bundle already"),
        (b"\x1f\x8bnot gzip at all", "cannot be unpacked"),
        (b"IRPF", "no .ireeprof file"),
    ],
)
def test_other_files_are_refused_with_the_cause(refusal, content, cause):
    assert cause in refusal(content)


def test_an_output_is_private_and_survives_every_refusal(saved, sample, tmp_path):
    good, output = str(saved(sample("chrome.json"))), tmp_path / "out.pspec"
    assert main(["import", good, good, "-o", str(output)]) == 0
    assert figures(profspec.open(output))["query"][0] == 1
    assert output.stat().st_mode & 0o777 == 0o600
    before = output.read_bytes()
    for files in (
        [good],
        ["-f", good, str(saved(b"junk"))],
        ["-f", str(tmp_path / "none")],
        ["-f", str(output)],
    ):
        assert main(["import", *files, "-o", str(output)]) == 2
    assert output.read_bytes() == before


def test_standard_input_may_be_a_pipe(sample, tmp_path):
    command = [sys.executable, "-m", "profspec", "import", "-", "-o", tmp_path / "out.pspec"]
    done = subprocess.run(command, input=gzip.compress(sample("onnxruntime.json")), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"stdin (onnxruntime): 2 runs, 3 ops" + os.linesep.encode())


def test_several_formats_and_hostile_names_work_in_every_command(imported, sample, read_every_way, capsys):
    name = "a\"';\n</script>[red]\x1b[2J../\0\U0001f600\ud800"
    hostile = [span(name, 1, 5, cat=name, pid=name, tid=name, args={name: [name, float("inf")]})]
    bundle = imported(hostile, *map(sample, ("chrome.json", "onnxruntime.json", "torch_cuda.json")))
    assert name in figures(bundle) and len(bundle.report()["processes"]) == 5
    read_every_way(bundle.path)
    assert "\x1b" not in "".join(capsys.readouterr())
