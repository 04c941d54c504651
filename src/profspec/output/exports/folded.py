"""Folded stacks: `outer;inner WEIGHT`, as flamegraph.pl and inferno read them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import BinaryIO

from profspec.analysis.scope import Scope
from profspec.output.exports._weight_choice import chosen_weight, single_weight_notes
from profspec.output.layout.stacks import Stacks
from profspec.output.layout.weights import WEIGHTS
from profspec.output.names import Names
from profspec.output.text import printable


def export(scope: Scope, file: BinaryIO, weight: str | None = None) -> Sequence[str]:
    weight = chosen_weight(scope, weight)
    stacks, names = Stacks(scope).add([weight]), Names(_frame)
    lines: Counter[str] = Counter()
    for node, total in stacks.by_leaf(weight).items():
        lines[";".join(reversed([names[place.name] for place in stacks.path(node)]))] += total
    for line in sorted(lines):
        file.write(f"{line} {lines[line]}\n".encode())
    return [
        f"weights are {WEIGHTS[weight].unit}; the format has no files, lines, threads or order in time",
        *single_weight_notes(scope, weight),
        *names.notes(),
    ]


def _frame(name: str) -> str:
    """Readers take a `#` in front for a comment, and a number at the end for the first of two weights."""
    plain = printable(name).replace(";", r"\x3b")
    return re.sub(r"^[# ]| (?=[\d.]*$)", lambda found: rf"\x{ord(found[0]):02x}", plain) or '""'
