"""The model view: time by operator type and by node, memory by node, and the first inference apart from the rest."""

import json
from collections import Counter, defaultdict
from typing import Any

from profiling_spec.records import NodeMemory
from profspec.analysis.distribution import Distribution, milliseconds
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Batch, Stream

RUNTIMES = frozenset(("onnxruntime", "torch", "iree"))
_NAMED_BY_TYPE = "torch"
"""Its operators have no names of their own, so one node is one operator on inputs of one shape."""
_LEVELS = ("requested", "in_use", "held")
_MOST_NODES = 100_000


class _FirstAndRest:
    """Each process has a first time of its own, which pays for warming up."""

    __slots__ = ("firsts", "rest", "waiting")

    def __init__(self) -> None:
        self.firsts: dict[Stream, tuple[int, int]] = {}
        self.rest = Distribution()
        self.waiting: list[int] = []

    def add(self, stream: Stream, order: int, wall: int) -> None:
        first = self.firsts.get(stream)
        if first is None or order < first[0]:
            self.firsts[stream] = order, wall
        if first is not None:
            self.waiting.append(first[1] if order < first[0] else wall)
            if len(self.waiting) >= 256:
                self.rest.extend(self.waiting)
                self.waiting = []

    def row(self) -> dict[str, Any]:
        if self.waiting:
            self.rest.extend(self.waiting)
        first = sum(wall for _, wall in self.firsts.values())
        return {
            "count": len(self.firsts) + self.rest.count,
            "total_ms": milliseconds(first + self.rest.total),
            "first_ms": milliseconds(first / len(self.firsts)),
            **self.rest.summary("rest_"),
        }


class _Node:
    __slots__ = ("facts", "own", "times")

    def __init__(self, name: str, attributes: dict[str, Any]) -> None:
        self.facts: dict[str, Any] = {"name": name, "type": str(attributes["type"])}
        if "provider" in attributes:
            self.facts["provider"] = str(attributes["provider"])
        if "inputs" in attributes:
            self.facts["inputs"] = attributes["inputs"]
        self.own = 0
        self.times = _FirstAndRest()


class _Model:
    def __init__(self) -> None:
        self.nodes: dict[tuple[str, str], _Node] = {}
        self.inferences = _FirstAndRest()
        self.time_in_runs: Counter[tuple[Stream, int]] = Counter()
        self.memory: dict[str, Counter[str]] = defaultdict(Counter)


class Models:
    kinds = ("op", "inference", "node_memory")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._models: dict[tuple[str, str], _Model] = defaultdict(_Model)
        self._inside: dict[Stream, dict[int, int]] = defaultdict(dict)
        """For an op that has yet to come, the time of the nodes in it."""

    def add(self, batch: Batch) -> None:
        if batch.kind == "inference":
            for runtime, model, start, wall in batch.rows("runtime", "model", "start", "wall_ns"):
                self._models[runtime, model].inferences.add(batch.stream, start, wall)
        elif batch.kind == "node_memory":
            for record in batch.records():
                _add_memory(self._models[record.runtime, record.model].memory[record.name], record)
        elif not RUNTIMES.isdisjoint(batch["category"]):
            self._add_nodes(batch)
        elif inside := self._inside.get(batch.stream):
            for id in inside.keys() & batch["id"]:
                del inside[id]

    def _add_nodes(self, batch: Batch) -> None:
        stream, inside = batch.stream, self._inside[batch.stream]
        rows = batch.rows("category", "name", "attributes", "start", "wall_ns", "id", "parent", "run")
        for runtime, name, attributes, start, wall, id, parent, run in rows:
            covered = inside.pop(id, 0)
            if runtime not in RUNTIMES:
                continue
            if attributes and "type" in attributes:
                model = self._models[runtime, str(attributes.get("model", ""))]
                by_shape = runtime == _NAMED_BY_TYPE and "inputs" in attributes
                key = name, json.dumps(attributes["inputs"]) if by_shape else ""
                if key not in model.nodes and len(model.nodes) >= _MOST_NODES:
                    key, attributes = (name, ""), {"type": attributes["type"]}
                node = model.nodes.get(key) or model.nodes.setdefault(key, _Node(name, attributes))
                if not by_shape and node.facts.get("inputs") != attributes.get("inputs"):
                    node.facts.pop("inputs", None)
                own, covered = max(0, wall - covered), wall
                node.own += own
                node.times.add(stream, start, wall)
                if run and "model" not in attributes:
                    model.time_in_runs[stream, run] += own
            if parent:
                inside[parent] = inside.get(parent, 0) + covered

    def result(self) -> dict[str, Any]:
        rows = [self._row(runtime, name, model) for (runtime, name), model in self._models.items()]
        return {"models": sorted(rows, key=lambda row: (-row["node_ms"], row["name"]))} if rows else {}

    def _row(self, runtime: str, name: str, model: _Model) -> dict[str, Any]:
        nodes: list[dict[str, Any]] = [
            node.facts | node.times.row() | {"self_ms": milliseconds(node.own)}
            for node in model.nodes.values()
        ]
        counts: Counter[str] = Counter()
        times: Counter[str] = Counter()
        for node, row in zip(model.nodes.values(), nodes, strict=True):
            counts[row["type"]] += row["count"]
            times[row["type"]] += node.own
        memory = [{"name": node, **figures} for node, figures in model.memory.items()]
        return {
            "name": name,
            "runtime": runtime,
            "node_ms": milliseconds(times.total()),
            "inferences": [model.inferences.row()] if model.inferences.firsts else self._by_run(model),
            "types": [
                {"type": type, "count": counts[type], "self_ms": milliseconds(time)}
                for type, time in times.most_common()
            ],
            "nodes": sorted(nodes, key=lambda row: (-row["self_ms"], row["name"])),
            **({"memory": sorted(memory, key=_largest_first)} if memory else {}),
        }

    def _by_run(self, model: _Model) -> list[dict[str, Any]]:
        """Where the runtime does not say what one inference is, it is the time of one run's nodes."""
        by_name: dict[str, _FirstAndRest] = defaultdict(_FirstAndRest)
        for (stream, run), time in model.time_in_runs.items():
            state = self._scope.runs[stream].state(run)
            if state and not state.discarded:
                by_name[state.name].add(stream, abs(run), time)  # Visits count down from -1.
        rows = [{"run": name} | times.row() for name, times in by_name.items()]
        return sorted(rows, key=lambda row: -row["total_ms"])


def _add_memory(figures: Counter[str], record: NodeMemory) -> None:
    figures["count"] += 1
    figures["shared_count"] += record.shared
    for key in ("allocated_bytes", "freed_bytes"):
        if (value := getattr(record, key)) is not None:
            figures[key] += value
    for level in _LEVELS:
        before, after = getattr(record, f"{level}_before"), getattr(record, f"{level}_after")
        if after is not None:
            figures[f"highest_{level}_bytes"] = max(figures[f"highest_{level}_bytes"], after)
            if before is not None and not record.shared:
                key = f"{level}_step_bytes"
                figures[key] = max(figures.get(key, after - before), after - before)


def _largest_first(row: dict[str, Any]) -> tuple[int, int, str]:
    return (
        -row.get("allocated_bytes", row.get("in_use_step_bytes", 0)),
        -row.get("highest_in_use_bytes", 0),
        row["name"],
    )
