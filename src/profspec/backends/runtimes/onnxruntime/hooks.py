"""Stands in for the methods that run a model. One set of hooks serves all sessions."""

import functools
import json
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import attrs

from profiling_spec.producer import ProducerContext, RunHandle
from profspec.backends.runtimes.onnxruntime import own_profile, run_options
from profspec.backends.runtimes.onnxruntime.listener import Caller, Listener
from profspec.backends.runtimes.onnxruntime.run_options import ProfilingOptions
from profspec.native import _native
from profspec.native.feeds import own_io
from profspec.native.patches import Patches

_OPTIONS_AT = {"run": 3, "run_with_ort_values": 3, "run_with_iobinding": 2, "run_with_ortvaluevector": 1}
"""For each method, which of its arguments is the `RunOptions`."""
_After = Callable[[Any], None] | None


@attrs.define(eq=False)
class _Model:
    name: str
    name_as_json: str
    own_profile: own_profile.OwnProfile | None
    arena: object
    """Equal for models that allocate from the same one."""


@attrs.define(eq=False)
class _Flight:
    """An inference in progress, profiled or not."""

    arena: object
    shared: bool = False


class _Hooks:
    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._patches = Patches()
        self._module: Any = None
        self._obstacle: str | None = None
        self._models: weakref.WeakKeyDictionary[Any, _Model] = weakref.WeakKeyDictionary()
        self._names: weakref.WeakValueDictionary[str, _Model] = weakref.WeakValueDictionary()
        self._flights: dict[int, _Flight] = {}
        self._all_options: list[ProfilingOptions] = []
        self._spare_options: list[ProfilingOptions] = []

    def listen(self, context: ProducerContext) -> Listener:
        listener = Listener(context, self._leave)
        if not self._listeners:
            self._patches.when_imported(run_options.MODULE, self._install)
        self._listeners += (listener,)
        return listener

    def _leave(self, listener: Listener) -> None:
        self._listeners = tuple(other for other in self._listeners if other is not listener)
        if not self._listeners:
            self._patches.undo()
            self._flights = {}
            for session, model in list(self._models.items()):
                if model.own_profile:  # From here on, the program could end it unseen.
                    del self._models[session]

    def _install(self, module: Any) -> None:
        self._module, self._obstacle = module, run_options.why_unusable(module)
        befores: dict[str, Any] = {
            name: functools.partial(self._before_run, at) for name, at in _OPTIONS_AT.items()
        }
        for name, before in {
            **befores,
            "run_async": self._before_async,
            "end_profiling": self._before_end,
        }.items():
            if real := vars(module.InferenceSession).get(name):
                self._patches.replace(module.InferenceSession, name, _native.stand_in_around(real, before))
        terminate = vars(module.RunOptions)["terminate"]

        def pass_on(options: Any, value: bool) -> None:
            """Another thread cancels an inference in this way, and the runtime is watching our copy."""
            terminate.fset(options, value)
            for copy in self._all_options:
                if copy.source is options:
                    terminate.fset(copy.options, value)

        self._patches.replace(module.RunOptions, "terminate", property(terminate.fget, pass_on))

    def _meet(self, session: Any) -> _Model:
        name = first = _file_name(sys._getframe(2))
        for number in range(2, len(self._names) + 2):
            name = f"{first} #{number}" if name in self._names else name
        own = own_profile.OwnProfile() if own_profile.is_profiling(session) else None
        model = self._models.setdefault(session, _Model(name, json.dumps(name), own, _arena(session)))
        self._names[model.name] = model
        return model

    def _before_run(self, at: int, arguments: list[Any], keywords: dict[str, Any]) -> _After:
        """The model has pushed all this out of the processor's caches, so each call here costs microseconds."""
        if len(arguments) <= at:
            return None  # The runtime raises its own error.
        source = arguments[at]
        if source is not None and not isinstance(source, self._module.RunOptions):
            return None
        model, thread = self._models.get(arguments[0]) or self._meet(arguments[0]), threading.get_ident()
        run, block = _native.current_run(), None
        if run is None and self._hearing(None):
            block = _native.begin_run(model.name, None, True)
            run = _native.current_run()
        listeners, own = self._hearing(run), model.own_profile
        caller = Caller(model.name, model.name_as_json, run, _native.current_op())
        options = self._open_options(source, listeners) if listeners and not own else None
        if options:
            arguments[at] = options.options
        for_memory = False
        for listener in listeners:
            listener.unfinished += 1
            for_memory |= listener.wants_memory
        flights = self._flights
        flight = flights[thread] = _Flight(model.arena)
        if for_memory or len(flights) > 1:
            self._note_company(flight, for_memory)

        def after(result: Any) -> None:
            end = time.monotonic_ns()
            flights.pop(thread, None)
            try:
                try:
                    profile = options and self._close_options(options)
                finally:
                    if block:
                        block.end(model.name, None, False)
                if profile:
                    for listener in listeners:
                        listener.take_profile(profile, start, caller, flight.shared)
                elif own and listeners:
                    own.note(threading.get_native_id(), start, end, caller, listeners)
                elif options and result is not None:
                    for listener in listeners:
                        listener.fail(f"it wrote no profile for an inference of {model.name}")
            except Exception as error:
                _fail(listeners, error)
            finally:
                for listener in listeners:
                    listener.unfinished -= 1

        start = time.monotonic_ns()
        return after

    def _hearing(self, run: RunHandle | None) -> list[Listener]:
        return [listener for listener in self._listeners if listener.hears(run)]

    def _note_company(self, flight: _Flight, for_memory: bool) -> None:
        for other in list(self._flights.values()):
            if other is not flight and other.arena == flight.arena:
                other.shared = flight.shared = True
        if for_memory and not flight.shared:  # An inference may have begun before the hooks were in place.
            frames = sys._current_frames().items()
            flight.shared = any(_is_running_a_model(frame) for id, frame in frames if id not in self._flights)

    def _open_options(self, source: Any, listeners: list[Listener]) -> ProfilingOptions | None:
        if self._obstacle:
            for listener in listeners:
                listener.fail(f"{self._obstacle}; {run_options.REMEDY}")
            return None
        try:
            options = self._spare_options.pop()
        except IndexError:
            options = ProfilingOptions(self._module)
            self._all_options.append(options)
        try:
            options.open(source)
        except Exception as error:
            self._spare_options.append(options)
            _fail(listeners, error)
            return None
        return options

    def _close_options(self, options: ProfilingOptions) -> bytes:
        profile = options.close()
        self._spare_options.append(options)
        return profile

    def _before_async(self, arguments: list[Any], keywords: dict[str, Any]) -> _After:
        for listener in self._hearing(_native.current_run()):
            listener.lose("inferences started by run_async, whose nodes cannot be placed in time")
        return None

    def _before_end(self, arguments: list[Any], keywords: dict[str, Any]) -> _After:
        model = self._models.get(arguments[0]) if arguments else None
        if not (own := model and model.own_profile):
            return None
        began = arguments[0].get_profiling_start_time_ns

        def after(path: str | None) -> None:
            model.own_profile = None
            try:
                with own_io():
                    own.read(path or "", began)
            except Exception as error:
                _fail(list(self._listeners), error)

        return after


def _fail(listeners: list[Listener], error: Exception) -> None:
    for listener in listeners:
        listener.fail(f"an inference could not be profiled: {type(error).__name__}: {error}")


def _is_running_a_model(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_filename.endswith("onnxruntime_inference_collection.py") and code.co_name in (
        *_OPTIONS_AT,
        "invoke",
    )


def _file_name(frame: FrameType | None) -> str:
    """Only the Python object knows the model's path, and it is the caller of the hooked method."""
    while frame and _is_running_a_model(frame):
        if path := getattr(frame.f_locals.get("self"), "_model_path", None):
            return os.path.basename(os.fsdecode(path))
        frame = frame.f_back
    return "model"


def _arena(session: Any) -> object:
    try:
        shared = session.session_options.get_session_config_entry("session.use_env_allocators") == "1"
    except RuntimeError:
        shared = False
    return "the environment's" if shared else id(session)


HOOKS = _Hooks()
