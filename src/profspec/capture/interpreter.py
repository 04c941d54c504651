"""What any capture needs of the interpreter, whatever the profile."""

import sys

from profiling_spec.errors import Problem, UnsupportedSelectionError


def why_no_capture() -> str | None:
    """Why this interpreter can capture nothing at all, if so."""
    if not sys.platform.startswith("linux"):
        return f"capture needs Linux, and this is {sys.platform}"
    if sys.implementation.name != "cpython":
        return f"capture needs CPython, and this is {sys.implementation.name}"
    if "t" in sys.abiflags:
        return "capture needs the GIL, and this is a free-threaded build of CPython"
    if sys.version_info[:2] > (3, 14):
        return f"capture needs CPython 3.11 to 3.14, and this is {sys.version.split()[0]}"
    return None


def require_extension(profile_name: str) -> None:
    try:
        import profspec.native._native  # noqa: F401
    except ImportError as error:
        problem = Problem("", f"profspec's C extension cannot be loaded: {error}", "install profspec again")
        raise UnsupportedSelectionError([problem], profile_name) from None
