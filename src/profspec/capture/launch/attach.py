"""Begins the capture in the program's interpreter, and returns: no frame of profspec stays under the program."""

import atexit
import os
import sys
from collections.abc import Callable

from profiling_spec.errors import ProfspecError
from profiling_spec.options import ProfileOptions
from profiling_spec.switches import capture_disabled
from profspec.capture.launch import handover
from profspec.capture.selection import trust_plugin_settings

_REFUSED = 125


def attach(folder: str, modules_before: set[str]) -> None:
    try:
        orders = handover.Orders.read(folder)
        handover.restore_environment(folder, orders)
        if capture_disabled():
            handover.send(folder, "unable", f"the command sets PROFSPEC_DISABLE for {sys.executable}")
        elif handover.claim(folder):
            _begin(folder, orders)
        else:
            handover.send(folder, "later", " ".join(sys.orig_argv)[:200])
    except FileNotFoundError:
        pass  # The launcher has finished, and this is a straggler of its command.
    _give_way_to_own_modules(set(sys.modules) - modules_before)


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

        options = ProfileOptions.from_json(orders.options)
        trust_plugin_settings(options)
        session = Session(options, output=orders.output, overwrite=orders.overwrite, _whole_program=True)
        ends.append(session.end)
        session.begin()
    except (Exception, SystemExit) as error:
        # `site` would print the error and run the program without its capture.
        handover.send(folder, "refused", _describe(error))
        os._exit(_REFUSED)
    handover.send(folder, "began")


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, ProfspecError) else f"{type(error).__name__}: {error}"


def _give_way_to_own_modules(imported: set[str]) -> None:
    """Forget each module that profspec imported and the program's folder shadows, such as its own `token.py`."""
    if sys.flags.safe_path:
        return
    script = sys.argv[0]
    try:
        if script in ("", "-", "-c", "-m"):
            home = "."
        else:
            home = script if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))
        entries = os.listdir(home)
    except OSError:
        return
    for entry in entries:
        name, _, extension = entry.partition(".")
        if name not in imported or name in ("profspec", "profiling_spec"):
            continue
        own = os.path.join(home, entry) if extension else os.path.join(home, entry, "__init__.py")
        spec = getattr(sys.modules.get(name), "__spec__", None)
        # Built-in and frozen modules, which have no location, come before the program's folder anyway.
        if (
            not own.endswith((".py", ".pyc", ".so"))
            or not os.path.isfile(own)
            or not spec
            or not spec.has_location
        ):
            continue
        if os.path.realpath(own) != os.path.realpath(spec.origin):
            for module in imported:
                if module.partition(".")[0] == name:
                    sys.modules.pop(module, None)
