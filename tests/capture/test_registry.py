import sys
import zipfile

import pytest

from profiling_spec.errors import UnsupportedSelectionError
from profiling_spec.loading import load
from profspec.capture.plan import make_plan
from profspec.capture.registry import BrokenBackendError, backend_names, load_backend

SOURCE = "from profiling_spec import Backend\nbackend = Backend('extra', 'from a plugin', [])\n"


def test_a_plugin_is_imported_only_when_it_is_selected(install_backend):
    module = install_backend("extra", SOURCE)
    assert {"cpu", "extra"} <= set(backend_names())
    make_plan(load("cpu_light", env=False))
    assert module not in sys.modules
    assert load_backend("extra").summary == "from a plugin"
    assert load_backend("never_declared") is None


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_driver", "no_such_driver"),
        ("raise SystemExit('go away')", "go away"),
        ("def (", "SyntaxError"),
        ("", "has no attribute 'backend'"),
        ("backend = 3", "not a profiling_spec.Backend"),
        ("from profiling_spec import Backend\nbackend = Backend('b', '', [], absent=lambda: 1 / 0)", "probe"),
    ],
)
def test_a_broken_plugin_is_refused_by_name(install_backend, source, cause):
    install_backend("extra", source)
    with pytest.raises(UnsupportedSelectionError) as caught:
        make_plan(load({"data_families": ["stack_samples"], "backends": ["cpu", "extra"]}, env=False))
    (problem,) = caught.value.problems
    assert problem.value == "extra"
    assert cause in problem.reason


def test_two_packages_cannot_share_a_name(install_backend):
    modules = [install_backend("extra", SOURCE), install_backend("extra", SOURCE)]
    with pytest.raises(BrokenBackendError) as caught:
        load_backend("extra")
    assert all(module in str(caught.value) for module in modules)


def test_a_plugin_in_a_zip_file_is_found(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "plugin.zip", "w") as archive:
        archive.writestr("zipped_backend.py", SOURCE)
        archive.writestr("zipped-1.dist-info/METADATA", "Name: zipped\nVersion: 1\n")
        archive.writestr(
            "zipped-1.dist-info/entry_points.txt", "[profspec.backends]\nzip = zipped_backend:backend"
        )
    monkeypatch.syspath_prepend(tmp_path / "plugin.zip")
    assert load_backend("zip").summary == "from a plugin"
