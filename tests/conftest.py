import contextlib
import itertools
import os
import sys
import textwrap

import hypothesis
import pytest
from captured import Captured

import profspec

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

_serial = itertools.count()


@pytest.fixture
def install_backend(tmp_path_factory, monkeypatch):
    """Install a plugin whose source defines `backend`, for this test and the programs that it starts."""

    def install(name, source):
        folder = tmp_path_factory.mktemp("plugin")
        module = f"plugin_{name}_{next(_serial)}"
        (folder / f"{module}.py").write_text(textwrap.dedent(source))
        metadata = folder / f"{module}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[profspec.backends]\n{name} = {module}:backend\n")
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        return module

    return install


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("statistical"):
            item.add_marker(pytest.mark.flaky(reruns=2))


@pytest.fixture
def capture():
    """`with capture("stack_samples", sampling={...}) as session:` captures into memory. Then read `session.bundle`."""

    class EndedAfterTheTest(Captured):
        def __init__(self, *families, **profile):
            super().__init__(*families, **profile)
            made.append(self)

    made = []
    yield EndedAfterTheTest
    for session in made:
        with contextlib.suppress(profspec.SessionFailedError):
            session.end()


@pytest.fixture(autouse=True)
def no_session_is_left_open():
    def open_now():
        return set(getattr(sys.modules.get("profspec.capture.open_sessions"), "_members", ()))

    before = open_now()  # The suite itself may be being profiled.
    yield
    left = open_now() - before
    for capture in left:
        with contextlib.suppress(profspec.SessionFailedError):
            capture.end()
    assert not left
