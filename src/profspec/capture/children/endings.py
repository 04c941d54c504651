"""Closes a child's streams on the ways out that skip `atexit`. Exec is in `spawners`, and signals in the writer."""

import _signal  # type: ignore[import-not-found]
import posix
from typing import Any

from profspec.capture.children.intercepting import After, afterwards, intercept
from profspec.capture.children.members import families
from profspec.native import _native
from profspec.native.patches import Patches


def follow(patches: Patches) -> None:
    intercept(patches, posix._exit, _before_exit)
    # Workers often put a signal back to its default, which takes the writer's handler away.
    intercept(patches, _signal.signal, _native.before_signal)
    patches.when_imported(
        "torch.utils.data._utils.signal_handling",
        lambda module: intercept(
            patches, getattr(module, "_set_worker_signal_handlers", None), _before_torch
        ),
    )


def _before_exit(args: list[Any], kwargs: dict[str, Any]) -> After:
    if isinstance(args[0] if args else kwargs.get("status"), int):
        for family in list(families):
            if family.descent:
                family.host.end_with_process(executing=False)
    return None


def _before_torch(args: list[Any], kwargs: dict[str, Any]) -> After:
    """A DataLoader worker gets a SIGTERM handler, in C, that exits at once."""
    _native.hold_signals(True)
    return afterwards(lambda: _native.watch_signals_again(True))
