import threading
import time

import hypothesis.strategies as st
import pytest
from hypothesis import given

import profspec
from profiling_spec import records
from profiling_spec.families import LOSSY, family_named
from profspec.bundle.schema import fields_of
from profspec.native import _native

OPS = "host_execution_events"


def test_ops_nest_and_lie_within_the_programs_own_clock(capture):
    with capture(OPS) as session:
        before = time.monotonic_ns()
        with profspec.op("outer", attributes={"rows": 3}), profspec.op(name="inner"):
            during = time.monotonic_ns()
        after = time.monotonic_ns()
    inner, outer = session.records("op")
    assert (inner.parent, outer.parent) == (outer.id, 0)
    assert (inner.attributes, outer.attributes) == (None, {"rows": 3})
    assert before <= outer.start <= inner.start <= during <= inner.start + inner.wall_ns
    assert inner.start + inner.wall_ns <= outer.start + outer.wall_ns <= after
    assert inner.thread == threading.get_native_id()


def test_an_exception_passes_through_and_the_op_is_recorded(capture):
    with capture(OPS) as session, pytest.raises(KeyError), profspec.op("fails"):
        raise KeyError
    assert [op.name for op in session.records("op")] == ["fails"]


def test_one_mark_can_be_open_many_times_in_many_threads(capture):
    mark, together = profspec.op("shared"), threading.Barrier(4)

    def work():
        with mark, mark:
            together.wait()

    with capture(OPS) as session:
        threads = [threading.Thread(target=work, name=f"worker {index}") for index in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    ops = {op.id: op for op in session.records("op")}
    assert len(ops) == 8
    assert [ops[op.parent].thread == op.thread for op in ops.values() if op.parent] == [True] * 4
    names = {thread.thread: thread.name for thread in session.records("thread")}
    assert {names[op.thread] for op in ops.values()} == {f"worker {index}" for index in range(4)}


def test_an_op_that_began_before_the_session_is_left_out(capture):
    with capture(OPS) as first, profspec.op("early"):
        second = capture(OPS).begin()
    second.end()
    assert (len(first.records("op")), len(second.records("op"))) == (1, 0)


def test_any_attributes_are_stored_and_none_fails_the_program(capture):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    odd = {"nan": float("nan"), 1: (2, 3), "bad": Unprintable(), "loop": loop, "huge": "x" * 100_000}
    with capture(OPS) as session, profspec.op("a", odd):
        pass
    stored = session.records("op")[0].attributes
    assert (stored["nan"], stored["1"], stored["bad"]) == ("nan", [2, 3], "<Unprintable>")
    assert "huge" not in stored
    assert stored["<cut>"].startswith("1 attributes")


@pytest.mark.parametrize("arguments", [(), (len,), (3,), ("a", {}, 1)])
def test_a_mark_without_a_proper_name_says_so(arguments):
    with pytest.raises(TypeError, match="name"):
        profspec.op(*arguments)


def test_names_stay_text(capture):
    names = ["a;b\n", "</script>", "\x1b[31m[red]", "../x", "nul\0nul", "😀", "lone \udc80", ""]
    with capture(OPS) as session:
        for name in names:
            with profspec.run(name), profspec.op(name, {name: name}):
                pass
    assert [(op.name, op.attributes) for op in session.records("op")] == [
        (name, {name: name}) for name in names
    ]
    assert [run.name for run in session.records("run") if run.finished] == names


def test_a_name_past_the_limit_is_cut_and_health_says_so(capture):
    with capture(OPS) as session, profspec.op("é" * 5000):
        pass
    assert session.records("op")[0].name == "é" * 2048
    assert any("too long" in problem for problem in session.report()["health"]["problems"])


def test_a_filter_that_matches_nothing_is_reported_with_the_nearest_names(capture):
    with capture(OPS, capture_filter={"executable_function_pattern": "rnak"}) as session, profspec.op("rank"):
        pass
    assert not session.records("op")
    assert any("rank" in problem for problem in session.report()["health"]["problems"])


@given(st.text("aé😀*?[", min_size=1, max_size=7), st.text("aé😀*?[", max_size=8))
def test_the_native_pattern_rule_is_the_contracts(pattern, name):
    expected = profspec.CaptureFilter(executable_function_pattern=pattern).matches(name)
    assert _native.pattern_matches(pattern.encode(), name.encode()) == expected


def test_native_tables_have_the_columns_and_policies_of_the_records():
    for name, columns, family, lossy in _native.tables():
        if name == "string":
            continue
        record_class = records.RECORD_TYPES[name]
        fields = fields_of(record_class)
        for column in columns.split():
            column_name, _, type_char = column.partition(":")
            assert fields[column_name].type_char == (type_char or "i"), (name, column)
        assert family == record_class.family_name, name
        assert lossy == bool(family and family_named(family) & LOSSY), name
