"""The formats of `profspec export`. Each is one module here, and one entry of `FORMATS`."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, BinaryIO, Protocol, cast

if TYPE_CHECKING:
    from profspec.analysis.scope import Scope

# name: (module, summary). Only the chosen one is imported.
FORMATS = {
    "jsonl": ("jsonl", "every record, one JSON object a line"),
}


class Exporter(Protocol):
    """What a format's module provides."""

    def export(self, scope: "Scope", file: BinaryIO) -> Sequence[str]:
        """Write the file, and return a sentence for each thing that the format could not hold."""


def exporter(name: str) -> Exporter:
    return cast(Exporter, import_module(f"{__name__}.{FORMATS[name][0]}"))
