"""What capturing memory costs, beside memray and tracemalloc."""

import contextlib
import functools
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import memray
import numpy as np
import pandas as pd
from measure import CONTROL, paired_ratios, seconds, show
from workloads import WORKLOADS

import profspec

SAMPLED, DEFAULT, EXACT = "memory.yaml (64 KiB)", "sample_bytes: 512 KiB", "memory_exact.yaml"
MEMRAY = "memray, Python allocators"
SHARE = "exact: added time / memray's"


def frames() -> None:
    for seed in range(5):
        one_frame(np.random.default_rng(seed))


def one_frame(random: np.random.Generator) -> None:
    frame = pd.DataFrame({"key": random.integers(0, 500, 100_000), "value": random.random(100_000)})
    frame["label"] = pd.Series([f"row {key}" for key in frame["key"].tolist()[:20_000]] * 5, dtype=object)
    means = frame.groupby("key")["value"].mean().rename("mean").reset_index()
    frame.merge(means, on="key").sort_values("value").groupby("label")["mean"].sum()


@contextlib.contextmanager
def traced() -> Iterator[None]:
    tracemalloc.start()
    yield
    tracemalloc.stop()


def ops() -> None:
    for _ in range(10_000):
        with profspec.op("step"):
            pass


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def session(profile: object) -> functools.partial[profspec.Session]:
            options = profspec.load(profile, env=False)
            return functools.partial(
                profspec.session, options, output=Path(folder, "out.pspec"), overwrite=True
            )

        def tracker(python_allocators: bool) -> memray.Tracker:
            file = memray.FileDestination(Path(folder, "out.bin"), overwrite=True, compress_on_exit=False)
            return memray.Tracker(destination=file, trace_python_allocators=python_allocators)

        light = {SAMPLED: session("memory"), DEFAULT: session({"data_families": ["memory_events"]})}
        heavy = {
            EXACT: session("memory_exact"),
            MEMRAY: lambda: tracker(True),
            "memray": lambda: tracker(False),
            "tracemalloc": traced,
        }
        for name, work in {**WORKLOADS, "NumPy and pandas": frames}.items():
            ratios = paired_ratios(work, light, pairs=15)
            ratios |= {key: n for key, n in paired_ratios(work, heavy, pairs=5).items() if key != CONTROL}
            ratios[SHARE] = (ratios[EXACT] - 1) / (ratios[MEMRAY] - 1)
            show(f"{name}: time over that without", ratios, {SAMPLED: 1.05, DEFAULT: 1.05, SHARE: 0.5})
        costs = {
            "an op": min(seconds(ops, light[SAMPLED]) for _ in range(5)) * 1e6 / 10_000,
            "begin and end": min(seconds(int, light[DEFAULT], whole=True) for _ in range(10)) * 1e6,
        }
        show("Microseconds, sampled", costs)
