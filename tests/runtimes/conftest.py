"""A test of a module with `PRELOAD` runs in a process of its own, so no runtime's threads or hooks reach pytest's.

Such a test takes no fixtures. It starts in an empty folder, which is also its temporary one.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

_servers = {}


@pytest.fixture(autouse=True, scope="module")
def end_the_server():
    yield
    while _servers:
        _servers.popitem()[1].communicate()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    module = pyfuncitem.module
    if not hasattr(module, "PRELOAD"):
        return None
    if module not in _servers:
        _servers[module] = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("fork_server.py"), module.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"},
        )
    server = _servers[module]
    parameters = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    print(json.dumps([pyfuncitem.originalname, parameters, os.getcwd()]), file=server.stdin, flush=True)
    status, output = json.loads(server.stdout.readline())
    if status:
        pytest.fail(f"status {status}\n{output}", pytrace=False)
    if output and not hasattr(pyfuncitem.function, "prints"):
        pytest.fail(f"a captured program must print nothing new:\n{output}", pytrace=False)
    return True
