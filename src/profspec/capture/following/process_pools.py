"""Follows `ProcessPoolExecutor` and `multiprocessing.Pool`. A chunk of a map is one item.

Unlike the other followers, this one changes what workers receive, so it is on only under `processes.children`.
"""

import functools
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from profspec.capture.children.visits import Parcel
from profspec.capture.following import executors, thread_pools
from profspec.capture.following.methods import After, around
from profspec.native import _native
from profspec.native.patches import Patches

_unsettled: "weakref.WeakKeyDictionary[Any, dict[tuple[int, int], Parcel]]" = weakref.WeakKeyDictionary()
"""For each `Pool`, which drops a task once it has sent it: the parcels, by job and index."""


def follow(patches: Patches) -> None:
    def patch_executor(module: Any) -> None:
        around(patches, module.ProcessPoolExecutor, "submit", functools.partial(_before_submit, module))
        around(patches, module.ProcessPoolExecutor, "map", _before_map)

    def patch_pool(module: Any) -> None:
        real = module.Pool._guarded_task_generation

        @functools.wraps(real)
        def generate(pool: Any, job: int, function: Any, inputs: Any) -> Any:
            tasks = real(pool, job, function, inputs)
            if not _is_followed(pool):
                return tasks
            items = thread_pools.follow_map(module, pool, job, function, inputs, tasks)
            return _as_parcels(items, function, _unsettled.setdefault(pool, {}))

        patches.replace(module.Pool, "_guarded_task_generation", generate)
        around(patches, module.Pool, "apply_async", _before_apply)
        around(patches, module.Pool, "terminate", _before_terminate)
        for result in (
            module.ApplyResult,
            module.MapResult,
            module.IMapIterator,
            module.IMapUnorderedIterator,
        ):
            around(patches, result, "_set", _before_result)

    patches.when_imported("concurrent.futures.process", patch_executor)
    patches.when_imported("multiprocessing.pool", patch_pool)


def _is_followed(pool: object) -> bool:
    """Workers of another interpreter may be unable to unpickle a parcel."""
    if isinstance(pool, getattr(sys.modules.get("multiprocessing.pool"), "ThreadPool", ())):
        return False
    spawn = sys.modules.get("multiprocessing.spawn")
    return spawn is None or os.fsdecode(spawn.get_executable() or "") == sys.executable


def _before_submit(module: Any, args: list[Any], kwargs: dict[str, Any]) -> After:
    if len(args) < 2 or not _is_followed(args[0]):
        return None
    named = function = args[1]
    if type(function) is functools.partial and function.func is module._process_chunk:
        named = function.args[0]
    parcel = args[1] = Parcel(_native.enqueue(args[0], named, tuple(args[2:3])), function)
    # The future outlives its item, and must not keep the callable alive.
    watch = weakref.ref(parcel)
    return lambda future: (
        future.add_done_callback(lambda _: _abandon(watch())) if future else parcel.abandon()
    )


def _abandon(parcel: Parcel | None) -> None:
    if parcel:
        parcel.abandon()


def _before_map(args: list[Any], kwargs: dict[str, Any]) -> After:
    return executors.before_map(args, kwargs) if args and _is_followed(args[0]) else None


def _before_apply(args: list[Any], kwargs: dict[str, Any]) -> After:
    if not args or not _is_followed(args[0]) or (len(args) < 2 and "func" not in kwargs):
        return None
    place: Any = args if len(args) > 1 else kwargs
    key = 1 if len(args) > 1 else "func"
    item = _native.enqueue(args[0], place[key], args[2] if len(args) > 2 else kwargs.get("args", ()))
    parcel = place[key] = Parcel(item, place[key])
    parcels = _unsettled.setdefault(args[0], {})

    def after(result: Any) -> None:
        if result is None:
            return parcel.abandon()
        parcels[result._job, 0] = parcel
        if hasattr(result, "_success"):  # It was quicker than this thread.
            _abandon(parcels.pop((result._job, 0), None))
        return None

    return after


def _as_parcels(tasks: Iterator[Any], function: Any, parcels: dict[tuple[int, int], Parcel]) -> Iterator[Any]:
    for job, index, called, *rest in tasks:
        if isinstance(called, _native.WorkItem):
            called = parcels[job, index] = Parcel(called, function)
        yield (job, index, called, *rest)


def _before_result(args: list[Any], kwargs: dict[str, Any]) -> After:
    """An item that is settled with no report never ran, as when it could not be pickled."""
    pool = getattr(args[0], "_pool", None)
    if pool is not None and pool in _unsettled:
        _abandon(_unsettled[pool].pop((args[0]._job, args[1]), None))
    return None


def _before_terminate(args: list[Any], kwargs: dict[str, Any]) -> After:
    def after(_: object) -> None:
        thread_pools.drop_tasks(args[0]._taskqueue)
        parcels = _unsettled.pop(args[0], {})
        while parcels:
            parcels.popitem()[1].abandon()

    return after if args and args[0] in _unsettled else None
