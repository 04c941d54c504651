"""Imports a test module's `PRELOAD` once, then forks for each test that conftest.py names."""

import ast
import faulthandler
import importlib
import json
import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from _pytest.assertion.rewrite import rewrite_asserts


def run(test, parameters, folder, output):
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    os.chdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    faulthandler.enable()
    signal.alarm(120)
    try:
        test(**parameters)
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
    return 0


def main(path):
    source = Path(path).read_bytes()
    tree = ast.parse(source)
    rewrite_asserts(tree, source)
    exec(compile(tree, path, "exec"), module := {"__name__": "__main__", "__file__": path})
    for name in module["PRELOAD"]:
        module[name.partition(".")[0]] = importlib.import_module(name.partition(".")[0])
        importlib.import_module(name)
    importlib.import_module("profspec").load({"data_families": []})
    for line in sys.stdin:
        name, parameters, folder = json.loads(line)
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            if not (pid := os.fork()):
                os._exit(run(module[name], parameters, folder, output))
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            output.seek(0)
            print(json.dumps([status, output.read()]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
