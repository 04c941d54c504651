"""Switches each thread's profiler, which all the sessions and runs on that thread share.

PyTorch's profiler of all threads crashes if it is stopped while another thread is in an operator, and prints to
stderr. Its older one belongs to a single thread, which alone may switch it: so each does that as its work changes.
"""

import collections
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from profiling_spec.producer import ProducerContext, RunHandle
from profspec.backends.runtimes.offer import wall_clock_lead
from profspec.backends.runtimes.torch.listener import Listener, Stretch
from profspec.native import _native
from profspec.native.callbacks import greenlets_take_turns
from profspec.native.patches import Patches

_RIVAL = "the program started its own torch.profiler, and PyTorch has room for one; remove it, or torch from backends"
_RIVAL_STARTS = {
    "torch.autograd.profiler": ("_prepare_profiler", "_run_on_profiler_start"),
    "torch.autograd.profiler_legacy": ("_enable_profiler_legacy",),
}
_LONGEST_STRETCH = 1_000_000_000
_MOST_MOVES = 10_000
_MOST_WAITING_EVENTS = 100_000


class _Thread:
    def __init__(self) -> None:
        self.id = threading.get_native_id()
        self.run: RunHandle | None = None
        self.task = 0
        self.in_item = False
        self.followed_by: set[Listener] = set()
        """The sessions that it is recorded for even outside runs and work items."""
        self.with_memory: bool | None = None
        """None while its profiler is off."""
        self.times: list[int] = []
        self.runs: list[RunHandle | None] = []
        self.tasks: list[int] = []


class _Threads:
    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._patches = Patches()
        self._torch: Any = None
        self._yielded = self._has_seen_memory = False
        self._local = threading.local()
        self._recording: set[_Thread] = set()
        self._seen: set[int] = set()
        self._stretches: collections.deque[Stretch] = collections.deque()
        self._waiting_events = 0
        self._converting = threading.RLock()

    def rival_is_running(self) -> bool:
        torch = sys.modules["torch"]
        if getattr(torch.__spec__, "_initializing", False):
            return False
        on_this_thread = torch.autograd._profiler_enabled() and self._here().with_memory is None
        return bool(on_this_thread or torch.autograd.profiler._is_profiler_enabled)

    def listen(self, context: ProducerContext) -> Listener:
        listener, thread = Listener(context, self._hand_over, self._leave), self._here()
        if listener.wants_memory:
            runs = context.assignment.options.runs
            keeps_all = listener.hears(None) and runs.one_in == 1 and not runs.skip_first
            listener.sees_every_block, self._has_seen_memory = keeps_all and not self._has_seen_memory, True
        is_first, self._yielded = not self._listeners, False
        self._listeners += (listener,)
        thread.followed_by.add(listener)
        thread.run, thread.task = context.current_run(), _native.current_task()
        if is_first:
            self._seen = set()
            self._patches.when_imported("torch", self._install)
        with self._guarded():
            self._switch(thread)
        return listener

    def _install(self, torch: Any) -> None:
        self._torch = torch
        __import__("torch.autograd.profiler_legacy")
        for module, names in _RIVAL_STARTS.items():
            for name in names:
                real = getattr(sys.modules[module], name)
                self._patches.replace(sys.modules[module], name, _native.wrap(real, self._give_way))
        for name, before in {"_set_native_id": self._thread_begins, "_delete": self._thread_ends}.items():
            real = getattr(threading.Thread, name)
            self._patches.replace(threading.Thread, name, _native.stand_in_around(real, before))
        _native.watch_moves(self)
        thread = self._here()
        thread.run, thread.task = _native.current_run(), _native.current_task()  # The import may be in one.
        with self._guarded():
            self._switch(thread)

    def _leave(self, listener: Listener, forked: bool) -> None:
        here = self._here()
        if forked:
            self._converting = threading.RLock()
            self._recording &= {here}
            here.id, here.run = threading.get_native_id(), None
        else:
            self._hand_over()
            self._name_the_missing(listener, here)
        self._listeners = tuple(other for other in self._listeners if other is not listener)
        for thread in [here, *self._recording]:
            thread.followed_by.discard(listener)
        with self._guarded():
            self._switch(here, afresh=forked)
        if forked or not self._listeners:
            self._stretches.clear()
        if not self._listeners:
            self._patches.undo()
            if not self._recording:  # Otherwise they still have to switch themselves off.
                _native.watch_moves(None)

    def _name_the_missing(self, listener: Listener, here: _Thread) -> None:
        busy = [
            thread
            for thread in list(self._recording)
            if thread is not here and listener.hears(thread.run) and _is_recorded_for(thread, listener)
        ]
        listener.lose("threads that were still at work, each with its latest operators", len(busy))
        if self._torch and greenlets_take_turns():
            listener.warn(
                "it cannot see greenlets take turns, so an operator may be given to another greenlet's run"
            )
        if self._torch and listener.hears(None):
            alive = list(threading._active.values())  # type: ignore[attr-defined]
            unseen = [
                each.name for each in alive if each.native_id not in self._seen and _is_the_programs(each)
            ]
            if unseen:
                listener.warn(
                    "a daemon thread, or one older than the session, is recorded only inside a run, and these "
                    f"entered none: {', '.join(map(str, unseen[:5]))}"
                )

    # These three are called by native/runtimes/moves.c.

    def moved(self, run: RunHandle | None, task: int, in_item: bool, parting: bool) -> None:
        """With `parting`, whoever waits for this thread's work must find its operators handed over."""
        with self._guarded():
            thread = self._here()
            thread.run, thread.task, thread.in_item = run, task, in_item
            self._switch(thread, afresh=parting or len(thread.times) > _MOST_MOVES)
            if self._waiting_events > _MOST_WAITING_EVENTS:
                self._convert()

    def run_ended(self) -> None:
        """After the run's end has been timed, so that this is no part of it."""
        self._hand_over()

    def tick(self) -> None:
        """Now and then, on the main thread, which may never enter a run."""
        times = self._here().times
        if not times or time.monotonic_ns() - times[0] > _LONGEST_STRETCH:
            self._hand_over()

    def _thread_begins(self, arguments: list[Any], keywords: dict[str, Any]) -> None:
        # A thread that outlives the session could not be switched off, and a daemon is meant to.
        if (
            arguments[0] is not threading.main_thread()
            and not arguments[0].daemon
            and not _is_a_worker(arguments[0])
        ):
            with self._guarded():
                self._here().followed_by.update(self._listeners)
                self._switch(self._here())

    def _thread_ends(self, arguments: list[Any], keywords: dict[str, Any]) -> None:
        self._here().followed_by.clear()
        self.moved(None, 0, False, True)

    def _give_way(self, arguments: list[Any], keywords: dict[str, Any]) -> None:
        self._yielded = True
        self._hand_over()
        for listener in self._listeners:
            listener.fail(_RIVAL)

    def _here(self) -> _Thread:
        thread: _Thread | None = getattr(self._local, "thread", None)
        if thread is None:
            thread = self._local.thread = _Thread()
        return thread

    def _hand_over(self) -> None:
        with self._guarded():
            self._switch(self._here(), afresh=True)
            self._convert()

    def _switch(self, thread: _Thread, afresh: bool = False) -> None:
        """Bring this thread's profiler into line with its work."""
        torch = self._torch
        if torch is None:
            return
        listeners = [
            each for each in self._listeners if each.hears(thread.run) and _is_recorded_for(thread, each)
        ]
        wanted = any(each.wants_memory for each in listeners) if listeners and not self._yielded else None
        # In a hook of a backward pass, PyTorch has swapped the thread's state and will put the old one back.
        if (afresh or wanted != thread.with_memory) and torch._C._current_graph_task_id() == -1:
            if thread.with_memory is not None:
                self._switch_off(thread)
            if wanted is not None:
                self._switch_on(thread, wanted)
        if thread.with_memory is not None:
            thread.times.append(time.monotonic_ns())
            thread.runs.append(thread.run)
            thread.tasks.append(thread.task)

    def _switch_on(self, thread: _Thread, with_memory: bool) -> None:
        profiler = self._torch._C._profiler
        settings = (
            profiler.ProfilerState.CPU,
            True,
            with_memory,
            False,
            False,
            False,
            profiler._ExperimentalConfig(),
        )
        self._torch.autograd._enable_profiler_legacy(profiler.ProfilerConfig(*settings))
        thread.with_memory = with_memory
        self._recording.add(thread)
        self._seen.add(thread.id)

    def _switch_off(self, thread: _Thread) -> None:
        moves = thread.times, thread.runs, thread.tasks
        thread.with_memory, thread.times, thread.runs, thread.tasks = None, [], [], []
        try:
            lists = self._torch.autograd._disable_profiler_legacy()
            if self._listeners and (count := sum(map(len, lists))) > 2:  # It marks its own start and stop.
                self._waiting_events += count
                self._stretches.append(Stretch(thread.id, lists, wall_clock_lead(), *moves))
        finally:
            self._recording.discard(thread)

    def _convert(self) -> None:
        with self._converting:
            self._waiting_events = 0
            while self._stretches:
                stretch = self._stretches.popleft()
                for listener in self._listeners:
                    if any(map(listener.hears, stretch.runs)):
                        listener.take(stretch)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for listener in self._listeners:
                listener.fail(f"its profiler could not be used: {type(error).__name__}: {error}")


def _is_recorded_for(thread: _Thread, listener: Listener) -> bool:
    return thread.run is not None or thread.in_item or listener in thread.followed_by


def _module_of(thread: threading.Thread) -> str:
    target = getattr(thread, "_target", None) or type(thread).run
    return str(getattr(target, "__module__", None) or "")


def _is_a_worker(thread: threading.Thread) -> bool:
    """A pool's threads are recorded item by item."""
    return _module_of(thread).startswith(("concurrent.futures.", "multiprocessing.", "anyio.", "profspec."))


def _is_the_programs(thread: threading.Thread) -> bool:
    """Whether it runs the program's own code, rather than a library's."""
    file = getattr(sys.modules.get(_module_of(thread)), "__file__", None) or ""
    is_installed = file.startswith(os.path.dirname(os.__file__)) or "-packages" in file
    return bool(file) and not is_installed and not _is_a_worker(thread)


THREADS = _Threads()
