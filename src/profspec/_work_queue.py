"""How a home-made pool reports its work."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol


class WorkItem(Protocol):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function on this thread, as work of the run that enqueued it."""

    def abandon(self) -> None:
        """It will never be called. Dropping the item says the same."""


if TYPE_CHECKING:
    from profspec.native._native import enqueue
else:
    try:
        from profspec.native._native import enqueue
    except ImportError:
        from profspec._idle_marks import enqueue


class WorkQueue:
    """Stands for one pool. Put what `enqueue` returns in the pool's own queue, and have a worker call it."""

    __slots__ = ("__weakref__", "_name")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(
                'profspec.WorkQueue needs a name that is a str, as in profspec.WorkQueue("thumbnails")'
            )
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def enqueue(self, function: Callable[..., Any]) -> WorkItem:
        """Call this on the submitting thread. With no session open, the item only calls `function`."""
        if not callable(function):
            raise TypeError(f"only a callable can be enqueued, not {type(function).__name__}")
        return enqueue(self, function)
