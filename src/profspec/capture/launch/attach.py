"""Begins the capture in the program's interpreter, and returns: no frame of profspec stays under the program."""

import _signal  # type: ignore[import-not-found]
import atexit
import os
import sys
from collections.abc import Callable

from profiling_spec.errors import ProfspecError
from profiling_spec.options import ProfileOptions
from profiling_spec.switches import capture_disabled
from profspec.capture.launch import handover
from profspec.capture.selection import trust_plugin_settings
from profspec.capture.shadowing import give_way_to_own_modules

_REFUSED = 125


def attach(folder: str, modules_before: set[str]) -> None:
    try:
        orders = handover.Orders.read(folder)
        handover.restore_environment(folder, orders)
        if capture_disabled():
            handover.send(folder, "unable", f"the command sets PROFSPEC_DISABLE for {sys.executable}")
        elif handover.claim(folder):
            _begin(folder, orders)
        elif ProfileOptions.from_json(orders.options).processes.children:
            _join(folder, orders)
    except FileNotFoundError:
        pass  # The launcher has finished, and this is a straggler of its command.
    give_way_to_own_modules(set(sys.modules) - modules_before)


def _begin(folder: str, orders: handover.Orders) -> None:
    pid = os.getpid()
    ends: list[Callable[[], object]] = []

    def end() -> None:
        if os.getpid() != pid:
            return
        try:
            ends.pop()()
        except Exception as error:
            handover.send(folder, "failed", _describe(error))

    # Handlers run in reverse, after the non-daemon threads have finished. So this is the last.
    atexit.register(end)
    try:
        from profspec.capture.session import Session
        from profspec.native import _native

        options = ProfileOptions.from_json(orders.options)
        trust_plugin_settings(options)
        session = Session(options, output=orders.output, overwrite=orders.overwrite, _whole_program=True)
        ends.append(session.end)
        session.begin()
        # A server such as uvicorn shuts down, puts the signal back to its default, and raises it again.
        _native.intercept(_signal.signal, _native.before_signal)
    except (Exception, SystemExit) as error:
        # `site` would print the error and run the program without its capture.
        handover.send(folder, "refused", _describe(error))
        handover.announce(folder, began=False)
        os._exit(_REFUSED)
    handover.send(folder, "began")
    handover.announce(folder, began=True)


def _join(folder: str, orders: handover.Orders) -> None:
    """The command's later Pythons add to the first one's bundle, as its children do."""
    from profspec.capture.children.arrival import join
    from profspec.capture.children.orders import Orders

    if handover.first_began(folder):
        join(Orders(folder, orders.options, work_callbacks=False, output=orders.output))
    else:
        handover.send(folder, "unable", f"{sys.executable} started while the command's first had no bundle")


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, ProfspecError) else f"{type(error).__name__}: {error}"
