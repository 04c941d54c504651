"""The memory section as JSON and as text, and the plain functions under it."""

import io
import json
import tracemalloc
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import profspec
from profiling_spec.records import AllocatorStatistics, MemorySite
from profspec.analysis.memory import bytes_by_stack
from profspec.analysis.report import build_report
from profspec.analysis.scope import Scope
from profspec.bundle.reader import BundleReader
from profspec.bundle.writer import BundleWriter
from profspec.output.summary import print_summary
from profspec.output.terminal.render import print_report

MIB = 1 << 20
HOSTILE = "\x1b[31m[red]\n</script>\udc80"


def text_of(report):
    print_report(report, file := io.StringIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def service():
    leaked, sink = [], profspec.MemorySink()
    unregister = profspec.register_allocator(HOSTILE, lambda: {"bytes_in_use": len(leaked), HOSTILE: HOSTILE})
    with profspec.session("memory", sink=sink):
        for _ in range(120):
            with profspec.run("request"), profspec.op(HOSTILE):
                leaked.append(bytes(100_000))
                np.ones(MIB, np.uint8)
        np.zeros(300 * MIB, np.uint8)
    unregister()
    return sink.data


@pytest.mark.parametrize("run", [None, "request"])
def test_the_json_follows_the_schema(service, run):
    report = profspec.Bundle(service).report(run)
    schema = json.loads((Path(__file__).parents[2] / "schemas/report.schema.json").read_text())
    jsonschema.validate(json.loads(json.dumps(report)), schema)
    described = schema["properties"]["memory"]["properties"]
    assert report["memory"].keys() <= described.keys()
    for key in report["memory"].keys() & {"sites", "runs", "leaks", "allocators"}:
        assert {name for row in report["memory"][key] for name in row} <= described[key]["items"][
            "properties"
        ].keys()


def test_the_text_tells_each_story(service):
    text = text_of(profspec.Bundle(service).report())

    def first_row(title):
        return text.partition(f"\n{title}")[2].splitlines()[2]

    assert "97.7 KiB" in first_row("Likely leaks") and "test_memory_report.py:" in first_row("Likely leaks")
    assert "300 MiB" in first_row("Held at the peak") and "never touched" in first_row("Held at the peak")
    assert "11.4 MiB" in first_row("Never freed")
    assert "120 MiB" in first_row("Churn") and "ones" in first_row("Churn")
    assert "request" in first_row("Memory by run")
    assert "peak of the whole process" in text
    assert "\x1b" not in text and "\\x1b[31m[red]\\n" in first_row("Memory by op")


def test_the_summary_names_the_peak_and_the_leak(service, tmp_path):
    (tmp_path / "service.pspec").write_bytes(service)
    print_summary(tmp_path / "service.pspec", file := io.StringIO())
    assert "requested at the peak, 300 MiB of it by" in file.getvalue()
    assert "97.7 KiB  likely leaks at test_memory_report.py:" in file.getvalue()


def test_without_the_family_there_is_no_section(capture):
    with capture("host_execution_events") as session:
        pass
    assert "memory" not in session.report()


def test_bytes_by_stack_and_memory_levels_agree_with_the_peak(service):
    peak = profspec.Bundle(service).report()["memory"]["peak_requested_bytes"]
    scope = Scope([BundleReader(service)])
    assert sum(stack.peak_bytes for stack in bytes_by_stack(scope)) == peak
    levels = sorted(profspec.Bundle(service).records("memory_level"), key=lambda level: level.time)
    assert max(level.highest_requested_bytes for level in levels) == peak
    assert levels[-1].requested_bytes == sum(stack.leaked_bytes for stack in bytes_by_stack(scope))


def written(rows, peak=1):
    data = bytearray()
    writer = BundleWriter(data.extend)
    writer.begin({})
    for index in range(rows):
        writer.add(MemorySite(0, 100, 100, peak=index))
        if index % 1000 == 999:
            writer.flush()
    writer.add(AllocatorStatistics(rows, "total", peak_requested_bytes=peak))
    writer.end({})
    return BundleReader(data)


def test_the_peaks_of_processes_are_not_added_up():
    memory = build_report([written(1, peak=300), written(2, peak=500)])["memory"]
    assert (memory["peak_requested_bytes"], memory["allocated_bytes"]) == (500, 300)
    assert "peak_held_bytes" not in memory


def test_reading_takes_no_more_memory_for_more_records():
    def peak_of_reading(reader):
        tracemalloc.start()
        try:
            scope = Scope([reader])
            assert bytes_by_stack(scope)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_of_reading(written(12_000)) < 1.5 * peak_of_reading(written(2000))
