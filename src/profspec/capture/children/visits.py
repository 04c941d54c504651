"""A pool's work item, on its way to a worker process and back.

The worker's report travels with the result, and is taken off as the submitter unpickles that. So the submitter's
stream has the item's events and its run's figures, whether or not the worker captures anything.
"""

import _thread
import functools
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

from profspec.capture.children.members import families
from profspec.native import _native

_Report = tuple[int, int, int, int, int]
"""The item's id, the worker's thread, the start, the stop, and the CPU time or -1."""
_Owners = dict[str, tuple[str, int, bool]]
"""For each session: the submitter's stream, the run's id there, and whether it keeps that run's detail."""

# What a pool sends back in the place of a result.
_FAILURES = (
    ("concurrent.futures.process", "_ExceptionWithTraceback"),
    ("multiprocessing.pool", "ExceptionWithTraceback"),
    ("multiprocessing.pool", "MaybeEncodingError"),
)

_in_flight: "weakref.WeakValueDictionary[int, Parcel]" = weakref.WeakValueDictionary()
_latest_report: _Report | None = None


class Parcel:
    """Stands in for the submitted callable until it is pickled. Dropping it abandons the item."""

    __slots__ = ("__weakref__", "_function", "_item")

    def __init__(self, item: _native.WorkItem, function: Callable[..., Any]) -> None:
        self._item, self._function = item, function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def abandon(self, *ignored: object) -> None:
        """Does nothing once the worker has reported."""
        self._item.abandon()

    def __reduce__(self) -> tuple[Any, ...]:
        described = _native.describe_item(self._item)
        if described is None:
            return _deliver, (None, self._function)
        id, ordinal, run, name = described
        _in_flight[id] = self
        owners: _Owners = {}
        for family in list(families):
            detailed = family.recorder.native.hears(run)
            if family.of_one_run:
                family.items_elsewhere += detailed
            else:
                owners[family.session] = family.stream, run.id if run else 0, detailed
        return _unpack, (self._function, id, ordinal, name if run else None, owners)


def _unpack(function: Callable[..., Any], *ticket: Any) -> Callable[..., Any]:
    return _native.wrap(function, lambda *_: _begin(*ticket))


def _begin(item: int, ordinal: int, name: str | None, owners: _Owners) -> Callable[..., Any]:
    started, thread = time.monotonic_ns(), _thread.get_native_id()
    visit = _begin_visit(item, ordinal, name, owners, started, thread)
    cpu_before = None if visit else time.thread_time_ns()

    def after(*result: Any) -> Any:
        global _latest_report
        cpu = visit.end() if visit else time.thread_time_ns() - (cpu_before or 0)
        _latest_report = item, thread, started, time.monotonic_ns(), -1 if cpu is None else cpu
        _report_with_failures()
        return _Reported(_latest_report, result[0]) if result else None

    return after


def _begin_visit(
    item: int, ordinal: int, name: str | None, owners: _Owners, started: int, thread: int
) -> "_native.Visit | None":
    present = [(family.recorder, *owners[family.session]) for family in families if family.session in owners]
    return visit_for(present, item, ordinal, name, started, thread) if present else None


def visit_for(
    present: list[tuple[Any, ...]], item: int, ordinal: int, name: str | None, started: int, thread: int
) -> "_native.Visit":
    """`present` has, for each session, its recorder here and then its entry of `_Owners`."""
    from profiling_spec.records import IN_A_WORKER, Visit

    muting = [recorder.native for recorder, _, _, detailed in present if not detailed]
    visit = _native.begin_visit(None if name is None else name + IN_A_WORKER, muting, ordinal)
    for recorder, stream, run, _ in present:
        if run:
            recorder.write(Visit(visit.id, stream, run, item, started, thread))
    return visit


class _Reported:
    def __init__(self, report: _Report, result: Any) -> None:
        self._contents = report, result

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, self._contents

    def __repr__(self) -> str:
        return repr(self._contents[1])  # A pool quotes a result that it cannot pickle.


class _AsItself:
    def __init__(self, failure: Any) -> None:
        self._failure = failure

    def __reduce__(self) -> Any:
        return self._failure.__reduce__()


@functools.cache
def _report_with(failure_type: type) -> None:
    def reduce(failure: Any) -> tuple[Any, ...]:
        return _deliver, (_latest_report, _AsItself(failure))

    sys.modules["multiprocessing.reduction"].register(failure_type, reduce)


def _report_with_failures() -> None:
    for module, name in _FAILURES:
        if failure_type := getattr(sys.modules.get(module), name, None):
            _report_with(failure_type)


def _deliver(report: _Report | None, result: Any) -> Any:
    if report and (parcel := _in_flight.pop(report[0], None)):
        _native.item_ran_elsewhere(parcel._item, *report[1:])
    return result
