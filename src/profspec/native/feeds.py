"""What a built-in producer needs in order to let C write its records."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from profiling_spec.producer import ProducerContext
from profiling_spec.values import frozen
from profspec.native import _native


def native_recorder(context: ProducerContext) -> _native.Recorder:
    recorder: _native.Recorder = context.recorder.native  # type: ignore[attr-defined]
    return recorder


def write_rows(context: ProducerContext, record_class: type, rows: Iterable[Iterable[object]]) -> None:
    context.recorder.write_rows(record_class, rows)  # type: ignore[attr-defined]


@frozen
class HookCapture:
    """The capture of a producer whose whole state is hooks, which a forked child removes in the same way."""

    stop: Callable[[], None]
    flush: Callable[[], None] = lambda: None

    def abandon(self) -> None:
        self.stop()


@contextlib.contextmanager
def own_io() -> Iterator[None]:
    """What this thread reads and writes meanwhile is the profiler's, and stays out of the program's counters."""
    _native.excuse_io(True)
    try:
        yield
    finally:
        _native.excuse_io(False)


def subscribe(context: ProducerContext, *feeds: str) -> HookCapture:
    """Have the session receive these feeds of record/table.h until the capture stops."""
    recorder = native_recorder(context)

    def switch(subscribed: bool) -> None:
        for feed in feeds:
            recorder.subscribe(feed, subscribed)

    switch(True)
    return HookCapture(stop=lambda: switch(False))
