"""Makes each HTTP request of an ASGI application a run."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from profspec.integrations._django_routes import django_template
from profspec.integrations._requests import Names, begin_request, end_request
from profspec.integrations._starlette_routes import starlette_template

__all__ = ["ProfspecMiddleware"]

_Scope = MutableMapping[str, Any]
_Send = Callable[[Any], Awaitable[None]]
_INSIDE = "profspec.inside"


class ProfspecMiddleware:
    """Each run is named by its method and route template, such as `GET /users/{id}`.

    `name` is called with the scope once the request has been handled. It returns the run's name, or None for the usual.
    """

    def __init__(
        self, app: Callable[..., Awaitable[None]], *, name: Callable[[_Scope], str | None] | None = None
    ) -> None:
        self.app = app
        self._names = Names(name)

    async def __call__(self, scope: _Scope, receive: Callable[[], Awaitable[Any]], send: _Send) -> None:
        # A mounted application may have this middleware too, and the request is still one run.
        if scope["type"] != "http" or _INSIDE in scope or not (request := begin_request(scope["method"])):
            return await self.app(scope, receive, send)
        method, status, error = scope["method"], 0, None

        async def send_noting_status(message: Any) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        scope[_INSIDE] = True
        try:
            return await self.app(scope, receive, send_noting_status)
        except BaseException as raised:
            error = raised
            raise
        finally:
            scope.pop(_INSIDE, None)
            template = starlette_template if "router" in scope else _django_template
            end_request(request, self._names.of(method, scope, template), status, error)
            error = None  # Its traceback holds this frame.


def _django_template(scope: _Scope) -> str | None:
    return django_template(scope["path"].removeprefix(scope.get("root_path", "").rstrip("/")))
