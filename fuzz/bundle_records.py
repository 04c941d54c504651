"""Well-formed bundles whose records make no sense. An input's first byte picks the command, and the rest the values."""

import itertools
import random

import commands

from profiling_spec.families import DataFamily, family_names
from profiling_spec.records import RECORD_TYPES
from profspec.bundle import format
from profspec.bundle.schema import fields_of
from profspec.bundle.writer import BundleWriter

SMALL = [0, 1, 1, 1, 2, 2, 3, 4, 1000, 10**6, 10**9]
INTEGERS = [*SMALL, -1, -2, -(10**9), 2**31, 2**32, 2**61, 2**63 - 1, 1 - 2**63]
FLOATS = [0.0, 1.5, -1.0, 1e308, -1e308, 5e-324, float("inf"), float("nan")]
NAMES = ["a", "a", "b", "", "total", "\x1b[2J[red]</script>\0\ud800;\n", "torch", "onnxruntime", "1", "call"]
WORDS = {
    "state": ["running", "native", "gil", "blocked", "awaiting", "idle"],
    "event": ["enqueue", "start", "stop", "abandon", "allocate", "free"],
    "queue_kind": ["pool", "loop", "device"],
    "unit": ["ns", "bytes", "count"],
    "allocator": ["malloc", "pymalloc", "total"],
}
KEYS = ["type", "model", "inputs", "provider", "a", NAMES[5]]
BUDGET = {"run": "a", "op": None, "metric": "wall", "statistic": "p95", "max": "1 ms"}


class Choices:
    def __init__(self, data):
        self._bytes = itertools.chain(data, itertools.repeat(0))
        self._integers = self.among([SMALL, SMALL * 6 + INTEGERS, INTEGERS])

    def among(self, values):
        return values[next(self._bytes) % len(values)]

    def rarely(self):
        return next(self._bytes) >= 250

    def json(self, depth=2):
        kind = self.among(
            [FLOATS, NAMES, NAMES, [*INTEGERS, 10**400, None, True], list, dict][: 6 if depth else 4]
        )
        if kind is list:
            return [self.json(depth - 1) for _ in range(self.among(range(3)))]
        return self.object(depth - 1) if kind is dict else self.among(kind)

    def object(self, depth=2):
        return {self.among(KEYS): self.json(depth) for _ in range(self.among(range(4)))}

    def spoilt(self, value):
        if self.rarely():
            return self.json()
        if isinstance(value, list):
            return list(map(self.spoilt, value))
        return {key: self.spoilt(each) for key, each in value.items()} if isinstance(value, dict) else value

    def value(self, field):
        if field.is_json:
            return self.object()
        if field.optional and self.among([True, False, False]):
            return None
        if field.type_char in "st":
            return self.among(NAMES if self.rarely() else WORDS.get(field.name, NAMES))
        if field.annotation is bool:
            return field.default ^ self.among([False, False, True])
        return self.among(FLOATS if field.type_char == "d" else self._integers)


def bundle(data):
    choose, chunks = Choices(data), []
    for number in range(1, choose.among([2, 2, 3])):
        writer = BundleWriter(chunks.append, header=not chunks)
        writer.stream = number
        profile = {
            "name": "p",
            "sampling": {"rate_hz": 1000},
            "capture_filter": {"queue_ordinal": None},
            "runs": {"slower_than": "0 ms"},
            "counter_sets": [{"name": "a", "counters": ["a"]}],
            "budgets": [BUDGET],
        }
        begin = {
            "pid": number,
            "host": "h",
            "command": ["a"],
            "began": 0,
            "began_unix_ns": 10**18,
            "run": None,
        }
        begin |= {"python": "3", "library_paths": ["b"], "parent": None, "resumed": None, "profile": profile}
        seat = {"rank": number - 1, "local_rank": 0, "world_size": 2, "attempt": 0}
        begin |= {"clock": choose.among(NAMES), "torchrun": choose.among([None, seat])}
        begin |= {"plan": {"families": family_names(DataFamily(sum(DataFamily)))}}
        writer.begin({key: choose.spoilt(value) for key, value in begin.items()})
        writer.stack((writer.function(name, name, 1), 2) for name in ("a", "b", NAMES[5], "a"))
        usual = ["run", "run", "sample", "queue_event", "op"]
        for _ in range(choose.among(range(16))):
            kind = RECORD_TYPES[choose.among([*RECORD_TYPES, *usual * 4])]
            for _ in range(choose.among(range(1, 6))):
                writer.add(kind(*map(choose.value, fields_of(kind).values())))
        writer.end(
            {"time": choose.spoilt(10**9), "status": choose.spoilt("ok"), "cause": choose.spoilt(None)}
        )
    ending = {"time": 10**9, "pid": 1, "exit_code": 0, "signal": None, "problems": []}
    return b"".join(chunks) + format.json_chunk(format.EXIT, 0, 0, choose.spoilt(ending))


def seeds():
    return [bytes([number]) + random.Random(number).randbytes(1500) for number in range(96)]


def one(data):
    with commands.as_file(bundle(data[1:])) as path:
        commands.read(path, data[0] if data else 0)
