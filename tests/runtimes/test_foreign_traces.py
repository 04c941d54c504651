"""The streaming reader of Chrome traces, and the model view of records whose answer is known."""

import gzip
import io
import itertools
import json
from pathlib import Path

import jsonschema
import pytest

import profspec
from profiling_spec import records as r
from profiling_spec.resources import schemas_dir
from profspec.bundle.foreign import chrome, onnxruntime
from profspec.bundle.writer import BundleWriter
from profspec.output.terminal.render import print_report

MS = 1_000_000
EVENTS = [{"name": f"é]}}{index}", "ts": index + 0.125, "args": {"a": [index]}} for index in range(20)]


@pytest.mark.parametrize("block", [1, 7, 1 << 18])
def test_both_forms_are_read_whatever_the_block_size(monkeypatch, block):
    monkeypatch.setattr(chrome, "_BLOCK", block)
    for document in (EVENTS, {"base": 1234567.25, "traceEvents": EVENTS, "after": [1]}):
        trace = chrome.TraceEvents(io.BytesIO(json.dumps(document, ensure_ascii=False).encode()))
        assert (list(trace), trace.closed, trace.damage) == (EVENTS, True, None)
    assert trace.header == {"base": 1234567.25, "after": [1]}


def test_a_trace_cut_anywhere_gives_its_whole_events():
    text = json.dumps({"traceEvents": EVENTS}).encode()
    for length in range(1, len(text)):
        trace = chrome.TraceEvents(io.BytesIO(text[:length]))
        assert list(trace) == EVENTS[: text[:length].count(b"]}}")]
        assert trace.damage
    trace = chrome.TraceEvents(gzip.open(io.BytesIO(gzip.compress(text)[:-20])))  # noqa: SIM115
    assert len(list(trace)) > 10
    assert trace.damage


@pytest.mark.parametrize("text", [b"", b"IRPF", b'{"other": 1}'])
def test_what_is_no_trace_is_refused(text):
    with pytest.raises(chrome.ForeignFileError):
        list(chrome.TraceEvents(io.BytesIO(text)))


def test_interleaved_inferences_are_told_apart_and_the_cap_is_counted():
    def event(name, thread, start, end):
        category = "Session" if name == "model_run" else "Node"
        return {"cat": category, "name": name, "tid": thread, "ts": start, "dur": end - start, "args": {}}

    calls = onnxruntime.Calls(
        [
            *(event("a_kernel_time", 1, 1, 2), event("model_run", 1, 0, 3)),
            *(event("b_kernel_time", 1, 11, 12), event("model_run", 1, 10, 13)),
            *(event("c_kernel_time", 2, 12, 20), event("model_run", 2, 11, 21)),
            event("d_kernel_time", 1, 31, 32),
            {"name": "profile_truncated", "args": {"dropped_event_count": "17"}},
        ]
    )
    found = [(onnxruntime.ops(call, 0, "m", itertools.count(1))[0].name, call.shared) for call in calls]
    assert (found, calls.dropped) == ([("a", False), ("b", True), ("c", True), ("d", True)], 17)


def test_explain_counts_the_nodes_of_an_imported_inference_as_running():
    from profspec.cli import main

    node = {"cat": "Node", "name": "a_kernel_time", "ts": 10_000, "dur": 70_000, "args": {"op_name": "Add"}}
    whole = {"cat": "Session", "name": "model_run", "ts": 0, "dur": 100_000}
    Path("model.json").write_text(json.dumps([node, whole]))
    assert main(["import", "model.json", "-o", "model.pspec"]) == 0
    parts = profspec.open("model.pspec").explain()["breakdown"]
    assert (parts["running_ms"], parts["blocked_ms"]) == (70, 30)


def test_the_model_view_has_known_sums_and_fits_its_schema():
    data = io.BytesIO()
    writer = BundleWriter(data.write)
    writer.begin({"began": 0})
    name = "[red]\x1b[2Jloop"
    for index, wall in ((2, 4), (0, 9), (1, 2)):  # The first is not the first to be written.
        start, id = 100 * index * MS, 10 * index + 1
        for node, type, time, own, parent in (("step", "Add", 1, id + 1, id), (name, "Loop", wall, id, 0)):
            attributes = {"model": "m", "type": type, "inputs": [{"float": [2, 3]}]}
            writer.add(
                r.Op(node, start, time * MS, own, parent, category="onnxruntime", attributes=attributes)
            )
        writer.add(r.Inference("m", "onnxruntime", start, (wall + 1) * MS))
        writer.add(
            r.NodeMemory(
                "step", "onnxruntime", start, "m", in_use_before=0, in_use_after=wall, shared=not index
            )
        )
    writer.end({"time": 300 * MS, "status": "ok"})
    report = profspec.Bundle(data.getvalue()).report()
    jsonschema.validate(report, json.loads((schemas_dir() / "report.schema.json").read_text()))
    (model,) = report["models"]
    assert model["types"] == [
        {"type": "Loop", "count": 3, "self_ms": 12},
        {"type": "Add", "count": 3, "self_ms": 3},
    ]
    (inferences,) = model["inferences"]
    assert (inferences["count"], inferences["first_ms"], inferences["rest_max_ms"]) == (3, 10, 5)
    assert [(node["first_ms"], node["total_ms"]) for node in model["nodes"]] == [(9, 15), (1, 3)]
    assert model["memory"] == [
        {"name": "step", "count": 3, "shared_count": 1, "highest_in_use_bytes": 9, "in_use_step_bytes": 4}
    ]
    print_report(report, text := io.StringIO())
    assert "Add 2x3" in text.getvalue()
    assert "\x1b" not in text.getvalue()
