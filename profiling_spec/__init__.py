"""profspec's contract: profiles, families, filters, errors, and the protocols that a backend implements.

PYTEST_DONT_REWRITE: pytest would warn that this package of a plugin was imported before it, as under `profspec run`.
"""

from importlib import import_module
from typing import Any

# Loaded on first use, since a profiled program pays for every import.
_EXPORTS = {
    "errors": (
        "BundleError",
        "InvalidProfileError",
        "OutputError",
        "Problem",
        "ProfspecError",
        "SessionFailedError",
        "SessionStateError",
        "UnsupportedSelectionError",
    ),
    "families": ("DataFamily", "ProfileFlag"),
    "filters": ("CaptureFilter",),
    "loading": ("load",),
    "options": ("Budget", "CounterSet", "ProfileOptions"),
    "producer": (
        "Assignment",
        "Backend",
        "Capabilities",
        "Capture",
        "Producer",
        "ProducerContext",
        "Recorder",
    ),
    "sink": ("SessionInfo", "SessionStatus", "Sink"),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
