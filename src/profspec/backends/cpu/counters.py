"""Counter sets, by op, by run and by interval. The counting itself is in native/count/ and native/gauge/."""

import contextlib
import functools
import gc
from collections.abc import Iterator
from typing import TYPE_CHECKING

from profiling_spec import records
from profiling_spec.errors import Problem, UnsupportedSelectionError
from profiling_spec.families import COUNTED, DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext
from profspec.backends.cpu.counter_catalog import CATALOG, GC
from profspec.backends.cpu.counter_probes import obstacle_to, obstacle_to_all

if TYPE_CHECKING:
    from profspec.native.patches import Patches

_open: list["_Counting"] = []


class Counters:
    name = "counters"
    capabilities = Capabilities(
        COUNTED,
        predicates={"executable_function_pattern", "queue_ordinal"},
        counters=CATALOG,
        counter_summaries={name: each.summary for name, each in CATALOG.items()},
    )

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        ranges = DataFamily.COUNTER_RANGES in assignment.families
        working = []
        for position, counter_set in enumerate(assignment.options.counter_sets):
            for index, name in enumerate(counter_set.counters):
                if name not in CATALOG:
                    continue
                if obstacle := obstacle_to(name, ranges):
                    yield Problem(f"counter_sets[{position}].counters[{index}]", *obstacle, value=name)
                else:
                    working.append(name)
        if obstacle := obstacle_to_all(working, ranges):
            yield Problem("counter_sets", *obstacle)

    def start(self, context: ProducerContext) -> Capture:
        return _Counting(context)


class _Counting:
    def __init__(self, context: ProducerContext) -> None:
        from profspec.native import _native
        from profspec.native.feeds import native_recorder

        self._recorder, self._native = context.recorder, native_recorder(context)
        options, families = context.assignment.options, context.assignment.families
        members = []
        for id, counter_set in enumerate(options.counter_sets, 1):
            if counter_set.counters[0] in CATALOG:
                self._recorder.write(records.CounterSetRecord(id, counter_set.name))
            for name in filter(CATALOG.__contains__, counter_set.counters):
                self._recorder.write(records.Counter(id, name, CATALOG[name].unit, CATALOG[name].source))
                members.append((id, name))
        self.names = {name for _, name in members}
        self.counts_collections = any(CATALOG[name].source == GC for name in self.names)
        interval = options.metrics.interval_ns if DataFamily.COUNTER_RANGES in families else 0
        with contextlib.ExitStack() as undo:
            _open.append(self)
            undo.callback(self._unhook)
            if len(_open) == 1:
                _greenlet_patches().on_undo(lambda: _native.watch_greenlets(None))
                _greenlet_patches().when_imported("greenlet", _watch_greenlets)
            elif obstacle := obstacle_to_all([name for each in _open for name in each.names], bool(interval)):
                problem = Problem(
                    "counter_sets", f"cpu: with the other open sessions, {obstacle[0]}", obstacle[1]
                )
                raise UnsupportedSelectionError([problem], options.name)
            if self.counts_collections and _native.count_collection not in gc.callbacks:
                for other in _open[:-1]:
                    other.flush()
                gc.callbacks.append(_native.count_collection)
            _native.start_counting(self._native, members, DataFamily.COUNTER_SAMPLES in families, interval)
            undo.pop_all()

    def fail(self, cause: str) -> None:
        self._recorder.fail(cause)

    def flush(self) -> None:
        from profspec.native import _native

        if self.counts_collections and _native.count_collection not in gc.callbacks:
            self.fail("the program took profspec's entry out of gc.callbacks, so the gc counters are too low")

    def stop(self) -> None:
        from profspec.native import _native

        if not _native.stop_counting(self._native):
            self._recorder.report_problem(
                "a thread was still working for a run that had ended; that run's counters lack its last stretch"
            )
        self._unhook()

    abandon = stop

    def _unhook(self) -> None:
        from profspec.native import _native

        _open.remove(self)
        if not any(each.counts_collections for each in _open):
            with contextlib.suppress(ValueError):
                gc.callbacks.remove(_native.count_collection)
        if not _open:
            _greenlet_patches().undo()


@functools.cache
def _greenlet_patches() -> "Patches":
    from profspec.native.patches import Patches

    return Patches()


def _watch_greenlets(module: object) -> None:
    from profspec.native import _native

    # A module of the program's own may have the name.
    if hasattr(module, "getcurrent") and not _native.watch_greenlets(module):
        for counting in _open:
            counting.fail("this version of greenlet switches unseen, so counters would mix different work")
