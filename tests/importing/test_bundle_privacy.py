"""What a bundle gives away, and what it can make its reader do."""

import json
import os
import subprocess
import sys

import profspec
from profiling_spec import records as r
from profspec.bundle.writer import BundleWriter
from profspec.output.exports import FORMATS

SECRET = "hunter2-6f1d0c"
HOST_FAMILIES = [
    "queue_events",
    "host_execution_events",
    "counter_samples",
    "executable_metadata",
    "executable_traces",
    "memory_events",
    "device_metrics",
    "command_region_events",
    "counter_ranges",
    "stack_samples",
]
PROGRAM = """
import concurrent.futures, multiprocessing, os, subprocess, sys
import profspec

def work(token):
    with profspec.op("work"):
        return len(token * 1000)

if __name__ == "__main__":
    token = os.environ["API_TOKEN"]
    with profspec.run("request"), concurrent.futures.ThreadPoolExecutor(1) as pool:
        list(pool.map(work, [token]))
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=work, args=(token,))
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "pass"], env=os.environ | {"OTHER": token}, check=True)
    subprocess.run(["true"], env={"OTHER": token, "PATH": os.defpath}, check=True)
"""
AUDITED = """
import json, sys
from profspec.cli import main

seen = []
def note(event, arguments):
    reaches = event in ("open", "import", "compile") or event.startswith(("os.", "ctypes.", "glob."))
    if event in ("pickle.find_class", "subprocess.Popen", "os.system") or reaches and "planted" in repr(arguments[0]):
        seen.append(event)

commands = json.loads(sys.argv[1])
sys.addaudithook(note)
statuses = [main(command) for command in commands]
before = list(seen)
open("planted.py").close()
print(json.dumps([statuses, before, seen]))
"""


def test_a_bundle_is_its_owners_alone_and_holds_no_environment_value(tmp_path):
    profile = {
        "data_families": HOST_FAMILIES,
        "capture_filter": {"executable_function_pattern": "*work"},
        "counter_sets": [{"name": "sched", "counters": ["cpu_time"]}],
        "tracing": {"python_calls": True},
        "processes": {"children": True},
    }
    (tmp_path / "all.json").write_text(json.dumps(profile))
    (tmp_path / "app.py").write_text(PROGRAM)
    command = [
        sys.executable,
        "-m",
        "profspec",
        "run",
        "--profile-config",
        "all.json",
        "-o",
        "b.pspec",
        "app.py",
    ]
    environment = os.environ | {"API_TOKEN": SECRET}
    done = subprocess.run(command, cwd=tmp_path, env=environment, umask=0, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    path = tmp_path / "b.pspec"
    bundle = profspec.open(path)
    assert len(bundle.report()["processes"]) >= 4 and list(bundle.records("source"))
    assert path.stat().st_mode & 0o777 == 0o600
    assert b"app.py" in path.read_bytes()  # Texts are stored as they are, so the search would find one.
    assert SECRET.encode() not in path.read_bytes()


def test_no_command_runs_or_reads_what_a_bundle_names(tmp_path):
    planted = tmp_path / "planted.py"
    planted.write_text(f"open('ran', 'w')  # {SECRET}\n" * 5)
    file, code = str(planted), "__import__('planted')"
    with open(tmp_path / "b.pspec", "wb") as bundle:
        writer = BundleWriter(bundle.write)
        profile = {"name": code, "extends": file, "backends": ["planted"], "output": {"path": file}}
        writer.begin({"pid": 1, "began": 0, "command": [file], "library_paths": [file], "profile": profile})
        function = writer.function("planted.f", file, 1)
        stack = writer.stack([(function, 2)])
        for record in (
            r.Run(1, code, 0, 10**7, attributes={"py/object": "planted.f", "path": file}),
            r.Sample(10**7, 10**7, 10**7, stack, "running", run=1),
            r.Op(f"'); FROM read_text('{file}'); --", 0, 10**6, 1, run=1),
            r.Call(function, 10**6, 10**6, run=1),
            r.Line(function, 2, 10**6, 10**6, run=1),
            r.Module("planted", file, native=True),
            r.MemorySite(stack, 1000),
            r.Inference(file, "onnxruntime", 0, 10**6),
        ):
            writer.add(record)
        writer.end({"time": 10**7, "status": "ok"})
    commands = [
        ["report"],
        ["report", "--html", "out.html"],
        ["explain"],
        ["query", "--sql", "FROM op, run, sample, module, line"],
        *(["export", "--format", name, "-o", f"out.{name}"] for name in FORMATS),
    ]
    arguments = json.dumps([[*command, "b.pspec"] for command in commands])
    done = subprocess.run(
        [sys.executable, "-c", AUDITED, arguments], cwd=tmp_path, umask=0, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[0] * len(commands), [], ["open"]]
    assert SECRET not in done.stdout and not (tmp_path / "ran").exists()
    for output in tmp_path.glob("out.*"):
        assert SECRET.encode() not in output.read_bytes() and output.stat().st_mode & 0o777 == 0o600
