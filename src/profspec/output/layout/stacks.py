"""Sums each weight by stack, over all streams. Memory grows with the stacks, and not with the records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from profspec.analysis.call_tree import NO_PYTHON
from profspec.analysis.memory import bytes_by_stack
from profspec.analysis.scope import Scope
from profspec.bundle.reader import Stream
from profspec.output.layout.lanes import Lane, edges
from profspec.output.layout.processes import Processes
from profspec.output.layout.spans import Spans, device_label
from profspec.output.layout.weights import WEIGHTS

Labels = tuple[tuple[str, str], ...]


class Place(NamedTuple):
    name: str
    file: str = ""
    first_line: int = 0
    line: int = 0


class Stacks:
    """A prefix tree whose nodes are numbers, with 0 as its root. A parent's number is below its children's."""

    def __init__(self, scope: Scope) -> None:
        self.parents = [0]
        self.places = [Place("")]
        self.sums: dict[tuple[int, Labels], Counter[str]] = defaultdict(Counter)
        """For a leaf and its labels, each weight, and `count`: how many records there were."""
        self._scope = scope
        self._children: dict[tuple[int, Place], int] = {}
        self._nodes: dict[Stream, dict[int, int]] = defaultdict(lambda: {0: 0})

    def add(self, weights: Iterable[str]) -> "Stacks":
        adders = {"wall": self._samples, "cpu": self._samples, "ops": self._ops, "device": self._device_work}
        for add in dict.fromkeys(adders.get(weight, self._memory) for weight in weights):
            add()
        return self

    def by_leaf(self, key: str) -> Counter[int]:
        totals: Counter[int] = Counter()
        for (node, _), sums in self.sums.items():
            totals[node] += sums[key]
        return +totals

    def path(self, node: int) -> Iterator[Place]:
        """Innermost first."""
        while node:
            yield self.places[node]
            node = self.parents[node]

    def node(self, stream: Stream, stack: int) -> int:
        nodes = self._nodes[stream]
        for frame, (parent, id, line) in stream.new_frames(stack, nodes):
            function = stream.function(id)
            nodes[frame] = self._child(
                nodes[parent], Place(function.name, function.file, function.line, line)
            )
        return nodes[stack]

    def _child(self, parent: int, place: Place) -> int:
        if (parent, place) not in self._children:
            self._children[parent, place] = len(self.places)
            self.parents.append(parent)
            self.places.append(place)
        return self._children[parent, place]

    def _samples(self) -> None:
        processes = Processes(self._scope)
        for batch in self._scope.batches("sample"):
            stream = batch.stream
            runs = {id: self._scope.runs[stream].state(id) for id in set(batch["run"])}
            totals: dict[tuple[int, str, int, int], list[int]] = defaultdict(lambda: [0, 0, 0])
            keys = batch.rows("stack", "state", "thread", "run")
            for key, wall, cpu in zip(keys, batch["wall_ns"], batch["cpu_ns"], strict=True):
                total = totals[key]
                total[0] += wall
                total[1] += cpu
                total[2] += 1
            for (stack, state, thread, id), (wall, cpu, count) in totals.items():
                # As in the report: an idle loop's time is already that of the tasks that it waits for.
                if stack and state != "idle":
                    labels: Labels = (
                        ("state", state),
                        ("thread", processes.thread_name(processes[stream], thread)),
                    )
                    if run := runs[id]:
                        labels += (("run", run.name),)
                    self.sums[self.node(stream, stack), labels].update(wall=wall, cpu=cpu, count=count)

    def _ops(self) -> None:
        paths: dict[Lane, list[int]] = defaultdict(list)
        for opens, span, lane in edges(Spans(self._scope, WEIGHTS["ops"].kinds)):
            path = paths[lane]
            if not opens:
                path.pop()
                continue
            details, wall = span.details or {}, span.end - span.start
            line = details.get("line", 0)
            node = self._child(path[-1] if path else 0, Place(span.name, details.get("file", ""), line, line))
            if path:
                self.sums[path[-1], ()]["ops"] -= wall
            sums = self.sums[node, ()]
            sums["ops"] += wall
            sums["count"] += not details.get("resumed")
            path.append(node)

    def _device_work(self) -> None:
        for batch in self._scope.batches(*WEIGHTS["device"].kinds):
            for api, ordinal, name, wall in batch.rows("api", "device_ordinal", "name", "wall_ns"):
                device = self._child(0, Place(device_label(api, ordinal)))
                sums = self.sums[self._child(device, Place(name)), ()]
                sums["device"] += wall
                sums["count"] += 1

    def _memory(self) -> None:
        for site in bytes_by_stack(self._scope):
            node = self.node(site.stream, site.stack) or self._child(0, Place(NO_PYTHON))
            self.sums[node, ()].update(
                allocated=site.allocated_bytes,
                allocations=site.allocations,
                peak=site.peak_bytes,
                leaked=site.leaked_bytes,
            )
