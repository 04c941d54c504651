"""The blocks are for Flask, Django and a bare ASGI app, in that order."""

import asyncio
import sys

import flask
import httpx
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

import profspec


async def bare(scope, receive, send):
    scope["operation"] = "search"
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def wrapped(block, result, **names):
    exec(block, names)
    return names[result]


site = flask.Flask("site")
site.get("/flask")(lambda: "")
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
urlpatterns = [path("django", lambda request: HttpResponse())]
for_flask, for_django, for_any = sys.argv[1:]

with profspec.session("ops", output="frameworks.pspec"):
    for address, app in [
        ("http://site/flask", wrapped(for_flask, "app", app=site)),
        ("http://site/django", wrapped(for_django, "application", get_wsgi_application=get_wsgi_application)),
    ]:
        httpx.Client(transport=httpx.WSGITransport(app)).get(address)
    transport = httpx.ASGITransport(wrapped(for_any, "app", app=bare))
    asyncio.run(httpx.AsyncClient(transport=transport).get("http://site/"))
names = [run.name for run in profspec.open("frameworks.pspec").records("run")]
assert names == ["GET /flask", "GET /django", "search"], names
