"""What all importers share: the streams that they write, and what they have to say of a file."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import profspec
from profiling_spec.records import Loss
from profspec.bundle import format, limits
from profspec.bundle.writer import BundleWriter

OPS = "host_execution_events"
_ROWS_PER_CHUNK = 1024
_MOST_KINDS_NAMED = 8


class Import:
    """One file's import."""

    def __init__(self, name: str, write: Callable[[bytes], object]) -> None:
        self.name = name
        self.format = ""
        self.left_out: Counter[str] = Counter()
        """By kind, events that are sound but have no place in a bundle."""
        self.losses: Counter[str] = Counter()
        """By cause, ops that should be there and are not."""
        self.cut: str | None = None
        """Why the file's end is missing, if it is."""
        self.records: Counter[str] = Counter()
        self._write = write
        self._writer: BundleWriter | None = None
        self._pending = 0

    def begin(self, began: int, families: Iterable[str], **known: Any) -> None:
        """Begin the next process's stream. `known` holds more fields of its begin chunk."""
        self._writer = BundleWriter(self._write, header=False)
        imported = {"file": self.name, "format": self.format}
        fields = {"profspec": profspec.__version__, "began": began, "plan": {"families": sorted(families)}}
        self._writer.begin(
            fields | {key: value for key, value in known.items() if value} | {"imported": imported}
        )

    def add(self, record: Any) -> None:
        assert self._writer is not None
        self._writer.add(record)
        self.records[record.kind] += 1
        self._pending += 1
        if self._pending == _ROWS_PER_CHUNK:
            self._flush()

    def end(self, time: int) -> None:
        assert self._writer is not None
        for cause, count in (+self.losses).items():
            self._writer.add(Loss(OPS, cause, count))
        self.losses.clear()
        self._flush()
        ending = {"status": "cut_off", "cause": f"{self.name}: {self.cut}"} if self.cut else {"status": "ok"}
        self._writer.end({"time": time, "notes": self._notes(), **ending})
        self.left_out.clear()

    def leave_out(self, kind: str) -> None:
        named = kind in self.left_out or len(self.left_out) < _MOST_KINDS_NAMED
        self.left_out[kind if named else "other events"] += 1

    def _notes(self) -> list[str]:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in self.left_out.most_common())
        return [f"{self.name}: the import left out {kinds}"] if kinds else []

    def _flush(self) -> None:
        assert self._writer is not None
        self._pending = 0
        try:
            self._writer.flush()
        except format.ChunkSizeError:
            reason = f"{_ROWS_PER_CHUNK:,} of its events take more than {format.MAX_PAYLOAD >> 20} MiB"
            raise limits.LimitError(f"{reason}, which is the limit") from None
