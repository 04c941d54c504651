"""pprof's gzipped `profile.proto`, whose field numbers these are."""

import gzip
import io
from collections.abc import Sequence
from typing import BinaryIO

from profspec.analysis.report import fill_sections
from profspec.analysis.scope import Scope, begin_field
from profspec.analysis.sections.processes import Processes
from profspec.output.exports._omissions import omissions
from profspec.output.exports._protobuf import integer, message, packed, string
from profspec.output.exports._weight_choice import captured_weights, chosen_weight
from profspec.output.layout.stacks import Place, Stacks
from profspec.output.layout.weights import WEIGHTS
from profspec.output.names import Names
from profspec.output.text import printable

_TYPE_NAMES = {
    "allocated": "alloc_space",
    "allocations": "alloc_objects",
    "peak": "peak_space",
    "leaked": "inuse_space",
}
"""Go's names, which pprof has flags for."""
_MAPPING = 1


def export(scope: Scope, file: BinaryIO, weight: str | None = None) -> Sequence[str]:
    default = chosen_weight(scope, weight)
    weights = captured_weights(scope)
    stacks = Stacks(scope).add(weights)
    units = {name: WEIGHTS[name].unit for name in weights}
    if "allocated" in units:
        units["allocations"] = "count"
    # With no name and no time in its header, the same bundle gives the same bytes.
    with io.BufferedWriter(gzip.GzipFile("", "wb", 6, file, mtime=0)) as packer:
        profile = _Profile(packer)
        profile.describe(scope, units, default)
        for (node, labels), sums in stacks.sums.items():
            if any(values := [sums[name] for name in units]):
                locations = packed(1, [profile.location(place) for place in stacks.path(node)])
                tags = [message(3, profile.text(1, key), profile.text(2, value)) for key, value in labels]
                packer.write(message(2, locations, packed(2, values), *tags))
    held = [kind for name in weights for kind in WEIGHTS[name].kinds]
    return ["the format holds sums, and no order in time", *omissions(scope, held), *profile.names.notes()]


class _Profile:
    """Writes each string, function and location at its first use: the fields of a message may come in any order."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self.names = Names(printable)  # pprof prints names to a terminal as they are.
        self._write = file.write
        self._strings: dict[str, int] = {}
        self._functions: dict[tuple[str, str, int], int] = {}
        self._locations: dict[Place, int] = {}
        self.text(1, "")

    def text(self, field: int, text: str) -> bytes:
        if text not in self._strings:
            self._strings[text] = len(self._strings)
            self._write(string(6, self.names[text]))
        return integer(field, self._strings[text])

    def describe(self, scope: Scope, units: dict[str, str], default: str) -> None:
        for name, unit in units.items():
            self._write(message(1, self.text(1, _TYPE_NAMES.get(name, name)), self.text(2, unit)))
        self._write(self.text(14, _TYPE_NAMES.get(default, default)))
        # It has functions, files and lines, so pprof looks for no binary to take them from.
        self._write(message(3, integer(1, _MAPPING), *(integer(field, 1) for field in (7, 8, 9))))
        starts = [begin_field(stream, "began_unix_ns") for stream in scope.streams]
        if starts := [start for start in starts if isinstance(start, int)]:
            self._write(integer(9, min(starts)))
        if wall_ms := fill_sections(scope, [Processes]).get("wall_ms"):
            self._write(integer(10, round(wall_ms * 1e6)))

    def location(self, place: Place) -> int:
        if place not in self._locations:
            id = self._locations[place] = len(self._locations) + 1
            line = message(4, integer(1, self._function(place)), integer(2, place.line))
            self._write(message(4, integer(1, id), integer(2, _MAPPING), line))
        return self._locations[place]

    def _function(self, place: Place) -> int:
        key = place[:3]
        if key not in self._functions:
            id = self._functions[key] = len(self._functions) + 1
            # Given a system name too, pprof would take `<locals>` and `<module>` for C++ and strip them.
            names = self.text(2, place.name), self.text(4, place.file)
            self._write(message(5, integer(1, id), *names, integer(5, place.first_line)))
        return self._functions[key]
