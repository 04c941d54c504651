"""Makes each Dask task an op in the run that submitted it. One set of hooks serves all of a process's sessions.

A graph is annotated with the run that is current, and a worker runs each of its tasks as a visit of that run.
"""

import _thread
import asyncio
import functools
import inspect
import os
import time
from collections.abc import Callable
from typing import Any

import distributed
from dask.utils import key_split

from profiling_spec.records import VisitWork
from profspec.capture import open_sessions
from profspec.capture.children.visits import visit_for
from profspec.capture.following.methods import around
from profspec.capture.recording import SessionRecorder
from profspec.native import _native
from profspec.native.patches import Patches

_ANNOTATION = "profspec"
_NO_QUEUE = -1
_FIRST_PARAMETERS = {"_run_task": ["task", "data", "execution_state", "key"], "_run_task_async": ["task"]}

recorders: dict[str, SessionRecorder] = {}
"""This process's part in each cluster session, by the session's name."""
clients: set[str] = set()
"""The sessions whose client is this process. Its own capture covers the workers that are its threads."""
_patches = Patches()


@functools.cache  # The first call comes before the hooks, which have no signature.
def obstacle() -> str | None:
    """A plugin hears of a task only on the event loop, so the hooks need Dask's private functions."""
    for name, expected in _FIRST_PARAMETERS.items():
        function = getattr(distributed.worker, name, None)
        if function is None or list(inspect.signature(function).parameters)[: len(expected)] != expected:
            return f"profspec cannot follow the tasks of distributed {distributed.__version__}"
    return None


def join(session: str, recorder: SessionRecorder) -> None:
    with open_sessions.changing:
        if not recorders:
            worker = distributed.worker
            around(_patches, distributed.Client, "_send_to_scheduler", _before_send)
            _patches.replace(worker, "_run_task", _native.wrap(worker._run_task, _before_task))
            _patches.replace(worker, "_run_task_async", _following(worker._run_task_async))
        recorders[session] = recorder


def leave(session: str) -> None:
    with open_sessions.changing:
        recorders.pop(session, None)
        if not recorders:
            _patches.undo()


def _forget_in_child() -> None:
    clients.clear()
    recorders.clear()
    _patches.undo()


os.register_at_fork(after_in_child=_forget_in_child)


def _before_send(args: list[Any], kwargs: dict[str, Any]) -> None:
    message = args[1] if len(args) > 1 else {}
    if message.get("op") == "update-graph" and (run := _native.current_run()):
        message["annotations"].data[_ANNOTATION] = {
            session: (f"{recorder.stream:x}", run.id, recorder.native.hears(run))
            for session, recorder in list(recorders.items())
        }


def _begin_visit(worker: Any, key: Any) -> Callable[[], None]:
    """Returns what ends it."""
    owners = (getattr(worker.state.tasks.get(key), "annotations", None) or {}).get(_ANNOTATION, {})
    present = [(each, *owners[session]) for session, each in list(recorders.items()) if session in owners]
    if not present:
        return lambda: None
    visit = visit_for(present, 0, _NO_QUEUE, key_split(key), time.monotonic_ns(), _thread.get_native_id())

    def end() -> None:
        if cpu := visit.end():
            for recorder, *_ in present:
                recorder.write(VisitWork(visit.id, cpu))

    return end


def _op(key: Any) -> _native.op:
    return _native.op(key_split(key), {"key": str(key)})


def _before_task(args: Any, kwargs: Any) -> Callable[..., Any]:
    state, key = args[2:4]
    end_visit = _begin_visit(state["worker"], key)
    op = _op(key).__enter__()

    def after(*result: Any) -> Any:
        op.__exit__(None, None, None)
        end_visit()
        return result[0] if result else None

    return after


def _following(real: Callable[..., Any]) -> Callable[..., Any]:
    async def as_op(task: Any, *rest: Any) -> Any:
        with _op(task.key):
            return await real(task, *rest)

    @functools.wraps(real)
    async def run_task(task: Any, *rest: Any) -> Any:
        # A visit holds its thread, so it cannot span an await. An asyncio task made inside it works for it.
        end_visit = _begin_visit(distributed.get_worker(), task.key)
        try:
            started = asyncio.ensure_future(as_op(task, *rest))
        finally:
            end_visit()
        return await started

    return run_task
