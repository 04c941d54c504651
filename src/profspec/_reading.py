"""The public way to read a bundle."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from profspec.bundle.limits import refusing_overflow
from profspec.bundle.reader import BundleReader


class Bundle:
    """A bundle in a file or in memory, as it was when opened. Raises `BundleError` if it is none."""

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        self._reader = BundleReader(source)

    def __repr__(self) -> str:
        return f"<profspec.Bundle {'in memory' if self.path is None else repr(str(self.path))}>"

    @property
    def path(self) -> Path | None:
        """None for a bundle in memory."""
        return self._reader.path

    def report(self, run: str | None = None) -> dict[str, Any]:
        """What `profspec report --json` prints; with `run`, for the runs of that name alone."""
        from profspec.analysis.report import build_report

        with refusing_overflow():
            return build_report([self._reader], run)

    def explain(self, run: str | None = None) -> dict[str, Any]:
        """What `profspec explain --json` prints: why the slowest run, or the slowest named `run`, was slow."""
        from profspec.analysis.explain import explain

        with refusing_overflow():
            return explain([self._reader], run)

    def records(self, kind: str | None = None) -> Iterator[Any]:
        """The records of one table of `profiling_spec.records`, such as `"op"`, or of all; streamed."""
        return self._reader.records(kind)


def open(path: str | os.PathLike[str]) -> Bundle:
    """Open a bundle, even one that is damaged or still being written."""
    return Bundle(path)
