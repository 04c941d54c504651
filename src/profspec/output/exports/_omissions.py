"""Says which of a bundle's tables an export left out."""

from collections.abc import Iterable

from profiling_spec.records import RECORD_TYPES
from profspec.analysis.scope import Scope

_UNREMARKED = {
    *("string", "function", "frame", "thread", "module", "source", "counter_set", "counter", "metric"),
    *("device", "device_program", "device_kernel", "command_buffer", "child_process", "visit"),
    *("loss", "problem", "unmatched", "progress", "clock_offset", "visit_work"),
}
"""Definitions, which only describe other records, and health, which the command prints."""


def present_kinds(scope: Scope) -> set[str]:
    return {kind for stream in scope.streams for kind in stream.kinds}


def omissions(scope: Scope, held: Iterable[str]) -> list[str]:
    present = present_kinds(scope)
    notes = [
        f"the table {kind!r} is unknown to this version of profspec, and was left out"
        for kind in sorted(present - {"string", *RECORD_TYPES})
    ]
    if missing := sorted((present & RECORD_TYPES.keys()) - _UNREMARKED - set(held)):
        notes.append(
            f"the file does not hold these records: {', '.join(missing)}; jsonl and parquet hold all"
        )
    return notes
