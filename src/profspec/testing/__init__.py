"""The conformance suite: checks that a backend keeps the promises of its capabilities. See docs/backends.md."""

from profspec.testing._conformance import ConformanceError, check_backend

__all__ = ["ConformanceError", "check_backend"]
