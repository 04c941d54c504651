"""The formats of `profspec export`. Each is one module here, and one entry of `FORMATS`."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol, cast

from profspec.output.extra import need_export_extra
from profspec.output.layout.weights import WEIGHTS

if TYPE_CHECKING:
    from profspec.analysis.scope import Scope


class Format(NamedTuple):
    summary: str
    binary: bool = False
    weights: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """Modules of the extra `export`."""


# Each name is also the module's. Only the chosen one is imported.
FORMATS = {
    "jsonl": Format("every record, one JSON object a line"),
    "perfetto": Format("a timeline for the Perfetto UI", binary=True),
    "chrome": Format("the same timeline as Chrome's trace JSON"),
    "speedscope": Format("stacks in time order, and memory", weights=tuple(WEIGHTS)),
    "pprof": Format("stacks with time and memory", binary=True, weights=tuple(WEIGHTS)),
    "pstats": Format("functions and callers, as cProfile writes", True, ("wall", "cpu", "ops", "device")),
    "folded": Format("one stack a line, for flame graph tools", weights=tuple(WEIGHTS)),
    "parquet": Format("every record, in one table", binary=True, needs=("pyarrow.parquet",)),
    "ireeprof": Format("kernels, copies and ops for iree-profile", binary=True),
}


class Exporter(Protocol):
    """What a format's module provides."""

    def export(self, scope: "Scope", file: BinaryIO, **choices: str) -> Sequence[str]:
        """Write the file, and return a sentence for each thing that the format could not hold.

        The one choice is `weight`. It is passed only if the user made it, and the format lists it.
        """


def exporter(name: str) -> Exporter:
    need_export_extra(f"the format {name}", *FORMATS[name].needs)
    return cast(Exporter, import_module(f"{__name__}.{name}"))
