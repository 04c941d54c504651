"""Each peer beside the profile that does its job, in one table. `--quick` tries every tool once.

Some peers can only wrap a whole process, so all are measured that way: peer_program.py runs under each tool in turn,
round after round, and the least of each figure is kept. Python 3.15 is the one that PEERS_PYTHON_315 names.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import attrs
import process_tree
from measure import CONTROL
from peer_program import FOLDER, PROGRAMS

ROUNDS, SECONDS = 7, 720
"""No round begins that would end after so many seconds."""
PYTHON = sys.executable
PYTHON_315 = os.environ.get("PEERS_PYTHON_315", "python3.15")
OUTPUT = "out"

TRACEMALLOC = f"""
import runpy, sys, tracemalloc
tracemalloc.start()
kept = runpy.run_path(sys.argv[1], run_name="__main__")
snapshot = tracemalloc.take_snapshot()
tracemalloc.stop()
snapshot.dump({OUTPUT!r})
"""
TRACEMALLOC_REPORT = f"import tracemalloc as t; print(t.Snapshot.load({OUTPUT!r}).statistics('lineno')[:20])"
PSTATS_REPORT = f"import pstats; pstats.Stats({OUTPUT!r}).sort_stats('tottime').print_stats(20)"

LEGEND = """
Each workload's column is its slowdown, and `mean` their geometric mean. The rest are for the whole program:
  CPU s     CPU time added, in all processes, from the launch to the tool's exit
  MiB       peak resident memory added, summed over processes
  start ms  time added before the program's first line
  kB        bytes written
  report s  from the program's last line until a report has been made, less a bare interpreter's exit
viztracer keeps only its last million calls, and its report is a file for its viewer. tracemalloc keeps one frame of
each live block. memray sees Python's small objects only with its allocators traced. PyTorch is hidden from all."""


@attrs.frozen
class Tool:
    name: str
    command: tuple[str, ...]
    """The program's path is added."""
    report: tuple[str, ...] = ()
    """Empty if the command itself writes a report."""
    bare: str = PYTHON
    """The interpreter to compare with."""


def module(name, arguments, python=PYTHON):
    return (python, "-m", name, *arguments.split())


def profspec(name, profile, settings=""):
    command = module("profspec", f"run -q -o {OUTPUT} --profile-config {profile} {settings}")
    return Tool(f"profspec {name or profile}", command, module("profspec", f"report {OUTPUT}"))


def py_spy(name, flags):
    program = str(Path(PYTHON).with_name("py-spy"))
    return Tool(name, (program, *f"record -r 1000 {flags} -o {OUTPUT} --".split(), PYTHON))


def memray(name, flags):
    command = module("memray", f"run -q {flags} -o {OUTPUT}")
    return Tool(name, command, module("memray", f"flamegraph -o report.html {OUTPUT}"))


JOBS = {
    "nothing": [Tool(CONTROL, (PYTHON,))],
    "stacks at 1 kHz": [
        profspec("", "cpu_light"),
        py_spy("py-spy --nonblocking", "--nonblocking"),
        py_spy("py-spy", ""),
        Tool(
            "profiling.sampling (3.15)",
            module("profiling.sampling", f"run -a -r 1khz --flamegraph -o {OUTPUT}", PYTHON_315),
            bare=PYTHON_315,
        ),
        Tool(
            "pyinstrument",
            module("pyinstrument", f"-r pyisession -o {OUTPUT}"),
            module("pyinstrument", f"--load {OUTPUT}"),
        ),
    ],
    "every call": [
        profspec("", "calls"),
        Tool("cProfile", module("cProfile", f"-o {OUTPUT}"), (PYTHON, "-c", PSTATS_REPORT)),
        Tool("viztracer", module("viztracer", f"--quiet -o {OUTPUT}.json --")),
    ],
    "time and memory, sampled": [
        profspec("cpu_light + memory", "cpu_light", "--set data_families=stack_samples,memory_events"),
        Tool(
            "scalene",
            module("scalene", f"run -o {OUTPUT}.json"),
            module("scalene", f"view --cli {OUTPUT}.json"),
        ),
    ],
    "where memory goes": [profspec("", "memory"), memray("memray", "")],
    "every allocation": [
        profspec("", "memory_exact"),
        memray("memray, Python's allocators", "--trace-python-allocators"),
        Tool("tracemalloc", (PYTHON, "-c", TRACEMALLOC), (PYTHON, "-c", TRACEMALLOC_REPORT)),
    ],
}


class TrialError(Exception):
    pass


def trial(tool, repeats, with_report):
    """One run's figures, by name."""
    if not shutil.which(tool.command[0]):
        raise TrialError(f"{tool.command[0]} is not installed; `make bench` tries to install it")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as aside:
        times_file = Path(aside, "times.json")
        times_file.touch()
        # Where PyTorch is installed, scalene runs its profiler too, which would be unfair to scalene.
        Path(aside, "torch.py").write_text("raise ImportError")
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
        environment |= {"PEERS_TIMES": str(times_file), "PEERS_REPEATS": str(repeats)}
        environment |= {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": aside}
        if tool.bare != PYTHON:  # The service imports profspec, whose marks do nothing there.
            environment["PYTHONPATH"] += f":{FOLDER.parent / 'src'}:{FOLDER.parent}"
        place = {"cwd": folder, "env": environment}
        usage = process_tree.run([*tool.command, str(FOLDER / "peer_program.py")], **place)
        times, written = times_file.read_text(), sum(path.stat().st_size for path in Path(folder).rglob("*"))
        # py-spy may exit with an error after a whole capture, if it finds its child reaped already.
        if not times or (usage.failure and not (written and "No child process" in usage.failure)):
            raise TrialError(usage.failure or "the program did not finish")
        times = json.loads(times)
        figures = times["seconds"] | {"cpu": usage.cpu, "resident": usage.resident_bytes, "written": written}
        figures |= {"start": times["first_line"] - usage.began, "exit": usage.ended - times["last_line"]}
        if not tool.report:
            figures["report"] = 0
        elif with_report:
            report = process_tree.run(tool.report, limit=60, **place)
            if report.failure:
                print(f"{tool.name} made no report: {report.failure}", flush=True)
            else:
                figures["report"] = report.ended - report.began
        return figures


def measure(tools, rounds, repeats):
    """The least of each figure for each tool, why the others have none, and the number of rounds."""
    least, failures = {tool: {} for tool in tools}, {}
    deadline, finished = time.monotonic() + SECONDS, 0
    while finished < rounds:
        began, reporting = time.monotonic(), 0
        for tool in list(least)[:: -1 if finished % 2 else 1]:
            try:
                figures = trial(tool, repeats, with_report=not finished)
            except TrialError as error:
                failures[tool] = str(error)
                del least[tool]
                continue
            reporting += figures.get("report", 0)
            least[tool] |= {name: min(value, least[tool].get(name, value)) for name, value in figures.items()}
        finished += 1
        if 2 * time.monotonic() - began - reporting > deadline:
            break
    return least, failures, finished


def cells(figures, bare):
    slowdowns = {name: figures[name] / bare[name] for name in PROGRAMS if name in figures}
    added = {name: figures[name] - bare[name] for name in ("cpu", "resident", "start", "exit")}
    return [
        *(f"{slowdowns[name]:.2f}" if name in slowdowns else "-" for name in PROGRAMS),
        f"{statistics.geometric_mean(slowdowns.values()):.2f}" if len(slowdowns) == len(PROGRAMS) else "-",
        f"{added['cpu']:z.2f}",
        f"{added['resident'] / 2**20:z.0f}",
        f"{added['start'] * 1e3:z.0f}",
        f"{figures['written'] / 1e3:,.0f}",
        f"{added['exit'] + figures['report']:z.2f}" if "report" in figures else "-",
    ]


def print_table(rows):
    """In Markdown, as the docs have it."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if column < 2 else ":") for column, width in enumerate(widths)]
    for row in (rows[0], rule, *rows[1:]):
        padded = (f"{cell:{'<' if column < 2 else '>'}{widths[column]}}" for column, cell in enumerate(row))
        print(f"| {' | '.join(padded)} |")


def main():
    quick = "--quick" in sys.argv
    tools = [tool for group in JOBS.values() for tool in group]
    bare = {python: Tool("no profiler", (python,), bare=python) for python in (PYTHON, PYTHON_315)}
    least, failures, rounds = measure([*bare.values(), *tools], 1 if quick else ROUNDS, 1 if quick else 2)
    if bare[PYTHON] in failures:
        sys.exit(f"the program fails with no profiler: {failures[bare[PYTHON]]}")
    rows = [["job", "tool", *PROGRAMS, "mean", "CPU s", "MiB", "start ms", "kB", "report s"]]
    absent = []
    for job, group in JOBS.items():
        for tool in group:
            if reason := failures.get(tool) or failures.get(bare[tool.bare]):
                absent.append(f"{tool.name} was not measured: {reason}")
            else:
                rows.append([job, tool.name, *cells(least[tool], least[bare[tool.bare]])])
    print(f"\nThe least of {rounds} rounds. With no profiler the program takes", end=" ")
    print(f"{least[bare[PYTHON]]['cpu']:.2f} s of CPU time, its imports included.\n")
    print_table(rows)
    print(LEGEND, *absent, sep="\n")


if __name__ == "__main__":
    main()
