"""One session's share of the operators."""

import bisect
import functools
import json
import marshal
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from profiling_spec.producer import ProducerContext, RunHandle
from profiling_spec.records import AllocatorStatistics, NodeMemory
from profspec.backends.runtimes.offer import MEMORY, NODES, node_ids
from profspec.bundle.foreign.pytorch import RUNTIME, operator_attributes
from profspec.native import _native
from profspec.native.feeds import native_recorder

_USER_SCOPE = 7
"""The `RecordScope` of a `record_function` block."""
_MOST_DESCRIPTIONS = 20_000
_descriptions: dict[tuple[str, bytes, int], str] = {}


@attrs.frozen
class Stretch:
    """What one thread's profiler recorded between being switched on and off."""

    thread: int
    lists: list[list[Any]]
    """PyTorch's events: the thread's own, and those of any thread of PyTorch's that worked for it."""
    wall_clock_lead: int
    times: list[int]
    runs: list[RunHandle | None]
    """Whom the thread worked for, from each of `times` on."""
    tasks: list[int]
    """In which task, or 0."""


class _Open:
    __slots__ = ("allocated", "attributes", "freed", "handle", "id", "name", "parent", "run", "start", "task")
    allocated: int
    attributes: str
    freed: int
    handle: int
    id: int
    """If the filter rejects it, that of its nearest parent that matches."""
    name: str
    parent: int
    run: RunHandle | None
    start: int
    task: int


class Listener:
    def __init__(
        self, context: ProducerContext, flush: Callable[[], None], leave: Callable[..., None]
    ) -> None:
        self._context, self._recorder, self._native = context, context.recorder, native_recorder(context)
        self._flush, self._leave = flush, leave
        self._families = context.assignment.families
        self._wants_nodes, self.wants_memory = NODES in self._families, MEMORY in self._families
        self._selects = functools.lru_cache(4096)(self._judge)
        self._open: dict[tuple[int, int], list[_Open]] = defaultdict(list)
        self._allocating_threads: set[tuple[int, int]] = set()
        self._in_use = self._peak = 0
        self.hears = self._native.hears
        self.sees_every_block = False
        """No block that an earlier capture saw allocated can be freed in this one, and no run is left out."""

    def take(self, stretch: Stretch) -> None:
        for events in filter(None, stretch.lists):
            is_own = any(event.name() == "__start_profile" for event in events[:1])
            self._take_list(stretch, events, stretch.thread if is_own else 0)

    def _take_list(self, stretch: Stretch, events: list[Any], thread: int) -> None:
        """One flat loop, since this is most of what an operator costs on top of PyTorch's own recording."""
        first, lane = events[0], (stretch.thread, events[0].thread_id())
        origin, elapsed = round(first.start_us() * 1000) - stretch.wall_clock_lead, first.cpu_elapsed_us
        nest, native, write = self._open[lane], self._native, _native.write_node
        run, task, heard, until = None, 0, False, -math.inf
        for event, kind in zip(events, map(type(first).kind, events), strict=True):
            if kind == "push":
                start = origin + round(elapsed(event) * 1000)
                if start >= until:
                    run, task, heard, until = self._owner(stretch, start)
                if not heard:
                    continue
                op = _Open()
                op.name = name = event.name()
                op.handle, op.start, op.run, op.task = event.handle(), start, run, task
                op.allocated = op.freed = 0
                above = nest[-1] if nest else None
                if above and (above.run is not run or above.task != task):
                    above = _innermost(nest, run, task)
                op.id = op.parent = above.id if above else 0
                if self._selects(name):
                    op.id = next(node_ids)
                    key = name, marshal.dumps(event.shapes(), 2), event.scope()
                    op.attributes = _descriptions.get(key) or _describe(key)
                nest.append(op)
            elif kind == "pop" and nest:
                handle, at = event.handle(), len(nest) - 1
                while at >= 0 and nest[at].handle != handle:  # The blocks of two tasks may end in any order.
                    at -= 1
                if at < 0:
                    continue
                op = nest.pop(at)
                wall = max(0, origin + round(elapsed(event) * 1000) - op.start)
                if op.id != op.parent:
                    write(
                        native,
                        op.run,
                        op.name,
                        op.start,
                        wall,
                        op.id,
                        op.parent,
                        thread,
                        RUNTIME,
                        op.attributes,
                    )
                if op.allocated or op.freed:
                    figures: dict[str, Any] = {"allocated_bytes": op.allocated, "freed_bytes": op.freed}
                    self._recorder.write(
                        NodeMemory(op.name, RUNTIME, op.start + wall, thread=thread, **figures), op.run
                    )
            elif kind == "memory_alloc" and self.wants_memory:
                if (time := origin + round(elapsed(event) * 1000)) >= until:
                    run, task, heard, until = self._owner(stretch, time)
                self._note_block(event, _innermost(nest, run, task), lane)
        if not nest:
            del self._open[lane]

    def _owner(self, stretch: Stretch, time: int) -> tuple[RunHandle | None, int, bool, float]:
        """The thread's run and task then, whether this session keeps that work, and until when all that holds."""
        if time < self._native.began:
            return None, 0, False, self._native.began
        following = max(1, bisect.bisect(stretch.times, time))
        run = stretch.runs[following - 1]
        until = stretch.times[following] if following < len(stretch.times) else math.inf
        return run, stretch.tasks[following - 1], self.hears(run), until

    def _judge(self, name: str) -> bool:
        matches = self._wants_nodes and self._context.assignment.options.capture_filter.matches(name)
        if self._wants_nodes and not matches:
            self._recorder.report_unmatched(name)
        return matches

    def _note_block(self, event: Any, op: _Open | None, lane: tuple[int, int]) -> None:
        on_host = event.cpu_memory_usage()
        change = on_host + event.cuda_memory_usage()
        if op and change > 0:
            op.allocated += change
        elif op:
            op.freed -= change
        if on_host and len(self._allocating_threads) < 2:
            self._allocating_threads.add(lane)
            self._in_use += on_host
            self._peak = max(self._peak, self._in_use)

    def _statistics(self) -> Iterator[AllocatorStatistics]:
        now = self._context.now()
        if self.sees_every_block and self._allocating_threads:
            # Threads hand over at different times, so with two the order of their blocks is lost.
            in_use, peak = (self._in_use, self._peak) if len(self._allocating_threads) == 1 else (None, None)
            yield AllocatorStatistics(now, "torch cpu", in_use, peak_requested_bytes=peak, registered=True)
        cuda = sys.modules.get("torch.cuda")  # Unverified: this has never run on a GPU.
        for device in range(cuda.device_count()) if cuda and cuda.is_initialized() else ():
            figures = cuda.memory_stats(device)  # type: ignore[union-attr]
            levels = (
                figures.get(f"{level}_bytes.all.current") for level in ("requested", "allocated", "reserved")
            )
            yield AllocatorStatistics(now, f"torch cuda:{device}", *levels, registered=True)  # type: ignore[misc]

    def lose(self, cause: str, count: int) -> None:
        for family in self._families if count else ():
            self._recorder.count_loss(family, cause, count)

    def warn(self, message: str) -> None:
        self._recorder.report_problem(f"torch: {message}")

    def fail(self, cause: str) -> None:
        self._recorder.fail(f"torch: {cause}")

    def flush(self) -> None:
        self._flush()
        for statistics in self._statistics() if self.wants_memory else ():
            self._recorder.write(statistics)

    def stop(self) -> None:
        self._leave(self, forked=False)

    def abandon(self) -> None:
        self._leave(self, forked=True)


def _innermost(nest: list[_Open], run: RunHandle | None, task: int) -> _Open | None:
    """Another task may have left a `record_function` block open on this thread while it awaits."""
    for op in reversed(nest):
        if op.task in (0, task) if op.run is None else _native.run_is_within(run, op.run):
            return op
    return None


def _describe(key: tuple[str, bytes, int]) -> str:
    """Marshalling is the quickest way to make a key of nested lists."""
    if len(_descriptions) >= _MOST_DESCRIPTIONS:
        _descriptions.clear()
    name, shapes, scope = key
    attributes = operator_attributes(name, marshal.loads(shapes), scope == _USER_SCOPE)
    text = _descriptions[key] = json.dumps(attributes, separators=(",", ":")) if attributes else ""
    return text
