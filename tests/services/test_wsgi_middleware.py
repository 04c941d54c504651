import contextvars
import io
import json
import subprocess
import sys
from wsgiref.util import FileWrapper, setup_testing_defaults

import flask
import pytest
from werkzeug.middleware.dispatcher import DispatcherMiddleware

import profspec
from profspec.integrations.wsgi import ProfspecMiddleware


def call(app, path="/", **extra):
    environ = {"PATH_INFO": path, "SCRIPT_NAME": "", **extra}
    setup_testing_defaults(environ)
    return app(environ, lambda status, headers, error=None: None)


def runs(session):
    return [(run.name, run.attributes) for run in session.records("run") if run.finished]


@pytest.fixture
def site():
    app, blueprint = flask.Flask("site"), flask.Blueprint("admin", "admin", url_prefix="/admin")
    blueprint.add_url_rule("/users/<int:id>", "user", lambda id: "ok")
    app.register_blueprint(blueprint)
    app.add_url_rule("/fail/<x>", "fail", lambda x: 1 / 0)
    app.wsgi_app = ProfspecMiddleware(app.wsgi_app)
    return app


def test_flask_requests_are_named_by_their_rule(capture, site):
    mounted = ProfspecMiddleware(DispatcherMiddleware(site, {"/v2": site}))
    before = dict(contextvars.copy_context())
    with capture("host_execution_events") as session:
        for path in ("/admin/users/3", "/v2/admin/users/4", "/nothing", "/fail/1"):
            call(mounted, path).close()
    assert runs(session) == [
        ("GET /admin/users/<int:id>", None),
        ("GET /v2/admin/users/<int:id>", None),
        ("GET <unmatched>", {"status": 404}),
        ("GET /fail/<x>", {"status": 500}),
    ]
    assert dict(contextvars.copy_context()) == before


def test_an_exception_that_flask_lets_out_ends_the_run_under_its_name(capture, site):
    site.testing = True
    with capture("host_execution_events") as session, pytest.raises(ZeroDivisionError):
        site.test_client().get("/fail/1")
    assert runs(session) == [("GET /fail/<x>", {"error": "ZeroDivisionError"})]


@pytest.mark.parametrize("ending", ["read", "closed", "failed"])
def test_a_streamed_body_is_inside_the_run(capture, ending):
    closed = []

    def app(environ, start_response):
        try:
            start_response("200 OK", [])
            with profspec.op("chunk"):
                pass
            yield b"a"
            if ending == "failed":
                raise KeyError
        finally:
            closed.append(True)

    with capture("host_execution_events") as session:
        body = call(ProfspecMiddleware(app, name=lambda environ: "feed"))
        assert next(iter(body)) == b"a"
        if ending == "read":
            assert list(body) == []
        elif ending == "failed":
            with pytest.raises(KeyError):
                next(body)
        body.close()
        with profspec.op("after"):
            pass
    assert closed and runs(session) == [
        ("feed", {"error": "KeyError", "status": 200} if ending == "failed" else None)
    ]
    assert [bool(op.run) for op in session.records("op")] == [True, False]


@pytest.mark.parametrize("body", [[b"a"], FileWrapper(io.BytesIO(b"a"))])
def test_a_body_that_servers_treat_specially_is_returned_as_it_is(capture, body):
    with capture("host_execution_events") as session:
        assert call(ProfspecMiddleware(lambda *_: body), **{"wsgi.file_wrapper": FileWrapper}) is body
    assert len(runs(session)) == 1


def test_with_no_session_the_response_is_the_applications_own():
    body = iter([b"a"])
    assert call(ProfspecMiddleware(lambda *_: body)) is body


def test_a_response_that_is_still_open_does_not_adopt_the_next_request(capture, site):
    with capture("host_execution_events") as session:
        first = call(site, "/admin/users/1")
        call(site, "/admin/users/2").close()
        del first
    assert [run.parent for run in session.records("run") if run.finished] == [0, 0]


def test_names_stop_growing(capture, site):
    def behind_proxy(environ, start_response):
        environ["SCRIPT_NAME"] = environ["HTTP_X_FORWARDED_PREFIX"]
        return site(environ, start_response)

    app = ProfspecMiddleware(behind_proxy)
    with capture("host_execution_events") as session:
        for n in range(2010):
            call(app, "/admin/users/1", HTTP_X_FORWARDED_PREFIX=f"/{n}").close()
    assert [name for name, _ in runs(session)].count("GET <other>") == 10


DJANGO = """
import asyncio, json, django.conf, httpx, profspec
django.conf.settings.configure(ROOT_URLCONF="__main__", ALLOWED_HOSTS=["*"], SECRET_KEY="x", LANGUAGE_CODE="en")
from django.conf.urls.i18n import i18n_patterns
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import include, path, re_path
from profspec.integrations import asgi, wsgi

def view(request, **values):
    return HttpResponse(request.resolver_match.route)

urlpatterns = [
    path("shops/<slug:shop>/", include([path("", view), path("items/<int:id>/", view)])),
    re_path(r"^years/(?P<year>[0-9]+)/$", view),
    *i18n_patterns(path("about/", view)),
]
paths = ["/shops/a/", "/shops/a/items/3/", "/years/1999/", "/en/about/", "/shops/a/items/x/"]

async def over_asgi():
    transport = httpx.ASGITransport(asgi.ProfspecMiddleware(get_asgi_application()))
    for each in paths:
        await httpx.AsyncClient(transport=transport).get("http://shop.test" + each)

sink = profspec.MemorySink()
with profspec.session("ops", sink=sink):
    transport = httpx.WSGITransport(wsgi.ProfspecMiddleware(get_wsgi_application()))
    for each in paths:
        httpx.Client(transport=transport).get("http://shop.test" + each)
    asyncio.run(over_asgi())
print(json.dumps([run.name for run in profspec.Bundle(sink.data).records("run") if run.finished]))
"""


def test_django_requests_are_named_by_their_route_under_both_protocols():
    # In a process of its own: Django's settings can be made only once.
    result = subprocess.run([sys.executable, "-c", DJANGO], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == 2 * [
        "GET /shops/<slug:shop>/",
        "GET /shops/<slug:shop>/items/<int:id>/",
        "GET /years/(?P<year>[0-9]+)/",
        "GET /<language>/about/",
        "GET <unmatched>",
    ]
