"""Checks that a begin that fails, and a session that ends, leave nothing behind.

As a program, it takes a file of profiles and replaces it by the findings.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from profiling_spec.errors import ProfspecError, UnsupportedSelectionError
from profiling_spec.options import ProfileOptions
from profiling_spec.sink import SessionInfo, SessionStatus
from profspec.bundle.sinks import MemorySink
from profspec.capture.plan import make_plan
from profspec.capture.session import Session
from profspec.testing._process_state import left_since, process_state
from profspec.testing._trial import Profile, options_of, run_python

_THREAD_EXIT_S = 0.5


class _FailingSink:
    """The first write comes after every producer has started."""

    def begin_session(self, info: SessionInfo) -> None:
        pass

    def write(self, chunk: bytes) -> None:
        raise OSError("the conformance suite fails this begin")

    def end_session(self, status: SessionStatus) -> None:
        pass


def leftovers(profiles: Sequence[Profile]) -> list[str]:
    selections = [options_of(profile) for profile in profiles]
    for options in selections:
        with contextlib.suppress(UnsupportedSelectionError):
            make_plan(options)  # What a probe imports is there to stay.
    with tempfile.TemporaryDirectory() as name, _working_in(Path(name)) as folder:
        failed = _left_by(_fail_to_begin, selections, folder)
        ended = [] if failed else _left_by(_begin_and_end, selections, folder)
    return [
        *(f"a failed begin left {each}" for each in failed),
        *(f"a session left {each}" for each in ended),
    ]


def leftovers_in_fresh_process(profiles: Sequence[Profile]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "profiles.json")
        file.write_text(json.dumps([options_of(profile).to_mapping() for profile in profiles]))
        run_python("-m", __name__, str(file))
        findings: list[str] = json.loads(file.read_text())
    return findings


def _fail_to_begin(options: ProfileOptions) -> None:
    with contextlib.suppress(ProfspecError):
        Session(options, sink=_FailingSink()).begin()


def _begin_and_end(options: ProfileOptions) -> None:
    # A backend that works only under the launcher refuses, and one that saw no work may fail the session.
    with contextlib.suppress(ProfspecError), Session(options, sink=MemorySink()):
        pass


def _left_by(
    act: Callable[[ProfileOptions], None], selections: list[ProfileOptions], folder: Path
) -> list[str]:
    before = process_state(folder)
    for options in selections:
        act(options)
    after = process_state(folder)
    # A native library may set itself up for good when it is first imported. Then only a second try tells.
    if any(
        not name.startswith("profspec.") and name not in sys.stdlib_module_names
        for name in after.libraries - before.libraries
    ):
        return _left_by(act, selections, folder)
    deadline = time.monotonic() + _THREAD_EXIT_S
    while after.resources - before.resources and time.monotonic() < deadline:
        time.sleep(0.05)  # The kernel lists a thread for a moment after it has been joined.
        after = process_state(folder)
    return [*left_since(before, after), *sorted(after.resources - before.resources)]


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[Path]:
    """Relative paths and temporary files land in the folder, where they can be seen."""
    usual, variable = tempfile.tempdir, os.environ.get("TMPDIR")
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    try:
        with contextlib.chdir(folder):
            yield folder
    finally:
        tempfile.tempdir = usual
        os.environ.pop("TMPDIR", None)
        os.environ.update({} if variable is None else {"TMPDIR": variable})


if __name__ == "__main__":
    _file = Path(sys.argv[1])
    _file.write_text(json.dumps(leftovers(json.loads(_file.read_text()))))
