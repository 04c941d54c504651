import asyncio
import contextvars

import httpx
import pytest
from fastapi import APIRouter, FastAPI
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Host, Mount, Route

import profspec
from profspec.integrations.asgi import ProfspecMiddleware


async def plain(request):
    return PlainTextResponse("ok")


async def endpoint():
    return "ok"


def make_api():
    api, outer, inner, tenant = FastAPI(), APIRouter(prefix="/teams/{team}"), APIRouter(), FastAPI()
    api.get("/users/{id}")(endpoint)
    inner.get("/{member}")(endpoint)
    inner.add_route("/plain/{x}", plain)
    outer.include_router(inner, prefix="/members")
    api.include_router(outer, prefix="/v1")
    api.include_router(inner, prefix="/v2")
    tenant.get("/orders/{id}")(endpoint)
    tenant.include_router(inner, prefix="/staff")
    tenant.add_middleware(ProfspecMiddleware)
    api.mount("/tenants/{id}", GZipMiddleware(tenant))
    api.mount("/files", PlainTextResponse("file"))
    return api


def call(app, *paths, method="GET", **transport):
    async def send_all():
        direct = httpx.ASGITransport(app, **transport)
        async with httpx.AsyncClient(transport=direct, base_url="http://shop.test") as client:
            return [await client.request(method, path) for path in paths]

    return asyncio.run(send_all())


def runs(session):
    return [run for run in session.records("run") if run.finished]


ROUTES = {
    "/users/7": "/users/{id}",
    "/v1/teams/red/members/ann": "/v1/teams/{team}/members/{member}",
    "/v2/ann": "/v2/{member}",
    "/v2/plain/3": "/v2/plain/{x}",
    "/tenants/orders/orders/1": "/tenants/{id}/orders/{id}",
    "/tenants/a/staff/bo": "/tenants/{id}/staff/{member}",
    "/tenants/a/nothing/here": "/tenants/{id}/{path}",
    "/files/a/b.txt": "/files/{path}",
    "/docs": "/docs",
    "/no/such/page": "<unmatched>",
}


@pytest.mark.parametrize("root", ["", "/behind/proxy"])
@pytest.mark.parametrize("added", [False, True])
def test_fastapi_requests_are_named_by_their_whole_template(capture, root, added):
    app = make_api()
    if added:
        app.add_middleware(ProfspecMiddleware)
    with capture("host_execution_events") as session:
        call(app if added else ProfspecMiddleware(app), *(root + path for path in ROUTES), root_path=root)
    assert [run.name for run in runs(session)] == [f"GET {template}" for template in ROUTES.values()]


def test_starlette_mounts_and_hosts(capture):
    deep = Mount("/a/{n:int}", routes=[Mount("/b", routes=[Route("/{x}", plain)])])
    app = Starlette(routes=[Route("/", plain), Host("{name}.test", Starlette(routes=[deep]))])
    with capture("host_execution_events") as session:
        call(ProfspecMiddleware(app), "/", "/a/007/b/c")
    assert [run.name for run in runs(session)] == ["GET /", "GET /a/{n}/b/{x}"]


def test_clients_cannot_invent_names(capture):
    with capture("host_execution_events") as session:
        call(ProfspecMiddleware(make_api()), "/users/1", "/x", "/y", method="BREW")
    assert [(run.name, run.attributes) for run in runs(session)] == [
        ("OTHER /users/{id}", {"status": 405}),
        *[("OTHER <unmatched>", {"status": 404})] * 2,
    ]


def test_a_streamed_body_is_inside_the_run_and_its_error_gets_out(capture):
    async def chunks():
        yield b"a"
        with profspec.op("second"):
            await asyncio.sleep(0)
        raise KeyError("late")

    app = Starlette(routes=[Route("/feed", lambda request: StreamingResponse(chunks()))])
    with capture("host_execution_events") as session, pytest.raises(KeyError, match="late"):
        call(ProfspecMiddleware(app), "/feed")
    [run], [op] = runs(session), session.records("op")
    assert (run.name, run.attributes) == ("GET /feed", {"error": "KeyError", "status": 200})
    assert op.run == run.id and op.start + op.wall_ns <= run.start + run.wall_ns


@pytest.mark.parametrize("kind", ["websocket", "lifespan", "http"])
def test_other_scopes_and_idle_times_are_untouched(capture, kind):
    seen = []

    async def app(scope, receive, send):
        seen.append((dict(scope), receive, send, len(contextvars.copy_context())))

    given = {"type": kind, "method": "GET"}, object(), object()
    if kind == "http":
        asyncio.run(ProfspecMiddleware(app)(*given))
    else:
        with capture("host_execution_events") as session:
            asyncio.run(ProfspecMiddleware(app)(*given))
        assert not runs(session)
    assert seen == [(*given, len(contextvars.copy_context()))]


def test_a_request_that_starts_in_anothers_context_is_not_nested_in_it(capture):
    async def app(scope, receive, send):
        if scope["path"] == "/first":
            await asyncio.create_task(served({**request, "path": "/second"}, None, None))

    request = {"type": "http", "method": "GET", "path": "/first"}
    served = ProfspecMiddleware(app, name=lambda scope: scope["path"])
    with capture("host_execution_events") as session, profspec.run("test"):
        asyncio.run(served(dict(request), None, None))
    second, first, test = runs(session)
    assert (second.name, second.parent, first.parent) == ("/second", 0, test.id)


def test_a_name_function_that_fails_harms_no_request(capture, recwarn):
    names = {"/users/1": "one", "/users/2": None, "/users/3": 3}
    app = ProfspecMiddleware(make_api(), name=lambda scope: names[scope["path"]])
    with capture("host_execution_events") as session:
        responses = call(app, *names, "/users/4")
    assert {response.status_code for response in responses} == {200}
    assert [run.name for run in runs(session)] == ["one", *["GET /users/{id}"] * 3]
    assert sum("could not name a request" in str(warning.message) for warning in recwarn) == 1
    with pytest.raises(TypeError, match="must be a function"):
        ProfspecMiddleware(app, name="shop")
