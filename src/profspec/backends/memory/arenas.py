"""Allocators that libraries register, and the reading of their statistics."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from profiling_spec.producer import ProducerContext
from profiling_spec.records import AllocatorChange, AllocatorStatistics

Statistics = Callable[[], Mapping[str, Any] | Iterable[tuple[str, Any]]]

_BUILT_IN = ("pymalloc", "malloc", "mmap", "total")
_LEVELS = ("bytes_requested_in_use", "bytes_in_use", "bytes_held")
_PEAKS = ("peak_requested_bytes", "peak_in_use_bytes", "peak_held_bytes")
_KNOWN_KEYS = (*_LEVELS, *_PEAKS, "allocations", "frees")
_MOST_PROBLEMS = 20

REGISTERED: dict[str, Statistics] = {}
_readers: set["ArenaReader"] = set()


def register_allocator(name: str, statistics: Statistics) -> Callable[[], None]:
    """Show an allocator of your own, such as an arena, beside the built-in ones. Returns what unregisters it.

    While a session captures memory, `statistics` is called before and after each op and run, and at each
    `flush` and the end. It returns a mapping or pairs. The keys `bytes_requested_in_use`, `bytes_in_use`,
    `bytes_held`, `peak_requested_bytes`, `peak_in_use_bytes`, `peak_held_bytes`, `allocations` and `frees` are
    understood, and any other is kept. A second allocator of the same name replaces the first.
    """
    if not isinstance(name, str) or not callable(statistics):
        raise TypeError(
            'register_allocator takes a name and a function, as in register_allocator("pool", stats)'
        )
    if not name or name in _BUILT_IN:
        raise ValueError(f"an allocator cannot be named {name!r}; taken are {', '.join(_BUILT_IN)}")
    REGISTERED[name] = statistics

    def unregister() -> None:
        if REGISTERED.get(name) is statistics:
            for reader in list(_readers):
                reader.write_one(name, statistics)
            REGISTERED.pop(name, None)

    return unregister


class ArenaReader:
    """Reads the registered allocators for one session. Nothing that a library does wrong reaches the program."""

    def __init__(self, context: ProducerContext) -> None:
        self._context = context
        self._before: dict[tuple[int, int], dict[str, dict[str, int]]] = {}
        self._reported: set[tuple[str, str]] = set()

    def open(self) -> None:
        _readers.add(self)

    def close(self) -> None:
        _readers.discard(self)

    def write(self) -> None:
        for name, statistics in list(REGISTERED.items()):
            self.write_one(name, statistics)

    def write_one(self, name: str, statistics: Statistics) -> None:
        known, other = self._read(name, statistics)
        if known or other:
            figures: dict[str, Any] = known
            self._context.recorder.write(
                AllocatorStatistics(self._context.now(), name, **figures, registered=True, other=other)
            )

    def at_edge(self, begins: bool, name: str, run: int, op: int) -> None:
        now = {arena: self._read(arena, statistics)[0] for arena, statistics in list(REGISTERED.items())}
        if begins:
            self._before[run, op] = now
            return
        for arena, before in self._before.pop((run, op), {}).items():
            after = now.get(arena, {})
            moved = [after[key] - before[key] if key in before and key in after else None for key in _LEVELS]
            if any(change is not None for change in moved):
                self._context.recorder.write(AllocatorChange(arena, name, run, op, *moved))

    def _read(self, name: str, statistics: Statistics) -> tuple[dict[str, int], dict[str, Any]]:
        try:
            other = {str(key): value for key, value in dict(statistics()).items()}
        except Exception as error:
            self._report(name, "", f"gave no statistics: {type(error).__name__}: {error}")
            return {}, {}
        known = {}
        for key in _KNOWN_KEYS:
            if (value := other.pop(key, None)) is None:
                continue
            try:
                known[key] = _count(value)
            except Exception:
                self._report(
                    name, key, f"gave {key} as {_shown(value)}, which is no whole number from 0 to 2**63"
                )
        # Allocators that do not pad often leave this counter at 0.
        if known.get("bytes_requested_in_use") == 0 and known.get("bytes_in_use"):
            del known["bytes_requested_in_use"]
            self._report(
                name, "0", "gave 0 bytes requested with some in use; without padding, the two are equal"
            )
        levels = [known[key] for key in _LEVELS if key in known]
        if levels != sorted(levels):
            self._report(name, "order", f"gave figures that break {' <= '.join(_LEVELS)}")
        return known, other

    def _report(self, name: str, kind: str, problem: str) -> None:
        if (name, kind) not in self._reported and len(self._reported) < _MOST_PROBLEMS:
            self._reported.add((name, kind))
            self._context.recorder.report_problem(f"the allocator {name!r} {problem}")


def _shown(value: object) -> str:
    try:
        return f"{value!r:.80}"
    except Exception:
        return f"a {type(value).__name__}"


def _count(value: Any) -> int:
    """Runtimes that pass their statistics through a C interface give numbers as text."""
    number = int(value) if isinstance(value, str) else operator.index(value)
    if isinstance(value, bool) or not 0 <= number < 2**63:
        raise ValueError(value)
    return number
