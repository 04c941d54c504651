"""Begins the capture in the program's interpreter, and returns: no frame of profspec stays under the program."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from profiling_spec.errors import ProfspecError
from profiling_spec.options import ProfileOptions
from profspec.capture.launch import handover
from profspec.capture.selection import trust_plugin_settings

REFUSED = 125


def attach(folder: str, modules_before: set[str]) -> None:
    try:
        orders = handover.Orders.read(folder)
        handover.restore_environment(folder, orders)
        first = handover.claim(folder)
    except FileNotFoundError:
        first = False  # The launcher has finished, and this is a straggler of its command.
    if first:
        _begin(folder, orders)
    else:
        handover.send(folder, "later", " ".join(sys.orig_argv)[:200])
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
        session = Session(options, output=orders.output, overwrite=orders.overwrite, whole_program=True)
        ends.append(session.end)
        with _kept_unless_begun(orders.output if orders.overwrite else None):
            session.begin()
    except (Exception, SystemExit) as error:
        # `site` would print the error and run the program without its capture.
        handover.send(folder, "refused", _describe(error))
        os._exit(REFUSED)
    handover.send(folder, "began")


@contextlib.contextmanager
def _kept_unless_begun(output: str | None) -> Iterator[None]:
    """A producer can still refuse after the sink has opened. The file that `-f` replaces must survive that."""
    if output is None or not os.path.isfile(output):
        yield
        return
    output = os.path.realpath(output)
    aside = os.path.join(os.path.dirname(output), f".profspec-replaced-{os.urandom(8).hex()}")
    try:
        os.rename(output, aside)
    except OSError:
        aside = ""  # A writable file in a folder that is not: it can only be rewritten in place.
    try:
        yield
    except BaseException:
        if aside:
            os.replace(aside, output)
        raise
    if aside:
        os.unlink(aside)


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
