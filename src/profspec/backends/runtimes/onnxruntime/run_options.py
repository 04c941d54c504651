"""Turns on profiling for one inference, which Python's `RunOptions` has no attribute for.

The C function `RunOptionsEnableProfiling` only sets two members of the struct behind that class, but the Python
package does not export it. So they are set here, in a copy that is ours, once the layout has been checked.
"""

import ctypes
import functools
import re
import struct
from importlib.util import find_spec
from typing import Any

from profspec.native import _native

MODULE = "onnxruntime.capi.onnxruntime_pybind11_state"
REMEDY = "install a release from PyPI that is known to work: pip install 'onnxruntime==1.32.*'"

_HEAD = struct.Struct("ii32x???5xQQ")
"""Two log levels, the log id, `terminate`, `only_execute_path_to_fetches`, `enable_profiling`, and a std::string."""
_ENABLED_AT, _PREFIX_AT = 42, 48
_DEFAULT_PREFIX = b"onnxruntime_run_profile"
_libc = ctypes.PyDLL(None)  # Keeps the GIL, which would take long to get back.


@functools.cache
def _version() -> tuple[int, int] | None:
    """Without importing the package, which the program may want to configure first."""
    spec = find_spec("onnxruntime")
    try:
        with open((spec and spec.origin) or "", encoding="utf-8") as source:
            found = re.search(r'__version__ = "(\d+)\.(\d+)', source.read())
    except OSError:
        return None
    return found and (int(found[1]), int(found[2]))


def why_too_old(for_memory: bool = False) -> str | None:
    needed, purpose = ((1, 32), "memory_events") if for_memory else ((1, 25), "profiling a single inference")
    if (version := _version()) and version < needed:
        return f"{purpose} needs ONNX Runtime {needed[0]}.{needed[1]}, and this is {version[0]}.{version[1]}"
    return None


@functools.cache
def why_unusable(module: Any) -> str | None:
    probe = module.RunOptions()
    if hasattr(probe, "_pybind11_conduit_v1_") and _size(_address(probe)) >= _HEAD.size:
        probe.log_severity_level, probe.log_verbosity_level, probe.only_execute_path_to_fetches = 3, 7, True
        *values, prefix, length = _HEAD.unpack(ctypes.string_at(_address(probe), _HEAD.size))
        as_expected = values == [3, 7, False, True, False] and length == len(_DEFAULT_PREFIX)
        if as_expected and ctypes.string_at(prefix, length) == _DEFAULT_PREFIX:
            return None
    return (
        why_too_old()
        or "this build of ONNX Runtime lays out its RunOptions in a way that profspec does not know"
    )


def _address(options: object) -> int:
    """pybind11 keeps the pointer to the C++ object right after the Python object's header."""
    return ctypes.c_size_t.from_address(id(options) + object.__basicsize__).value


def _size(address: int) -> int:
    return int(_libc.malloc_usable_size(ctypes.c_size_t(address))) if address else 0


class ProfilingOptions:
    """Options for one inference at a time. The runtime only reads them, so they can borrow another's bytes."""

    def __init__(self, module: Any) -> None:
        self.options, self._defaults = module.RunOptions(), module.RunOptions()
        self.source: Any = None
        """The program's own options, while these stand in for them."""
        # Its destructor would free what it has borrowed, so it must never run.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.options))
        self._address = _address(self.options)
        self._size = _size(self._address)
        self._bytes = (ctypes.c_char * self._size).from_address(self._address)
        self._path = ctypes.create_string_buffer(64)
        self._descriptor = -1
        self._defaults_for: int | None = None
        """If they hold the default options, the descriptor that they name. The next inference usually gets the same."""

    def open(self, source: Any) -> None:
        self._descriptor, self.source = _native.open_memory_file(), source
        if source is None and self._descriptor == self._defaults_for:
            return
        borrowed = _address(self._defaults if source is None else source)
        ctypes.memmove(self._address, borrowed, min(self._size, _size(borrowed)))
        # The runtime appends the time to this. The NUL cuts that off, so the profile never touches a disk.
        self._path.value = path = b"/proc/self/fd/%d\0" % self._descriptor
        struct.pack_into("?", self._bytes, _ENABLED_AT, True)
        struct.pack_into("QQ", self._bytes, _PREFIX_AT, ctypes.addressof(self._path), len(path))
        self._defaults_for = self._descriptor if source is None else None

    def close(self) -> bytes:
        """Returns the profile."""
        self.source = None
        return _native.close_memory_file(self._descriptor)
