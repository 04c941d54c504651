"""The template of a Starlette or FastAPI route, from what their routers leave in the scope."""

from collections.abc import Iterator, Mapping
from typing import Any


def starlette_template(scope: Mapping[str, Any]) -> str | None:
    if "endpoint" not in scope:
        return None
    if "app_root_path" not in scope:  # No mount was passed.
        route: Any = scope.get("route")
        # FastAPI keeps the prefix of an included router apart from its routes.
        included = scope["fastapi"].get("effective_route_context") if "fastapi" in scope else None
        if included is not None and included.original_route is route:
            route = included
        if getattr(route, "endpoint", None) is scope["endpoint"]:
            template: str = route.path_format
            return template
    # The scope has only the innermost route, and the mounts' prefix with its parameters filled in.
    path = scope["path"].removeprefix(scope.get("app_root_path", scope.get("root_path", "")))
    return _search(scope["router"].routes, path, scope["endpoint"])


def _search(routes: Any, path: str, endpoint: object) -> str | None:
    for route in _flattened(routes):
        if hasattr(route, "host_regex"):
            if inner := _search(route.routes, path, endpoint):
                return inner
        elif (regex := getattr(route, "path_regex", None)) and (match := regex.match(path)):
            if hasattr(route, "routes"):
                prefix = str(route.path_format).removesuffix("/{path}")
                inner = _search(_routes_under(route), f"/{match['path']}", endpoint)
                return prefix + (inner or "/{path}")
            if route.endpoint is endpoint:
                return str(route.path_format)
    return None


def _flattened(routes: Any) -> Iterator[Any]:
    for route in routes:
        if hasattr(route, "effective_route_contexts"):
            yield from (each.starlette_route or each for each in route.effective_route_contexts())
        else:
            yield route


def _routes_under(mount: Any) -> Any:
    """A mounted application may be wrapped in middleware, which by custom keeps it as `app`."""
    holder = mount
    for _ in range(32):
        if routes := getattr(holder, "routes", None):
            return routes
        holder = getattr(holder, "app", None)
    return ()
