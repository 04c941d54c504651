"""Programs are written against these names, so none may go. A new one is added here on purpose."""

import pytest

import profiling_spec
import profspec

ERRORS = """BundleError InvalidProfileError OutputError Problem ProfspecError SessionFailedError SessionStateError
    UnsupportedSelectionError"""
PROFILES = "Budget CaptureFilter CounterSet DataFamily ProfileFlag ProfileOptions load"
SINKS = "SessionInfo SessionStatus Sink"
FOR_PROGRAMS = """Bundle FileSink MemorySink Session WorkCallbacks WorkQueue op open region register_allocator run
    session"""
FOR_BACKENDS = "Assignment Backend Capabilities Capture Producer ProducerContext Recorder"


@pytest.mark.parametrize(("package", "own"), [(profspec, FOR_PROGRAMS), (profiling_spec, FOR_BACKENDS)])
def test_the_public_names(package, own):
    assert sorted(package.__all__) == sorted(f"{ERRORS} {PROFILES} {SINKS} {own}".split())
    assert all(getattr(package, name) for name in package.__all__)
