"""The size of `report --html` for a service's bundle, with the time and memory that it takes to make.

python benchmarks/page_size.py [--records 10000000]
"""

import argparse
import random
import tempfile
from pathlib import Path

from report_speed import NAMES, measure

from profiling_spec.records import Call, MetricSample, QueueEvent, Run, Sample
from profspec.bundle.writer import BundleWriter

CALLS, SAMPLES = 75, 20
RECORDS_PER_RUN = CALLS + SAMPLES + 5


def write_service(path: Path, records: int) -> None:
    source, clock = random.Random(0), 0
    with path.open("wb") as file:
        writer = BundleWriter(file.write)
        writer.begin({"began": 0})
        functions = [writer.function(name, "pricing.py", 1) for name in NAMES]
        stacks = [writer.stack((id, 1) for id in source.choices(functions, k=12)) for _ in range(5000)]
        for run in range(1, records // RECORDS_PER_RUN + 1):
            step, thread = int(source.lognormvariate(13, 1)), run % 8 + 1
            wall = step * SAMPLES
            for place, stack in enumerate(source.choices(stacks, k=SAMPLES), 1):
                writer.add(Sample(clock + place * step, step, step, stack, "running", thread, run=run))
            for place, function in enumerate(source.choices(functions, k=CALLS), 1):
                writer.add(
                    Call(
                        function,
                        clock + place * wall // CALLS,
                        wall // (CALLS + place),
                        thread=thread,
                        run=run,
                    )
                )
            for place, event in enumerate(("enqueue", "start", "stop")):
                writer.add(QueueEvent(clock + place * step, run, event, "pool", thread=9, run=run))
            writer.add(MetricSample(clock, "load", source.random()))
            writer.add(Run(run, f"GET /route/{run % 30}", clock, wall, thread=thread, cpu_ns=wall))
            clock += wall
        writer.end({"time": clock, "status": "ok"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2_000_000)
    records = parser.parse_args().records
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "service")
        write_service(path, records)
        work = "main(['report', sys.argv[1], '--html', sys.argv[1] + '.html'])"
        seconds, megabytes = measure("from profspec.cli import main", work, path)
        size = path.with_suffix(".html").stat().st_size / 1e6
    print(
        f"{records:,} records: {size:.1f} MB (target: under 10), in {seconds:.1f} s CPU and {megabytes:.0f} MiB"
    )


if __name__ == "__main__":
    main()
