"""Lays the streams of several hosts on one clock: by measured offsets where there are any, else by wall clocks."""

from collections import defaultdict

from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Stream

_SAME_BOOT_NS = 10**9
"""Within one boot, the wall clock drifts against the monotonic one. A larger gap is another boot."""


class Clock:
    """One monotonic clock, and the streams whose times are on it."""

    def __init__(self, zero: int) -> None:
        self.own_zero = zero
        """When it read 0, by its host's wall clock."""
        self.zero = zero
        """The same by the reference's wall clock, as far as that is known."""
        self.streams: list[Stream] = []
        self.aligned_by = ""
        """`reference`, `measurement` or `wall_clock`."""
        self.error: int | None = None
        """Of a measurement: against the clock from which it was made."""


class Clocks:
    def __init__(self, scope: Scope) -> None:
        self._of: dict[Stream, Clock] = {}
        zeros = {stream: zero for stream in scope.streams if (zero := _zero(stream)) is not None}
        latest: dict[str, Clock] = {}
        for stream in sorted(zeros, key=zeros.__getitem__):
            name, zero = str(begin_field(stream, "clock") or begin_field(stream, "host") or ""), zeros[stream]
            if name not in latest or zero - latest[name].own_zero > _SAME_BOOT_NS:
                latest[name] = Clock(zero)
            self._of[stream] = latest[name]
            latest[name].streams.append(stream)
        self.all = list(dict.fromkeys(self._of[stream] for stream in zeros))
        self._align(self._readings(scope) if len(self.all) > 1 else {})
        self.earliest_zero = min((clock.zero for clock in self.all), default=None)

    def shift(self, stream: Stream) -> int:
        """What to add to its times. The clock that began first is left as it is, which keeps every time positive."""
        clock = self._of.get(stream)
        return clock.zero - (self.earliest_zero or 0) if clock else 0

    def wall_clock_error(self, stream: Stream) -> int:
        """How far its wall clock was measured to be ahead; 0 if that is trusted."""
        clock = self._of.get(stream)
        return clock.own_zero - clock.zero if clock else 0

    def notes(self) -> list[str]:
        notes = []
        if errors := [clock.error for clock in self.all if clock.error is not None]:
            notes.append(
                f"times from other hosts were aligned by measured clock offsets, to within {max(errors) / 1e6:.2f} ms"
            )
        if any(clock.aligned_by == "wall_clock" for clock in self.all):
            notes.append(
                "times from different hosts or boots were aligned by their wall clocks, and are as true as those"
            )
        return notes

    def _readings(self, scope: Scope) -> dict[Clock, dict[Clock, list[tuple[int, int]]]]:
        by_id = {f"{stream.id:x}": clock for stream, clock in self._of.items()}
        readings: dict[Clock, dict[Clock, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
        for batch in scope.batches("clock_offset"):
            ours = self._of.get(batch.stream)
            for peer, offset, error in batch.rows("peer_stream", "offset_ns", "error_ns"):
                if ours and (theirs := by_id.get(peer)) and theirs is not ours:
                    readings[ours][theirs].append((offset, abs(error)))
        return readings

    def _align(self, readings: dict[Clock, dict[Clock, list[tuple[int, int]]]]) -> None:
        for place, clock in enumerate(sorted(self.all, key=lambda clock: clock not in readings)):
            clock.aligned_by = clock.aligned_by or ("wall_clock" if place else "reference")
            for peer, found in readings.get(clock, {}).items():
                if not peer.aligned_by:
                    offset, error = _agreed(found)
                    peer.aligned_by, peer.zero = "measurement", clock.zero - offset
                    peer.error = error + (clock.error or 0)


def _agreed(readings: list[tuple[int, int]]) -> tuple[int, int]:
    """The offset that all readings allow, and its error. If none does, the clocks drifted, which widens it."""
    low = max(offset - error for offset, error in readings)
    high = min(offset + error for offset, error in readings)
    drifted = 2 * min(error for _, error in readings) if low > high else 0
    return (low + high) // 2, (abs(high - low) + 1) // 2 + drifted


def _zero(stream: Stream) -> int | None:
    began, unix = begin_field(stream, "began"), begin_field(stream, "began_unix_ns")
    return unix - began if isinstance(began, int) and isinstance(unix, int) else None
