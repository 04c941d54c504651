"""profspec: say in YAML what you want measured, and get exactly that or a refusal.

PYTEST_DONT_REWRITE: pytest would warn that this package of a plugin was imported before it, as under `profspec run`.
"""

__version__ = "0.1.0"

# Each name is imported on first use, so that a program pays only for what it touches.
_HOMES = {
    "Budget": "profiling_spec.options",
    "Bundle": "profspec._reading",
    "BundleError": "profiling_spec.errors",
    "CaptureFilter": "profiling_spec.filters",
    "CounterSet": "profiling_spec.options",
    "DataFamily": "profiling_spec.families",
    "FileSink": "profspec.bundle.sinks",
    "InvalidProfileError": "profiling_spec.errors",
    "MemorySink": "profspec.bundle.sinks",
    "OutputError": "profiling_spec.errors",
    "Problem": "profiling_spec.errors",
    "ProfileFlag": "profiling_spec.families",
    "ProfileOptions": "profiling_spec.options",
    "ProfspecError": "profiling_spec.errors",
    "Session": "profspec.capture.session",
    "SessionFailedError": "profiling_spec.errors",
    "SessionInfo": "profiling_spec.sink",
    "SessionStateError": "profiling_spec.errors",
    "SessionStatus": "profiling_spec.sink",
    "Sink": "profiling_spec.sink",
    "UnsupportedSelectionError": "profiling_spec.errors",
    "WorkCallbacks": "profspec.capture.work_callbacks",
    "WorkQueue": "profspec._work_queue",
    "load": "profiling_spec.loading",
    "op": "profspec._marks",
    "open": "profspec._reading",
    "region": "profspec._marks",
    "register_allocator": "profspec.backends.memory.arenas",
    "run": "profspec._marks",
    "session": "profspec.capture.session",
}
__all__ = sorted(_HOMES)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from profiling_spec.errors import BundleError as BundleError
    from profiling_spec.errors import InvalidProfileError as InvalidProfileError
    from profiling_spec.errors import OutputError as OutputError
    from profiling_spec.errors import Problem as Problem
    from profiling_spec.errors import ProfspecError as ProfspecError
    from profiling_spec.errors import SessionFailedError as SessionFailedError
    from profiling_spec.errors import SessionStateError as SessionStateError
    from profiling_spec.errors import UnsupportedSelectionError as UnsupportedSelectionError
    from profiling_spec.families import DataFamily as DataFamily
    from profiling_spec.families import ProfileFlag as ProfileFlag
    from profiling_spec.filters import CaptureFilter as CaptureFilter
    from profiling_spec.loading import load as load
    from profiling_spec.options import Budget as Budget
    from profiling_spec.options import CounterSet as CounterSet
    from profiling_spec.options import ProfileOptions as ProfileOptions
    from profiling_spec.sink import SessionInfo as SessionInfo
    from profiling_spec.sink import SessionStatus as SessionStatus
    from profiling_spec.sink import Sink as Sink
    from profspec._marks import op as op
    from profspec._marks import region as region
    from profspec._marks import run as run
    from profspec._reading import Bundle as Bundle
    from profspec._reading import open as open
    from profspec._work_queue import WorkQueue as WorkQueue
    from profspec.backends.memory.arenas import register_allocator as register_allocator
    from profspec.bundle.sinks import FileSink as FileSink
    from profspec.bundle.sinks import MemorySink as MemorySink
    from profspec.capture.session import Session as Session
    from profspec.capture.session import session as session
    from profspec.capture.work_callbacks import WorkCallbacks as WorkCallbacks
else:
    import _thread
    import os as _os

    # A child that is forked in the middle of an import would wait for ever for that module's lock.
    _importing = _thread.RLock()

    def _before_fork():
        _importing.acquire(timeout=5)  # The import may in turn be waiting for this thread.

    def _in_parent():
        if _importing._is_owned():
            _importing.release()

    def _in_child():
        global _importing
        _importing = _thread.RLock()

    if hasattr(_os, "register_at_fork"):
        _os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'profspec' has no attribute {name!r}")
        held = _importing if _importing.acquire(timeout=5) else None
        try:
            value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
        finally:
            if held:
                held.release()
        return value

    def __dir__():
        return __all__


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext profspec`."""
    __import__("profspec.integrations.ipython", fromlist=["register"]).register(shell)
