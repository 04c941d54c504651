"""The formats that hold stacks, read by pprof, speedscope's schema and pstats."""

import io
import json
import pstats
from collections import Counter

import jsonschema
import pytest

import profspec
from profiling_spec import records as r
from profspec.cli import main
from profspec.output.text import printable

MS = 1_000_000
MEMORY = {
    "allocated": {"work": 9000, "<native thread>": 500},
    "peak": {"work": 9000, "<native thread>": 500},
    "leaked": {"work": 7000, "<native thread>": 500},
}


def function_times(report, *keys):
    times = {f["name"]: tuple(round(f[key] * MS) for key in keys) for f in report["functions"]}
    return {name: values if len(keys) > 1 else values[0] for name, values in times.items() if any(values)}


def folded_leaves(path):
    leaves = Counter()
    for line in path.read_text().splitlines():
        stack, weight = line.rsplit(" ", 1)
        leaves[stack.split(";")[-1]] += int(weight)
    return leaves


@pytest.fixture
def speedscope(judges, export):
    validator = jsonschema.Draft7Validator(json.loads((judges / "speedscope.schema.json").read_text()))

    def read(*arguments):
        """Each profile's self weights by name."""
        document = json.loads(export("speedscope", *arguments).read_text())
        validator.validate(document)
        names = [frame["name"] for frame in document["shared"]["frames"]]
        profiles = {}
        for profile in document["profiles"]:
            own = profiles[profile["name"]] = Counter()
            for stack, weight in zip(profile.get("samples", ()), profile.get("weights", ()), strict=True):
                own[names[stack[-1]]] += weight
            stack, last = [], 0
            for event in profile.get("events", ()):
                assert last <= event["at"] <= profile["endValue"]
                if stack:
                    own[names[stack[-1]]] += event["at"] - last
                last = event["at"]
                if event["type"] == "O":
                    stack.append(event["frame"])
                else:
                    assert stack.pop() == event["frame"]
            assert not stack
        return profiles

    return read


def test_pprof_has_the_reports_times(pprof, export, varied, report):
    path = varied()
    profile, expected = export("pprof", path), report(path)
    assert pprof(profile, "wall", "ns") == function_times(expected, "self_ms", "total_ms")
    assert pprof(profile, "cpu", "ns") == function_times(expected, "self_cpu_ms", "total_cpu_ms")
    of_run = function_times(report(path, "work"), "self_ms", "total_ms")
    assert pprof(profile, "wall", "ns", "-tagfocus=run=work") == of_run
    assert pprof(profile, "ops", "ns")["work"] == (4 * MS - 1, 7 * MS)
    assert pprof(profile, "device", "ns")["opencl:1"] == (0, 12 * MS + 3)


@pytest.mark.parametrize(
    ("weight", "go_name"), [("allocated", "alloc_space"), ("peak", "peak_space"), ("leaked", "inuse_space")]
)
def test_memory_is_in_pprof_folded_and_speedscope(pprof, speedscope, export, varied, weight, go_name):
    path = varied()
    flat = {name: own for name, (own, _) in pprof(export("pprof", path), go_name, "B").items() if own}
    assert flat == folded_leaves(export("folded", path, "--weight", weight)) == MEMORY[weight]
    assert list(speedscope(path, "--weight", weight).values()) == [MEMORY[weight]]


def test_folded_has_the_reports_times_and_says_its_unit(export, varied, report, capsys):
    path = varied()
    assert folded_leaves(export("folded", path)) == function_times(report(path), "self_ms")
    said = capsys.readouterr().err
    assert "nanoseconds" in said and "--weight can also be cpu, ops" in said and "queue_event" in said
    assert folded_leaves(export("folded", path, "--weight", "cpu")) == function_times(
        report(path), "self_cpu_ms"
    )
    assert "app.main;app.fib;app.fib 30000000\n" in export("folded", path).read_text()


def test_bundles_add_up_and_one_named_twice_counts_once(export, varied, report):
    one, other = varied(), varied(file="other.pspec")
    twice = {name: 2 * ns for name, ns in function_times(report(one), "self_ms").items()}
    assert folded_leaves(export("folded", one, other, one)) == twice


def test_speedscope_has_threads_ops_devices_and_memory(speedscope, varied, report):
    path = varied()
    profiles = speedscope(path)
    sampled = profiles["MainThread"] + profiles["work"] + profiles["MainThread: awaiting tasks"]
    assert sampled == function_times(report(path), "self_ms")
    events = sum((own for name, own in profiles.items() if name.startswith("ops of")), Counter())
    assert (events["fetch"], events["inner"], events["saxpy"]) == (120 * MS, 3 * MS + 1, 6 * MS)
    assert profiles["bytes never freed"] == MEMORY["leaked"]


def test_pstats_has_the_reports_times_and_callers(export, varied, report, capsys):
    path = varied()
    stats = pstats.Stats(str(export("pstats", path)), stream=io.StringIO())
    found = {key[2]: (round(row[2] * 1e9), round(row[3] * 1e9)) for key, row in stats.stats.items()}
    assert found == function_times(report(path), "self_ms", "total_ms")
    callers = stats.stats["/app/app.py", 1, "work"][4]
    assert {key[2]: row[3] for key, row in callers.items()} == {"app.main": 0.110000007, "app.worker": 0.04}
    stats.sort_stats("cumulative").print_stats().print_callers().print_callees()
    assert "app.py:1(app.fib)" in stats.stream.getvalue()
    assert "counts no calls" in capsys.readouterr().err


def test_pstats_of_ops_has_true_counts(export, varied, report):
    path = varied()
    stats = pstats.Stats(str(export("pstats", path, "--weight", "ops"))).stats
    found = {key[2]: (row[1], round(row[2] * 1e3, 6), round(row[3] * 1e3, 6)) for key, row in stats.items()}
    assert found == {op["name"]: (op["count"], op["self_ms"], op["total_ms"]) for op in report(path)["ops"]}
    assert stats["/app/app.py", 9, "app.fib"][:2] == (1, 2)


def test_hostile_names_stay_text(pprof, speedscope, export, varied, hostile):
    path, shown = varied(hostile), printable(hostile)
    assert shown in pprof(export("pprof", path), "wall", "ns")
    assert ("/app/app.py", 1, shown) in pstats.Stats(str(export("pstats", path))).stats
    assert folded_leaves(export("folded", path))[shown.replace(";", r"\x3b")] == 150_000_007
    assert speedscope(path)[hostile] == {hostile: 40 * MS}


def test_folded_names_never_read_as_a_comment_or_a_weight(export, writer):
    path = writer().put(r.Op("# step 12", 0, 5)).finish()
    assert export("folded", path).read_text() == "\\x23 step\\x2012 5\n"


@pytest.mark.parametrize("format", ["pstats", "pprof", "folded", "speedscope"])
def test_a_stack_deeper_than_pythons_limit_exports(export, writer, format):
    assert export(format, writer().sample(["app.down"] * 5000, 0, 1).finish()).stat().st_size


def test_a_weight_that_cannot_be_had_is_refused(writer, tmp_path, capsys):
    only_ops = writer().put(r.Op("step", 0, 5)).finish()
    empty, output = writer("empty.pspec").finish(), tmp_path / "out"
    for path, flags, cause in [
        (only_ops, ["--format", "folded", "--weight", "peak"], "--weight can be ops"),
        (only_ops, ["--format", "perfetto", "--weight", "cpu"], "these formats can: speedscope"),
        *((empty, ["--format", name], "nothing to export") for name in ("pstats", "pprof", "speedscope")),
    ]:
        assert main(["export", str(path), *flags, "-o", str(output)]) == 2
        assert cause in capsys.readouterr().err and not output.exists()


def test_a_real_capture_of_memory_and_calls(pprof, speedscope, export, tmp_path, report):
    def hoard(depth):
        return hoard(depth - 1) if depth else bytearray(3_000_000)

    path = tmp_path / "real.pspec"
    profile = {
        "data_families": ["memory_events"],
        "memory": {"sample_bytes": 0},
        "tracing": {"python_calls": True},
        "capture_filter": {"executable_function_pattern": "*.hoard"},
    }
    with profspec.session(profile, output=path):
        kept = [hoard(2), hoard(0)]
    expected = report(path)
    assert expected["memory"]["leaked_bytes"] >= sum(map(len, kept))
    for weight, go_name in [("allocated", "alloc_space"), ("peak", "peak_space"), ("leaked", "inuse_space")]:
        total = sum(site[f"{weight}_bytes"] for site in expected["memory"]["sites"])
        assert sum(own for own, _ in pprof(export("pprof", path), go_name, "B").values()) == total
        assert folded_leaves(export("folded", path, "--weight", weight)).total() == total
        assert [own.total() for own in speedscope(path, "--weight", weight).values()] == [total]
    (row,) = pstats.Stats(str(export("pstats", path))).stats.values()
    assert (row[0], row[1], round(row[3] * 1e3, 6)) == (2, 4, expected["ops"][0]["total_ms"])


def test_a_tasks_call_takes_from_the_call_that_runs_the_loop(export, writer):
    bundle = writer()
    step, serve = bundle.function("app.step"), bundle.function("app.serve")
    bundle.put(r.Call(step, 50, 20, thread=7, task=1), r.Call(serve, 100, 90, children_ns=20, thread=7))
    assert export("folded", bundle.finish()).read_text() == "app.serve 70\napp.serve;app.step 20\n"
