"""The start of a bundle: its header, and the chunk that says what was captured where."""

import functools
import os
import sys
import time
from typing import Any

import profspec
from profspec.bundle.format import BEGIN, file_header, json_chunk
from profspec.capture.plan import Plan
from profspec.capture.whereabouts import whereabouts


def preamble(plan: Plan, stream: int, began: int, run: str | None) -> bytes:
    return file_header() + json_chunk(BEGIN, stream, 0, describe_capture(plan, began, run))


def child_preamble(plan: Plan, stream: int, began: int, parent: object) -> bytes:
    """The file already has its header."""
    return json_chunk(BEGIN, stream, 0, describe_capture(plan, began, None) | {"parent": parent})


def describe_capture(plan: Plan, began: int, run: str | None) -> dict[str, Any]:
    return {
        "profspec": profspec.__version__,
        "python": sys.version.split()[0],
        "pid": os.getpid(),
        "host": os.uname().nodename,
        "command": sys.orig_argv,
        "began": began,
        "began_unix_ns": began + time.time_ns() - time.monotonic_ns(),
        **plan.description,
        "library_paths": _library_paths(tuple(sys.path)),
        "run": run,
        **whereabouts(),
    }


@functools.lru_cache(maxsize=1)
def _library_paths(search_path: tuple[object, ...]) -> list[str]:
    installed = [
        entry
        for entry in search_path
        if isinstance(entry, str) and os.path.basename(entry) in ("site-packages", "dist-packages")
    ]
    return [os.path.dirname(os.__file__), *installed, *profspec.__path__]
