"""What is known of each run of a stream, at 8 bytes a run. A run's record comes after the records that name it."""

from array import array
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from profspec.bundle.reader import Batch

_PAGE = 64


RunKey = tuple["RunIndex", int]
"""The index of a stream, and the id of a run or a visit in it."""


class RunState(NamedTuple):
    name: str
    finished: bool
    discarded: bool


class _DenseMap:
    """Numbers by id, 0 where unset. A day of a service has millions of runs, which a dict would not hold."""

    def __init__(self) -> None:
        self._pages: dict[int, array[int]] = {}

    def __getitem__(self, id: int) -> int:
        page = self._pages.get(id // _PAGE)
        return page[id % _PAGE] if page else 0

    def __setitem__(self, id: int, value: int) -> None:
        if id // _PAGE not in self._pages:
            self._pages[id // _PAGE] = array("q", bytes(8 * _PAGE))
        self._pages[id // _PAGE][id % _PAGE] = value

    def __iter__(self) -> Iterator[int]:
        for number, page in self._pages.items():
            yield from (number * _PAGE + slot for slot, value in enumerate(page) if value)


class RunIndex:
    """A visit, which has a negative id, is a part of a run in another stream. It has that run's state."""

    kinds = ("run", "late_work", "visit", "visit_work")

    def __init__(self) -> None:
        self._states: list[RunState | None] = [None]
        self._codes: dict[tuple[str, bool, bool], int] = {}
        self._rows = 0
        self._last = _DenseMap()
        """The row of a run's last record in the high half, its state's code in the low."""
        self._parents = _DenseMap()
        self._late_cpu = _DenseMap()
        self._late_queue_wait = _DenseMap()
        self._cpu_from_visits = _DenseMap()
        self._owners = _DenseMap()
        self._owner_streams = _DenseMap()
        self._stream_codes: dict[str, int] = {}
        self._linked: dict[int, RunIndex] = {}

    def add(self, batch: Batch) -> None:
        if batch.kind == "visit":
            for id, stream, owner in batch.rows("id", "owner_stream", "owner"):
                self._owners[id] = owner
                self._owner_streams[id] = self._stream_codes.setdefault(stream, len(self._stream_codes) + 1)
            return
        if batch.kind in ("late_work", "visit_work"):
            for owner, cpu, queue_wait in batch.rows("owner", "cpu_ns", "queue_wait_ns"):
                self._late_cpu[owner] += cpu
                self._late_queue_wait[owner] += queue_wait
            return
        states = batch.rows("name", "finished", "discarded")
        for id, parent, state in zip(batch["id"], batch["parent"], states, strict=True):
            code = self._codes.get(state)
            if code is None:
                code = self._codes[state] = len(self._states)
                self._states.append(RunState(*state))
            self._last[id] = self._rows << 32 | code
            self._rows += 1
            if parent:
                self._parents[id] = parent

    def link(self, by_stream: Mapping[str, "RunIndex"]) -> None:
        """Join the visits to their runs, given the index of each stream by its id in hexadecimal."""
        self._linked = {code: by_stream[id] for id, code in self._stream_codes.items() if id in by_stream}

    def pass_on_late_work(self) -> None:
        """Once all are linked. What a visit cost after its item had returned was in no report to its run."""
        for visit in self._owners:
            cpu, queue_wait = self.late_work(visit)
            for index, id in self.outwards(visit) if cpu or queue_wait else ():
                if id > 0:
                    index._late_cpu[id] += cpu
                    index._cpu_from_visits[id] += cpu
                    index._late_queue_wait[id] += queue_wait

    @property
    def has_visits(self) -> bool:
        return bool(self._linked)

    def run_in(self, other: "RunIndex", id: int) -> int:
        """The innermost run of the other stream that this one's run or visit works for, or 0."""
        return next((outer for index, outer in self.outwards(id) if index is other), 0)

    def state(self, id: int) -> RunState | None:
        """The run as its last record has it; None if it has no record."""
        if id < 0:
            return next((index.state(run) for index, run in self.outwards(id) if run > 0), None)
        return self._states[self._last[id] & 0xFFFF_FFFF]

    def is_last(self, id: int, row: int) -> bool:
        """Whether this row of the stream's `run` table is the one that counts for the run."""
        return self._last[id] >> 32 == row

    def late_work(self, id: int) -> tuple[int, int]:
        """The CPU time and queue wait of a run's work after its block had ended."""
        return self._late_cpu[id], self._late_queue_wait[id]

    def cpu_from_visits(self, id: int) -> int:
        """The part of a run's late CPU time that each run around it has too."""
        return self._cpu_from_visits[id]

    def names(self) -> set[str]:
        return {state.name for state in self._states if state}

    def ids(self) -> Iterator[int]:
        return chain(self._last, self._owners)

    def enclosing(self, id: int) -> list[RunKey]:
        """The run, then those around it."""
        return [(index, run) for index, run in self.outwards(id) if run > 0 and index.state(run)]

    def outwards(self, id: int) -> Iterator[RunKey]:
        """Like `enclosing`, with the visits between them and the runs that have no record."""
        index, seen = self, set()
        while id and (index, id) not in seen:
            seen.add((index, id))
            yield index, id
            if id > 0:
                id = index._parents[id]
            elif submitter := index._linked.get(index._owner_streams[id]):
                index, id = submitter, index._owners[id]
