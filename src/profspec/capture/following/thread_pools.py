"""Follows `multiprocessing.pool.ThreadPool`. A chunk of a map is one item."""

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

from profspec.capture.following.methods import After, around
from profspec.native import _native
from profspec.native.patches import Patches

_MAX_ENQUEUED_AHEAD = 10_000
_Task = tuple[Any, ...]


def follow(patches: Patches) -> None:
    def patch(module: Any) -> None:
        real = module.ThreadPool._guarded_task_generation

        # Every kind of map calls this on the submitting thread. The pool's own thread then draws the tasks.
        @functools.wraps(real)
        def generate(pool: Any, job: int, function: Any, inputs: Any) -> Any:
            return follow_map(module, pool, job, function, inputs, real(pool, job, function, inputs))

        patches.replace(module.ThreadPool, "_guarded_task_generation", generate)
        around(patches, module.ThreadPool, "apply_async", _before_apply)
        around(patches, module.ThreadPool, "terminate", _before_terminate)

    patches.when_imported("multiprocessing.pool", patch)


def _before_apply(args: list[Any], kwargs: dict[str, Any]) -> After:
    if len(args) > 1:
        item = args[1] = _native.enqueue(
            args[0], args[1], args[2] if len(args) > 2 else kwargs.get("args", ())
        )
    elif args and "func" in kwargs:
        item = kwargs["func"] = _native.enqueue(args[0], kwargs["func"], kwargs.get("args", ()))
    else:
        return None
    return lambda result: item.abandon() if result is None else None


def follow_map(module: Any, pool: Any, job: int, function: Any, inputs: Any, tasks: Iterator[_Task]) -> Any:
    submitted, size = function, 1
    if getattr(inputs, "gi_code", None) is module.Pool._get_tasks.__code__:
        chunking = inputs.gi_frame.f_locals
        submitted, inputs, size = chunking["func"], chunking["it"], chunking["size"]
    fan_out = _native.begin_fan_out(submitted)
    if fan_out is None:
        return tasks
    fan_out.detach()
    count = getattr(pool._cache.get(job), "_number_left", None)
    if count is None and type(inputs) in (list, tuple, range):
        with contextlib.suppress(TypeError, OverflowError):
            count = -(-len(inputs) // size) if size else 0
    ahead = count if type(count) is int else 0
    items = deque(fan_out.enqueue(pool, function) for _ in range(min(ahead, _MAX_ENQUEUED_AHEAD)))
    if len(items) == count:
        fan_out.close()
    return _with_items(tasks, pool, function, items, fan_out)


def _with_items(
    tasks: Iterator[_Task], pool: Any, function: Any, items: deque[_native.WorkItem], fan_out: _native.FanOut
) -> Iterator[_Task]:
    try:
        for job, index, called, *rest in tasks:
            if called is function:  # Or else it is the pool's way to raise what the iterable raised.
                called = items.popleft() if items else fan_out.enqueue(pool, function)
            yield (job, index, called, *rest)
    finally:
        items.clear()
        fan_out.close()


def _before_terminate(args: list[Any], kwargs: dict[str, Any]) -> After:
    return lambda _: drop_tasks(args[0]._taskqueue, args[0]._inqueue) if args else None


def drop_tasks(*queues: Any) -> None:
    """A terminated pool keeps tasks that it will never run. Dropping them abandons their items."""
    for tasks in queues:
        sentinels = 0
        with contextlib.suppress(sys.modules["queue"].Empty):
            while True:
                sentinels += tasks.get_nowait() is None
        for _ in range(sentinels):
            tasks.put(None)
