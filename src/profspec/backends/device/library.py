"""The device library, which native/device/ builds, and a session's capture through it."""

import ctypes
import enum
import functools
import os
from collections.abc import Callable

from profiling_spec.errors import Problem, UnsupportedSelectionError
from profiling_spec.producer import Assignment, ProducerContext
from profspec.native import _native
from profspec.native.feeds import native_recorder

PATH = os.path.join(os.path.dirname(os.path.abspath(_native.__file__)), "libprofspec_device.so")
PATIENCE_NS = 10_000_000_000
"""How long a flush, or the end, waits for the device."""


class Api(enum.IntEnum):
    OPENCL = 0
    CUDA = 1


Explain = Callable[[int], tuple[str, str]]
"""Gives the reason and the remedy for an error of an API."""


class Request(ctypes.Structure):
    """As in native/device/listeners.h."""

    _fields_ = (
        ("families", ctypes.c_int64),
        ("command_buffer_id", ctypes.c_int64),
        ("device", ctypes.c_int64),
        ("queue", ctypes.c_int64),
        ("patience", ctypes.c_int64),
        ("flush_interval", ctypes.c_int64),
        ("pattern_length", ctypes.c_int64),
        ("pattern", ctypes.c_char_p),
    )


def pattern_of(assignment: Assignment) -> bytes | None:
    pattern = assignment.options.capture_filter.executable_function_pattern
    return None if pattern is None else pattern.encode(errors="surrogatepass")


def request_for(assignment: Assignment) -> Request:
    wanted, pattern = assignment.options.capture_filter, pattern_of(assignment)
    places = (wanted.command_buffer_id, wanted.physical_device_ordinal, wanted.queue_ordinal)
    return Request(
        assignment.families,
        *(-1 if place is None else min(place, (1 << 63) - 1) for place in places),
        PATIENCE_NS,
        assignment.options.output.flush_interval_ns,
        -1 if pattern is None else len(pattern),
        pattern,
    )


@functools.cache
def load() -> ctypes.CDLL:
    """Its calls let go of the GIL, which a sink may need while they wait."""
    library = ctypes.CDLL(PATH)
    library.profspec_listen.restype = ctypes.c_void_p
    library.profspec_drain.restype = library.profspec_close.restype = None
    library.profspec_opencl_bypassed.restype = ctypes.c_bool
    return library


def refusal(api: Api, assignment: Assignment, reason: str, remedy: str) -> UnsupportedSelectionError:
    name = api.name.lower()
    origin = assignment.options.origin("backends")
    return UnsupportedSelectionError(
        [Problem("backends", f"{name}: {reason}", remedy, origin, name)], assignment.options.name
    )


class Listener:
    """One session's capture of one API."""

    def __init__(self, api: Api, context: ProducerContext, explain: Explain) -> None:
        library, error = load(), ctypes.c_int()
        _native.host_devices(ctypes.cast(library.profspec_connect, ctypes.c_void_p).value or 0)
        self._recorder = native_recorder(context)  # The library holds only its address.
        address = ctypes.c_void_p(_native.recorder_address(self._recorder))
        request = request_for(context.assignment)
        self._handle = ctypes.c_void_p(
            library.profspec_listen(int(api), ctypes.byref(request), address, ctypes.byref(error))
        )
        if not self._handle:
            raise refusal(api, context.assignment, *explain(error.value))

    def flush(self) -> None:
        load().profspec_drain(self._handle)

    def stop(self) -> None:
        load().profspec_close(self._handle)
