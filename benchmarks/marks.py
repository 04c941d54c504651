"""What `with profspec.op(...)` and a profiled run of its own cost."""

import contextlib
import statistics
from collections.abc import Callable

import pyinstrument
from measure import Variant, seconds, show

import profspec

TIMES = 100_000


def with_nullcontext() -> None:
    for _ in range(TIMES):
        with contextlib.nullcontext():
            pass


def with_op() -> None:
    for _ in range(TIMES):
        with profspec.op("x"):
            pass


def ratio(
    work: Callable[[], None], peer: Callable[[], None], variant: Variant = contextlib.nullcontext
) -> float:
    return statistics.median(seconds(work, variant) / seconds(peer) for _ in range(31))


def main() -> None:
    ops = profspec.load({"data_families": ["host_execution_events"]}, env=False)
    figures = {
        "nullcontext, as a control": ratio(with_nullcontext, with_nullcontext),
        "op, no session": ratio(with_op, with_nullcontext),
        "op, recorded": ratio(
            with_op, with_nullcontext, lambda: profspec.Session(ops, sink=profspec.MemorySink())
        ),
    }
    show("time beside contextlib.nullcontext()", figures, {"op, no session": 1, "op, recorded": 1})

    def profiled_run(source: object) -> Callable[[], None]:
        options = profspec.load(source, env=False)

        def begin_and_end() -> None:
            with profspec.run("x", profile=options):
                pass

        return begin_and_end

    def start_and_stop() -> None:
        with pyinstrument.Profiler():
            pass

    works = {
        "run(profile=stack samples alone)": profiled_run({"data_families": ["stack_samples"]}),
        "run(profile=cpu_light), which lists the modules": profiled_run("cpu_light"),
        "pyinstrument": start_and_stop,
    }
    times = {name: statistics.median(seconds(work) for _ in range(101)) * 1e6 for name, work in works.items()}
    show("microseconds to begin and end", times)
