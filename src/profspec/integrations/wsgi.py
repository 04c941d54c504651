"""Makes each request of a WSGI application a run."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from profspec.integrations._django_routes import django_template
from profspec.integrations._requests import Names, begin_request, end_request

if TYPE_CHECKING:
    from profspec.native._native import RunBlock

__all__ = ["ProfspecMiddleware"]

_Environ = dict[str, Any]
_INSIDE = "profspec.inside"


class ProfspecMiddleware:
    """Each run is named by its method and route template, such as `GET /users/<int:id>`.

    `name` is called with the environ as the response starts. It returns the run's name, or None for the usual.
    """

    def __init__(
        self, app: Callable[..., Iterable[bytes]], *, name: Callable[[_Environ], str | None] | None = None
    ) -> None:
        self.app = app
        self._names = Names(name)

    def __call__(self, environ: _Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        # A mounted application may have this middleware too, and the request is still one run.
        if _INSIDE in environ or not (request := begin_request(environ.get("REQUEST_METHOD", ""))):
            return self.app(environ, start_response)
        return _Exchange(self, request, environ, start_response).respond()


class _Exchange:
    """One request. It is also the response's body, when that is streamed."""

    def __init__(
        self,
        middleware: ProfspecMiddleware,
        request: "RunBlock",
        environ: _Environ,
        start_response: Callable[..., Any],
    ) -> None:
        self._app, self._names = middleware.app, middleware._names
        self._request: RunBlock | None = request
        self._environ, self._start_response = environ, start_response
        self._method, self._root = environ.get("REQUEST_METHOD", ""), environ.get("SCRIPT_NAME", "")
        self._status = 0
        self._given_name: str | None = None
        self._body: Iterable[bytes] = ()
        self._chunks: Iterator[bytes] | None = None

    def respond(self) -> Iterable[bytes]:
        self._environ[_INSIDE] = True
        try:
            self._body = body = self._app(self._environ, self._start)
        except BaseException as error:
            self._end(error)
            raise
        # A server takes the length of a list, and sends its own kind of file with no help from Python.
        file_wrapper = self._environ.get("wsgi.file_wrapper")
        if type(body) in (list, tuple) or (isinstance(file_wrapper, type) and isinstance(body, file_wrapper)):
            self._end()
            return body
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        try:
            if self._chunks is None:
                self._chunks = iter(self._body)
            return next(self._chunks)
        except BaseException as error:
            self._end(None if isinstance(error, StopIteration) else error)
            raise

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            self._end()

    def __del__(self) -> None:
        self._end()  # Test clients often drop a response without closing it.

    def _start(self, status: str, *rest: Any, **keywords: Any) -> Any:
        self._status = int(status[:3]) if isinstance(status, str) and status[:3].isdecimal() else 0
        self._name()  # Now: Flask forgets its request before it returns.
        return self._start_response(status, *rest, **keywords)

    def _name(self) -> str:
        if self._given_name is None:
            self._given_name = self._names.of(self._method, self._environ, self._template)
        return self._given_name

    def _end(self, error: BaseException | None = None) -> None:
        request, self._request = self._request, None
        if request:
            self._environ.pop(_INSIDE, None)
            end_request(request, self._name(), self._status, error)

    def _template(self, environ: _Environ) -> str | None:
        if "werkzeug.request" in environ:
            rule = getattr(environ["werkzeug.request"], "url_rule", None) or self._rule_of_failed(environ)
            template = rule and rule.rule
        else:
            path = environ.get("PATH_INFO", "").encode("latin-1", "replace").decode(errors="replace")
            template = django_template(path)
        return template and str(environ.get("SCRIPT_NAME", "").removeprefix(self._root) + template)

    def _rule_of_failed(self, environ: _Environ) -> Any:
        """When Flask lets an exception out, as in debug mode, its request is gone and no response has started."""
        routes = getattr(getattr(self._app, "__self__", self._app), "url_map", None)
        if environ["werkzeug.request"] is not None or routes is None:
            return None
        try:
            return routes.bind_to_environ(environ).match(return_rule=True)[0]
        except Exception:
            return None
