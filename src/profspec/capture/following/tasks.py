"""The Python half of following tasks: finding the ones that were there before the hooks. See follow/task.c."""

import contextvars
import sys
from typing import Any

from profspec.native import _native, callbacks
from profspec.native.patches import Patches


def follow(patches: Patches) -> None:
    _native.follow_tasks(True)
    patches.on_undo(lambda: _native.follow_tasks(False))
    patches.when_imported("_asyncio", lambda module: _native.follow_task_type(module.Task))
    callbacks.greeters.append(greet)
    patches.on_undo(lambda: callbacks.greeters.remove(greet))


def _running_loop() -> Any:
    find = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return find and find()


def greet() -> None:
    loop = _running_loop()
    task = loop and sys.modules["asyncio"].current_task(loop)
    if task and _native.adopt_task(task.get_coro()):
        loop.call_soon(_native.settle_task, context=contextvars.Context())


def adopt_waiting() -> None:
    """Tasks are met when they next resume. This also finds the ones on this thread that never do."""
    if loop := _running_loop():
        for task in sys.modules["asyncio"].all_tasks(loop):
            _native.adopt_task(task.get_coro())
