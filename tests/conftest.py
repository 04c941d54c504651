import itertools
import os
import textwrap

import pytest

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
