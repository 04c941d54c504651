"""A request as a run: what the ASGI and the WSGI middleware share."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from profspec.native._native import RunBlock, begin_run, current_run
else:
    try:
        from profspec.native._native import begin_run, current_run
    except ImportError:  # No request is ever open then, so `current_run` is not needed.
        from profspec._idle_marks import begin_run

_UNMATCHED = "<unmatched>"
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY")
_UNROUTED = {method: f"{method} <unrouted>" for method in _METHODS}
_MOST_NAMES = 2000

_open_handles: set[object] = set()


def begin_request(method: str) -> "RunBlock | None":
    """The request's run; None if no session is open. It goes round `profspec.run`, which saves three calls."""
    # A server may start one request in the context of the one before, which is not its parent.
    nested = not _open_handles or current_run() not in _open_handles
    request = begin_run(_UNROUTED.get(method, "OTHER <unrouted>"), None, nested)
    if request is not None:
        _open_handles.add(request.handle)
    return request


def end_request(request: "RunBlock", name: str, status: int, error: BaseException | None) -> None:
    attributes: dict[str, Any] | None = None
    if error is not None:
        attributes = {"error": type(error).__name__, **({"status": status} if status else {})}
    elif status >= 400:
        attributes = {"status": status}
    _open_handles.discard(request.handle)
    request.end(name, attributes, False)


class Names:
    """Gives requests a bounded number of names, whatever the clients send."""

    def __init__(self, own: Callable[[Any], str | None] | None) -> None:
        if own is not None and not callable(own):
            raise TypeError(
                "`name` must be a function that takes the request's scope or environ, and returns a str"
            )
        self._own = own
        self._known: dict[tuple[str, str | None], str] = {}
        self._warned = False

    def of(self, method: str, request: Any, template: Callable[[Any], str | None]) -> str:
        """Never raises: a request must not fail for want of a name."""
        if self._own is not None and (name := self._ask(self._own, request)) is not None:
            return name
        key = method if method in _UNROUTED else "OTHER", self._ask(template, request)
        name = self._known.get(key)
        if name is None:
            if len(self._known) >= _MOST_NAMES:
                return f"{key[0]} <other>"
            name = self._known[key] = f"{key[0]} {key[1] or _UNMATCHED}"
        return name

    def _ask(self, namer: Callable[[Any], str | None], request: Any) -> str | None:
        try:
            name = namer(request)
            if name is None or isinstance(name, str):
                return name
            raise TypeError(f"a name must be a str or None, not {type(name).__name__}")
        except Exception as error:
            if not self._warned:
                self._warned = True
                # Shown directly, since the program's filters may turn a warning into an exception.
                warnings.showwarning(
                    f"profspec could not name a request: {error!r}", RuntimeWarning, __file__, 0
                )
        return None
