"""Keeps what profspec imports before a program starts from hiding that program's own modules."""

import os
import sys


def give_way_to_own_modules(imported: set[str], home: str | None = None) -> None:
    """Forget each module that profspec imported and the program's folder shadows, such as its own `token.py`."""
    if sys.flags.safe_path:
        return
    try:
        home = home or _program_folder()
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


def _program_folder() -> str:
    script = sys.argv[0]
    if script in ("", "-", "-c", "-m"):
        return "."
    return script if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))
