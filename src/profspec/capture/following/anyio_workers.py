"""Follows anyio's worker threads, where Starlette and FastAPI run sync routes. Each capacity limiter is a queue."""

import weakref
from typing import Any

from profspec.capture.following.methods import After
from profspec.native import _native
from profspec.native.patches import Patches

_METHOD = "run_sync_in_worker_thread"


def follow(patches: Patches) -> None:
    def patch(module: Any) -> None:
        backend = getattr(module, "AsyncIOBackend", None)  # Since anyio 4.
        real = vars(backend).get(_METHOD) if backend else None
        if isinstance(real, classmethod):
            stand_in: Any = _native.stand_in_around(real.__func__, _before)
            patches.replace(backend, _METHOD, classmethod(stand_in))

    patches.when_imported("anyio._backends._asyncio", patch)


def _before(args: list[Any], kwargs: dict[str, Any]) -> After:
    if len(args) != 3:
        return None
    backend, function, arguments = args
    # Passed on, so that anyio need not look it up again.
    limiter = kwargs["limiter"] = kwargs.get("limiter") or backend.current_default_thread_limiter()
    item = args[1] = _native.enqueue(limiter, function, arguments)
    if kwargs.get("abandon_on_cancel") or kwargs.get("cancellable"):
        return (
            None  # The item may start after its caller has left, so it is abandoned only when it is dropped.
        )
    # A cancellation's traceback can hold the item for long, but not the coroutine.
    return lambda coroutine: item.keep(coroutine and weakref.ref(coroutine, lambda _: item.abandon()))
