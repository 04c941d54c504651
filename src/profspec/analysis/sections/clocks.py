"""How the clocks of several hosts were aligned."""

from typing import Any

from profspec.analysis.clocks import Clock, Clocks
from profspec.analysis.distribution import milliseconds
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch


class Alignment:
    kinds = ()

    def __init__(self, scope: Scope) -> None:
        self._clocks = Clocks(scope).all

    def add(self, batch: Batch) -> None:
        pass

    def result(self) -> dict[str, Any]:
        return {"clocks": list(map(_row, self._clocks))} if len(self._clocks) > 1 else {}


def _row(clock: Clock) -> dict[str, Any]:
    hosts, pids = ([begin_field(stream, key) for stream in clock.streams] for key in ("host", "pid"))
    row: dict[str, Any] = {
        "hosts": sorted({host for host in hosts if isinstance(host, str)}),
        "pids": sorted({pid for pid in pids if isinstance(pid, int)}),
        "aligned_by": clock.aligned_by,
    }
    if clock.error is not None:
        row["wall_clock_ahead_ms"] = milliseconds(clock.own_zero - clock.zero)
        row["error_ms"] = milliseconds(clock.error)
    return row
