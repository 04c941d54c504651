"""speedscope's JSON: a profile for each thread's samples, for each lane of ops, and for each weight of memory."""

import functools
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, BinaryIO

from profspec import __version__
from profspec.analysis.scope import Scope
from profspec.bundle.sorting import in_order
from profspec.output.exports._omissions import omissions, present_kinds
from profspec.output.exports._weight_choice import captured_weights, chosen_weight, single_weight_notes
from profspec.output.layout.lanes import edges
from profspec.output.layout.processes import Process, Processes
from profspec.output.layout.spans import DEVICE_KINDS, Spans
from profspec.output.layout.stacks import Place, Stacks
from profspec.output.layout.weights import WEIGHTS

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_EVENT_KINDS = ("run", "region", "op", "call", *DEVICE_KINDS)


def export(scope: Scope, file: BinaryIO, weight: str | None = None) -> Sequence[str]:
    if weight or not present_kinds(scope).intersection(_EVENT_KINDS):
        chosen_weight(scope, weight)
    document = _Document(scope, file)
    if weight:
        document.add_sums([weight])
        document.finish()
        return single_weight_notes(scope, weight)
    document.add_samples()
    document.add_events()
    in_bytes = [name for name in captured_weights(scope) if WEIGHTS[name].unit == "bytes"]
    document.add_sums(in_bytes)
    document.finish()
    held = ["sample", *_EVENT_KINDS, *WEIGHTS["allocated"].kinds]
    gaps = "each thread's samples are laid end to end, without states or lines; --weight cpu gives CPU time"
    return [*([gaps] if "sample" in present_kinds(scope) else ()), *omissions(scope, held)]


class _Document:
    def __init__(self, scope: Scope, file: BinaryIO) -> None:
        self._scope, self._file = scope, file
        self._stacks, self._processes = Stacks(scope), Processes(scope)
        self._several_processes = len(set(self._processes.values())) > 1
        self._frames: dict[tuple[str, str, int], int] = {}
        self._profiles = 0
        self._stack_text = functools.lru_cache(4096)(self._spell_stack)
        name = ", ".join(dict.fromkeys(process.name for process in self._processes.values()))[:200]
        self._open({"$schema": _SCHEMA, "exporter": f"profspec@{__version__}", "name": name}, "profiles")

    def add_samples(self) -> None:
        streams = self._scope.streams
        numbers = {stream: number for number, stream in enumerate(streams)}
        samples = (
            (numbers[batch.stream], awaiting, thread, task if awaiting else 0, time, stack, wall)
            for batch in self._scope.batches("sample")
            for time, wall, stack, state, thread, task in batch.rows(
                "time", "wall_ns", "stack", "state", "thread", "task"
            )
            if stack and state != "idle"
            for awaiting in [state == "awaiting"]
        )
        for (number, awaiting, thread), rows in itertools.groupby(in_order(samples), itemgetter(0, 1, 2)):
            stream = streams[number]
            process = self._processes[stream]
            name = self._processes.thread_name(process, thread) + (": awaiting tasks" if awaiting else "")
            weighed = ((self._stacks.node(stream, stack), wall) for *_, stack, wall in rows)
            self._sampled(self._titled(process, name), "nanoseconds", weighed)

    def add_sums(self, weights: Sequence[str]) -> None:
        self._stacks.add(weights)
        for weight in weights:
            self._sampled(WEIGHTS[weight].summary, WEIGHTS[weight].unit, self._stacks.by_leaf(weight).items())

    def add_events(self) -> None:
        spans = Spans(self._scope, _EVENT_KINDS, flows=False)
        events = (
            (*lane, serial, span.start if opens else span.end, opens, self._frame(Place(span.name)))
            for serial, (opens, span, lane) in enumerate(edges(spans))
        )
        for (row, lane), rows in itertools.groupby(in_order(events), itemgetter(0, 1)):
            name = self._titled(spans.rows[row].process, f"ops of {spans.title(row, lane)}")
            self._profile("evented", name, "nanoseconds", "events")
            first, at = None, 0
            for *_, time, opens, frame in rows:
                comma, first = ("", time) if first is None else (",", first)
                at = time - first
                self._write(f'{comma}{{"type":"{"O" if opens else "C"}","frame":{frame},"at":{at}}}')
            self._write(f'],"endValue":{at}}}')

    def finish(self) -> None:
        frames = [
            {"name": name, **({"file": file, "line": line} if file else {})}
            for name, file, line in self._frames
        ]
        self._write(f'],\n"shared":{json.dumps({"frames": frames})}}}\n')

    def _write(self, text: str) -> None:
        self._file.write(text.encode())

    def _open(self, fields: dict[str, Any], array: str) -> None:
        self._write(f'{json.dumps(fields)[:-1]}, "{array}":[')

    def _profile(self, type: str, name: str, unit: str, array: str) -> None:
        self._write(",\n" if self._profiles else "\n")
        self._profiles += 1
        self._open({"type": type, "name": name, "unit": unit, "startValue": 0}, array)

    def _sampled(self, name: str, unit: str, samples: Iterable[tuple[int, int]]) -> None:
        self._profile("sampled", name, unit, "samples")
        total, comma = 0, ""
        with tempfile.SpooledTemporaryFile(1 << 20) as weights:
            for node, weight in samples:
                self._write(comma + self._stack_text(node))
                weights.write(f"{comma}{weight}".encode())
                total, comma = total + weight, ","
            self._write('],"weights":[')
            weights.seek(0)
            shutil.copyfileobj(weights, self._file)
        self._write(f'],"endValue":{total}}}')

    def _titled(self, process: Process, name: str) -> str:
        return f"{process.pid} {name}" if self._several_processes else name

    def _frame(self, place: Place) -> int:
        return self._frames.setdefault(place[:3], len(self._frames))

    def _spell_stack(self, node: int) -> str:
        return f"[{','.join(reversed([str(self._frame(place)) for place in self._stacks.path(node)]))}]"
