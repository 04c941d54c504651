"""The progress bar of every command that reads bundles."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING

from profspec.bundle.progress import watched_by

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5
_FRAME_SECONDS = 0.1


def progress_on_terminal() -> contextlib.AbstractContextManager[None]:
    return watched_by(_Bar() if sys.stderr and sys.stderr.isatty() else None)


class _Bar:
    """Quick work draws nothing, and does not wait for rich to load."""

    def __init__(self) -> None:
        self._next_frame = time.monotonic() + _QUIET_SECONDS
        self._display: Progress | None = None

    def show(self, label: str, share: float) -> None:
        if time.monotonic() < self._next_frame:
            return
        if self._display is None:
            self._display = _display()
            self._display.add_task(label, total=1)
        self._display.update(self._display.task_ids[0], description=label, completed=share)
        if self._display.console.is_interactive:
            self._display.start()
            self._display.refresh()
        self._next_frame = time.monotonic() + _FRAME_SECONDS

    def hide(self) -> None:
        if self._display and self._display.live.is_started:
            self._display.stop()
        self._display = None


def _display() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
