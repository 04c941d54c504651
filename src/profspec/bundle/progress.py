"""Tells whoever watches how far each long pass has come. With no watcher it costs nothing."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol, TypeVar

_T = TypeVar("_T")


class Watcher(Protocol):
    def show(self, label: str, share: float) -> None:
        """Called for each step, with the share of the pass that is done."""

    def hide(self) -> None:
        """No pass is under way, and the command may be about to print."""


class _Pass:
    def __init__(self, label: str, total: int) -> None:
        self.label, self.total, self.done = label, max(1, total), 0


_watch: ContextVar[tuple[Watcher, list[_Pass]] | None] = ContextVar("profspec.progress", default=None)


@contextlib.contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    token = _watch.set(None if watcher is None else (watcher, []))
    try:
        yield
    finally:
        _watch.reset(token)
        if watcher is not None:
            watcher.hide()


def tracked(
    steps: Iterable[_T], label: str, total: int, position: Callable[[_T], int] | None = None
) -> Iterator[_T]:
    """The same steps, which should be coarse. A pass inside another is shown as a part of the outer one's step."""
    watch = _watch.get()
    if watch is None:
        yield from steps
        return
    watcher, passes = watch
    own = _Pass(label, total)
    passes.append(own)
    try:
        for count, step in enumerate(steps):
            own.done = position(step) if position else count
            share = 0.0
            for level in reversed(passes):
                share = min(1.0, (level.done + share) / level.total)
            watcher.show(passes[0].label, share)
            yield step
    finally:
        passes.remove(own)
        if not passes:
            watcher.hide()
