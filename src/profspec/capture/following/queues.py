"""Gives each pool a name of its own, and an ordinal in order of first use."""

import itertools
import re
import sys
import threading
import weakref
from typing import Any

from profspec.native import _native
from profspec.native.patches import Patches

# A program that makes a pool for each request would otherwise fill memory with names.
_MAX_NAMES = 1000


def follow(patches: Patches) -> None:
    queues = _Queues()
    _native.follow_pools(queues.by_id, queues.find)
    patches.on_undo(queues.forget)


class _Queues:
    def __init__(self) -> None:
        self.by_id: dict[int, tuple[str, int]] = {}
        self._watches: dict[int, object] = {}
        self._names: set[str] = set()
        self._ordinals = itertools.count()
        self._lock = threading.RLock()

    def find(self, pool: object) -> tuple[str, int] | None:
        label, key = _label(pool), id(pool)
        if label is None:
            return None
        with self._lock:
            if key not in self.by_id:
                self._watches[key] = weakref.ref(pool, lambda _: self._drop(key))
                self.by_id[key] = self._name(label), next(self._ordinals)
            return self.by_id[key]

    def _name(self, label: str) -> str:
        if len(self._names) >= _MAX_NAMES:
            return f"{re.sub(r'[0-9]+', 'N', label)} (one of many)"
        numbered = (f"{label} #{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([label], numbered) if name not in self._names)
        self._names.add(name)
        return name

    def _drop(self, key: int) -> None:
        self.by_id.pop(key, None)
        self._watches.pop(key, None)

    def forget(self) -> None:
        _native.follow_pools(None, None)
        self._watches.clear()


def _is(pool: object, module: str, name: str) -> bool:
    return isinstance(pool, getattr(sys.modules.get(module), name, ()))


def _label(pool: Any) -> str | None:
    if _is(pool, "concurrent.futures.interpreter", "InterpreterPoolExecutor"):
        return None  # It pickles what it is given, for another interpreter.
    if _is(pool, "concurrent.futures.thread", "ThreadPoolExecutor"):
        prefix = str(getattr(pool, "_thread_name_prefix", type(pool).__name__))
        return "asyncio executor" if prefix == "asyncio" else prefix  # The tasks' queue is named "asyncio".
    if type(pool).__module__.startswith("anyio."):
        return "anyio"
    if _is(pool, "profspec._work_queue", "WorkQueue"):
        return str(pool.name)
    return type(pool).__name__
