"""Allocators that a library registers."""

import pytest

import profspec


@pytest.fixture
def register():
    undo = []
    yield lambda *arguments: undo.append(profspec.register_allocator(*arguments)) or undo[-1]
    for unregister in undo:
        unregister()


def arena_row(session):
    return [row for row in session.report()["memory"]["allocators"] if row["registered"]]


def test_an_arena_appears_beside_the_built_in_allocators(capture, register):
    pairs = [("bytes_requested_in_use", 90), ("bytes_in_use", "100"), ("bytes_held", 4096), ("slabs", [1, 2])]
    with capture("memory_events") as session:
        register("pool", lambda: pairs)
    assert [row["name"] for row in session.report()["memory"]["allocators"]] == [
        "pymalloc",
        "malloc",
        "mmap",
        "pool",
    ]
    assert arena_row(session) == [
        {
            "name": "pool",
            "registered": True,
            "bytes_requested_in_use": 90,
            "bytes_in_use": 100,
            "bytes_held": 4096,
            "padding_bytes": 10,
            "reserve_bytes": 3996,
            "other": {"slabs": [1, 2]},
        }
    ]
    assert not session.report()["health"]["problems"]


def test_it_is_read_around_each_op_and_run_and_when_it_goes(capture, register):
    figures = {"bytes_in_use": 0}

    @profspec.op("statistics")
    def statistics():
        return figures

    unregister = register("pool", statistics)
    with capture("memory_events") as session:
        for name in ("first", "second"):
            with profspec.run(name):
                figures["bytes_in_use"] += 5
                with profspec.op("grow"):
                    figures["bytes_in_use"] += 100
        unregister()
        figures["bytes_in_use"] = 1

    def moved(report, kind):
        rows = report["memory"][kind]
        return {row["name"]: row["process"]["allocators"] for row in rows if row["name"] != "statistics"}

    assert moved(session.report(), "ops") == {"grow": [{"name": "pool", "in_use_delta_bytes": 200}]}
    assert moved(session.report("first"), "ops") == {"grow": [{"name": "pool", "in_use_delta_bytes": 100}]}
    assert moved(session.report("first"), "runs") == {"first": [{"name": "pool", "in_use_delta_bytes": 105}]}
    assert arena_row(session)[0]["bytes_in_use"] == 210


@pytest.mark.parametrize(
    ("statistics", "complaint"),
    [
        (lambda: {"bytes_in_use": "lots", "frees": 1}, "bytes_in_use as 'lots'"),
        (lambda: {"bytes_in_use": -1, "frees": 1}, "bytes_in_use as -1"),
        (lambda: {"bytes_in_use": 1.5, "frees": 1}, "bytes_in_use as 1.5"),
        (lambda: {"bytes_in_use": 1 << 70, "frees": 1}, "no whole number"),
        (lambda: {"bytes_in_use": 10**5000, "frees": 1}, "no whole number"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: 7, "TypeError"),
    ],
)
def test_a_malformed_value_is_reported_once_and_left_out(capture, register, statistics, complaint):
    register("pool", statistics)
    with capture("memory_events") as session, profspec.op("step"):
        pass
    (problem,) = session.report()["health"]["problems"]
    assert "'pool'" in problem and complaint in problem
    assert arena_row(session) in ([], [{"name": "pool", "registered": True, "frees": 1}])


def test_a_zero_that_stands_for_unknown_is_not_shown(capture, register):
    register("pool", lambda: {"bytes_requested_in_use": 0, "bytes_in_use": 64})
    with capture("memory_events") as session:
        pass
    assert arena_row(session) == [{"name": "pool", "registered": True, "bytes_in_use": 64}]
    assert "without padding" in session.report()["health"]["problems"][0]


def test_it_is_never_called_without_the_family(capture, register):
    calls = []
    register("pool", lambda: calls.append(1) or {})
    with capture("host_execution_events"), profspec.op("step"):
        pass
    assert not calls


def test_bad_registrations_are_refused():
    with pytest.raises(ValueError, match="taken are"):
        profspec.register_allocator("malloc", dict)
    with pytest.raises(TypeError, match="a name and a function"):
        profspec.register_allocator("pool", {})
