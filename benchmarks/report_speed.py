"""How long a report takes and how much memory, beside `json.load` of the same events as Chrome JSON.

python benchmarks/report_speed.py [--records 10000000] [--json-records N]

`json.load` needs about 700 bytes an event. With too little memory, give it fewer: its time is scaled up.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from profiling_spec.records import Call, Op
from profspec.bundle import format
from profspec.bundle.writer import BundleWriter

NAMES = [f"shop.pricing.function_{number}" for number in range(200)]
ROWS = 50_000
ROUNDS = 3
"""The two sizes take turns, and each shows its median."""
MEASURE = """
import sys, time
{setup}
start = time.process_time()
{work}
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time() - start, int(peak.split()[1]) / 1024)
"""


def events() -> Iterator[tuple[int, int, int, int, int]]:
    """Name, start, duration, id and parent, in order of ending: three children, then their parent."""
    source, clock = random.Random(0), 10**15
    for parent in range(4, ROWS + 1, 4):
        began = clock
        for id in range(parent - 3, parent):
            wall = int(source.lognormvariate(7, 1))
            yield source.randrange(len(NAMES)), clock, wall, id, parent
            clock += wall
        yield source.randrange(len(NAMES)), began, clock - began, parent, 0


def write_bundle(path: Path, kind: str, records: int) -> None:
    pieces: list[bytes] = []
    writer = BundleWriter(pieces.append)
    writer.begin({})
    functions = [writer.function(name) for name in NAMES]
    for name, start, wall, id, parent in events():
        if kind == "op":
            writer.add(Op(NAMES[name], start, wall, id, parent, thread=1))
        else:
            writer.add(Call(functions[name], start + wall, wall, 0 if parent else wall, thread=1))
    writer.flush()
    payload = pieces[1][format.CHUNK_HEADER_SIZE :]
    with path.open("wb") as file:
        file.write(pieces[0])
        for sequence in range(1, records // ROWS + 1):
            file.write(format.chunk(format.TABLES, writer.stream, sequence, payload))


def write_chrome(path: Path, records: int) -> None:
    block = ",".join(
        f'{{"name":"{NAMES[name]}","ph":"X","ts":{start / 1000},"dur":{wall / 1000},"pid":1,"tid":1}}'
        for name, start, wall, _, _ in events()
    )
    with path.open("w") as file:
        file.writelines(("," if number else "[") + block for number in range(records // ROWS))
        file.write("]")


def measure(setup: str, work: str, path: Path) -> tuple[float, float]:
    printed = subprocess.check_output([sys.executable, "-c", MEASURE.format(setup=setup, work=work), path])
    seconds, megabytes = map(float, printed.split())
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--json-records", type=int)
    args = parser.parse_args()
    json_records = args.json_records or args.records
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events")
        write_chrome(path, json_records)
        seconds, megabytes = measure("import json", "events = json.load(open(sys.argv[1]))", path)
        baseline = seconds / json_records
        print(f"json.load {json_records:>11,} events  {seconds:6.2f} s CPU {megabytes:6.0f} MiB")
        setup = "from profspec._reading import Bundle; import profspec.analysis.report"
        paths = {records: Path(folder, str(records)) for records in (args.records // 10, args.records)}
        for kind in ("call", "op"):
            for records, path in paths.items():
                write_bundle(path, kind, records)
            rounds = [
                {
                    records: measure(setup, "Bundle(sys.argv[1]).report()", path)
                    for records, path in paths.items()
                }
                for _ in range(ROUNDS)
            ]
            for records in paths:
                seconds, megabytes = sorted(each[records] for each in rounds)[ROUNDS // 2]
                ratio = f"{seconds / records / baseline:.2f} of json.load"
                print(
                    f"report    {records:>11,} {kind + 's':<7} {seconds:6.2f} s CPU {megabytes:6.0f} MiB  {ratio}"
                )


if __name__ == "__main__":
    main()
