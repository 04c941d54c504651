"""Imports mutated traces, and reads the result. An input's first two bytes pick the command and the spoiling."""

import gzip
import json
import random
from pathlib import Path

import bundle_records
import commands

import profspec

SAMPLES = Path(__file__).parent.parent / "tests" / "importing" / "samples"
VALUES = [
    *bundle_records.INTEGERS,
    *bundle_records.FLOATS,
    *"XBEbeCM",
    "kernel",
    "cpu_op",
    "run",
    None,
    [],
    {},
]


def spoilt(text, seed):
    """Mutated bytes seldom stay JSON, so some inputs have their values replaced instead."""
    choose = random.Random(seed)

    def spoil(fields):
        return {
            key: choose.choice(VALUES) if choose.random() < 0.03 else each for key, each in fields.items()
        }

    try:
        return json.dumps(json.loads(text, object_hook=spoil)).encode()
    except (ValueError, RecursionError):
        return text


def exports():
    for seed in bundle_records.seeds()[:6]:
        for format in ("chrome", "ireeprof"):
            with commands.as_file(bundle_records.bundle(b"\0" + seed)) as path:
                if commands.run(["export", "{}", "--format", format, "-o", "{}.out"], path) == 0:
                    yield Path(f"{path}.out").read_bytes()


def seeds():
    traces = [*(path.read_bytes() for path in sorted(SAMPLES.iterdir())), *exports()]
    traces.append(gzip.compress(traces[0], mtime=0))
    return [bytes([number, number]) + trace for number, trace in enumerate(traces * 2)]


def one(data):
    choice, spoiling = data[:2].ljust(2, b"\0")
    with commands.as_file(spoilt(data[2:], data) if spoiling % 2 else data[2:]) as path:
        if commands.run(["import", "{}", "-o", "{}.pspec"], path) == 0:
            profspec.open(f"{path}.pspec").report()  # What was imported is never refused.
            commands.read(f"{path}.pspec", choice)
