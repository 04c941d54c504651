import sys

from fastapi import FastAPI
from fastapi.testclient import TestClient

import profspec

app = FastAPI()
app.get("/users/{id}")(lambda id: id)
exec(sys.argv[1], {"app": app})
with profspec.session("ops", output="fastapi.pspec"):
    TestClient(app).get("/users/7")
assert [run.name for run in profspec.open("fastapi.pspec").records("run")] == ["GET /users/{id}"]
