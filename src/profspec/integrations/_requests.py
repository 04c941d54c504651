"""A request as a run: what the ASGI and the WSGI middleware share."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from profspec._marks import run

with contextlib.suppress(ImportError):  # Without the extension no request is ever open.
    from profspec.native._native import current_run

_UNMATCHED = "<unmatched>"
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY")
_UNROUTED = {method: f"{method} <unrouted>" for method in _METHODS}
_MOST_NAMES = 2000

_open_handles: set[object] = set()


def begin_request(method: str) -> run | None:
    """The request's run, which has begun; None if no session is open."""
    request = run(_UNROUTED.get(method, "OTHER <unrouted>"))
    # A server may start one request in the context of the one before, which is not its parent.
    if _open_handles and current_run() in _open_handles:
        request._nested = False
    if (block := request.__enter__()._block) is None:
        return None
    _open_handles.add(block.handle)
    return request


def end_request(request: run, name: str, status: int, error: BaseException | None) -> None:
    request.name = name
    if error is not None:
        request.attributes = {"error": type(error).__name__, **({"status": status} if status else {})}
    elif status >= 400:
        request.attributes = {"status": status}
    if request._block:
        _open_handles.discard(request._block.handle)
    request.__exit__(None)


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
