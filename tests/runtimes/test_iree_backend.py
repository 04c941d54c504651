"""A compiled model under the real iree-run-module, with iree-profile as the judge."""

import io
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import profspec
from profiling_spec import records as r
from profspec.bundle import ireeprof as layout
from profspec.bundle.foreign.iree import IreeProfile
from profspec.testing import check_backend

SCRIPTS = Path(sys.executable).parent
MODEL = """
!m = tensor<16x16xf32>
!n = tensor<8x8xf32>
func.func @main(%x: !m, %y: !n) -> (!m, !n) {
  %zero = arith.constant dense<0.0> : !m
  %once = linalg.matmul ins(%x, %x : !m, !m) outs(%zero : !m) -> !m
  %twice = linalg.matmul ins(%once, %x : !m, !m) outs(%zero : !m) -> !m
  %aside = math.tanh %y : !n
  return %twice, %aside : !m, !n
}
"""
LOOP = """
!m = tensor<24x24xf32>
func.func @main(%x: !m, %count: i32) -> !m {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %turns = arith.index_cast %count : i32 to index
  %zero = arith.constant dense<0.0> : !m
  %last = scf.for %i = %c0 to %turns step %c1 iter_args(%v = %x) -> !m {
    %next = linalg.matmul ins(%v, %x : !m, !m) outs(%zero : !m) -> !m
    scf.yield %next : !m
  }
  return %last : !m
}
"""


@pytest.fixture(scope="module")
def tools():
    """The programs themselves. Those on PATH are Python scripts that start them."""
    return Path(find_spec("iree._runtime_libs").origin).parent


def compile_to(module, text):
    target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
    subprocess.run([SCRIPTS / "iree-compile", "-", *target, "-o", module], input=text, text=True, check=True)
    return module


@pytest.fixture(scope="module")
def command(tmp_path_factory, tools):
    module = compile_to(tmp_path_factory.mktemp("iree") / "model.vmfb", MODEL)

    def command(*flags, driver="local-task", tool=tools / "iree-run-module"):
        inputs = ["--input=16x16xf32=1", "--input=8x8xf32=1"]
        return [str(tool), f"--device={driver}", f"--module={module}", "--function=main", *inputs, *flags]

    return command


def run(command, *settings, start=("-m", "profspec")):
    words = [
        "run",
        "--profile-config",
        "iree",
        "-q",
        "-o",
        "out.pspec",
        *(f"--set={each}" for each in settings),
    ]
    return subprocess.run([sys.executable, *start, *words, "--", *command], capture_output=True, text=True)


@pytest.fixture
def judge(tools):
    def judge(*words):
        lines = subprocess.check_output([tools / "iree-profile", *words], text=True).splitlines()
        return list(map(json.loads, lines))

    return judge


@pytest.fixture
def own_profile(command):
    modes = "queue-events,host-execution,memory-events,command-region-events,executable-metadata"
    flags = [f"--device_profiling_mode={modes}", "--device_profiling_output=own.ireeprof"]
    subprocess.run(command(*flags), check=True, capture_output=True)
    return Path("own.ireeprof")


@pytest.mark.parametrize("driver", ["local-task", "local-sync"])
def test_dispatch_totals_equal_those_of_iree_profile(command, tools, judge, driver):
    tool = Path("iree-run-module").resolve()  # Runs the real one, and keeps a copy of what it wrote.
    tool.write_text(f'#!/bin/sh\n"{tools}/iree-run-module" "$@" && cp "${{2#*=}}" own.ireeprof\n')
    tool.chmod(0o755)
    result = run(command(driver=driver, tool=tool))
    assert (result.returncode, result.stderr) == (0, "")
    rows = judge("dispatch", "--format=jsonl", "own.ireeprof")
    theirs = {
        row["key"]: (row["count"], row["total_ns"]) for row in rows if row["type"] == "host_dispatch_group"
    }
    report = profspec.open("out.pspec").report()
    (model,) = report["models"]
    assert len(theirs) == 3
    assert {node["name"]: (node["count"], round(node["total_ms"] * 1e6)) for node in model["nodes"]} == theirs
    assert {row["type"]: row["count"] for row in model["types"]} == {"matmul": 2, "elementwise": 1}
    assert [queue["enqueued"] - queue["stopped"] for queue in report["queues"]] == [0]
    assert (report["health"]["complete"], report["health"]["problems"]) == (True, [])


def test_the_tool_on_path_prints_what_it_would_and_leaves_no_file(command):
    words = command(tool=SCRIPTS / "iree-run-module")
    result = run(words, "capture_filter.executable_function_pattern=*matmul*")
    assert (result.returncode, result.stdout, result.stderr) == (
        0,
        subprocess.check_output(words, text=True),
        "",
    )
    bundle = profspec.open("out.pspec")
    assert [op.attributes["type"] for op in bundle.records("op")] == ["matmul"] * 2
    assert bundle.report()["health"]["problems"] == []
    assert not list(bundle.records("progress"))  # The script's CPU time would pass for the command's.
    assert [path.name for path in Path().iterdir()] == ["out.pspec"]


@pytest.mark.parametrize(
    ("flags", "settings", "named"),
    [
        ([], ["data_families=[dispatch_events]"], "dispatch_events"),
        (["--device=vulkan"], [], "vulkan"),
        (["--device_profiling_mode=queue-events"], [], "--device_profiling_mode"),
        (["--flagfile=flags"], [], "hip"),
    ],
)
def test_what_cannot_be_given_is_refused_beforehand(command, flags, settings, named):
    Path("flags").write_text("--device=hip://0\n")
    result = run(command(*flags), *settings)
    assert (result.returncode, result.stdout) == (125, "")
    assert named in result.stderr


def test_the_python_api_is_refused():
    with pytest.raises(profspec.UnsupportedSelectionError, match="iree-run-module"):
        profspec.Session("iree", sink=profspec.MemorySink()).begin()


def test_a_family_that_was_accepted_and_not_delivered_is_reported(command):
    assert run(command(driver="local-sync"), "data_families=[command_region_events]").returncode == 0
    problems = profspec.open("out.pspec").report()["health"]["problems"]
    assert "local-sync accepted command_region_events, and delivered none" in str(problems)


def test_a_tool_that_fails_keeps_its_status(command):
    words = command("--module=missing.vmfb")
    result = run(words)
    assert result.returncode == subprocess.run(words, capture_output=True).returncode != 0
    assert "wrote no profile" in result.stderr


def test_regions_and_buffers_are_read_as_iree_profile_reads_them(own_profile, judge):
    rows = judge("export", "--format=ireeperf-jsonl", "--output=-", own_profile)
    records = list(IreeProfile(io.BytesIO(own_profile.read_bytes())))
    regions = [row for row in rows if row["record_type"] == "command_region_event"]
    assert [(e.start, e.wall_ns, e.commands) for e in records if isinstance(e, r.CommandBufferLaunch)] == [
        (row["start_host_time_ns"], row["duration_ns"], row["region_dispatch_count"]) for row in regions
    ]
    assert sum(row["region_dispatch_count"] for row in regions) == 3
    assert [(e.time, e.bytes) for e in records if isinstance(e, r.DeviceMemoryEvent)] == [
        (row["host_time_ns"], row["length"]) for row in rows if row.get("event_type", "").endswith("alloca")
    ]


def test_a_profile_cut_anywhere_gives_what_it_holds(own_profile):
    data = own_profile.read_bytes()
    counts = []
    for length in range(24, len(data), 37):
        profile = IreeProfile(io.BytesIO(data[:length]))
        counts.append(sum(isinstance(record, r.Op) for record in profile))
        assert not profile.whole
    assert counts == sorted(counts)
    assert len(set(counts)) > 3


@pytest.mark.statistical
def test_a_long_run_keeps_more_than_irees_buffer_holds_and_names_its_doubtful_peak(tools):
    inputs = "--input=24x24xf32=0", "--input=2000"
    tool = str(tools / "iree-run-module")
    assert (
        run([tool, "--device=local-sync", f"--module={compile_to('loop.vmfb', LOOP)}", *inputs]).returncode
        == 0
    )
    bundle = profspec.open("out.pspec")
    assert len(list(bundle.records("op"))) > 4096
    assert "peak memory" in str(bundle.report()["health"]["problems"])


@pytest.fixture
def flushed_profile(own_profile):
    """As if flushed three times, with the first flush's events ahead of the names of their functions."""
    data, parts = own_profile.read_bytes(), []
    at = layout.FILE_HEADER.struct.size
    head = data[: at - 8] + bytes(8)  # The file's length is not yet known.
    while at < len(data):
        parts.append(data[at : at + int.from_bytes(data[at : at + 8], "little")])
        at += len(parts[-1])
    begin, *chunks, end = parts
    events = [chunk for chunk in chunks if b"-events" in chunk[:200]]
    return b"".join([head, begin, *events, *chunks, *events, end])


def test_a_profile_read_as_it_grows_gives_the_same_records(flushed_profile):
    file = io.BytesIO(flushed_profile[:24])
    profile, early = IreeProfile(file), []
    for at in range(24, len(flushed_profile), 101):
        file.seek(at)
        file.write(flushed_profile[at : at + 101])
        early += profile.settled(1000)
    assert any(isinstance(record, r.Op) for record in early)
    assert sorted(map(repr, [*early, *profile])) == sorted(
        map(repr, IreeProfile(io.BytesIO(flushed_profile)))
    )
    assert profile.whole


def test_the_profile_is_converted_while_the_tool_runs(flushed_profile):
    Path("whole.ireeprof").write_bytes(flushed_profile)
    tool = Path("iree-run-module").resolve()  # It ends its profile only once the bundle has some of it.
    tool.write_text(
        "#!/bin/sh\n"
        'head -c -50 whole.ireeprof > part && mv part "${2#*=}"\n'
        "until grep -qsa 'type.*matmul.}' out.pspec; do sleep 0.02; done\n"
        'tail -c 50 whole.ireeprof >> "${2#*=}"\n'
    )
    tool.chmod(0o755)
    on_an_idle_machine = (
        "import runpy, profspec.capture.launch.spare_time as spare_time;"
        "spare_time._has_a_core_to_itself = lambda: True; runpy.run_module('profspec', run_name='__main__')"
    )
    result = run([str(tool)], start=("-c", on_an_idle_machine))
    assert (result.returncode, result.stderr) == (0, "")
    bundle = profspec.open("out.pspec")
    expected = [record for record in IreeProfile(io.BytesIO(flushed_profile)) if isinstance(record, r.Op)]
    assert list(bundle.records("op")) == expected
    assert bundle.report()["health"]["complete"]


def test_it_conforms(command):
    check_backend("iree", command())
