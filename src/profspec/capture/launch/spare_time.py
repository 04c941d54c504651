"""Works in the launcher while the command runs, without taking a core from it."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

_PAUSE_SECONDS = 0.05


@contextlib.contextmanager
def in_spare_time(step: Callable[[], bool]) -> Iterator[None]:
    """Call `step` again and again on another thread, with a pause whenever it returns false."""
    over = threading.Event()

    def work() -> None:
        while not over.wait(_PAUSE_SECONDS):
            while not over.is_set() and _has_a_core_to_itself() and step():
                pass

    thread = threading.Thread(target=work, name="profspec-follow")
    try:
        thread.start()
    except RuntimeError:  # No more threads are allowed, so all the work waits for the command's end.
        over.set()
    try:
        yield
    finally:
        over.set()
        if thread.ident:
            thread.join()


def _has_a_core_to_itself() -> bool:
    """Whether the machine's running threads, this one included, are no more than the cores that we may use."""
    try:
        with open("/proc/loadavg", "rb") as file:
            return int(file.read().split()[3].partition(b"/")[0]) <= len(os.sched_getaffinity(0))
    except (OSError, ValueError, IndexError):
        return False
